"""A fire from its making until its turn: its runs, its calendar, its lateness and its overlap with earlier ones."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tickwheel.engine import routing
from tickwheel.engine.state import (
    AHEAD,
    ENDED,
    HELD,
    SENDING,
    Fire,
    Job,
    Peer,
    Run,
)
from tickwheel.model.jobs import Overlap
from tickwheel.model.runs import Reason, State, requested_at
from tickwheel.store.runs.inbox import ParentEnded

if TYPE_CHECKING:
    from tickwheel.engine.dispatcher import Dispatcher

ON_TIME_MS = 1000


class Turns:
    def __init__(self, dispatcher: "Dispatcher") -> None:
        self.dispatcher = dispatcher
        self.clock = dispatcher.clock
        self.journal = dispatcher.journal
        self.stats = dispatcher.stats
        self.timers = dispatcher.timers
        self.after_delayed_fire: Callable[[Job, int], None] = lambda job, now: None
        """Called when a scheduled fire of a job with a fixed delay has ended."""

    def make_runs(self, fire: Fire, ready: int, shards: int | None = None, attempt: int = 1) -> None:
        job = fire.job
        app, plan = job.app, job.plan
        app.jobs[job.id] = job
        job.used = True
        total = shards or plan.spec.shards or (len(routing.members(app, plan.handler)) if plan.broadcast else 1) or 1
        for shard in range(total):
            self.journal.add(app, Run(fire, ready, shard, total, attempt))

    def add_fire(self, fire: Fire, ready: int, now: int) -> None:
        """Write a new fire's runs, each with its executor, and start them when `ready` comes."""
        self.make_runs(fire, ready)
        if ready > now:
            self.route_ahead(fire)
        self.schedule(fire, ready, now)

    def add_to_backlog(self, fire: Fire) -> None:
        fire.job.backlog.append(fire)
        for run in fire.runs:
            self.dispatcher.hold(run, Reason.BACKFILL)
        self.timers.at(fire.runs[0].ready, fire.job)

    def route_ahead(self, fire: Fire) -> None:
        job = fire.job
        plan = job.plan
        # With an executor, a fire that is to be skipped would be in doubt after a crash, and so be sent.
        unrouted = plan.probes or plan.timing.excuse(fire.due)
        peers = [] if unrouted else routing.candidates(job.app, plan.handler)
        for run in fire.runs:
            if run.phase is AHEAD and (run.peer is None or not run.peer.usable):
                peer = routing.choose(job, peers, run.shard) if peers else None
                if peer is not run.peer:
                    run.peer = peer
                    self.journal.touch(job.app, run)

    def schedule(self, fire: Fire, ready: int, now: int) -> None:
        if ready <= now:
            self.admit(fire, now)
            return
        fire.job.ahead.append(fire)
        self.timers.at(ready, fire)
        self.timers.cover(fire.job.app, ready)

    def record_missed(self, job: Job, first: int, last: int, count: int, now: int) -> None:
        fire = Fire(job, first, 0)
        fire.count, fire.last_due = count, last
        run = Run(fire, first)
        run.phase, run.state, run.reason, run.finished_at = ENDED, State.MISSED, Reason.MISFIRE, now
        fire.runs = []
        self.journal.add(job.app, run)
        job.app.changes.ended.append(run)
        job.app.changes.failed.append(run)
        self.stats.ended[job.app.name, State.MISSED] += count
        self.follow(fire)

    def admit(self, fire: Fire, now: int) -> None:
        """The fire is due: judge its lateness and its overlap with earlier ones."""
        job = fire.job
        if job.plan.timing.calendar is not None and self._is_excused(fire):
            return
        if now > fire.due + fire.grace:
            for run in list(fire.runs):
                if run.phase < ENDED:
                    self.dispatcher.survives_lateness(run, Reason.MISFIRE, now)
            if not fire.open:
                return
        in_order = job.plan.exclusive or fire.patient
        if in_order and (job.queue or (job.active and self._is_busy(job))):
            self._overlap(fire)
        else:
            self._activate(fire, now)

    def _is_excused(self, fire: Fire) -> bool:
        """Skip a fire that its calendar rules out. One that somebody asked for by hand goes all the same."""
        excuse = None if requested_at(fire.key) or fire.begun else fire.job.plan.timing.excuse(fire.due)
        if excuse is not None:
            self.end_unsent(fire, State.SKIPPED, excuse[0], excuse[1])
        return excuse is not None

    def _is_busy(self, job: Job) -> bool:
        # From the last, since shards mostly end in order and this is asked as each does.
        return any(run.occupies for fire in job.active for run in reversed(fire.runs))

    def _overlap(self, fire: Fire) -> None:
        job = fire.job
        spec = job.plan.spec
        if not fire.patient:  # catching up means each in turn, whatever the policy
            if spec.overlap is Overlap.SKIP:
                return self.end_unsent(fire, State.SKIPPED, Reason.OVERLAP)
            if spec.overlap is Overlap.QUEUE:
                # Fires that piled up while the scheduler or the executors were away are bounded by their grace instead.
                on_time = self.clock.now() - fire.runs[0].ready <= ON_TIME_MS
                fire.counted = on_time and any(_is_at_work(earlier) for earlier in job.active)
                if fire.counted and sum(queued.counted for queued in job.queue) >= spec.queue_limit:
                    return self.end_unsent(fire, State.SKIPPED, Reason.QUEUE_FULL)
        earlier = [*job.queue, *job.active] if spec.overlap is Overlap.REPLACE else []
        job.queue.append(fire)
        for run in fire.runs:
            if run.phase < ENDED:
                self.dispatcher.hold(run, Reason.OVERLAP)
        if not fire.patient:
            self._replace([run for other in earlier for run in other.runs])
        return None

    def _replace(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.phase < SENDING:
                self.dispatcher.end(run, State.SKIPPED, Reason.REPLACED)
            elif run.occupies:
                self.dispatcher.stop(run, Reason.REPLACED)

    def release(self, job: Job, now: int) -> None:
        """Give waiting runs and fires their turn. Their grace counts from when the job last stopped working."""
        if job.releasing:  # a fire that ends as it starts leads here again; the loop below goes on with the next
            return
        job.releasing = True
        try:
            parked, job.parked = job.parked, []
            blocked: set[tuple[Fire, Peer | None]] = set()
            for run in parked:
                if run.phase is HELD and (run.fire, run.peer) in blocked:
                    job.parked.append(run)
                elif run.phase is HELD:
                    run.ready = max(run.ready, job.free_since)
                    self.dispatcher.place(run, now)
                    if job.parked and job.parked[-1] is run:
                        blocked.add((run.fire, run.peer))
            while job.queue and not (self._is_busy(job) and (job.plan.exclusive or job.queue[0].patient)):
                fire = job.queue.pop(0)
                for run in fire.runs:
                    run.ready = max(run.ready, job.free_since)
                self._activate(fire, now)
            if now >= job.app.window.end:
                return  # a held app fires nothing; its start leads here again
            while job.backlog and not job.queue and job.backlog[0].runs[0].ready <= now and not self._is_busy(job):
                self._next_of_backlog(job, now)
            if job.backlog and (ready := job.backlog[0].runs[0].ready) > now:
                self.timers.at(ready, job)
        finally:
            job.releasing = False

    def _next_of_backlog(self, job: Job, now: int) -> None:
        fire = job.backlog.pop(0)
        if job.backlog:  # keep the pace, also when this one's turn has come late
            following = job.backlog[0].runs[0]
            pace = following.ready - fire.runs[0].ready if job.backlog[0].key == fire.key else 0
            if fire.runs[0].ready < now < now + pace:
                shift = now - fire.runs[0].ready
                for run in (run for later in job.backlog if later.key == fire.key for run in later.runs):
                    run.ready += shift
        for run in fire.runs:
            run.ready = now
        self._activate(fire, now)

    def _activate(self, fire: Fire, now: int) -> None:
        job = fire.job
        job.active.append(fire)
        if job.plan.broadcast:
            self.split(fire)
        runs = fire.runs
        for run in runs if len(runs) == 1 else list(runs):
            if run.phase <= HELD:
                self.dispatcher.place(run, now)

    def split(self, fire: Fire) -> None:
        """Share a broadcast among those who are members now, as long as none of it has left."""
        job = fire.job
        peers = routing.members(job.app, job.plan.handler)
        if not peers or fire.begun or fire.chosen_executor or any(run.phase > HELD for run in fire.runs):
            return
        total = job.plan.spec.shards or len(peers)
        first = fire.runs[0]
        for shard in range(len(fire.runs), total):
            self.journal.add(job.app, Run(fire, first.ready, shard, total, first.attempt))
        for run in fire.runs[total:]:
            self.dispatcher.drop(run)
        for run in fire.runs:
            peer = peers[run.shard % len(peers)]
            if run.peer is not peer or run.total != total:
                run.peer, run.total = peer, total
                self.journal.touch(job.app, run)

    def yields(self, run: Run, fires: Sequence[Fire], peer: Peer | None = None) -> bool:
        """Apply the overlap policy between one run and the runs of these fires, on one executor if it is given."""
        job = run.fire.job
        ahead = (
            other
            for fire in fires
            for other in fire.runs
            if other.occupies and (peer is None or (other.peer is peer and other.phase > HELD))
        )
        if (first := next(ahead, None)) is None:
            return False
        spec = job.plan.spec
        if spec.overlap is Overlap.SKIP:
            self.dispatcher.end(run, State.SKIPPED, Reason.OVERLAP)
        elif peer and spec.overlap is Overlap.QUEUE and _finds_queue_full(run, peer):
            self.dispatcher.end(run, State.SKIPPED, Reason.QUEUE_FULL)
        else:
            self.dispatcher.hold(run, Reason.OVERLAP)
            job.parked.append(run)
            if spec.overlap is Overlap.REPLACE:
                superseded = [each for each in job.parked if each.peer is run.peer and each.fire is not run.fire]
                self._replace([other for other in (*superseded, first, *ahead) if other.fire.due <= run.fire.due])
        return True

    def end_unsent(self, fire: Fire, state: State, reason: Reason, message: str | None = None) -> None:
        for run in list(fire.runs):
            if run.phase < SENDING:
                self.dispatcher.end(run, state, reason, message)

    def follow(self, fire: Fire) -> None:
        """What comes of a fire's end commits with it: notes to its children, and the next fire after a fixed delay."""
        job = fire.job
        for app_id, child_id in job.children:
            note = ParentEnded(child_id, f"{job.app.name}/{job.name}", fire.due, fire.key)
            job.app.changes.posted.append((app_id, note))
            self.journal.hurry()
        if job.plan.delay and not fire.key:
            self.after_delayed_fire(job, self.clock.now())


def _finds_queue_full(run: Run, peer: Peer) -> bool:
    """A fire takes one place in an executor's queue, however many of its shards wait there."""
    job, waiting = run.fire.job, set()
    for other in reversed(job.parked):
        if other.peer is peer:
            if other.fire is run.fire:
                return False
            waiting.add(other.fire)
    return len(waiting) >= job.plan.spec.queue_limit


def _is_at_work(fire: Fire) -> bool:
    """Whether the job itself is what keeps this fire open, rather than an executor that is away."""
    return any(
        run.reason in (Reason.RETRY_DELAY, Reason.OVERLAP, Reason.APP_LIMIT)
        or (run.phase < ENDED and run.peer and (run.peer.usable or (run.peer.xxl and run.phase >= SENDING)))
        for run in fire.runs
    )
