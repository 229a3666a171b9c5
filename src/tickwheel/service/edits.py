"""The one way in which definitions change: compare, lock, store, and wait until the leaders have followed."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, fields

from tickwheel.model.documents import Change
from tickwheel.model.jobs import JobBody, JobSpec, Source, dump_spec, load_spec
from tickwheel.service.access import Caller
from tickwheel.service.context import Context, Request
from tickwheel.store import cluster, definitions
from tickwheel.store.database import Tx, chunks
from tickwheel.store.definitions import AppRow, JobRow, Release, TokenRow
from tickwheel.store.inbox import ITEMS_A_NOTE, AppChanged, JobsChanged

_SPEC_FIELDS = [each.name for each in fields(JobSpec)]


@dataclass(slots=True)
class Edit:
    """What is to change. Until it is stored, a new app has a negative id and a new job has none."""

    now: int
    apps: list[AppRow] = field(default_factory=list)
    tokens: list[TokenRow] = field(default_factory=list)
    jobs: list[tuple[JobRow | None, JobRow]] = field(default_factory=list)
    releases: dict[int, list[Release]] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.apps or self.tokens or self.jobs or self.releases)

    def define_job(
        self, app: AppRow, name: str, old: JobRow | None, spec: JobSpec, paused: bool | None, source: Source
    ) -> None:
        text = dump_spec(spec)
        timed = spec.is_timed
        title = f"{app.name}/{name}"
        if old is None:
            paused_at = self.now if paused else None
            row = JobRow(0, app.id, name, 0, False, text, timed, source, 1, self.now, self.now, paused_at)
            self.jobs.append((None, row))
            self.changes.append(Change(kind="job", name=title, action="create"))
            return
        new = _with_pause(old, paused, self.now)._replace(tombstone=0, retired=False)
        differing = ["paused"] if new.paused_at != old.paused_at else []
        if text != old.spec:
            was = load_spec(old.spec)
            if edited := [each for each in _SPEC_FIELDS if getattr(was, each) != getattr(spec, each)]:
                differing = edited + differing
                new = new._replace(spec=text, timed=timed, version=old.version + 1, updated_at=self.now)
                if source is not Source.API:  # an edit by hand leaves the job its file's, or its code's
                    new = new._replace(source=source)
                if "script" in edited:  # XXL executors take this time as the script's version, and restart on a new one
                    new = new._replace(script_updated_at=max(self.now, old.script_updated_at + 1))
        if new == old:
            self.unchanged += 1
            return
        self.jobs.append((old, new))
        self.changes.append(Change(kind="job", name=title, action="update", fields=tuple(differing)))

    def define_job_for(
        self, caller: Caller, app: AppRow, name: str, old: JobRow | None, body: JobBody, source: Source
    ) -> None:
        if not caller.is_admin:
            caller.need_right_to(body)
            if old is not None:
                caller.need_right_to(load_spec(old.spec))
                if body.paused is not None and body.paused != (old.paused_at is not None):
                    caller.need_admin("pause or resume a job")
        self.define_job(app, name, old, body, body.paused, source)

    def pause_job(self, old: JobRow, paused: bool) -> None:
        # Also when it is so already: an earlier request may have stored it and not yet have been confirmed.
        self.jobs.append((old, _with_pause(old, paused, self.now)))

    def delete_job(self, app_name: str, old: JobRow, *, retire: bool = False) -> None:
        self.jobs.append((old, old._replace(tombstone=old.id, retired=retire, updated_at=self.now)))
        self.changes.append(Change(kind="job", name=f"{app_name}/{old.name}", action="delete"))


def _with_pause(job: JobRow, paused: bool | None, now: int) -> JobRow:
    return job if paused is None else job._replace(paused_at=(job.paused_at or now) if paused else None)


Compare = Callable[[Tx, Edit], Awaitable[None]]


class Edits:
    def __init__(self, context: Context) -> None:
        self.context = context

    async def make(self, compare: Compare, *, dry_run: bool = False) -> Edit:
        """`compare` reads what is stored and fills in the edit. It runs again if something changed in between."""
        context = self.context
        async with context.db.read(seconds=120) as tx:
            seen = await cluster.counter(tx, cluster.DEFINITIONS)
            await compare(tx, edit := Edit(context.now()))
        if dry_run or edit.is_empty:
            return edit
        async with context.request(seconds=15 + len(edit.jobs) // 1000) as request:
            if (await cluster.take(request.tx, cluster.DEFINITIONS, 1)).start != seen + 1:
                await compare(request.tx, edit := Edit(context.now()))
            await self._store(request, edit)
        return edit

    async def _store(self, request: Request, edit: Edit) -> None:
        tx = request.tx
        new_apps = [app for app in edit.apps if app.id < 0]
        ids = dict(
            zip((app.id for app in new_apps), await cluster.take(tx, cluster.APP_IDS, len(new_apps)), strict=True)
        )
        await definitions.save_apps(
            tx,
            new=[app._replace(id=ids[app.id]) for app in new_apps],
            changed=[app for app in edit.apps if app.id > 0],
        )
        tokens = [token._replace(app_id=ids.get(token.app_id or 0, token.app_id)) for token in edit.tokens]
        await definitions.replace_tokens(tx, tokens)
        rekeyed = {token.app_id for token in tokens if token.app_id is not None}
        for app_id in rekeyed | {ids.get(app.id, app.id) for app in edit.apps}:
            request.tell(app_id, AppChanged(token_changed=app_id in rekeyed))

        fresh = [new for old, new in edit.jobs if old is None]
        job_ids = await cluster.take(tx, cluster.JOB_IDS, len(fresh))
        fresh = [
            job._replace(id=job_id, app_id=ids.get(job.app_id, job.app_id))
            for job, job_id in zip(fresh, job_ids, strict=True)
        ]
        changed = [new for old, new in edit.jobs if old is not None]
        replaced = [old for old, new in edit.jobs if old is not None and old.version != new.version]
        await definitions.save_jobs(tx, new=fresh, changed=changed, replaced=replaced)
        by_app = defaultdict(list)
        for job in (*changed, *fresh):
            by_app[job.app_id].append(job.id)
        now = self.context.now()
        for app_id, of_app in by_app.items():
            for part in chunks(of_app, ITEMS_A_NOTE):
                request.tell(app_id, JobsChanged(part, now))
        for app_id, releases in edit.releases.items():
            await definitions.replace_releases(tx, app_id, releases)
