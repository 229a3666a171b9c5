"""After the clock has been set back from far ahead, jobs fire again from the new present."""

from collections import defaultdict

from tickwheel.engine.app import due_times, joins, journal, lifecycle, redefinition, rows
from tickwheel.engine.app.state import AppState
from tickwheel.engine.planning import misfire
from tickwheel.engine.state import ENDED, Job
from tickwheel.model.runs import OPEN, State
from tickwheel.schedule import Schedule
from tickwheel.store.runs.inbox import ITEMS_A_NOTE, ClockCorrected
from tickwheel.store.runs.ledger import RunRow
from tickwheel.store.sql.database import chunks


def begin(app: AppState, job_ids: list[int]) -> None:
    """Call it in recovery, after the runs that the old mark left in doubt are noted, and before any is placed."""
    step_ms = app.clock_at - app.now
    app.mark, app.clock_at = min(app.mark, app.now), app.now
    for run in app.runs.values():
        waits_for_due_time = run.fire.is_due_time and run.attempt == 1 and run.fire.due > app.now
        # One that counts as sent may turn out never to have arrived.
        if run.started_at is None and run.ready > app.now and not waits_for_due_time:
            run.ready = max(run.ready - step_ms, app.now)
            journal.touch(app, run)
    notes = [(app.id, ClockCorrected(ids)) for ids in chunks(job_ids, ITEMS_A_NOTE // 2)]
    journal.changes(app, urgent=True).posted_notes += notes


def replan(app: AppState, job: Job, future: list[RunRow], next_due: int | None) -> None:
    """Withdraw the job's records for times that are still to come, and plan those times anew.

    A fire that was sent or run again stays, and so its due time is not repeated: the database refuses a second row.
    """
    unplanned = [app.changes.due.get(job.id, next_due)]
    by_fire = defaultdict(list)
    for row in future:
        by_fire[row.due_at, row.fire_key].append(row)
    for fire in job.open_fires():
        if fire.asked_at is None and fire.due > app.now and fire.home is not job.planned and not fire.begun:
            unplanned.append(fire.due if fire.is_due_time else None)
            for run in [run for run in fire.runs if run.phase < ENDED]:
                lifecycle.withdraw(app, run)
            joins.decide_again(app, fire)
    run_again = {(fire.due, fire.key) for fire in job.open_fires() if fire.asked_at is not None}
    for same, of_fire in by_fire.items():
        ended = [row for row in of_fire if row.state not in OPEN]
        is_open = any(app.runs[row.id].phase <= ENDED for row in of_fire if row.id in app.runs)
        if same in run_again or any(row.asked_at is not None for row in of_fire):
            unplanned += [_keep_first_only(app, job, row) for row in ended if row.last_due_at and row.due_count > 1]
        elif ended and not is_open and all(row.executor is None and row.state != State.KILLED for row in ended):
            fire = rows.fire(job, ended)
            unplanned.append(fire.due if fire.is_due_time else None)
            for row in ended:
                lifecycle.withdraw(app, rows.run(app, fire, row, ENDED))
            joins.decide_again(app, fire)
            joins.tell_children(app, fire)
    first = min((due for due in unplanned if due is not None), default=None)
    if job.deleted or job.paused_at is not None:
        redefinition.stop_planning(app, job, None)
    elif first is None or first > app.now or job.plan.schedule is None:
        redefinition.replan(app, job, first)
    else:
        _plan_from_the_past(app, job, job.plan.schedule, first)


def _keep_first_only(app: AppState, job: Job, missed: RunRow) -> int | None:
    """A rerun of a record for many due times has run the first of them. Returns the second."""
    lifecycle.withdraw(app, rows.run(app, rows.fire(job, [missed]), missed, ENDED))
    due_times.record_missed(app, job, misfire.Stretch(missed.due_at, missed.due_at, 1))
    return job.plan.following(missed.due_at)


def _plan_from_the_past(app: AppState, job: Job, schedule: Schedule, first: int) -> None:
    """An edit since the correction has made later fires. Planning goes on from the last of them, which leaves a gap."""
    for fire in job.open_fires():
        if fire.is_due_time and first <= fire.due <= app.now and not fire.begun and fire.open == len(fire.runs):
            for run in list(fire.runs):
                lifecycle.withdraw(app, run)
    begun = [fire.due for fire in job.open_fires() if fire.is_due_time and first <= fire.due <= app.now]
    if begun and first < min(begun):
        due_times.record_missed(app, job, misfire.stretch(schedule, first, min(begun) - 1))
    redefinition.replan(app, job, first)
