"""The one way in which definitions change: compare, lock, store, and wait until the leaders have followed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from itertools import compress
from operator import attrgetter, ne
from typing import Any

from tickwheel.errors import Invalid
from tickwheel.loops.pacing import paced, until_within
from tickwheel.model.calendars import first_unknown_year, load_calendar
from tickwheel.model.documents import MAX_APPS, Change
from tickwheel.model.jobs import SPEC, JobBody, JobSpec, Source, dump_spec, load_spec
from tickwheel.model.values import from_ms
from tickwheel.service.callers import Caller, Right
from tickwheel.service.context import Context, Request
from tickwheel.service.definitions import alert_rules, graph
from tickwheel.service.definitions.saving import Saving
from tickwheel.service.people.audit import Values, entry
from tickwheel.store import cluster
from tickwheel.store.alerts.channels import Channel
from tickwheel.store.definitions.apps import AppRow, read_apps
from tickwheel.store.definitions.calendars import read_calendars
from tickwheel.store.definitions.jobs import JobRow
from tickwheel.store.people.audit import AuditRow
from tickwheel.store.people.tokens import TokenRow
from tickwheel.store.sql import bulk
from tickwheel.store.sql.database import Tx

WARN_DAYS = 60
"""How long before a calendar runs out users are told."""

LONG_WRITE_MS = range(50, 200)
"""Into a second. Its runs have left by then, and the next one's need no commit until it is nearly over."""

_SPEC_FIELDS = [each.name for each in fields(JobSpec)]
_values = attrgetter(*_SPEC_FIELDS)

Step = Callable[[Request, dict[int, int]], Awaitable[None]]
"""A further write in an edit's transaction. It is given the ids that new apps got."""


def changed_fields(was: JobSpec, now: JobSpec) -> list[str]:
    return list(compress(_SPEC_FIELDS, map(ne, _values(was), _values(now))))


@dataclass(slots=True)
class Edit:
    """What is to change. Until it is stored, a new app has a negative id and a new job 0, unless they bring theirs."""

    caller: Caller
    now: int
    new_apps: list[AppRow] = field(default_factory=list)
    changed_apps: list[AppRow] = field(default_factory=list)
    tokens: list[tuple[TokenRow, int]] = field(default_factory=list)
    """Each with how long the app's earlier token still works."""
    calendars: dict[str, str | None] = field(default_factory=dict)
    channels: dict[str, Channel] = field(default_factory=dict)
    jobs: list[tuple[JobRow | None, JobRow]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    audit: list[AuditRow] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchanged: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.new_apps or self.changed_apps or self.tokens or self.calendars or self.jobs or self.steps)

    def record(self, action: str, app_id: int | None, target: str, before: Values = None, after: Values = None) -> None:
        self.audit.append(entry(self.now, self.caller, action, app_id, target, before, after))

    def define_job(self, app: AppRow, name: str, old: JobRow | None, body: JobBody, source: Source) -> None:
        caller, title, text = self.caller, f"{app.name}/{name}", dump_spec(body)
        caller.need(Right.DEFINE, app.id, app.name)
        search = "\n".join((name, body.handler or "", body.description, body.owner, *body.tags)).casefold()
        derived: dict[str, Any] = {"spec": text, "timed": body.is_timed, "calendar": body.calendar, "search": search}
        if old is None:
            caller.need_right_to_define(None, body)
            times: dict[str, Any] = {"updated_at": self.now, "script_updated_at": self.now}
            paused_at = self.now if body.paused else None
            new = JobRow(0, app.id, name, 0, False, source=source, version=1, paused_at=paused_at, **times, **derived)
            self.jobs.append((None, new))
            self.changes.append(Change(kind="job", name=title, action="create"))
            self.record("job.create", app.id, title, None, text)
            return
        new = self._with_pause(app, old, body.paused)._replace(tombstone=0, retired=False)
        was = body if text == old.spec else load_spec(old.spec)
        edited = [] if was is body else changed_fields(was, body)
        if edited:
            caller.need_right_to_define(was, body)
            new = new._replace(version=old.version + 1, updated_at=self.now, **derived)
            if source not in (Source.API, Source.CONSOLE):  # an edit by hand leaves the job its file's, or its code's
                new = new._replace(source=source)
            if "script" in edited:  # XXL executors take this time as the script's version, and restart on a new one
                new = new._replace(script_updated_at=max(self.now, old.script_updated_at + 1))
            values = (SPEC.dump_json(each, include=set(edited)).decode() for each in (was, body))
            self.record("job.update", app.id, title, *values)
        if old.tombstone:
            self.record("job.restore", app.id, title)
        if new == old:
            self.unchanged += 1
            return
        self.jobs.append((old, new))
        differing = (*edited, *(["paused"] if new.paused_at != old.paused_at else []))
        self.changes.append(Change(kind="job", name=title, action="update", fields=differing))

    def pause_job(self, app: AppRow, old: JobRow, paused: bool) -> None:
        # Also when it is so already: an earlier request may have stored it and not yet have been confirmed.
        self.caller.need(Right.OPERATE, app.id, app.name)
        self.jobs.append((old, self._with_pause(app, old, paused)))

    def _with_pause(self, app: AppRow, job: JobRow, paused: bool | None) -> JobRow:
        if paused is None or paused == (job.paused_at is not None):
            return job
        self.caller.need(Right.OPERATE, app.id, app.name)
        action = "job.pause" if paused else "job.resume"
        self.record(action, app.id, f"{app.name}/{job.name}", {"paused": not paused}, {"paused": paused})
        return job._replace(paused_at=self.now if paused else None)

    def delete_job(self, app: AppRow, old: JobRow, *, retire: bool = False) -> None:
        if not retire:
            self.caller.need(Right.DELETE, app.id, app.name)
        title = f"{app.name}/{old.name}"
        self.jobs.append((old, old._replace(tombstone=old.id, retired=retire, updated_at=self.now)))
        self.changes.append(Change(kind="job", name=title, action="delete"))
        self.record("job.retire" if retire else "job.delete", app.id, title, old.spec)


