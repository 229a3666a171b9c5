"""How late a run may start, and what becomes of one that is later."""

from tickwheel.engine.app import endings, journal
from tickwheel.engine.app.state import AppState
from tickwheel.engine.planning.plans import HOWEVER_LATE, MIN_GRACE_MS
from tickwheel.engine.state import Fire, Run
from tickwheel.model.jobs import Misfire
from tickwheel.model.runs import LIMITS, Cause, Detail, Reason, State

ON_TIME_MS = 1000

_FOR_ROOM = LIMITS | {Reason.NO_CAPACITY}


def of(fire: Fire) -> int:
    plan = fire.job.plan
    if fire.is_due_time:
        return plan.grace_for(fire.due, plan.following(fire.due))
    return HOWEVER_LATE if fire.cause is Cause.BACKFILL else plan.request_grace


def survives(app: AppState, run: Run, reason: Reason) -> bool:
    """Apply the misfire policy if the run is past its grace. `reason` says what made it late."""
    fire = run.fire
    if app.now <= run.ready + fire.grace:
        return True
    if run.wait_reason in _FOR_ROOM and endings.may_wait_for_room(run):
        fire.grace = app.now - run.ready + MIN_GRACE_MS
        return True
    plan = fire.job.plan
    following = plan.following(fire.due) if fire.is_due_time else None
    is_latest = following is None or app.now <= following + fire.grace
    if plan.catches_up:
        fire.grace, fire.in_order = HOWEVER_LATE, True
    elif not (plan.spec.misfire is Misfire.FIRE_ONCE and is_latest):
        endings.end(app, run, State.MISSED, reason)
        return False
    run.ready = app.now
    journal.touch(app, run)
    return True


def skipped_for_blackout(app: AppState, run: Run) -> bool:
    """A due time that is outside the blackouts must not start inside one for being late."""
    fire = run.fire
    timing = fire.job.plan.timing
    if fire.asked_at is not None or app.now <= fire.due + ON_TIME_MS or not (message := timing.blackout_at(app.now)):
        return False
    endings.end(app, run, State.SKIPPED, Detail.BLACKOUT, message)
    return True
