"""An XXL executor that does as little as the protocol allows, so that the scheduler is what gets measured."""

import argparse
import asyncio
from pathlib import Path

import aiohttp
import httptools
import msgspec
import uvloop

from bench.arrivals import Arrivals

CALLBACK_SECONDS = 0.05
CALLBACK_BATCH = 1000
CALLBACKS_AT_ONCE = 4
REGISTER_SECONDS = 20

_BODY = b'{"code":200,"msg":null}'
_ACCEPTED = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(_BODY), _BODY)


class Order(msgspec.Struct, rename="camel", gc=False):
    executor_params: str
    log_id: int
    log_date_time: int


_decode = msgspec.json.Decoder(Order).decode


class Connection(asyncio.Protocol):
    def __init__(self, arrivals: Arrivals, finished: list[Order]) -> None:
        self.arrivals = arrivals
        self.finished = finished
        self.parser = httptools.HttpRequestParser(self)
        self.url = self.body = b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_url(self, part: bytes) -> None:
        self.url += part

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        if self.url.endswith((b"/run", b"/trigger")):
            order = _decode(self.body)
            self.arrivals.note(int(order.executor_params), order.log_id, order.log_date_time)
            self.finished.append(order)
        self.url = self.body = b""
        self.transport.write(_ACCEPTED)


async def _tell(http: aiohttp.ClientSession, url: str, message: object) -> None:
    """Until it is taken, as a real executor would."""
    while True:
        try:
            async with http.post(url, data=msgspec.json.encode(message)) as response:
                if (answer := await response.json(content_type=None))["code"] == 200:
                    return
                print(f"{url} answered {answer}", flush=True)
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError) as error:
            print(f"{url}: {error!r}", flush=True)
        await asyncio.sleep(0.5)


async def _call_back(http: aiohttp.ClientSession, admin: str, finished: list[Order]) -> None:
    async with asyncio.TaskGroup() as calls:
        room = asyncio.Semaphore(CALLBACKS_AT_ONCE)
        while True:
            await asyncio.sleep(CALLBACK_SECONDS)
            while finished:
                await room.acquire()
                results = [
                    {"logId": order.log_id, "logDateTim": order.log_date_time, "handleCode": 200}
                    for order in finished[:CALLBACK_BATCH]
                ]
                del finished[:CALLBACK_BATCH]
                call = calls.create_task(_tell(http, f"{admin}/api/callback", results))
                call.add_done_callback(lambda _: room.release())


async def _register(http: aiohttp.ClientSession, options: argparse.Namespace) -> None:
    entry = {"registryGroup": "EXECUTOR", "registryKey": options.app, "registryValue": address(options.port)}
    while True:
        await _tell(http, f"{options.admin}/api/registry", entry)
        options.arrivals.touch()  # tells the harness that runs may come
        await asyncio.sleep(REGISTER_SECONDS)


def address(port: int) -> str:
    return f"http://127.0.0.1:{port}/"


async def serve(options: argparse.Namespace) -> None:
    arrivals, finished = Arrivals(options.arrivals), []
    protocol = asyncio.Protocol if options.silent else lambda: Connection(arrivals, finished)
    server = await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", options.port, backlog=4096)
    if not options.admin:
        options.arrivals.touch()
        await server.serve_forever()
    headers = {"Content-Type": "application/json", "XXL-JOB-ACCESS-TOKEN": options.token}
    async with aiohttp.ClientSession(headers=headers) as http:
        await asyncio.gather(_register(http, options), _call_back(http, options.admin, finished))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arrivals", type=Path)
    parser.add_argument("port", type=int)
    parser.add_argument("--app")
    parser.add_argument("--admin", help="without one, it neither registers nor calls back")
    parser.add_argument("--token")
    parser.add_argument("--silent", action="store_true", help="read requests and never answer")
    uvloop.run(serve(parser.parse_args()))
