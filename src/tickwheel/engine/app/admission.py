"""A fire from when it is due until it is its turn: its holds, its calendar, its lateness and its overlap."""

from tickwheel.engine.app import backfill, endings, grace, holds, overlap, placing, starvation
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import ENDED, KEEPING, PLANNED, WAITING, Fire, Job
from tickwheel.model.runs import Cause, Origin, Reason, State


def admit(app: AppState, fire: Fire) -> None:
    job = fire.job
    plan = job.plan
    if fire.due <= app.restored_at and fire.is_due_time and fire.runs[-1].phase is PLANNED:
        return endings.end_unsent(app, fire, State.MISSED, Reason.RESTORED)
    if endings.is_held(app, fire) or (plan.calendar is not None and _is_excused(app, fire)):
        return None
    if app.now > fire.due + fire.grace:
        for run in list(fire.runs):
            if run.phase < ENDED:
                grace.survives(app, run, Reason.MISFIRE)
        if not fire.open:
            return None
    is_starved = job in app.starved and fire.stems_from_schedule
    if is_starved:
        # An earlier due time's grace ends just as this one comes, and it must not take this one down with it.
        starvation.expire(app, job, app.now)
        fire.in_order |= plan.catches_up and fire.is_due_time and starvation.is_starved(app, job)
    if (plan.exclusive or fire.in_order) and (job.queue or (job.active and overlap.is_busy(job))):
        overlap.meet_earlier_fires(app, fire)
    else:
        _activate(app, fire)
    if is_starved:
        starvation.trim(app, job)
    return None


def _is_excused(app: AppState, fire: Fire) -> bool:
    """Skip a fire that its calendar rules out. One that somebody asked for goes all the same."""
    if fire.begun or fire.inputs.rerun or fire.origin in (Origin.PERSON, Origin.APP):
        return False
    if excuse := fire.job.plan.timing.excuse(fire.due):
        endings.end_unsent(app, fire, State.SKIPPED, excuse[0], excuse[1])
    return excuse is not None


def _activate(app: AppState, fire: Fire) -> None:
    job = fire.job
    fire.move_to(job.active)
    if job.plan.broadcast:
        placing.split(app, fire)
    runs = fire.runs
    for run in runs if len(runs) == 1 else list(runs):
        if run.phase <= WAITING:
            (placing.route if run.ready <= app.now else placing.place)(app, run)


def release(app: AppState, job: Job) -> None:
    """Give waiting runs and fires their turn. Their grace counts from when the job last stopped working."""
    if job.parked:
        _unpark(app, job)
    while job.queue:
        fire = next(iter(job.queue))
        if (job.plan.exclusive or fire.in_order) and overlap.is_busy(job):
            break
        if not endings.is_held(app, fire):
            _make_ready(fire, job.free_since)
            _activate(app, fire)
    while job.backfills and not job.queue and not overlap.is_busy(job):
        if not endings.is_held(app, next(iter(job.backfills))):
            if (turn := backfill.take_next(app, job)) is None:
                break
            _activate(app, turn)


def _unpark(app: AppState, job: Job) -> None:
    parked, job.parked = job.parked, {}
    still_blocked: set[tuple[Fire, str | None]] = set()
    for run in parked:
        if run.wait_reason is not Reason.OVERLAP:
            continue
        if (run.fire, run.executor) in still_blocked:  # asking again for each of many shards would take long
            job.parked[run] = None
            continue
        run.ready = max(run.ready, job.free_since)
        placing.place(app, run)
        if run in job.parked:
            still_blocked.add((run.fire, run.executor))


def _make_ready(fire: Fire, at: int) -> None:
    for run in fire.runs:
        if run.phase <= WAITING and run.ready < at:
            run.ready = at


def review_holds(app: AppState, job: Job) -> None:
    """Something that holds fires has begun or ended: keep or skip those that it holds, and let the others go on."""
    app.keeping.pop(job, None)
    if deferred := app.deferred.get(job.id):
        deferred.kept_until = app.now
        app.to_refill[job.id] = None
    for fire in job.open_fires():
        if not fire.open or fire.home is job.planned or endings.is_held(app, fire):
            continue
        kept = [run for run in fire.runs if run.wait_reason in KEEPING]
        if not kept:
            continue
        if fire.cause is Cause.BACKFILL and not (fire.begun or fire.inputs.rerun):
            backfill.add(app, fire)
            continue
        if kept[0].wait_reason is not Reason.CLOCK_STEP:  # the clock was right, so that one really is late
            _make_ready(fire, app.now)
        if fire.home is job.kept:
            fire.in_order |= fire.begun and not job.plan.allows_overlap
            admit(app, fire)
        else:
            app.to_place += kept


def review_clock_step(app: AppState) -> None:
    """Nothing announces the end of the wait for a correction, so the watchdog looks for it."""
    for job in list(app.keeping):
        first = next(iter(job.kept), None)
        if first is not None and first.runs[-1].wait_reason is Reason.CLOCK_STEP and holds.on(app, first) is None:
            review_holds(app, job)
