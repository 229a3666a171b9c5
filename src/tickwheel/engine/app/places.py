"""Keeps count of the runs that a job's `max_concurrent`, `rate` and `lock` have let through."""

from collections import Counter, deque

import msgspec

from tickwheel.engine.app import journal
from tickwheel.engine.app.state import AppState, JobLine, Starts
from tickwheel.engine.state import ASSIGNED, ENDED, Job, Run
from tickwheel.model.apps import LinkKind, link_of
from tickwheel.model.jobs import PERIODS_MS

EXACT_STARTS = 100
"""Beyond so many, starts that are close together are noted as one, at the time of the latest."""


def line_of(app: AppState, job: Job) -> JobLine:
    return app.lines.get(job) or app.lines.setdefault(job, JobLine(job))


def take(app: AppState, run: Run) -> None:
    plan, line = run.fire.job.plan, line_of(app, run.fire.job)
    lock = line.going[run] = plan.spec.lock
    if lock is not None:
        app.lock_holders.setdefault(lock, Counter())[run.fire] += 1
    if plan.rate is not None and not _has_started(app, run):
        line.starting.add(run)


def give_back(app: AppState, run: Run, *, may_have_started: bool) -> None:
    line = app.lines.get(run.fire.job)
    if line is None or run not in line.going:
        return
    if may_have_started:
        _count_start(app, line, run)
    line.starting.discard(run)
    app.lines_to_move[line] = None
    if (lock := line.going.pop(run)) is not None:
        holders = app.lock_holders[lock]
        holders[run.fire] -= 1
        if not holders[run.fire]:
            del holders[run.fire]
        if not holders:
            del app.lock_holders[lock]


def recount(app: AppState, job: Job) -> None:
    """After the job's limits may have changed, or its runs have been read."""
    going = list(app.lines[job].going) if job in app.lines else []
    counted = set(going) - app.lines[job].starting if going else set()
    for run in going:
        give_back(app, run, may_have_started=False)
    if job.plan.limit is not None:
        for run in (run for fire in job.active for run in fire.runs if ASSIGNED <= run.phase < ENDED):
            take(app, run)
            is_at_xxl = link_of(run.executor or "") is LinkKind.XXL
            if is_at_xxl and job.plan.rate is not None and run not in counted:
                app.lines[job].starting.add(run)  # it may have started behind another run, which nothing reports
                started(app, run)


# A rate counts a start from when we learn of it, which is never too early


def started(app: AppState, run: Run) -> None:
    if (line := app.lines.get(run.fire.job)) and _has_started(app, run):
        _count_start(app, line, run)


def _has_started(app: AppState, run: Run) -> bool:
    """An XXL executor accepts a run at once, and starts it only after the job's earlier ones."""
    return run.started_at is not None and app.executors.by_name[str(run.executor)].began(run) is not None


def _count_start(app: AppState, line: JobLine, run: Run) -> None:
    job = line.job
    if run not in line.starting or job.plan.rate is None:
        return
    line.starting.remove(run)
    starts = app.starts.setdefault(job.id, Starts())
    times, together = starts.times, 1
    is_close = len(times) > EXACT_STARTS and app.now - times[-2][0] <= job.plan.rate[1] // EXACT_STARTS
    if times and (is_close or times[-1][0] >= app.now):
        together += times.pop()[1]
    times.append((app.now, together))
    starts.count += 1
    journal.changes(app).starts[job.id] = app.lines_to_move[line] = None


def starts_within(app: AppState, job: Job, period_ms: int) -> Starts:
    starts = app.starts.get(job.id) or Starts()
    if starts.times and starts.times[-1][0] > app.now:  # the clock was set back
        starts.times = deque((min(at, app.now), count) for at, count in starts.times)
    while starts.times and starts.times[0][0] + period_ms < app.now:
        starts.count -= starts.times.popleft()[1]
    return starts


def restore_starts(app: AppState, stored: list[tuple[int, str]]) -> None:
    for job_id, text in stored:
        times = msgspec.json.decode(text, type=list[tuple[int, int]])
        app.starts[job_id] = Starts(deque(times), sum(count for _, count in times))


def forget_old_starts(app: AppState) -> None:
    for job_id, starts in list(app.starts.items()):
        if not starts.times or starts.times[-1][0] + max(PERIODS_MS.values()) < app.now:
            del app.starts[job_id]
            journal.changes(app).starts[job_id] = None
