"""The pace of backfills. Their fires go one at a time, when the job has nothing else to do."""

from tickwheel.engine.app import lifecycle
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import ENDED, Fire, Job
from tickwheel.model.runs import Reason


def add(app: AppState, fire: Fire) -> None:
    """Each of its runs is ready at the time that it would have if nothing held the backfill up."""
    fire.move_to(fire.job.backfills)
    fire.in_order = True
    for run in fire.runs:
        if run.phase < ENDED:
            lifecycle.wait(app, run, Reason.BACKFILL)
    app.to_release[fire.job] = None


def take_next(app: AppState, job: Job) -> Fire | None:
    """The job's next fire, made ready, if its time has come. If not, the job's one timer is set for then."""
    fire = next(iter(job.backfills))
    key, behind_ms = app.backfill_delays.get(job.id, (None, 0))
    planned_start = fire.runs[0].ready
    if (turn := planned_start + (behind_ms if key == fire.key else 0)) > app.now:
        if app.backfill_timers.get(job.id) != turn:
            app.backfill_timers[job.id] = turn
            app.wheel.add(turn, job)
        return None
    app.backfill_delays[job.id] = fire.key, app.now - planned_start  # the pace holds after a late turn too
    if len(job.backfills) == 1:
        del app.backfill_delays[job.id]
    for run in fire.runs:
        if run.phase < ENDED:
            run.ready = app.now
    return fire
