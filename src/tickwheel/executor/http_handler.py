"""The built-in `http` handler: one request, to a host that the executor lists."""

from typing import Any

import aiohttp
import msgspec

from tickwheel.errors import Invalid
from tickwheel.executor.allowance import Allowance
from tickwheel.executor.handlers import Handler
from tickwheel.executor.params import Failure
from tickwheel.executor.run import Run
from tickwheel.model.values import parse_duration

LOGGED_BYTES = 65_536


class Request(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    method: str | None = None
    headers: dict[str, str] = {}
    body: str | None = None
    json: Any = None
    timeout: str | float = "5m"


def _read_request(params: str) -> tuple[Request, float]:
    text = params.strip("\ufeff \t\r\n")
    try:
        request = msgspec.json.decode(text, type=Request) if text.startswith("{") else Request(text)
        seconds = parse_duration(request.timeout).total_seconds()
    except Invalid as error:
        raise Failure(f"bad params: timeout: {error}") from None
    except msgspec.DecodeError as error:
        raise Failure(f"bad params: {error}") from None
    if not request.url.lower().startswith(("http://", "https://")):
        raise Failure("bad params: url: it must begin with http:// or https://")
    if request.body is not None and request.json is not None:
        raise Failure("bad params: give body or json, not both")
    return request, seconds


def http_handler(allowance: Allowance) -> Handler:
    async def call(run: Run) -> str:
        request, seconds = _read_request(run.params)
        method = (request.method or ("GET" if request.body is None and request.json is None else "POST")).upper()
        origins = []

        async def guard(hop: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            """Checks the host of each request, redirects included, as aiohttp has parsed it."""
            if not allowance.covers(hop.url.host or "", hop.url.port):
                raise Failure(f"{hop.url.host}:{hop.url.port} is not among the hosts that this executor allows")
            origins.append(hop.url.origin())
            if origins[-1] != origins[0]:
                for name in request.headers.keys() - {"Content-Type"}:  # any may hold a secret for the first host
                    hop.headers.popall(name, None)
            run.log.info("%s %s%s", hop.method, hop.url.origin(), hop.url.path)
            try:
                return await send(hop)
            except aiohttp.ClientConnectionError as error:  # aiohttp would catch this and send the request again
                raise Failure(f"the request failed: {error}") from None

        try:
            async with (
                aiohttp.ClientSession(middlewares=[guard], timeout=aiohttp.ClientTimeout(total=seconds)) as session,
                session.request(
                    method, request.url, headers=request.headers, data=request.body, json=request.json
                ) as response,
            ):
                body = b""
                async for chunk in response.content.iter_any():  # read it all: hanging up may abort the work
                    body += chunk[: LOGGED_BYTES - len(body)]
        except TimeoutError:
            raise Failure(f"no full answer within {seconds:g} s") from None
        except aiohttp.TooManyRedirects:
            raise Failure("the request failed: too many redirects") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise Failure(f"the request failed: {type(error).__name__}: {error}") from None
        status = f"HTTP {response.status} {response.reason or ''}".strip()
        run.log.info("%s\n%s", status, body.decode(errors="replace"))
        if not 200 <= response.status < 300:
            raise Failure(status)
        return status

    return Handler("http", call)
