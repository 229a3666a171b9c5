"""The five calls of an XXL executor over HTTP, read leniently because every generation answers differently."""

import asyncio
import json
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from tickwheel.errors import Unavailable
from tickwheel.model.values import storable
from tickwheel.store.definitions import AppRow
from tickwheel.store.ledger import RunRow

SUCCESS = 200
TOKEN_HEADER = "XXL-JOB-ACCESS-TOKEN"
APP_HEADER = "XXL-JOB-APPNAME"
CALL_SECONDS = 3
LOG_SECONDS = 15
MAX_REPLY_BYTES = 64 * 1024 * 1024


class NeverLeft(Unavailable):
    """No connection could be made, so the executor has certainly not seen the call."""


class NoAnswer(Unavailable):
    """The call may or may not have arrived."""


class Reply(NamedTuple):
    code: int
    message: str
    payload: Any = None

    @property
    def unknown_path(self) -> bool:
        return self.code == 404 or ("uri-mapping(" in self.message and "not found" in self.message)


@lru_cache(maxsize=16_384)
def _url(address: str, name: str) -> URL:
    return URL(f"{address.rstrip('/')}/{name}")


def headers_for(app_name: str, token: str | None) -> dict[str, str]:
    headers = {"Content-Type": "application/json;charset=UTF-8", APP_HEADER: quote(app_name, safe=":@")}
    return headers | {TOKEN_HEADER: token} if token else headers


def _reply(status: int, body: bytes) -> Reply:
    if status >= 500:  # such as from a proxy in front of it, which cannot know either
        raise NoAnswer(f"it answered HTTP {status}")
    if status != SUCCESS:
        return Reply(status, f"the executor answered HTTP {status}")
    try:
        reply = json.loads(body.decode(errors="replace"), strict=False)
        if isinstance(reply, list):  # the Go executor refuses with a callback item
            return Reply(500, str(reply[0].get("handleMsg") or ""))
        payload = reply.get("data")
        return Reply(
            int(reply["code"]), str(reply.get("msg") or ""), reply.get("content") if payload is None else payload
        )
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise NoAnswer("its answer is not one of an XXL executor") from None


class XxlCalls:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self._timeout = aiohttp.ClientTimeout(connect=CALL_SECONDS - 1)

    async def call(
        self, address: str, name: str, headers: dict[str, str], body: object, seconds: float = CALL_SECONDS
    ) -> Reply:
        """Made once: aiohttp repeats only idempotent methods on a stale connection, and we follow no redirect."""
        try:
            async with (
                asyncio.timeout(seconds),
                self._http.post(
                    _url(address, name),
                    data=msgspec.json.encode(body),
                    headers=headers,
                    allow_redirects=False,
                    timeout=self._timeout,
                ) as response,
            ):
                content = bytearray()
                while part := await response.content.readany():
                    content += part
                    if len(content) > MAX_REPLY_BYTES:
                        raise NoAnswer(f"its answer is longer than {MAX_REPLY_BYTES} bytes")
                return _reply(response.status, bytes(content))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, ValueError) as error:
            raise NeverLeft(str(error)) from error
        except (aiohttp.ClientError, OSError) as error:
            raise NoAnswer(str(error) or f"it did not answer within {seconds} s") from error

    async def read_log(self, app: AppRow, run: RunRow, lines_read: int) -> tuple[str, int]:
        address = str(run.executor)
        body = {"logId": run.id, "logDateTim": run.due_at, "logDateTime": run.due_at, "fromLineNum": lines_read + 1}
        try:
            reply = await self.call(address, "log", headers_for(app.name, app.xxl_token), body, LOG_SECONDS)
        except Unavailable as error:
            raise Unavailable(f"the log is kept by the executor at {address}, which cannot be read: {error}") from None
        if reply.code != SUCCESS:
            raise Unavailable(storable(f"the executor at {address} would not give the log: {reply.message[:500]}"))
        page = reply.payload if isinstance(reply.payload, dict) else {}
        text, last_line = page.get("logContent"), page.get("toLineNum")
        # With nothing new, executors differ on the line number; for a missing file they send an error as the text.
        if not text or not isinstance(text, str) or not isinstance(last_line, int) or last_line <= lines_read:
            return "", lines_read
        return storable(text), last_line
