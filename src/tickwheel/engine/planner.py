"""Turns due times into runs, a look-ahead before they come."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from operator import itemgetter

from tickwheel.engine.dispatcher import Dispatcher
from tickwheel.engine.plans import MAX_GRACE_MS, MIN_GRACE_MS, UNREADABLE
from tickwheel.engine.state import AHEAD, ASSIGNED, LANE, App, Fire, Job
from tickwheel.loops.pacing import paced
from tickwheel.model.jobs import Misfire
from tickwheel.model.runs import Cause, State
from tickwheel.schedule import Schedule
from tickwheel.schedule.shapes import NEVER
from tickwheel.store.definitions.edges import children_of
from tickwheel.store.definitions.jobs import JobRow, jobs_by_id
from tickwheel.store.runs import ledger
from tickwheel.store.runs.inbox import JobsChanged
from tickwheel.store.sql.database import Tx
from tickwheel.store.sql.dialects import Rows

LOOKAHEAD_MS = 5000
PAGE = 2000
"""Runs that one pass plans. Results and other apps' marks wait for its commit, so it must stay short under overload."""
STRETCH_MS = 4000
"""When pages are full, a job that fires often is planned so much at a time. A visit costs more than a run does."""
JOBS_IN_STEP = 512
"""Neighbours in the indexes, which are visited together. Such groups take turns, so that each second has its share."""
PAGES_TO_A_LATE_ONE = 8
SCAN_AT_MS = 300
"""Into each second. Most due times are whole seconds, and a scan then would be in their way."""
CATCH_UP_LIMIT = 100
RUNS_A_STEP = 100
FIRES_A_VISIT = 200
"""So that one job that is far behind does not make one endless transaction."""
MAX_OPEN_RUNS = 600_000
"""For one app. Beyond it planning waits, and what falls behind is recorded as missed: memory stays bounded."""

Page = list[tuple[Job, int]]
"""Jobs, each with its next due time as it is stored."""
Visit = tuple[Job, int, int]
"""A job, the due time of its next fire, and how far it is to be planned."""


# When planning is behind, a page's jobs put the same few questions to the schedules that they share.
@lru_cache(maxsize=256)
def _latest(schedule: Schedule, after: int, until: int, limit: int) -> tuple[int, ...]:
    return tuple(schedule.latest(after, until, limit))


@lru_cache(maxsize=256)
def _count(schedule: Schedule, after: int, until: int) -> int:
    return schedule.count(after, until)


async def load_jobs(tx: Tx, wanted: Iterable[tuple[App, int]]) -> dict[int, Job]:
    """The jobs with these ids, from memory where they are there."""
    jobs, missing = {}, {}
    for app, job_id in wanted:
        if job := app.jobs.get(job_id):
            jobs[job_id] = job
        else:
            missing[job_id] = app
    children = await children_of(tx, missing)
    for row in await jobs_by_id(tx, missing):
        jobs[row.id] = Job(missing[row.id], row, children.get(row.id, ()))
    return jobs


