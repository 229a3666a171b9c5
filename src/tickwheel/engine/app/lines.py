"""Lets the runs through that wait for a limit: an app's in the order of their coming, and a job's oldest first."""

from collections import deque
from heapq import heappop

from tickwheel.engine.app import endings, grace, lifecycle, limits, places, placing
from tickwheel.engine.app.state import AppState, JobLine
from tickwheel.engine.state import Job, Run
from tickwheel.model.runs import JOB_LIMITS, Reason


def move_app_line(app: AppState) -> None:
    """The app has room for the run that has waited longest."""
    run = app.throttled.popleft()
    if run.wait_reason is Reason.APP_LIMIT:
        _let_through(app, run)
    if line := app.lines.get(run.fire.job):
        app.lines_to_move[line] = None


def move(app: AppState, line: JobLine) -> None:
    """Something has changed for this job's runs, and so for all that share its lock."""
    lock = line.job.plan.spec.lock
    rivals = {line: None} | app.lock_lines.get(lock or "", {})
    while ready := [each for each in rivals if _is_ready(app, each)]:
        oldest = min(ready, key=lambda each: each.waiting[0][:4])
        run = heappop(oldest.waiting)[-1]
        _let_through(app, run)
        if run.wait_reason is Reason.APP_LIMIT:
            break  # the others would only move to the app's line too
        if run.wait_reason in JOB_LIMITS:
            del rivals[oldest]
    for each in rivals:
        if _first(each) is None:
            _leave_lock_line(app, each, lock)
            if not each.going and app.lines.get(each.job) is each:
                del app.lines[each.job]


def _first(line: JobLine) -> Run | None:
    while line.waiting and line.waiting[0][-1].wait_reason not in JOB_LIMITS:
        heappop(line.waiting)
    return line.waiting[0][-1] if line.waiting else None


def _is_ready(app: AppState, line: JobLine) -> bool:
    if (run := _first(line)) is None:
        return False
    if reason := limits.in_the_way(app, line, run):
        lifecycle.wait(app, run, reason)
        return False
    plan = line.job.plan
    if plan.spec.lock is None or plan.spec.lock in app.lock_holders:
        return True
    candidates = app.executors.candidates(plan.handler)
    return not candidates or not all(executor.is_full(plan.handler) for executor in candidates)


def _let_through(app: AppState, run: Run) -> None:
    if endings.may_wait_for_room(run):
        run.ready = app.now
    if grace.survives(app, run, run.wait_reason or Reason.APP_LIMIT):
        lifecycle.wait(app, run, None)
        app.turn = run
        placing.place(app, run)
        app.turn = None


def _leave_lock_line(app: AppState, line: JobLine, lock: str | None) -> None:
    if (waiting := app.lock_lines.get(lock or "")) is not None:
        waiting.pop(line, None)
        if not waiting:
            del app.lock_lines[lock or ""]


def limits_changed(app: AppState, job: Job, old_lock: str | None) -> None:
    places.recount(app, job)
    if line := app.lines.get(job):
        _leave_lock_line(app, line, old_lock)
        if job.plan.spec.lock is not None and line.waiting:
            app.lock_lines.setdefault(job.plan.spec.lock, {})[line] = None
        app.lines_to_move |= {line: None} | app.lock_lines.get(old_lock or "", {})


def check(app: AppState) -> None:
    """End those that have waited past their grace, and look whether an executor has room for a lock's next fire."""
    waiting = (run for run in app.throttled if run.wait_reason is Reason.APP_LIMIT)
    app.throttled = deque(run for run in waiting if grace.survives(app, run, Reason.APP_LIMIT))
    for line in list(app.lines.values()):
        for *_, run in line.waiting:
            if app.now > run.ready + run.fire.grace and run.wait_reason in JOB_LIMITS:
                grace.survives(app, run, run.wait_reason)
        app.lines_to_move[line] = None
