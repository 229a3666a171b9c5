"""The links of one node, and its HTTP client for other nodes."""

import asyncio
from contextlib import suppress

import aiohttp

from tickwheel.engine.core import Engine
from tickwheel.engine.state import Channel, Peer
from tickwheel.engine.tasks import Tasks
from tickwheel.links.xxl import XxlChannel
from tickwheel.links.xxl_calls import XxlCalls

NUDGE_PATH = "/internal/nudge"


class Links:
    def __init__(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
        self.http = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
        )
        self.xxl = XxlCalls()
        self._tasks = Tasks()
        self._nudges: dict[str, bool] = {}
        """The nodes that a nudge is on its way to, and whether another must follow it."""

    def open_xxl(self, engine: Engine, peer: Peer) -> Channel:
        return XxlChannel(engine, peer, self.xxl)

    def nudge(self, address: str) -> None:
        if address not in self._nudges:
            self._tasks.spawn(self._nudge(address))
        self._nudges[address] = True

    async def _nudge(self, address: str) -> None:
        try:
            while self._nudges[address]:
                self._nudges[address] = False
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with asyncio.timeout(1), self.http.post(address + NUDGE_PATH):
                        pass
        finally:
            del self._nudges[address]

    async def close(self) -> None:
        await self._tasks.wait(1)
        await self._tasks.stop()
        self.xxl.close()
        await self.http.close()
