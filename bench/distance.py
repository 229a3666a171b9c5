"""A proxy that makes a database on loopback seem far away, and notes each round trip. It takes little CPU."""

import argparse
import asyncio
from collections import deque
from pathlib import Path

import uvloop

from bench.arrivals import Arrivals


class DatabaseEnd(asyncio.Protocol):
    def __init__(self, client: "ClientEnd") -> None:
        self.client = client

    def data_received(self, data: bytes) -> None:
        self.client.answered = True
        self.client.transport.write(data)

    def connection_lost(self, _: Exception | None) -> None:
        self.client.transport.close()


class ClientEnd(asyncio.Protocol):
    """Requests take the whole delay and answers none, because the loop's timers count in whole milliseconds."""

    def __init__(self, options: argparse.Namespace, round_trips: Arrivals) -> None:
        self.options, self.round_trips = options, round_trips
        self.loop = asyncio.get_running_loop()
        self.on_the_way: deque[bytes] = deque()
        self.database: asyncio.Transport | None = None
        self.answered = True

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.connecting = self.loop.create_task(self._connect())

    async def _connect(self) -> None:
        self.database, _ = await self.loop.create_connection(lambda: DatabaseEnd(self), "127.0.0.1", self.options.to)

    def data_received(self, data: bytes) -> None:
        if self.answered:
            self.answered = False
            self.round_trips.note(id(self), 0, 0)
        self._send_later(data)

    def connection_lost(self, _: Exception | None) -> None:
        self._send_later(b"")

    def _send_later(self, data: bytes) -> None:
        self.on_the_way.append(data)
        self.loop.call_later(self.options.ms / 1000, self._send)

    def _send(self) -> None:
        if self.database is None:
            self.connecting.add_done_callback(lambda task: task.result() or self._send())
        elif not (data := self.on_the_way.popleft()):
            self.database.close()
        elif not self.database.is_closing():
            self.database.write(data)


async def serve(options: argparse.Namespace) -> None:
    round_trips = Arrivals(options.round_trips)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: ClientEnd(options, round_trips), "127.0.0.1", options.port)
    options.round_trips.touch()  # tells the harness that it listens
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("round_trips", type=Path, help="the file in which they are noted")
    parser.add_argument("port", type=int)
    parser.add_argument("--to", type=int, required=True, help="the database's port")
    parser.add_argument("--ms", type=int, required=True, help="added to each round trip")
    uvloop.run(serve(parser.parse_args()))
