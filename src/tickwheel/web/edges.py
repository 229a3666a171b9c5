"""What holds for every request: limits on its head, and a clear answer when the node stops under it."""

import asyncio
from itertools import chain

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tickwheel.errors import TooLarge

MAX_HEAD_BYTES = 64 * 1024


class LimitHeads(HttpToolsProtocol):
    """With httptools, uvicorn collects a URL or headers without end, and waits for ever for the rest of a request."""

    _unparsed = 0
    """Bytes that came since the parser last finished a head or gave a part of a body."""
    _silence: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_more()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _await_more(self) -> None:
        self._silence = self._silence or self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._silence is not None:
            self._silence.cancel()
        self._silence = None

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEAD_BYTES:
            self.send_400_response(_LONG_HEAD)
        elif self.cycle is not None and not self.cycle.more_body and not self.cycle.response_complete:
            self._stop_waiting()  # it is our turn
        elif not self.transport.is_closing() and self.transport.get_protocol() is self:  # and no WebSocket by now
            self._await_more()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._unparsed = len(self.url) + sum(map(len, chain(*self.headers)))  # some came with the request before
        if self._unparsed > MAX_HEAD_BYTES:
            raise TooLarge(_LONG_HEAD)  # which stops the parser
        self._unparsed = 0
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(_LONG_HEAD if self._unparsed > MAX_HEAD_BYTES else msg)

    def on_body(self, body: bytes) -> None:
        self._stop_waiting()
        self._unparsed = 0
        super().on_body(body)


_LONG_HEAD = f"the URL and headers are longer than the limit of {MAX_HEAD_BYTES >> 10} KiB"


class AnswerWhenStopping:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def noting(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        try:
            await self.app(scope, receive, noting)
        except asyncio.CancelledError:  # only the HTTP server cancels a request, when it can wait no longer
            if scope["type"] == "http" and not answered:
                detail = "this node stopped before it could answer; a change may or may not have been stored"
                await JSONResponse({"detail": detail}, 503)(scope, receive, send)
