"""Working under a path prefix. Every link is relative to the page's `<base>`, so most proxies need no setting."""

import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)


def stated_prefix(scope: Scope) -> str:
    """Anything but a plain path is ignored, since it would send links to another host."""
    prefix = Headers(scope=scope).get("X-Forwarded-Prefix", "").rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else ""


def base_of(scope: Scope) -> str:
    """The way from this request's URL to the console's root."""
    prefix = stated_prefix(scope)
    return f"{prefix}/" if prefix else "../" * (scope["raw_path"].count(b"/") - 1) or "./"


class StripPrefix:
    """For a proxy that states its prefix and leaves it in the path.

    A prefix that begins like one of our `own` paths cannot be told from them, so the proxy must strip that one.
    """

    def __init__(self, app: ASGIApp, own: Collection[str]) -> None:
        self.app = app
        self.own = own

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = stated_prefix(scope) if scope["type"] != "lifespan" else ""
        if prefix and prefix.split("/")[1] not in self.own and f"{scope['path']}/".startswith(f"{prefix}/"):
            cut = len(prefix)
            scope = {**scope, "path": scope["path"][cut:] or "/", "raw_path": scope["raw_path"][cut:] or b"/"}
        await self.app(scope, receive, send)
