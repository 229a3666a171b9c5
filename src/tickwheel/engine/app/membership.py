"""Executors of either kind coming and going."""

import logging

from tickwheel.engine.app import endings, journal
from tickwheel.engine.app.effects import Dial, HangUp, NativeExecutorLeft
from tickwheel.engine.app.state import AppState
from tickwheel.engine.executors.base import Executor
from tickwheel.engine.executors.xxl import XxlExecutor
from tickwheel.model.runs import Reason, State
from tickwheel.store.runs.ledger import Profile

log = logging.getLogger(__name__)

REGISTRATION_MS = 90_000
MOST_DEPARTED = 1000
ABSENCE_NOTED_EVERY_MS = 5000


def add(app: AppState, name: str, profile: Profile) -> Executor:
    """An XXL executor is taken to be reachable until a call fails, and a native one to be away until it connects."""
    executor = app.executors.add(name, profile)
    profile.online = isinstance(executor, XxlExecutor)
    if not profile.online or profile.silent_since is not None:
        executor.away_since = app.elapsed - profile.unheard_ms
    if isinstance(executor, XxlExecutor):
        executor.registered_until = app.elapsed + REGISTRATION_MS if profile.registered else None
        app.effects.others.append(Dial(executor))
    changed(app, executor)
    return executor


def save(app: AppState, executor: Executor) -> None:
    executor.profile.unheard_ms = executor.away_ms(app.elapsed)
    journal.changes(app).executors[executor.name] = None


def changed(app: AppState, executor: Executor) -> None:
    """Call it after a change to the executor's profile that bears on whether it gets runs."""
    app.executors.changed(executor)
    app.executors_changed = app.executor_came = True
    save(app, executor)
    if not executor.usable:
        for run in executor.empty_lanes():
            endings.take_back(app, run)


def went_away(app: AppState, executor: Executor) -> None:
    """It cannot be reached. It keeps its runs, since it may be working on them."""
    executor.profile.online = False
    if executor.away_since is None:
        executor.away_since = app.elapsed
    changed(app, executor)


def came_back(app: AppState, executor: Executor) -> None:
    for run in executor.sent:
        if run.watch is not None and run.watch.stop_by is not None:  # it could not confirm while it was away
            run.watch.stop_by = min(run.watch.stop_by + executor.away_ms(app.elapsed), app.elapsed + endings.STOP_MS)
    executor.profile.online, executor.away_since = True, None
    changed(app, executor)


def note_absence(app: AppState, executor: Executor) -> None:
    if executor.away_ms(app.elapsed) >= executor.profile.unheard_ms + ABSENCE_NOTED_EVERY_MS and executor.sent:
        save(app, executor)


def set_drained(app: AppState, name: str, drained: bool) -> None:
    if executor := app.executors.by_name.get(name):
        executor.profile.drained = drained
        changed(app, executor)


def lose(app: AppState, executor: Executor) -> None:
    """Give up the runs of an executor that has vanished. It may still be working on them."""
    for run in list(executor.sent):
        # The reason tells a later leader that it must not go on if it comes back.
        reason = Reason.NOT_STOPPED if run.stop_reason in endings.CALLED_OFF else Reason.EXECUTOR_GONE
        endings.end(app, run, State.LOST, reason)


def remove(app: AppState, executor: Executor, *, may_return: bool) -> None:
    if may_return:
        lose(app, executor)
    for run in list(executor.sent):
        endings.end(app, run, State.LOST, Reason.EXECUTOR_GONE)
    registry, profile = app.executors, executor.profile
    del registry.by_name[executor.name]
    changed(app, executor)
    if may_return and profile.drained:
        registry.departed[executor.name] = Profile(link=profile.link, joined_at=profile.joined_at, departed=True)
        if len(registry.departed) > MOST_DEPARTED:
            del registry.departed[oldest := next(iter(registry.departed))]
            journal.changes(app).executors[oldest] = None
    log.info("executor_left", extra={"app": app.name, "executor": executor.name})
    if isinstance(executor, XxlExecutor):
        app.effects.others.append(HangUp(executor))
    else:
        journal.changes(app).notices.append(NativeExecutorLeft(app.id))
