"""An app's `max_concurrent`."""

from collections import deque

from tickwheel.engine.app import endings, grace, lifecycle
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import ASSIGNED, ENDED, Run
from tickwheel.model.runs import Reason


def count_places(app: AppState) -> None:
    """After the limit has been set or changed."""
    runs = (*app.runs.values(), *app.changes.new) if app.spec.max_concurrent else ()
    app.places = {run for run in runs if ASSIGNED <= run.phase < ENDED}


def has_room(app: AppState) -> bool:
    return app.spec.max_concurrent is None or len(app.places) < app.spec.max_concurrent


def take_place(app: AppState, run: Run) -> bool:
    """False if there is none, and the run waits for one."""
    if has_room(app):
        app.places.add(run)
        return True
    lifecycle.wait(app, run, Reason.APP_LIMIT)
    app.throttled.append(run)
    return False


def next_in_line(app: AppState) -> Run | None:
    """Take the run that has waited longest out of the line. None if it no longer wants a place."""
    run = app.throttled.popleft()
    if run.wait_reason is not Reason.APP_LIMIT:
        return None
    if endings.may_wait_for_room(run):
        run.ready = app.now
    if not grace.survives(app, run, Reason.APP_LIMIT):
        return None
    lifecycle.wait(app, run, None)
    return run


def check(app: AppState) -> None:
    """End those that have waited past their grace."""
    waiting = (run for run in app.throttled if run.wait_reason is Reason.APP_LIMIT)
    app.throttled = deque(run for run in waiting if grace.survives(app, run, Reason.APP_LIMIT))
