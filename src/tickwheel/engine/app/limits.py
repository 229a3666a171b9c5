"""Whether a run may go under its job's `max_concurrent`, `rate` and `lock`, and under its app's `max_concurrent`.

One that may not gets in line, and `lines.py` lets it through later.
"""

from heapq import heappush

from tickwheel.engine.app import lifecycle, places
from tickwheel.engine.app.state import AppState, JobLine
from tickwheel.engine.executors.base import Executor
from tickwheel.engine.state import ASSIGNED, ENDED, Run
from tickwheel.model.runs import Reason


def count_places(app: AppState) -> None:
    """After the app's limit has been set or changed."""
    runs = (*app.runs.values(), *app.changes.new) if app.spec.max_concurrent else ()
    app.places = {run for run in runs if ASSIGNED <= run.phase < ENDED}


def has_room(app: AppState) -> bool:
    return app.spec.max_concurrent is None or len(app.places) < app.spec.max_concurrent


def take_place(app: AppState, run: Run, executor: Executor) -> bool:
    """False if there is none, and the run waits for one. It takes all that it needs or nothing."""
    job = run.fire.job
    if job.plan.limit is not None and (reason := _why_not_now(app, run, executor)):
        _get_in_line(app, run, reason)
        return False
    if not has_room(app):
        lifecycle.wait(app, run, Reason.APP_LIMIT)
        app.throttled.append(run)
        return False
    if app.spec.max_concurrent is not None:
        app.places.add(run)
    if job.plan.limit is not None:
        places.take(app, run)
    return True


def _why_not_now(app: AppState, run: Run, executor: Executor) -> Reason | None:
    plan, line = run.fire.job.plan, places.line_of(app, run.fire.job)
    if reason := in_the_way(app, line, run):
        return reason
    lock = plan.spec.lock
    if lock is not None and lock not in app.lock_holders and executor.is_full(plan.handler):
        return Reason.LOCK  # it would hold the lock for nothing
    others_wait = line.waiting or lock in app.lock_lines
    return plan.limit if others_wait and run is not app.turn else None


def in_the_way(app: AppState, line: JobLine, run: Run) -> Reason | None:
    """The limit of its job that the run would break."""
    plan = line.job.plan
    if len(line.going) >= (plan.spec.max_concurrent or len(line.going) + 1):
        return Reason.JOB_LIMIT
    if plan.rate is not None:
        most, period_ms = plan.rate
        starts = places.starts_within(app, line.job, period_ms)
        if starts.count + len(line.starting) >= most:
            if starts.times and line.wakes_at != (at := starts.times[0][0] + period_ms + 1):
                line.wakes_at = at
                app.wheel.add(at, line)
            return Reason.RATE
    holders = app.lock_holders.get(plan.spec.lock or "", ())
    return Reason.LOCK if any(fire is not run.fire for fire in holders) else None


def _get_in_line(app: AppState, run: Run, reason: Reason) -> None:
    fire = run.fire
    line = places.line_of(app, fire.job)
    lifecycle.wait(app, run, reason)
    heappush(line.waiting, (fire.due, fire.key, run.shard, next(app.arrivals), run))
    if (lock := fire.job.plan.spec.lock) is not None:
        app.lock_lines.setdefault(lock, {})[line] = None
    if run is not app.turn:
        app.lines_to_move[line] = None
