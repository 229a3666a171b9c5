"""The one loop that reads for the engine and commits for it, all of this node's apps in one transaction."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from itertools import chain

from tickwheel.engine import recovery
from tickwheel.engine.journal import seal
from tickwheel.engine.notes import Mail, Notes
from tickwheel.engine.planner import Page, load_jobs
from tickwheel.engine.state import AHEAD, ASSIGNED, ENDED, LANE, SENDING, App, Changes, Job, Outcome, Run
from tickwheel.errors import Unavailable
from tickwheel.loops.alarms import monotonic_ms
from tickwheel.model.runs import State
from tickwheel.store import cluster
from tickwheel.store.runs import ledger
from tickwheel.store.runs.ledger import Writes
from tickwheel.store.sql.database import Database, Deadlock, Rejected, Tx

log = logging.getLogger(__name__)

ID_BLOCK = 1000
RETRY_SECONDS = 0.2
FORGET_IDLE_JOBS_MS = 70_000
_WITH_A_LOG_TO_KEEP = {State.FAILED, State.TIMED_OUT}

Sealed = dict[App, tuple[Changes, Writes]]


class Recorder:
    def __init__(
        self,
        db: Database,
        notes: Notes,
        apps: Mapping[int, App],
        start: Callable[[App], None],
        forget: Callable[[App], None],
        wake: Callable[[Iterable[int]], None],
    ) -> None:
        self.db = db
        self.notes = notes
        self.planner = notes.planner
        self.dispatcher = notes.dispatcher
        self.journal = notes.journal
        self._apps = apps
        self._start = start
        self._forget = forget
        self._wake = wake
        self._ids = range(0)
        self._tidy_at = 0
        self.successors: dict[App, str | None] = {}
        """Apps to give up with their next commit, and to whom."""
        self.on_xxl_failure: Callable[[str, int], None] = lambda address, run_id: None
        """Called once it is stored that a run failed or timed out on an XXL executor."""

    def discard_ids(self) -> None:
        """An import may have moved the counter past the ids of another scheduler, which ours must not meet."""
        self._ids = range(0)

    async def run(self) -> None:
        while True:
            try:
                await self.pass_once()
            except Unavailable as error:
                log.warning("engine_pass_failed: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                log.exception("engine_pass_failed")
                self._forget_all(list(self._apps.values()))
                await asyncio.sleep(RETRY_SECONDS)
            await self.journal.alarm.sleep(self._ms_until_work())

    def _ms_until_work(self) -> int:
        if self.notes.unread:
            return 0
        waits = [self.planner.ms_until_work(), 10 if self.notes.lingering else 1000]
        if self.journal.commit_by is not None:
            waits.append(self.journal.commit_by - monotonic_ms())
        return min(waits)

    async def pass_once(self) -> None:
        """Read, decide in memory, and commit. The reads need no lock: the commit checks that the apps stayed ours."""
        page = await self._read_and_apply()
        self.notes.confirm()
        commit_by = self.journal.commit_by
        if page or (commit_by is not None and (page is not None or monotonic_ms() >= commit_by)):
            await self._commit(page or [])
        if monotonic_ms() > self._tidy_at:
            self._forget_idle_jobs()

    async def _read_and_apply(self) -> Page | None:
        """Returns what is left to plan during the commit, or None if there was nothing to read."""
        scan = self.planner.ms_until_work() <= 0
        late = {app: len(app.late) for app in self._apps.values() if app.late}
        if not (scan or late or self.notes.unread):
            return None
        mail = Mail()
        try:
            async with self.db.engine_read() as tx:
                page = await self.planner.read_page(tx) if scan else []
                lost = await self._read_lost(tx, late)
                if self.notes.unread:
                    mail = await self.notes.read(tx)
        except Unavailable:
            self.notes.unread.update(mail.apps)
            raise
        if mail.apps or not self.planner.has_more:
            await self.planner.plan_page(page)
            page = []
        for app, count in late.items():
            self._apply_late(app, count, lost)
        if mail.app_rows:
            self.discard_ids()
        self.notes.apply(mail, self._start)
        return page

    async def _read_lost(self, tx: Tx, late: dict[App, int]) -> dict[tuple[App, int], Run]:
        """The lost runs among those that late results name."""
        wanted = {(app.id, item.run_id): app for app in late for item in app.late if isinstance(item, Outcome)}
        rows = await ledger.runs_by_id(tx, {run_id for _, run_id in wanted})
        rows = [row for row in rows if row.state == State.LOST and (row.app_id, row.id) in wanted]
        jobs: dict[int, Job] = await load_jobs(tx, ((wanted[row.app_id, row.id], row.job_id) for row in rows))
        lost = {}
        for row in rows:
            job = jobs[row.job_id]
            run = lost[job.app, row.id] = recovery.run_of(recovery.fire_of(job, row), row)
            run.peer = recovery.stranger(job.app, row.executor or "")
        return lost

    def _apply_late(self, app: App, count: int, lost: dict[tuple[App, int], Run]) -> None:
        items, app.late = app.late[:count], app.late[count:]
        while app.late and not isinstance(app.late[0], Outcome):
            items.append(app.late.pop(0))
        for item in items:
            if not isinstance(item, Outcome):
                self.journal.open(app).then.append(item)
            elif run := lost.get((app, item.run_id)):
                self.notes.lanes.correct(run, item)
        if app.late:
            self.journal.hurry()

    async def _commit(self, page: Page) -> None:
        journal = self.journal
        while (needed := journal.new_runs()) > len(self._ids):
            async with self.db.engine_write() as tx:
                ids = await cluster.take(tx, cluster.RUN_IDS, needed * 4 + ID_BLOCK)
            self._ids = range(self._ids.start, ids.stop) if self._ids.stop == ids.start else ids
        new_id = iter(self._ids).__next__
        self._ids = self._ids[needed:]
        successors, self.successors = self.successors, {}
        for app in successors:
            self._unassign(app)
        sealed = {app: seal(app, new_id) for app in journal.dirty if not app.closed}
        journal.dirty, journal.commit_by = {}, None
        for app in successors:
            app.closed = True
        # A due time that has changed since the page was read is no longer in the journal to be found.
        page = [(job, due) for job, due in page if job.app not in sealed or job.id not in sealed[job.app][0].due]
        async with self._planning(page) as begin:
            if sealed:
                await self._store(sealed, successors, begin)

    @asynccontextmanager
    async def _planning(self, page: Page) -> AsyncIterator[Callable[[], None]]:
        """Plan the page while the database works. Begun before the long statements, it would only delay them."""
        writing = asyncio.Event()

        async def plan() -> None:
            await writing.wait()
            await self.planner.plan_page(page)

        planning = asyncio.create_task(plan()) if page else None
        try:
            yield writing.set
        finally:
            writing.set()
            if planning is not None:
                await planning

    async def _store(self, sealed: Sealed, successors: dict[App, str | None], on_writing: Callable[[], None]) -> None:
        began = time.monotonic()
        kept: list[App] = []
        try:
            kept, refused = await self._write(sealed, successors, on_writing)
        finally:
            # Whether a failed commit happened is unknown, and only the database can say.
            for app in sealed.keys() - kept:
                for callback in sealed[app][0].then:
                    callback(False)
                self._forget(app)
        self.dispatcher.stats.commits += 1
        self.dispatcher.stats.commit_seconds += time.monotonic() - began
        for app in kept:
            self._committed(app, sealed[app][0], refused)
        self._forget_all(list(successors))
        self._wake(app_id for app in kept for app_id, _ in sealed[app][0].posted)

    async def _write(
        self, sealed: Sealed, successors: dict[App, str | None], on_writing: Callable[[], None]
    ) -> tuple[list[App], list[int]]:
        """Returns the apps that are still ours, and the new runs that the database refused."""
        one_by_one, deadlocks = False, 0
        while True:
            try:
                async with self.db.engine_write() as tx:
                    leaders = {row.app_id: row for row in await cluster.lock_apps(tx, (app.id for app in sealed))}
                    kept = [app for app in sealed if app.id in leaders and leaders[app.id].epoch == app.epoch]
                    writes, changed_leaders = Writes(), []
                    for app in kept:
                        changes, rows = sealed[app]
                        writes.extend(rows)
                        was = leaders[app.id]
                        row = was._replace(mark=max(was.mark, changes.mark), node_id=successors.get(app, was.node_id))
                        changed_leaders += [row] if row != was else []
                    await cluster.save_leaders(tx, changed_leaders)
                    on_writing()
                    refused = await ledger.save(tx, writes, one_by_one=one_by_one)
                return kept, refused
            except Deadlock:
                if (deadlocks := deadlocks + 1) > 3:
                    raise
            except Rejected as error:
                if one_by_one:
                    raise
                log.warning("commit_split: %s", error)
                one_by_one = True

    def _committed(self, app: App, changes: Changes, refused: list[int]) -> None:
        app.committed += 1
        app.mark = max(app.mark, changes.mark)
        if not app.closed:
            for run_id in refused:  # its fire is on record already, so it must not run again
                if (run := app.runs.get(run_id)) and run.phase < SENDING:
                    self.dispatcher.drop(run)
            for run in changes.assigned:
                if run.phase is ASSIGNED and run.batch <= app.committed:
                    self.dispatcher.enqueue(run)
            for run in chain(changes.changed, changes.new):
                if run.phase >= ENDED and run.batch <= app.committed:
                    app.runs.pop(run.id, None)
        for run in chain(changes.ended, (run for _, run in changes.corrected)):
            if run.state in _WITH_A_LOG_TO_KEEP and run.peer and run.peer.xxl:
                self.on_xxl_failure(run.peer.name, run.id)
        for callback in changes.then:
            callback(True)

    def _unassign(self, app: App) -> None:
        """Put on record what has not been sent, so that a handover leaves nothing in doubt."""
        mark = max(app.mark, self.journal.open(app).mark)
        for run in chain(list(app.runs.values()), app.changes.new):
            if run.phase in (ASSIGNED, LANE):
                self.dispatcher.hold(run, None)
            elif run.phase is AHEAD and run.ready <= mark:
                run.peer = None
                self.journal.touch(app, run)
        self.journal.catch_up(app)

    def _forget_all(self, apps: list[App]) -> None:
        for app in apps:
            self._forget(app)

    def _forget_idle_jobs(self) -> None:
        """Only jobs that fire often stay in memory, so a million idle ones cost nothing."""
        self._tidy_at = monotonic_ms() + FORGET_IDLE_JOBS_MS
        for app in self._apps.values():
            for job in list(app.jobs.values()):
                if not (job.used or job.ahead or job.queue or job.active or job.backlog):
                    del app.jobs[job.id]
                job.used = False
