"""Fires that do not come from a schedule: triggers, backfills, reruns and the steps of a workflow."""

from itertools import groupby

from tickwheel.engine.dispatcher import Dispatcher
from tickwheel.engine.recovery import fire_of
from tickwheel.engine.state import Fire, Inputs, Job, Run
from tickwheel.engine.workflows import Verdict
from tickwheel.model.runs import Cause, State
from tickwheel.store.runs.inbox import Backfilled, Triggered
from tickwheel.store.runs.ledger import RunRow


class Requests:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.clock = dispatcher.clock

    def _is_stopped(self, fire: Fire) -> bool:
        if reason := fire.job.stops(fire):
            self.dispatcher.turns.end_unsent(fire, State.SKIPPED, reason)
        return reason is not None

    def _start(self, fire: Fire, now: int) -> None:
        if not self._is_stopped(fire):
            self.dispatcher.turns.admit(fire, now)

    def trigger(self, job: Job, note: Triggered) -> None:
        now = self.clock.now()
        inputs = None if note.executor is None else Inputs(executor=note.executor)
        fire = Fire(job, note.due_at, job.plan.grace_around(now), Cause.TRIGGER, note.fire_key, note.params, inputs)
        self.dispatcher.turns.make_runs(fire, now, shards=1 if inputs and not job.plan.spec.shards else None)
        self._start(fire, now)

    def backfill(self, job: Job, note: Backfilled) -> None:
        now = self.clock.now()
        for position, due in enumerate(note.due_times, note.position):
            fire = Fire(job, due, job.plan.grace_around(now), Cause.BACKFILL, note.fire_key, note.params)
            self.dispatcher.turns.make_runs(fire, now + position * note.pace_ms)
            if not self._is_stopped(fire):
                self.dispatcher.turns.add_to_backlog(fire)

    def follow(self, job: Job, due: int, verdict: Verdict) -> None:
        now = self.clock.now()
        if due >= job.app.window.end:
            return  # a held app only finishes the workflows that began before the hold
        fire = Fire(job, due, job.plan.grace_around(now), Cause.PARENT, verdict.key, None, verdict.inputs)
        self.dispatcher.turns.make_runs(fire, now, shards=1 if verdict.skip else None, attempt=verdict.attempt)
        if verdict.skip:
            self.dispatcher.turns.end_unsent(fire, State.SKIPPED, *verdict.skip)
        else:
            self._start(fire, now)

    def rerun(self, job: Job, rows: list[RunRow]) -> None:
        """A further attempt in the same fire, so that a workflow goes on from it."""
        now = self.clock.now()
        job.app.jobs[job.id] = job
        for same, group in groupby(sorted(rows, key=_fire_id), key=_fire_id):
            earlier = list(group)
            under_way = next((fire for fire in (*job.active, *job.queue) if (fire.due, fire.key) == same), None)
            fire = under_way or fire_of(job, earlier[0])
            fire.begun = fire.patient = True
            taken = {(run.shard, run.attempt) for run in fire.runs}
            for row in earlier:
                if (row.shard_index, row.attempt + 1) not in taken:
                    run = Run(fire, now, row.shard_index, row.shard_total, row.attempt + 1)
                    run.peer = job.app.peers.get(row.executor or "") if job.plan.broadcast else None
                    self.dispatcher.journal.add(job.app, run)
                    self.dispatcher.hold(run, None)
                    if fire in job.active:
                        self.dispatcher.resume(run, now)
            if under_way is None:
                self._start(fire, now)


def _fire_id(row: RunRow) -> tuple[int, int]:
    return row.due_at, row.fire_key
