"""The WebSocket of a native executor: when it counts as dead, and how much it may send before its token is checked."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.websockets import WebSocket, WebSocketDisconnect
from uvicorn._types import ASGISendEvent
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from tickwheel.links.native import Hangup, Socket

PING_SECONDS = 2
SILENT_SECONDS = 8
BYTES_PER_PING = 32 * 1024
UNCHECKED_BYTES = 64 * 1024


class ExecutorProtocol(WebSocketsSansIOProtocol):
    """Aborts a connection from which nothing has come for `SILENT_SECONDS`.

    uvicorn's own ping timeout will not do. It closes gracefully, which waits for ever if a frozen executor leaves
    orders unread, and it gives up on a healthy executor whose ping is still behind orders on a slow link.
    """

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.app_state = {**self.app_state, "protocol": self}  # which becomes `websocket.state`
        self.needs_token = asyncio.Event()
        """Set once the hello is here, or as much of it as is read from an unknown sender, or the sender is gone."""
        self.trusted = False
        self._unchecked_bytes = 0
        self._unpinged_bytes = 0
        self._silent_seconds = 0
        self._watch = self.loop.call_later(1, self._count_second)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self.needs_token.set()
        super().connection_lost(exc)

    def _count_second(self) -> None:
        """Counted and not read from a clock, so that a stall of this node is not taken for the executor's silence."""
        our_pause = self.read_paused and self.writable.is_set() and not self.transport.is_closing()
        if not our_pause:
            self._silent_seconds += 1
        if self._silent_seconds > SILENT_SECONDS:
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(1, self._count_second)

    def data_received(self, data: bytes) -> None:
        self._silent_seconds = 0
        if self.trusted:
            return super().data_received(data)
        self._unchecked_bytes += len(data)
        too_much = self._unchecked_bytes > UNCHECKED_BYTES
        if too_much and self.close_sent:
            return None  # read and dropped, so that the sender can finish and then see its refusal
        super().data_received(data)
        if too_much and not self.transport.is_closing():
            self.read_paused = True
            self.transport.pause_reading()
        if self.read_paused:  # uvicorn also pauses after each whole message
            self.needs_token.set()
        return None

    def trust(self) -> None:
        self.trusted = True
        if self.read_paused and self.queue.empty() and not self.transport.is_closing():
            self.read_paused = False
            self.transport.resume_reading()

    async def send(self, message: ASGISendEvent) -> None:
        """Puts pings among the orders. An executor that is still reading answers them, however much is buffered."""
        await self.writable.wait()
        data = message.get("bytes") if message["type"] == "websocket.send" else None
        if not data or self.close_sent or self.transport.is_closing():
            return await super().send(message)
        for start in range(0, len(data), BYTES_PER_PING):
            fragment = data[start : start + BYTES_PER_PING]
            send_fragment = self.conn.send_continuation if start else self.conn.send_binary
            send_fragment(fragment, fin=start + len(fragment) == len(data))
            self._unpinged_bytes += len(fragment)
            if self._unpinged_bytes >= BYTES_PER_PING:
                self._unpinged_bytes = 0
                self.conn.send_ping(b"")
        return self.transport.write(b"".join(self.conn.data_to_send()))


def executor_socket(websocket: WebSocket, check_token: Callable[[], Awaitable[None]]) -> Socket:
    """The first `receive` raises what `check_token` does, so that a long hello is read only from a known sender."""
    protocol: ExecutorProtocol = websocket.state.protocol

    async def send(frame: bytes) -> None:
        try:
            await websocket.send_bytes(frame)
        except (WebSocketDisconnect, RuntimeError):
            raise Hangup from None

    async def receive() -> str | bytes:
        if not protocol.trusted:
            await protocol.needs_token.wait()  # a refusal before that could break the executor's sending
            if protocol.disconnected:
                raise Hangup
            await check_token()
            protocol.trust()
        message = await websocket.receive()
        if message["type"] != "websocket.receive":
            raise Hangup
        frame: str | bytes = message.get("bytes") or message.get("text") or b""
        return frame

    return Socket(send, receive)
