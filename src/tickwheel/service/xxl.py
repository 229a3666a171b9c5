"""What an XXL token opens: registering, and delivering results."""

from collections import defaultdict

from tickwheel.engine.state import App
from tickwheel.errors import Unauthorized
from tickwheel.model.apps import check_address
from tickwheel.model.runs import OPEN, State
from tickwheel.model.values import clean_message
from tickwheel.service.access import Access
from tickwheel.store import ledger
from tickwheel.store.database import chunks
from tickwheel.store.inbox import ITEMS_A_NOTE, Callbacks, Registration

WRONG_TOKEN = "The access token is wrong."
_AWAITED = OPEN | {State.LOST}

Result = tuple[int, int, str | None]
"""Run, XXL's result code and message."""


class XxlExecutors:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.context = access.context
        self.engine = access.context.engine

    async def register(self, token: str, app_name: str, address: str, *, present: bool, sends_app_name: bool) -> None:
        app = next((app for app in await self.access.xxl_apps(token) if app.name == app_name), None)
        app = app or next((app for app in await self.access.xxl_apps(token, fresh=True) if app.name == app_name), None)
        if app is None:
            raise Unauthorized(WRONG_TOKEN)
        note = Registration(check_address(address), present, sends_app_name)
        async with self.context.request() as request:
            request.tell(app.id, note)

    async def deliver(self, token: str, results: list[Result]) -> None:
        """Returns once the results are stored. Those of runs that the token has no claim to are ignored."""
        allowed = await self.access.xxl_apps(token)
        if not allowed:
            raise Unauthorized(WRONG_TOKEN)
        engine, now = self.engine, self.context.now()
        here = [app for row in allowed if (app := engine.serving(row.id))]
        taken: dict[App, list[Result]] = defaultdict(list)
        others = []
        for result in results:
            for app in here:
                if result[0] in app.runs:
                    engine.notes.callback(app, *result, now)
                    taken[app].append(result)
                    break
            else:
                others.append(result)
        waits = [(engine.journal.stored(app), app_results) for app, app_results in taken.items()]
        for stored, app_results in waits:
            if not await stored:
                others += app_results
        if others:
            await self._leave_for_leader(token, others, now)

    async def _leave_for_leader(self, token: str, results: list[Result], now: int) -> None:
        allowed = {app.id for app in await self.access.xxl_apps(token)}
        async with self.context.db.read() as tx:
            rows = await ledger.runs_by_id(tx, {result[0] for result in results})
        app_of = {row.id: row.app_id for row in rows if row.state in _AWAITED}
        if not allowed.issuperset(app_of.values()):  # an app may have got the token a moment ago
            allowed = {app.id for app in await self.access.xxl_apps(token, fresh=True)}
        by_app: dict[int, list[Result]] = defaultdict(list)
        for run_id, code, message in results:
            if app_of.get(run_id) in allowed:
                by_app[app_of[run_id]].append((run_id, code, message and clean_message(message)))
        if by_app:
            async with self.context.request(confirm=False) as request:
                for app_id, items in by_app.items():
                    for part in chunks(items, ITEMS_A_NOTE // 10):
                        request.tell(app_id, Callbacks(part, now))
