"""Where a native executor dials in: it is checked, and then served here or relayed to its app's leader."""

import asyncio
import logging
from contextlib import suppress
from urllib.parse import quote

import aiohttp

from tickwheel import wire
from tickwheel.engine.clock import monotonic_ms
from tickwheel.errors import TickwheelError, Unavailable
from tickwheel.links.native import Hangup, NativeChannel, Socket, check_hello
from tickwheel.service.code import declared_by
from tickwheel.service.core import Services
from tickwheel.service.lookup import find_app

log = logging.getLogger(__name__)

RELAYED_HEADER = "Tickwheel-Relayed"
HELLO_SECONDS = 10
FIND_LEADER_MS = 8000
RELAY_PING_SECONDS = 2


class NativeDoor:
    def __init__(self, services: Services, http: aiohttp.ClientSession) -> None:
        self.services = services
        self.engine = services.engine
        self._http = http

    async def serve(self, socket: Socket, app_name: str, token: str | None, *, relayed: bool) -> None:
        with suppress(Hangup, TimeoutError):
            try:
                await self._serve(socket, app_name, token, relayed)
            except TickwheelError as error:
                permanent = not isinstance(error, Unavailable)
                if permanent:
                    log.warning("executor_refused app=%r: %s", app_name[:128], error)
                await socket.send(wire.encode(wire.Refusal(error=str(error), permanent=permanent)))

    async def _serve(self, socket: Socket, app_name: str, token: str | None, relayed: bool) -> None:
        engine = self.engine
        frame = await asyncio.wait_for(socket.receive(), HELLO_SECONDS)
        async with engine.lease.held():
            caller = await self.services.access.authenticate(token)
            async with engine.db.read() as tx:
                row = await find_app(tx, caller, app_name)
        if not caller.is_app:  # an executor is sent the app's scripts and params, and reports its results
            caller.need_admin("connect an executor without the app's token")
        hello = wire.decode_from_executor(frame, wire.Hello)
        check_hello(hello)
        declared = declared_by(row, hello.jobs, list(hello.handlers))

        give_up = monotonic_ms() + (FIND_LEADER_MS // 8 if relayed else FIND_LEADER_MS)
        while (app := engine.serving(row.id)) is None:
            address = engine.leadership.addresses.get(row.id)
            if address and not relayed and await self._relay(socket, address, app_name, str(token), frame):
                return
            if monotonic_ms() > give_up or (engine.lease.leaving and (relayed or not address)):
                raise Unavailable(f"no node that leads app {app_name} can be reached from this one")
            await engine.changed.wait(0.1)

        channel = NativeChannel(engine, app, hello, declared.digest)
        try:
            async with engine.lease.held():  # after it another node leads, and the executor must go there
                if not await engine.journal.stored(app):
                    raise Unavailable(f"this node has lost the lead of app {app_name}")
                await self.services.code.reconcile(app.id, declared)
                token_lasts = None if caller.expires_at is None else (caller.expires_at - engine.clock.now()) / 1000
                with suppress(TimeoutError):
                    await asyncio.wait_for(channel.serve(socket), token_lasts)
        finally:
            channel.hung_up()

    async def _relay(self, socket: Socket, address: str, app_name: str, token: str, hello: str | bytes) -> bool:
        """False when the leader was not reached, and the executor has been told nothing yet."""
        leader = None
        try:
            async with asyncio.timeout(2):
                leader = await self._http.ws_connect(
                    address + wire.PATH.format(app=quote(app_name)),
                    headers={"Authorization": f"Bearer {token}", RELAYED_HEADER: "1"},
                    heartbeat=RELAY_PING_SECONDS,
                    max_msg_size=wire.MAX_FRAME_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_close=0.2),
                )
            await leader.send_bytes(_bytes(hello))
        except (aiohttp.ClientError, OSError) as error:
            log.debug("relay_failed address=%s: %s", address, error)
            if leader is None:
                return False

        async def inward() -> None:
            while True:
                await leader.send_bytes(_bytes(await socket.receive()))

        async def outward() -> None:
            async for message in leader:
                if message.type is aiohttp.WSMsgType.BINARY:
                    await socket.send(message.data)

        pumps = [asyncio.create_task(inward()), asyncio.create_task(outward())]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)
            await leader.close()
        return True


def _bytes(frame: str | bytes) -> bytes:
    return frame.encode() if isinstance(frame, str) else frame
