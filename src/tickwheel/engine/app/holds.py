"""Whether a fire may go on, in the face of a delete, a pause, a hold, a restore or a doubtful clock."""

from typing import NamedTuple

import msgspec

from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import Fire
from tickwheel.model.apps import RestoredWork
from tickwheel.model.runs import Cause, Reason

_REQUESTS = (Cause.TRIGGER, Cause.BACKFILL)
_RELEASED = RestoredWork.RELEASED


class Hold(NamedTuple):
    reason: Reason
    keeps: bool
    """Whether the fire's unsent runs wait until it is over. If not, they are skipped."""


def on(app: AppState, fire: Fire) -> Hold | None:
    job = fire.job
    if job.deleted:
        return Hold(Reason.DELETED, keeps=False)
    if app.restored_work is not _RELEASED and _was_in_backup(app, fire):
        return Hold(Reason.RESTORED, keeps=app.restored_work is RestoredWork.WAITING)
    if job.paused_at is None and ((app.clock_step is None and app.now < app.window.end) or fire.stems_from_schedule):
        return None
    is_request = fire.cause in _REQUESTS or fire.inputs.rerun
    is_one_off = fire.is_due_time and fire.origin is not None
    if job.paused_at is not None and fire.inputs.despite_pause != job.paused_at:
        if fire.cause is Cause.BACKFILL and not fire.inputs.rerun:
            return Hold(Reason.PAUSED, keeps=False)  # a pause is the documented way to call a backfill off
        if is_request or is_one_off:
            return Hold(Reason.PAUSED, keeps=True)
        if not (fire.cause is Cause.PARENT and job.plan.spec.depends_while_paused):
            # Nothing but this fire has the rest of a fan-out's items.
            return Hold(Reason.PAUSED, keeps=fire.begun and fire.inputs.items_from is not None)
    if is_request and app.now >= app.window.end:  # what the schedule began before the hold is finished
        return Hold(Reason.HELD, keeps=True)
    step = app.clock_step
    if is_one_off and not fire.begun and step and step.start < fire.due <= step.end and step.may_be_corrected(app.now):
        return Hold(Reason.CLOCK_STEP, keeps=True)
    return None


def mark_as_new(app: AppState, fire: Fire) -> None:
    """It follows a result that came after the restore, so it cannot have run in the time that was lost."""
    if app.restored_work is not RestoredWork.RELEASED and _was_in_backup(app, fire):
        fire.inputs = msgspec.structs.replace(fire.inputs, after_restore=app.restored_at)


def _was_in_backup(app: AppState, fire: Fire) -> bool:
    if fire.inputs.after_restore == app.restored_at:
        return False
    return fire.due <= app.restored_at if fire.asked_at is None else fire.asked_at < app.restored_at
