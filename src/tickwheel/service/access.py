"""Who is calling, and what they may do."""

import hashlib
import secrets
from dataclasses import dataclass

from tickwheel.engine.clock import monotonic_ms
from tickwheel.errors import Forbidden, Invalid, Unauthorized
from tickwheel.model.jobs import JobSpec
from tickwheel.service.context import Context
from tickwheel.store import cluster, definitions
from tickwheel.store.definitions import AppRow, TokenRow

XXL_TOKENS_FRESH_MS = 1000


@dataclass(frozen=True, slots=True)
class Caller:
    app_id: int | None = None
    """Set for an app's token, which may declare, trigger and read that app's jobs, but not scripts."""

    @property
    def is_admin(self) -> bool:
        return self.app_id is None

    def need_admin(self, to: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"an app's token may not {to}; use the administrator's token")

    def need_app(self, app_id: int | None, name: str) -> None:
        """Says the same of an app that does not exist, so that a token cannot be used to look for others."""
        if not self.is_admin and app_id != self.app_id:
            raise Forbidden(f"this token is not one of app {name!r}")

    def need_right_to(self, spec: JobSpec) -> None:
        if spec.runs_code:
            self.need_admin("use scripts or commands")


ADMIN = Caller()


def new_token() -> str:
    return "tw_" + secrets.token_urlsafe(32)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class Access:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._read_at = -XXL_TOKENS_FRESH_MS
        self._by_xxl_token: dict[str, list[AppRow]] = {}

    async def authenticate(self, token: str | None) -> Caller:
        if not token:
            raise Unauthorized("no token was given; send `Authorization: Bearer TOKEN`, or set TICKWHEEL_TOKEN")
        async with self.context.db.read() as tx:
            found = await definitions.find_token(tx, digest(token))
        if found is None:
            raise Unauthorized("the token is not known here; check TICKWHEEL_TOKEN")
        return Caller(found.app_id)

    async def set_up_admin(self, token: str | None) -> str | None:
        """Put the given token in force. With none given and none stored, make one up and return it, this once."""
        async with self.context.db.write() as tx:
            await cluster.take(tx, cluster.DEFINITIONS, 1)
            stored = await definitions.tokens(tx)
            if token is None and any(row.app_id is None for row in stored):
                return None
            chosen = token or new_token()
            if any(row.digest == digest(chosen) and row.app_id is not None for row in stored):
                raise Invalid("TICKWHEEL_ADMIN_TOKEN is an app's token already; choose another")
            await definitions.replace_tokens(tx, [TokenRow(digest(chosen), None, self.context.now())])
        return None if token else chosen

    async def xxl_apps(self, token: str, *, fresh: bool = False) -> list[AppRow]:
        """The apps that an XXL token opens. Every callback asks, so an answer is good for a moment."""
        if fresh or token not in self._by_xxl_token or monotonic_ms() - self._read_at > XXL_TOKENS_FRESH_MS:
            async with self.context.db.read() as tx:
                apps = await definitions.apps(tx)
            self._read_at, self._by_xxl_token = monotonic_ms(), {}
            for app in apps:
                if app.xxl_token:
                    self._by_xxl_token.setdefault(app.xxl_token, []).append(app)
        return self._by_xxl_token.get(token, [])
