"""How one node reaches another: a nudge, and the relay of an executor's connection. Not loaded on SQLite."""

import asyncio
import logging
from contextlib import suppress
from urllib.parse import quote

import aiohttp

from tickwheel import wire
from tickwheel.links import NUDGE_PATH, RELAYED_HEADER
from tickwheel.links.native import Socket
from tickwheel.loops.tasks import Tasks

log = logging.getLogger(__name__)

RELAY_PING_SECONDS = 1
LEADER_SILENT_SECONDS = 3


class OtherNodes:
    def __init__(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
        self._http = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
        )
        self._tasks = Tasks()
        self._nudges: dict[str, bool] = {}
        """The nodes that a nudge is on its way to, and whether another must follow it."""

    def nudge(self, address: str) -> None:
        if address not in self._nudges:
            self._tasks.spawn(self._nudge(address))
        self._nudges[address] = True

    async def _nudge(self, address: str) -> None:
        try:
            while self._nudges[address]:
                self._nudges[address] = False
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with asyncio.timeout(1), self._http.post(address + NUDGE_PATH, allow_redirects=False):
                        pass
        finally:
            del self._nudges[address]

    async def relay(self, socket: Socket, address: str, app_name: str, token: str, hello: str | bytes) -> bool:
        """False when the leader was not reached, and the executor has been told nothing yet."""
        leader = None
        try:
            async with asyncio.timeout(2):
                leader = await self._http.ws_connect(
                    address + wire.PATH.format(app=quote(app_name)),
                    headers={"Authorization": f"Bearer {token}", RELAYED_HEADER: "1"},
                    max_msg_size=wire.MAX_FRAME_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_receive=LEADER_SILENT_SECONDS, ws_close=0.2),
                )
            await leader.send_bytes(_bytes(hello))
        except (aiohttp.ClientError, OSError) as error:
            log.debug("relay_failed: %s", error, extra={"address": address})
            if leader is None:
                return False

        async def inward() -> None:
            while True:
                await leader.send_bytes(_bytes(await socket.receive()))

        async def outward() -> None:
            async for message in leader:
                if message.type is aiohttp.WSMsgType.BINARY:
                    await socket.send(message.data)

        async def ping() -> None:
            """Not aiohttp's heartbeat, which would miss the pongs while `outward` waits for a slow executor."""
            while True:
                await asyncio.sleep(RELAY_PING_SECONDS)
                await leader.ping()

        pumps = [asyncio.create_task(pump()) for pump in (inward, outward, ping)]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)
            with suppress(TimeoutError):
                await asyncio.wait_for(leader.close(), 1)  # its goodbye waits behind what a frozen leader has not read
        return True

    async def close(self) -> None:
        await self._tasks.wait(1)
        await self._tasks.stop()
        await self._http.close()


def _bytes(frame: str | bytes) -> bytes:
    return frame.encode() if isinstance(frame, str) else frame
