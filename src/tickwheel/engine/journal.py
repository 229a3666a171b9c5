"""Where the engine notes each change in memory, for the recorder to commit with others."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from tickwheel.engine.state import DROPPED, App, Changes, Run
from tickwheel.loops.alarms import Alarm, monotonic_ms
from tickwheel.model.runs import State
from tickwheel.store.runs.ledger import Writes

HOUR_MS = 3_600_000
LATE_MS = 1000
CROWDED_COMMIT = 4000
"""Changed runs. All apps share a commit, so one app's flood must not make it long."""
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

    def new_runs(self) -> int:
        return sum(len(app.changes.new) for app in self.dirty)

    def touch(self, app: App, run: Run) -> None:
        if run.batch != app.batch:
            run.batch = app.batch
            (app.changes if app in self.dirty else self.open(app)).changed.append(run)

    def put_off(self, app: App, run: Run, now: int) -> None:
        """For a state that only informs. Until it is stored, a crash leaves the run in doubt, which is safe."""
        if run.batch != app.batch:
            app.put_off.append((now, run.batch, run))

    def is_crowded(self, app: App) -> bool:
        return len(app.changes.changed) >= CROWDED_COMMIT

    def catch_up(self, app: App, until: int | None = None) -> None:
        """Store what was put off by then, as far as the next commit has room. With no time given, all of it."""
        waiting = app.put_off
        while waiting and (until is None or (waiting[0][0] <= until and not self.is_crowded(app))):
            _, batch, run = waiting.popleft()
            if run.batch == batch:
                self.touch(app, run)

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
    writes = Writes(applied_notes=changes.notes, posted_notes=changes.posted, totals=_totals(app, changes))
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
    writes.failures = _failures(app, changes.failed)
    return changes, writes


def _totals(app: App, changes: Changes) -> list[tuple[Any, ...]]:
    sums: dict[tuple[int, State], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for run in changes.ended:
        total = sums[(run.finished_at or 0) // HOUR_MS, run.state]
        total[0] += run.fire.count
        if run.started_at is not None:
            lateness = run.started_at - run.ready
            total[1] += 1
            total[2] += lateness
            total[3] += lateness > LATE_MS
    for lost_at, run in changes.corrected:
        sums[lost_at // HOUR_MS, State.LOST][0] -= 1
        sums[lost_at // HOUR_MS, run.state][0] += 1
    return [(hour * HOUR_MS, app.id, state, *total) for (hour, state), total in sums.items()]


def _failures(app: App, runs: list[Run]) -> list[tuple[int, int, int, str, str | None, int, int]]:
    """One row for each job and way of failing, naming its latest run."""
    rows: dict[object, tuple[int, int, int, str, str | None, int, int]] = {}
    for run in runs:
        job_id = run.fire.job.id
        before = rows[job_id, run.state][-1] if (job_id, run.state) in rows else 0
        rows[job_id, run.state] = (
            app.id,
            job_id,
            run.id,
            run.state,
            run.reason,
            run.finished_at or 0,
            before + run.fire.count,
        )
    return list(rows.values())
