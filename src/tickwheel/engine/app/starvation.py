"""Runs that found no executor: trying them again, and keeping stale ones from piling up until one comes."""

from operator import attrgetter

from tickwheel.engine.app import endings, lifecycle, overlap, placing
from tickwheel.engine.app.state import AppState
from tickwheel.engine.planning import misfire
from tickwheel.engine.planning.plans import HOWEVER_LATE
from tickwheel.engine.state import ENDED, WAITING, Fire, Job, Run
from tickwheel.model.runs import Cause, Reason, State

RECONNECTING_MS = 5000
"""An executor that has been away for less than this is no reason to drop anything."""
PROBES_PER_JOB = 32
"""Of a job whose executors must be asked, only so many of the runs are tried at a time."""


def waiting_runs(app: AppState, job: Job) -> list[Run]:
    """Also drops the entries of runs that have moved on."""
    runs = [run for run in app.starved.get(job, ()) if run.phase is WAITING and run.wait_reason is Reason.NO_EXECUTOR]
    if runs:
        app.starved[job] = dict.fromkeys(runs)
    else:
        app.starved.pop(job, None)
    return runs


def is_starved(app: AppState, job: Job) -> bool:
    return job in app.starved and not app.executors.candidates(job.plan.handler)


def try_again(app: AppState) -> None:
    """Place the runs that may find an executor now, earliest first."""
    hopeful: list[Run] = []
    for job in list(app.starved):
        runs = sorted(waiting_runs(app, job), key=attrgetter("ready"))
        if not app.executors.candidates(job.plan.handler):
            hopeful += [run for run in runs if run.fire.inputs.executor]  # that one may have left
        else:
            hopeful += runs[:PROBES_PER_JOB] if job.plan.probes else runs
    for run in sorted(hopeful, key=attrgetter("ready")):
        is_unsplit = run.fire.job.plan.broadcast and run.executor is None and run.phase is WAITING
        for each in (run, *(placing.split(app, run.fire) if is_unsplit else ())):
            placing.place(app, each)


def check(app: AppState) -> None:
    for job in list(app.starved):
        expire(app, job, app.now - 1)
        trim(app, job)
    try_again(app)


def expire(app: AppState, job: Job, by: int) -> None:
    """End what has waited for an executor until the end of its grace, if that came by this instant."""
    if job.plan.catches_up or not (is_starved(app, job) or job.plan.probes):
        return
    for run in waiting_runs(app, job):
        if run.ready + run.fire.grace <= by and run not in app.asking:
            placing.give_up(app, run)
    if job.queue and not overlap.is_at_work(app, job):  # the fires behind it are waiting for an executor as well
        for fire in [fire for fire in job.queue if fire.grace < HOWEVER_LATE and not fire.takes_queue_slot]:
            for run in fire.runs:  # which grows by each retry
                if run.phase < ENDED and max(run.ready, job.free_since) + fire.grace <= by:
                    run.ready = max(run.ready, job.free_since)
                    placing.give_up(app, run)
                elif run.phase < ENDED:
                    lifecycle.wait(app, run, Reason.OVERLAP)


def trim(app: AppState, job: Job) -> None:
    """What stems from a schedule and waits however long is bounded in number instead. The oldest are missed."""
    plan = job.plan
    if not (plan.catches_up or plan.spec.parents) or not is_starved(app, job):
        return
    if app.executors.members(plan.handler, app.elapsed, RECONNECTING_MS):
        return
    waiting = [fire for fire in (*job.active, *job.queue) if fire.stems_from_schedule and not fire.begun]
    _miss_oldest(app, [fire for fire in waiting if fire.cause is Cause.PARENT], max(plan.spec.queue_limit, 1))
    if plan.catches_up:
        overdue = [fire for fire in waiting if fire.is_due_time and fire.due + (plan.grace or 0) <= app.now]
        _miss_oldest(app, overdue, misfire.CATCH_UP_LIMIT)


def _miss_oldest(app: AppState, fires: list[Fire], most: int) -> None:
    for fire in sorted(fires, key=attrgetter("due"))[:-most]:
        endings.end_unsent(app, fire, State.MISSED, Reason.NO_EXECUTOR)
