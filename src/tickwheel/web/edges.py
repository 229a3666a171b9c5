"""What holds for every request: a limit on its body, and a clear answer when the node stops under it."""

import asyncio

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tickwheel.errors import TooLarge

MAX_BODY_BYTES = 64 * 1024 * 1024


class LimitBodies:
    """Refuses a body that is too long as soon as that is known, which is at once when it states its length."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        stated = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
        received = 0

        async def limited() -> Message:
            nonlocal received
            if stated <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            raise TooLarge(f"the body is longer than the limit of {MAX_BODY_BYTES >> 20} MiB; send it in parts")

        return await self.app(scope, limited, send)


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
