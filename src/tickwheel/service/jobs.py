"""One job at a time: reading, editing, pausing, deleting and triggering."""

from datetime import datetime

from pydantic import TypeAdapter

from tickwheel.errors import Conflict
from tickwheel.model.documents import Page, Preview, Times, validate
from tickwheel.model.fields import Name
from tickwheel.model.jobs import JobBody, JobInfo, JobSpec, JobState, JobVersion, Source, load_spec
from tickwheel.model.runs import RunInfo
from tickwheel.model.values import from_ms, to_ms
from tickwheel.schedule import load_zone
from tickwheel.service.access import Caller, digest
from tickwheel.service.context import new_key
from tickwheel.service.edits import Edit, Edits
from tickwheel.service.lookup import app_filter, find_app, find_job, is_name, read_cursor
from tickwheel.service.runs import run_info
from tickwheel.store import definitions, history, inbox
from tickwheel.store.database import Rejected, Tx
from tickwheel.store.definitions import JobRow
from tickwheel.store.inbox import JobsChanged, Triggered, TriggerRow

IDEMPOTENCY_MS = 86_400_000
HIDDEN = "(shown only to an administrator)"

_INFO = TypeAdapter(JobInfo)
_NAMED = TypeAdapter(dict[str, Name])


class Jobs:
    def __init__(self, edits: Edits) -> None:
        self.edits = edits
        self.context = edits.context
        self.db = self.context.db

    def _info(self, caller: Caller, app_name: str, row: JobRow) -> JobInfo:
        spec = load_spec(row.spec)
        zone = spec.zone or self.context.engine.zone
        schedule = spec.schedule(zone)
        next_due = schedule.next_after(self.context.now()) if schedule and row.paused_at is None else None
        if row.paused_at is not None:
            state = JobState.PAUSED
        else:
            state = JobState.ACTIVE if next_due else JobState.FINISHED if schedule else JobState.MANUAL
        shown = {name: getattr(spec, name) for name in JobSpec.__dataclass_fields__}
        if spec.runs_code and not caller.is_admin:
            shown |= {"params": HIDDEN, "script": spec.script and {"language": spec.script.language, "source": HIDDEN}}
        return _INFO.validate_python(
            shown
            | {"id": row.id, "app": app_name, "name": row.name, "paused": row.paused_at is not None, "state": state}
            | {"next_due_at": next_due and _local(next_due, zone), "source": row.source, "version": row.version}
            | {"updated_at": from_ms(row.updated_at)}
        )

    async def get(self, caller: Caller, app: str, name: str) -> JobInfo:
        async with self.db.read() as tx:
            return self._info(caller, app, await find_job(tx, caller, app, name))

    async def page(
        self,
        caller: Caller,
        *,
        app: str | None,
        job: str | None,
        state: JobState | None,
        limit: int,
        cursor: str | None,
    ) -> Page[JobInfo]:
        (after,) = read_cursor(cursor, 1) or [0]
        async with self.db.read() as tx:
            app_id = await app_filter(tx, caller, app)
            if job is not None and not is_name(job):
                return Page([])
            rows = await definitions.job_page(tx, app_id=app_id, name=job, state=state, after_id=after, limit=limit + 1)
            names = {row.id: row.name for row in await definitions.apps(tx, {row.app_id for row in rows})}
        items = [self._info(caller, names[row.app_id], row) for row in rows[:limit]]
        return Page(items, str(items[-1].id) if len(rows) > limit else None)

    async def versions(
        self, caller: Caller, app: str, name: str, *, limit: int, cursor: str | None
    ) -> Page[JobVersion]:
        caller.need_admin("read a job's versions")
        async with self.db.read() as tx:
            job = await find_job(tx, caller, app, name)
            (below,) = read_cursor(cursor, 1) or [job.version + 1]
            rows = [(job.version, job.updated_at, job.spec)] if job.version < below else []
            rows += await definitions.earlier_versions(tx, job.id, below=min(below, job.version), limit=limit + 1)
        items = [
            JobVersion(version=n, saved_at=from_ms(at), definition=load_spec(text)) for n, at, text in rows[:limit]
        ]
        return Page(items, str(items[-1].version) if len(rows) > limit else None)

    async def put(self, caller: Caller, app_name: str, name: str, body: JobBody) -> JobInfo:
        name = validate(_NAMED, {"name": name})["name"]

        async def compare(tx: Tx, edit: Edit) -> None:
            app = await find_app(tx, caller, app_name)
            old = next(iter(await definitions.jobs_named(tx, app.id, [name])), None)
            edit.define_job_for(caller, app, name, old, body, Source.API)

        await self.edits.make(compare)
        return await self.get(caller, app_name, name)

    async def set_paused(self, caller: Caller, app: str, name: str, paused: bool) -> JobInfo:
        caller.need_admin("pause or resume a job")

        async def compare(tx: Tx, edit: Edit) -> None:
            edit.pause_job(await find_job(tx, caller, app, name), paused)

        await self.edits.make(compare)
        return await self.get(caller, app, name)

    async def delete(self, caller: Caller, app: str, name: str) -> None:
        caller.need_admin("delete a job")

        async def compare(tx: Tx, edit: Edit) -> None:
            edit.delete_job(app, await find_job(tx, caller, app, name))

        await self.edits.make(compare)

    async def trigger(
        self, caller: Caller, app: str, name: str, params: str | None = None, idempotency_key: str | None = None
    ) -> list[RunInfo]:
        """Fire the job now. The same key within a day gives the same fire."""
        try:
            fire = await self._post_trigger(caller, app, name, params, idempotency_key)
        except Rejected:  # a request with the same key got in first
            fire = await self._post_trigger(caller, app, name, params, idempotency_key)
        async with self.db.read() as tx:
            return [run_info(run) for run in await history.fire(tx, fire.job_id, fire.due_at, fire.fire_key)]

    async def _post_trigger(
        self, caller: Caller, app: str, name: str, params: str | None, key: str | None
    ) -> TriggerRow:
        async with self.context.request() as request:
            tx, now = request.tx, self.context.now()
            job = await find_job(tx, caller, app, name)
            caller.need_right_to(load_spec(job.spec))
            fire = TriggerRow(job.id, digest(key or ""), digest(repr(params)), now, new_key())
            if key:
                earlier = await inbox.find_trigger(tx, job.id, fire.idempotency_key, forget_before=now - IDEMPOTENCY_MS)
                if earlier is not None:
                    if earlier.params_digest != fire.params_digest:
                        raise Conflict(
                            "this Idempotency-Key was used with other params; use a new key for a new trigger"
                        )
                    # The first request may not be confirmed yet. Notes are applied in order, so wait on one behind it.
                    request.tell(job.app_id, JobsChanged([], now))
                    return earlier
                await inbox.remember_trigger(tx, fire)
            request.tell(job.app_id, Triggered(job.id, now, fire.fire_key, params))
            return fire

    def preview(self, asked: Preview) -> Times:
        zone = asked.zone or self.context.engine.zone
        schedule = JobSpec(handler="preview", cron=asked.cron, every=asked.every).schedule(zone)
        times: list[datetime] = []
        due: int | None = self.context.now() if asked.after is None else to_ms(asked.after)
        while (
            schedule and due is not None and len(times) < asked.count and (due := schedule.next_after(due)) is not None
        ):
            times.append(_local(due, zone))
        return Times(times)


def _local(ms: int, zone: str) -> datetime:
    return from_ms(ms).astimezone(load_zone(zone))
