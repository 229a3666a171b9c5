"""Where the engine notes each change in memory, for the recorder to commit with others."""

import asyncio
from collections.abc import Callable

import msgspec

from tickwheel.engine.clock import Alarm, monotonic_ms
from tickwheel.engine.state import DROPPED, App, Changes, Run
from tickwheel.store.ledger import Writes

LINGER_MS = 20
"""How long a change that nothing is waiting to send on may wait for company."""


class Journal:
    def __init__(self) -> None:
        self.dirty: dict[App, None] = {}
        self.commit_by: int | None = None
        self.alarm = Alarm()

    def open(self, app: App) -> Changes:
        if app not in self.dirty and not app.closed:
            self.dirty[app] = None
            if self.commit_by is None:
                self.commit_by = monotonic_ms() + LINGER_MS
                self.alarm.ring()
        return app.changes

    def hurry(self) -> None:
        self.commit_by = 0
        self.alarm.ring()

    def add(self, app: App, run: Run) -> None:
        run.batch = app.batch
        (app.changes if app in self.dirty else self.open(app)).new.append(run)

    def touch(self, app: App, run: Run) -> None:
        if run.batch != app.batch:
            run.batch = app.batch
            (app.changes if app in self.dirty else self.open(app)).changed.append(run)

    def then(self, app: App, callback: Callable[[bool], None]) -> None:
        """Call back once all that has happened so far is stored, or with False once we cannot tell."""
        if app.closed:
            callback(False)
        elif app.late:
            app.late.append(callback)
        else:
            self.open(app).then.append(callback)

    def stored(self, app: App) -> asyncio.Future[bool]:
        future = asyncio.get_running_loop().create_future()
        self.then(app, lambda stored: None if future.done() else future.set_result(stored))
        return future


def seal(app: App, new_id: Callable[[], int]) -> tuple[Changes, Writes]:
    """Take the app's changes as rows, in one step, so that a change and what follows from it commit together."""
    changes, app.changes = app.changes, Changes()
    app.batch += 1
    writes = Writes(applied_notes=changes.notes)
    for run in changes.new:
        if run.phase is not DROPPED:
            run.id = new_id()
            app.runs[run.id] = run
            writes.new_runs.append(run.row())
    for run in changes.changed:
        if run.phase is DROPPED:
            writes.dropped_runs.append(run.id)
        else:
            writes.changed_runs.append(run.changing())
    for job_id, next_due in changes.due.items():
        if next_due is None:
            writes.no_longer_due.append(job_id)
        else:
            writes.due.append((job_id, app.id, next_due))
    writes.logs = [(run_id, app.id, start, text) for (run_id, start), text in changes.logs.items()]
    for name in changes.peers:
        if peer := app.peers.get(name):
            writes.executors.append((app.id, name, msgspec.json.encode(peer.profile).decode()))
        else:
            writes.gone_executors.append((app.id, name))
    return changes, writes