class Planner:
    def __init__(self, dispatcher: Dispatcher, apps: Mapping[int, App]) -> None:
        self.dispatcher = dispatcher
        self.journal = dispatcher.journal
        self.clock = dispatcher.clock
        self._apps = apps
        dispatcher.turns.after_delayed_fire = self._after_delayed_fire
        self._round_at = 0
        self._horizon: int | None = None
        """While a round of the small apps is under way. It stays fixed, so that the round reaches every one of them."""
        self._large: list[int] = []
        """Apps that get pages of their own, in turn, so that a flood in one delays no other."""
        self._pages: Counter[int] = Counter()
        self._jobs_a_page = PAGE
        self._rested_at = 0

    def scan_soon(self) -> None:
        self._round_at = 0
        self.journal.alarm.ring()

    @property
    def has_more(self) -> bool:
        """Whether another page follows at once."""
        return self._horizon is not None or bool(self._large)

    @property
    def is_behind(self) -> bool:
        """Whether it has been reading page after page for longer than a round should take."""
        return self.has_more and self.clock.now() - self._rested_at > 1000

    def ms_until_work(self) -> int:
        if self.has_more:
            return 0
        wait = self._round_at - self.clock.now()
        return wait if wait <= 1000 else 0  # more means that the clock has stepped back

    async def read_page(self, tx: Tx) -> Page:
        """Some of the jobs that are due within the look-ahead."""
        now = self.clock.now()
        if not self.has_more:
            self._rested_at = now
        plannable = {app.id for app in self._apps.values() if app.sending and len(app.runs) < MAX_OPEN_RUNS}
        if self._horizon is None and not 0 < self._round_at - now <= 1000:
            self._horizon = now + LOOKAHEAD_MS
            self._round_at = (now - SCAN_AT_MS) // 1000 * 1000 + 1000 + SCAN_AT_MS
        large = [app_id for app_id in self._large if app_id in plannable]
        rows = list(await self._small_apps_page(tx, plannable.difference(large)))
        if large:
            app_id = large.pop(0)
            page = await self._large_app_page(tx, app_id, now)
            large += [app_id] if len(page) == self._jobs_a_page else []
            self._large = large + [app_id for app_id in self._newly_large(rows) if app_id not in large]
            rows += page
        else:
            self._large = self._newly_large(rows)
        rows = [row for row in rows if row[1] in self._apps]
        jobs = await load_jobs(tx, ((self._apps[app_id], job_id) for job_id, app_id, _ in rows))
        for job_id, app_id, _ in rows:
            if job_id not in jobs and app_id in self._apps:  # deleted and cleared away while the app had no leader
                self.journal.open(self._apps[app_id]).due[job_id] = None
        return [(jobs[job_id], next_due) for job_id, _, next_due in rows if job_id in jobs]

    async def _large_app_page(self, tx: Tx, app_id: int, now: int) -> Rows:
        """Jobs that can still be on time come first.

        A late run takes more writes, so earliest first would keep an app behind for ever at a rate that it can hold.
        """
        self._pages[app_id] += 1
        limit, horizon = self._jobs_a_page, now + LOOKAHEAD_MS
        if self._pages[app_id] % PAGES_TO_A_LATE_ONE == 0:
            return await self._due_jobs(tx, [app_id], until=horizon, limit=limit)
        page = await self._due_jobs(tx, [app_id], after=now, until=horizon, limit=limit)
        late = await self._due_jobs(tx, [app_id], until=now, limit=limit - len(page)) if len(page) < limit else []
        return [*page, *late]

    async def _small_apps_page(self, tx: Tx, app_ids: Collection[int]) -> Rows:
        if self._horizon is None:
            return []
        rows = await self._due_jobs(tx, list(app_ids), until=self._horizon, limit=self._jobs_a_page) if app_ids else []
        if len(rows) < self._jobs_a_page:
            self._horizon = None
        return rows

    async def _due_jobs(self, tx: Tx, app_ids: list[int], *, after: int | None = None, until: int, limit: int) -> Rows:
        """Without those that were planned during the last commit, whose stored due times are out of date."""
        planned = {job_id for app in self.journal.dirty for job_id in app.changes.due}
        rows = await ledger.due_jobs(tx, app_ids, after=after, until=until, limit=limit + len(planned))
        return sorted((row for row in rows if row[0] not in planned), key=itemgetter(2))[:limit]

    def _newly_large(self, rows: Rows) -> list[int]:
        counts = Counter(row[1] for row in rows) if len(rows) == self._jobs_a_page else {}
        return [app_id for app_id, count in counts.items() if count > len(rows) // 4]

    async def plan_page(self, page: Page) -> None:
        """The event loop gets turns meanwhile. No note may be applied, and nothing sealed, until it has returned."""
        now, before = self.clock.now(), self.journal.new_runs()
        is_full = len(page) >= self._jobs_a_page
        visits: list[Visit] = []
        async for job, next_due in paced(page):
            if job.app.closed:
                continue
            due = job.app.changes.due.get(job.id, next_due)
            if job.deleted or job.paused_at is not None:
                self._stop(job, due, now)  # its note is on the way
            else:
                further_ms = (job.id // JOBS_IN_STEP * 1000 - now) % STRETCH_MS if is_full and next_due > now else 0
                visits += self._visit(job, due, now, now + LOOKAHEAD_MS + further_ms)
        async for _ in paced(self._make_fires(visits, now)):
            pass
        if page and not any(job.app.closed for job, _ in page):  # whose jobs made no runs, which says nothing
            made = max(self.journal.new_runs() - before, len(page))
            self._jobs_a_page = max(PAGE * len(page) // made, 1)

    def plan(self, job: Job, due: int | None, now: int) -> None:
        """Make the job's fires from `due` to the end of the look-ahead, and note where to go on."""
        for _ in self._make_fires(self._visit(job, due, now, now + LOOKAHEAD_MS), now):
            pass

    def _visit(self, job: Job, due: int | None, now: int, horizon: int) -> list[Visit]:
        """Deal with all but the ordinary fires, and return the visit if it has any of those to make."""
        if job.plan is UNREADABLE:
            self._put_off(job, due or now, now)
        elif job.plan.delay:
            self._plan_delayed(job, due, now)
        else:
            if due is not None and due < now:
                due = self._misfire(job, due, now)
            job.planned_at = now
            self.journal.open(job.app).due[job.id] = due
            if due is not None and due <= horizon:
                return [(job, due, horizon)]
        return []

    def _make_fires(self, visits: list[Visit], now: int) -> Iterator[None]:
        """One fire of each job, then the next of each, in steps.

        So runs that are due together lie together, in memory and by id in the database.
        """
        add_fire, made = self.dispatcher.turns.add_fire, 0
        for _ in range(FIRES_A_VISIT):
            going_on = []
            for job, due, horizon in visits:
                plan = job.plan
                following = job.app.changes.due[job.id] = plan.following(due)
                add_fire(fire := Fire(job, due, plan.grace_for(due, following)), due, now)
                if following is not None and following <= horizon:
                    going_on.append((job, following, horizon))
                if (made := made + (fire.open or 1)) >= RUNS_A_STEP:
                    made = 0
                    yield
            if not (visits := going_on):
                break

    def _put_off(self, job: Job, due: int, now: int) -> None:
        """Keep a job that this node cannot read in sight: on record as missed, and looked at again later."""
        if due <= now + LOOKAHEAD_MS:
            self.dispatcher.turns.record_missed(job, due, due, 1, now)
            due = now + MAX_GRACE_MS
        self.journal.open(job.app).due[job.id] = due

    def _plan_delayed(self, job: Job, due: int | None, now: int) -> None:
        """A job with a fixed delay has one fire at a time. While that is open, the next due time is `NEVER`."""
        timing = job.plan.timing
        if _has_scheduled_fire(job):
            due = NEVER
        elif due is not None and (due := max(due, timing.first)) > timing.last:
            due = None
        in_reach = due is not None and due <= now + LOOKAHEAD_MS
        self.journal.open(job.app).due[job.id] = NEVER if in_reach else due
        if due is not None and in_reach:
            self.dispatcher.turns.add_fire(Fire(job, due, job.plan.grace_for(due, None)), due, now)

    def _after_delayed_fire(self, job: Job, now: int) -> None:
        if not job.deleted and job.paused_at is None:
            self._plan_delayed(job, now + job.plan.delay, now)

    def _misfire(self, job: Job, first: int, now: int) -> int | None:
        """Deal with the due times from `first` that are past their grace. Returns the first that is not."""
        plan = job.plan
        until = now - (plan.grace or MIN_GRACE_MS) - 1
        if plan.schedule is None or first > until:
            return first
        to_run = {Misfire.DROP: 0, Misfire.FIRE_ONCE: 1, Misfire.CATCH_UP: CATCH_UP_LIMIT}[plan.spec.misfire]
        overdue = list(_latest(plan.schedule, first - 1, until, to_run + 2)) or [first]
        resume_at = plan.following(overdue[-1])
        if now <= overdue[-1] + plan.grace_for(overdue[-1], resume_at):
            resume_at = overdue.pop()  # the default grace reaches to the next fire, so only the last can be inside it
        run, missed = (overdue[-to_run:], overdue[:-to_run]) if to_run else ([], overdue)
        if missed:
            self.dispatcher.turns.record_missed(
                job, first, missed[-1], 1 + _count(plan.schedule, first, missed[-1]), now
            )
        for due in run:
            self.dispatcher.turns.add_fire(
                Fire(job, due, plan.grace_for(due, plan.following(due)), Cause.MISFIRE), now, now
            )
        return resume_at

    def redefine(self, job: Job, row: JobRow, next_due: int | None, note: JobsChanged) -> None:
        """Put a new definition into force, so that nothing more is sent under the old one."""
        now = self.clock.now()
        old = job.plan
        next_due = self.journal.open(job.app).due.get(job.id, next_due)
        was_planned = job.planned_at >= note.at and not note.backdated
        job.define(row)
        if job.deleted or job.paused_at is not None:
            self._stop(job, next_due, now)
        elif job.plan.delay:
            planned = [due for due in (*self._withdraw(job, now), next_due) if due is not None and due != NEVER]
            # It starts at once. A longer delay holds from the next fire on, a shorter one from now.
            self.plan(job, min(now + job.plan.delay, *planned) if planned else now, now)
        else:
            # Every due time before `start` has its record or needs none, and none from it on has one.
            if next_due is None:
                next_due = (now if was_planned else note.at) + 1
            start = min(now + 1, next_due, *self._withdraw(job, now))
            fired = (fire.due for fire in (*job.queue, *job.active) if not fire.key)
            self.plan(job, job.plan.following(max(start - 1, min(max(fired, default=0), now))), now)
        for fire in (*job.backlog, *job.queue, *job.active):
            if reason := job.stops(fire):
                self.dispatcher.turns.end_unsent(fire, State.SKIPPED, reason)
        for fire in list(job.active):
            for run in list(fire.runs):
                if job.plan is not old and run.phase in (ASSIGNED, LANE):
                    self.dispatcher.hold(run, None)
                    run.peer = run.peer if job.plan.broadcast else None
                    self.dispatcher.place(run, now)
        self.dispatcher.turns.release(job, now)

    def _withdraw(self, job: Job, now: int) -> list[int]:
        """Take the job's future fires off the wheel. Returns their due times."""
        withdrawn = []
        for fire in list(job.ahead):
            if fire.cause is Cause.SCHEDULE and fire.due > now:
                withdrawn.append(fire.due)
                for run in list(fire.runs):
                    if run.phase is AHEAD:
                        self.dispatcher.drop(run)
        return withdrawn

    def _stop(self, job: Job, next_due: int | None, now: int) -> None:
        next_due = min(self._withdraw(job, now), default=next_due)
        job.app.route_memory.pop(job.id, None)
        for fire in list(job.ahead):
            if reason := job.stops(fire):
                self.dispatcher.turns.end_unsent(fire, State.SKIPPED, reason)
        schedule, until = job.plan.schedule, job.stopped_at
        if schedule and next_due is not None and next_due <= until:  # planning, or this node's clock, was behind
            last = (schedule.latest(next_due, until, 1) or [next_due])[0]
            self.dispatcher.turns.record_missed(job, next_due, last, 1 + schedule.count(next_due, last), now)
        self.journal.open(job.app).due[job.id] = None


def _has_scheduled_fire(job: Job) -> bool:
    return any(not fire.key for fire in (*job.ahead, *job.queue, *job.active))