Compare = Callable[[Tx, Edit], Awaitable[None]]


class Edits:
    def __init__(self, context: Context) -> None:
        self.context = context
        # On SQLite edits take turns here, where they wait without holding the one writer that the engine needs too.
        self._turn = asyncio.Lock() if context.db.dialect.embedded else nullcontext()

    async def make(self, caller: Caller, compare: Compare, *, dry_run: bool = False) -> Edit:
        """`compare` reads what is stored and fills in the edit. It runs again if something changed in between."""
        context = self.context

        async def prepare(tx: Tx) -> Saving:
            await context.engine.clock.consult(tx.now)  # it may have stepped since the last heartbeat
            await compare(tx, edit := Edit(caller, context.now()))
            await _check_references(tx, edit)
            saving = Saving(edit)
            if not (dry_run or edit.is_empty):
                await saving.prepare(tx)
            return saving

        async def read() -> tuple[int, Saving]:
            async with context.db.read(seconds=120) as tx:
                return await cluster.counter(tx, cluster.DEFINITIONS), await prepare(tx)

        seen, saving = await read()
        if dry_run or saving.edit.is_empty:
            return saving.edit
        async with self._turn:
            if len(saving.edit.jobs) > bulk.ROWS_A_STATEMENT and await self._revision() != seen:
                seen, saving = await read()  # too long to do with the writer in hand
            async with bulk.staged(context.db, saving.batches) as is_long:
                if is_long:
                    await until_within(LONG_WRITE_MS, context.now())
                async with context.request(confirm=False, seconds=15 + len(saving.edit.jobs) // 1000) as request:
                    if (await cluster.take(request.tx, cluster.DEFINITIONS, 1)).start != seen + 1:
                        saving = await prepare(request.tx)
                    await saving.write(request, context.now)
        saving.batches.clear()  # the wait can be long
        await context.confirm(request)
        return saving.edit

    async def _revision(self) -> int:
        async with self.context.db.read() as tx:
            return await cluster.counter(tx, cluster.DEFINITIONS)


async def _check_references(tx: Tx, edit: Edit) -> None:
    if edit.new_apps and len(await read_apps(tx)) + len(edit.new_apps) > MAX_APPS:
        raise Invalid(f"a cluster has at most {MAX_APPS:,} apps; delete some, or put more jobs in each")
    used = {new.calendar: new for _, new in edit.jobs if new.calendar and not new.tombstone}
    if used or edit.calendars:
        calendars = await read_calendars(tx) | edit.calendars
        for name, job in used.items():
            if not calendars.get(name):
                raise Invalid(f"job {job.name}: calendar: there is no calendar {name!r}; add it under `calendars`")
        today, soon = from_ms(edit.now), from_ms(edit.now + WARN_DAYS * 86_400_000)
        for name in sorted(used.keys() | edit.calendars.keys()):
            spec = calendars[name]
            if spec and (year := first_unknown_year(load_calendar(spec), today.year, soon.year - today.year)):
                edit.warnings.append(
                    f"calendar {name}: the holidays of {year} are not known yet, and its jobs are skipped in that year;"
                    " upgrade the holidays package, or list the dates and add the year to known_years"
                )
    apps, jobs = (*edit.new_apps, *edit.changed_apps), (new for _, new in edit.jobs)
    edit.warnings += await alert_rules.check(tx, apps, jobs, edit.channels)
    if any([new.tombstone or graph.has_parents(new) async for _, new in paced(edit.jobs)]):
        app_ids = {app.name: app.id for app in (*await read_apps(tx), *edit.new_apps)}
        edit.warnings += await graph.check(tx, edit.caller, edit.jobs, app_ids)
