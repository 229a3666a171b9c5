"""A run's life in the leader: its turn, its executor, its end and what follows from that.

One rule makes a crash recoverable: a run enters a lane only after the database says which executor may have it.
Nothing here waits, so each step and its consequences land in one commit.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence

from tickwheel.engine import routing
from tickwheel.engine.clock import Alarm, Clock
from tickwheel.engine.journal import Journal
from tickwheel.engine.state import (
    AHEAD,
    ASSIGNED,
    DROPPED,
    ENDED,
    HELD,
    LANE,
    SENDING,
    App,
    Fire,
    Job,
    Peer,
    Run,
)
from tickwheel.engine.stats import Stats
from tickwheel.engine.tasks import Tasks
from tickwheel.engine.wheel import Wheel
from tickwheel.model.jobs import Misfire, Overlap
from tickwheel.model.runs import RETRIED, Cause, Reason, State, requested_at
from tickwheel.model.values import MILLISECOND
from tickwheel.store.inbox import ParentEnded

MARK_LEAD_MS = 150
MARK_STEP_MS = 50
FIRES_A_TURN = 500
"""After so many the event loop gets a turn, so that the first of a burst leave while the rest are still being fired."""
MAX_RETRY_DELAY_MS = 3_600_000
ON_TIME_MS = 1000
STOP_SECONDS = 15
"""How long an executor has to confirm that it stopped a run."""
SHARD_PATIENCE_MARGIN_MS = 1500


Timer = Fire | Run | Job | tuple[App, int]
"""A fire that comes due, a retry, a backfill's next turn, or a mark to raise."""


class Dispatcher:
    def __init__(self, clock: Clock, journal: Journal, stats: Stats, tasks: Tasks) -> None:
        self.clock = clock
        self.journal = journal
        self.stats = stats
        self.tasks = tasks
        self.alarm = Alarm()
        self.after_delayed_fire: Callable[[Job, int], None] = lambda job, now: None
        """Called when a scheduled fire of a job with a fixed delay has ended."""
        self._wheel: Wheel[Timer] = Wheel()

    # The wheel

    async def run(self) -> None:
        while True:
            await self.fire_due()
            earliest = self._wheel.earliest
            await self.alarm.sleep(1000 if earliest is None else min(earliest - self.clock.now(), 1000))

    async def fire_due(self) -> None:
        while items := self._wheel.pop(now := self.clock.now()):
            for count, item in enumerate(items, 1):
                if isinstance(item, Fire):
                    if item in item.job.ahead and not item.job.app.closed:
                        item.job.ahead.remove(item)
                        self.admit(item, now)
                elif isinstance(item, Run):
                    if item.phase is HELD and not item.fire.job.app.closed:
                        self.resume(item, now)
                elif isinstance(item, Job):
                    if not item.app.closed:
                        self.release(item, now)
                else:
                    self._raise_mark(*item)
                if count % FIRES_A_TURN == 0:
                    await asyncio.sleep(0)
                    now = self.clock.now()

    def _at(self, at: int, item: Timer) -> None:
        earliest = self._wheel.earliest
        self._wheel.add(at, item)
        if earliest is None or at < earliest:
            self.alarm.ring()

    def _raise_mark(self, app: App, mark: int) -> None:
        app.marks_ahead.discard(mark)
        if mark > app.mark and not app.closed:
            changes = self.journal.open(app)
            changes.mark = max(changes.mark, mark)
            self.journal.hurry()

    # A fire's start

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
            self.hold(run, Reason.BACKFILL)
        self._at(fire.runs[0].ready, fire.job)

    def route_ahead(self, fire: Fire) -> None:
        job = fire.job
        plan = job.plan
        peers = [] if plan.probes else routing.candidates(job.app, plan.handler)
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
        app = fire.job.app
        fire.job.ahead.append(fire)
        self._at(ready, fire)
        mark = -(-ready // MARK_STEP_MS) * MARK_STEP_MS
        if mark not in app.marks_ahead:
            app.marks_ahead.add(mark)
            self._at(mark - MARK_STEP_MS - MARK_LEAD_MS, (app, mark))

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

    def admit(self, fire: Fire, now: int) -> None:
        """The fire is due: judge its lateness and its overlap with earlier ones."""
        job = fire.job
        if job.plan.timing.calendar is not None and self._is_excused(fire):
            return
        if now > fire.due + fire.grace:
            for run in list(fire.runs):
                if run.phase < ENDED:
                    self.survives_lateness(run, Reason.MISFIRE, now)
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
        return any(run.occupies for fire in job.active for run in fire.runs)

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
                self.hold(run, Reason.OVERLAP)
        if not fire.patient:
            self._replace([run for other in earlier for run in other.runs])
        return None

    def _replace(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.phase < SENDING:
                self.end(run, State.SKIPPED, Reason.REPLACED)
            elif run.occupies:
                self.stop(run, Reason.REPLACED)

    def release(self, job: Job, now: int) -> None:
        """Give waiting runs and fires their turn. Their grace counts from when the job last stopped working."""
        if job.releasing:  # a fire that ends as it starts leads here again; the loop below goes on with the next
            return
        job.releasing = True
        try:
            parked, job.parked = job.parked, []
            for run in parked:
                if run.phase is HELD:
                    run.ready = max(run.ready, job.free_since)
                    self.place(run, now)
            while job.queue and not (self._is_busy(job) and (job.plan.exclusive or job.queue[0].patient)):
                fire = job.queue.pop(0)
                for run in fire.runs:
                    run.ready = max(run.ready, job.free_since)
                self._activate(fire, now)
            while job.backlog and not job.queue and job.backlog[0].runs[0].ready <= now and not self._is_busy(job):
                self._next_of_backlog(job, now)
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
            self._at(following.ready, job)
        for run in fire.runs:
            run.ready = now
        self._activate(fire, now)

    def _activate(self, fire: Fire, now: int) -> None:
        job = fire.job
        job.active.append(fire)
        if job.plan.broadcast:
            self._split(fire)
        runs = fire.runs
        for run in runs if len(runs) == 1 else list(runs):
            if run.phase <= HELD:
                self.place(run, now)

    def _split(self, fire: Fire) -> None:
        """Share a broadcast among those who are members now, as long as none of it has left."""
        job = fire.job
        peers = routing.members(job.app, job.plan.handler)
        if not peers or fire.begun or _chosen_executor(fire) or any(run.phase > HELD for run in fire.runs):
            return
        total = job.plan.spec.shards or len(peers)
        first = fire.runs[0]
        for shard in range(len(fire.runs), total):
            self.journal.add(job.app, Run(fire, first.ready, shard, total, first.attempt))
        for run in fire.runs[total:]:
            self.drop(run)
        for run in fire.runs:
            peer = peers[run.shard % len(peers)]
            if run.peer is not peer or run.total != total:
                run.peer, run.total = peer, total
                self.journal.touch(job.app, run)

    # A run's way to its lane

    def resume(self, run: Run, now: int) -> None:
        """Place a run that time may have passed by: a retry, or one that turned out never to have been sent."""
        if reason := run.fire.job.stops(run.fire):
            self.end(run, State.SKIPPED, reason)
        elif run.ready > now:
            self._at(run.ready, run)
        elif self.survives_lateness(run, Reason.MISFIRE, now):
            self.place(run, now)

    def survives_lateness(self, run: Run, reason: Reason, now: int) -> bool:
        """Apply the misfire policy to a run that is past its grace."""
        fire = run.fire
        if now <= run.ready + fire.grace:
            return True
        plan = fire.job.plan
        following = None if fire.key else plan.following(fire.due)
        is_latest = following is None or now <= following + fire.grace
        policy = Misfire.CATCH_UP if fire.cause is Cause.BACKFILL else plan.spec.misfire
        if policy is Misfire.CATCH_UP or (policy is Misfire.FIRE_ONCE and is_latest):
            run.ready = now
            self.journal.touch(fire.job.app, run)
            return True
        self.end(run, State.MISSED, reason)
        return False

    def too_late_for_lane(self, run: Run, now: int) -> None:
        self.hold(run, Reason.NO_CAPACITY)
        if self.survives_lateness(run, Reason.NO_CAPACITY, now):
            self.place(run, now)

    def place(self, run: Run, now: int) -> None:
        """Find the run an executor, or let it wait for one."""
        fire = run.fire
        job = fire.job
        app, plan = job.app, job.plan
        if len(job.active) > 1 and plan.exclusive and self._yields(run, job.active[: job.active.index(fire)]):
            return
        peers = routing.candidates(app, plan.handler)
        if fire.inputs is not None and (chosen := _chosen_executor(fire)):
            peers = [peer for peer in peers if peer.name == chosen]
            run.peer = None
        if now > run.ready + fire.grace:
            if not peers or (plan.probes and run.reason is Reason.NO_EXECUTOR):
                self.end(run, State.FAILED, Reason.NO_EXECUTOR, _no_executor_message(job))
                return
            if not self.survives_lateness(run, Reason.MISFIRE, now):
                return
        peer = run.peer
        if peer is None or not peer.usable or not peer.offers(plan.handler):
            if not peers or (plan.broadcast and self._waits_for_its_member(run, now)):
                self.hold(run, Reason.NO_EXECUTOR)
                app.unplaced[run] = None
                return
            if plan.probes:
                self.hold(run, run.reason if run.reason is Reason.NO_EXECUTOR else None)
                self.tasks.spawn(self._probe(run, peers))
                return
            peer = routing.choose(job, peers, run.shard)
        if plan.spills and len(peers) > 1 and peer.is_full(plan.handler):
            roomy = [other for other in peers if not other.is_full(plan.handler)]
            peer = routing.choose(job, roomy, run.shard) if roomy else peer
        self._assign(run, peer)

    def retry_unplaced(self, app: App, now: int) -> None:
        unplaced, app.unplaced = app.unplaced, {}
        for run in unplaced:
            if run.phase is HELD:
                fire = run.fire
                known = len(fire.runs)
                if fire.job.plan.broadcast and run.peer is None:
                    self._split(fire)
                for each in (run, *fire.runs[known:]):
                    if each.phase <= HELD:
                        self.place(each, now)

    def _waits_for_its_member(self, run: Run, now: int) -> bool:
        peer = run.peer
        return (
            peer is not None
            and peer.app.peers.get(peer.name) is peer
            and routing.is_expected_back(peer)
            and now < run.ready + run.fire.grace - SHARD_PATIENCE_MARGIN_MS
        )

    async def _probe(self, run: Run, peers: list[Peer]) -> None:
        job = run.fire.job
        run.peer = None
        peer = await routing.probe(job, peers)
        if run.phase is HELD and not job.app.closed:
            if peer is not None and peer.usable and peer.offers(job.plan.handler):
                self._assign(run, peer)
            else:
                self.hold(run, Reason.NO_EXECUTOR)
                job.app.unplaced[run] = None

    def _yields(self, run: Run, fires: Sequence[Fire], peer: Peer | None = None) -> bool:
        """Apply the overlap policy between one run and the runs of these fires, on one executor if it is given."""
        job = run.fire.job
        ahead = [
            other
            for fire in fires
            for other in fire.runs
            if other.occupies and (peer is None or (other.peer is peer and other.phase > HELD))
        ]
        if not ahead:
            return False
        spec = job.plan.spec
        if spec.overlap is Overlap.SKIP:
            self.end(run, State.SKIPPED, Reason.OVERLAP)
        elif peer and spec.overlap is Overlap.QUEUE and sum(r.peer is peer for r in job.parked) >= spec.queue_limit:
            self.end(run, State.SKIPPED, Reason.QUEUE_FULL)
        else:
            superseded = [other for other in job.parked if other.peer is run.peer]
            self.hold(run, Reason.OVERLAP)
            job.parked.append(run)
            if spec.overlap is Overlap.REPLACE:
                self._replace([other for other in (*superseded, *ahead) if other.fire.due <= run.fire.due])
        return True

    def _assign(self, run: Run, peer: Peer) -> None:
        fire = run.fire
        job = fire.job
        app = job.app
        planned = run.phase is AHEAD and peer is run.peer
        run.peer = peer
        # An XXL executor applies the policy by itself; for a native one we judge on its behalf.
        if job.plan.per_executor and not peer.xxl and self._yields(run, [f for f in job.active if f is not fire], peer):
            return
        if app.spec.max_concurrent and run not in app.places:
            if len(app.places) >= app.spec.max_concurrent:
                self.hold(run, Reason.APP_LIMIT)
                app.throttled.append(run)
                return
            app.places.add(run)
        if planned and run.ready <= app.mark and run.batch <= app.committed:
            self.enqueue(run)
            return
        run.phase, run.state, run.reason = ASSIGNED, State.WAITING, None
        self.journal.touch(app, run)
        self.journal.open(app).assigned.append(run)
        self.journal.hurry()

    def admit_throttled(self, app: App, now: int) -> None:
        if app.admitting:
            return
        app.admitting = True
        try:
            while app.throttled and len(app.places) < (app.spec.max_concurrent or math.inf):
                run = app.throttled.popleft()
                if run.phase is HELD and run.reason is Reason.APP_LIMIT:
                    self.hold(run, None)
                    if is_worth_the_wait(run):
                        run.ready = now
                    if self.survives_lateness(run, Reason.APP_LIMIT, now):
                        self.place(run, now)
        finally:
            app.admitting = False

    def enqueue(self, run: Run) -> None:
        peer = run.peer
        assert peer is not None
        if not peer.usable or peer.channel is None:
            return self.take_back(run)
        run.phase = LANE
        handler = run.fire.job.plan.handler
        lane = peer.lanes.get(handler)
        if lane is None:
            lane = peer.lanes[handler] = deque()
        lane.append(run)
        return peer.channel.wake()

    def hold(self, run: Run, reason: Reason | None) -> None:
        if run.phase is not HELD or run.reason is not reason:
            _leave_executor(run)
            run.fire.job.app.places.discard(run)
            run.phase, run.state, run.reason, run.sent_at, run.watch = HELD, State.WAITING, reason, None, None
            self.journal.touch(run.fire.job.app, run)

    def take_back(self, run: Run) -> None:
        """The run certainly is not with its executor: route it again. A shard keeps its index and total."""
        told_to_stop = run.reason if run.phase >= SENDING else None
        self.hold(run, None)
        if told_to_stop is Reason.KILL:
            self.end(run, State.KILLED, Reason.KILL)
        elif told_to_stop is Reason.REPLACED:
            self.end(run, State.SKIPPED, Reason.REPLACED)
        else:
            self.resume(run, self.clock.now())

    # A run's end

    def stop(self, run: Run, reason: Reason) -> None:
        """Tell the executor to stop a sent run, once that intent is stored."""
        peer = run.peer
        assert peer is not None
        if run.reason is not None and reason is not Reason.KILL:
            return
        # An XXL executor can only end all that it has of a job.
        for each in peer.runs_of(run.fire.job) if peer.xxl else [run]:
            if each is run or each.reason is None:
                each.reason = reason if each is run or reason is Reason.REPLACED else Reason.KILL
                each.watched().stop_by = self.clock.elapsed() + STOP_SECONDS * 1000
                self.journal.touch(peer.app, each)
        self.tell_to_stop(run)

    def tell_to_stop(self, run: Run) -> None:
        peer = run.peer
        assert peer is not None
        if peer.xxl:
            peer.stopping.setdefault(run.fire.job.id, [])

        def tell(stored: bool) -> None:
            if stored and peer.channel is not None:
                peer.channel.stop(run)

        self.journal.then(peer.app, tell)
        self.journal.hurry()

    def end_unsent(self, fire: Fire, state: State, reason: Reason, message: str | None = None) -> None:
        for run in list(fire.runs):
            if run.phase < SENDING:
                self.end(run, state, reason, message)

    def drop(self, run: Run) -> None:
        """Remove a run that was never sent as if it had never been planned."""
        run.phase = DROPPED
        run.fire.runs.remove(run)
        self.journal.touch(run.fire.job.app, run)
        self._close(run)

    def end(
        self, run: Run, state: State, reason: Reason | None = None, message: str | None = None, at: int | None = None
    ) -> None:
        fire = run.fire
        job = fire.job
        now = self.clock.now() if at is None else at
        stopped = run.reason is Reason.KILL or run.reason is Reason.REPLACED
        if run.phase < SENDING:
            run.peer = None
        else:
            _leave_executor(run)
            job.free_since = self.clock.now() if job.queue or job.parked else now
        run.phase, run.state, run.reason, run.message, run.finished_at = ENDED, state, reason, message, now
        self.journal.touch(job.app, run)
        job.app.changes.ended.append(run)
        self.stats.ended[job.app.name, state] += 1
        if state in RETRIED and run.attempt <= job.plan.spec.retries and not stopped and not job.stops(fire):
            self._retry(run, now)
        elif (state in RETRIED or state is State.MISSED or reason is Reason.CALENDAR_UNKNOWN) and not job.deleted:
            job.app.changes.failed.append(run)
        self._close(run)

    def _retry(self, failed: Run, now: int) -> None:
        job = failed.fire.job
        spec = job.plan.spec
        first_delay = spec.retry_delay // MILLISECOND
        delay = min(
            first_delay * spec.retry_backoff ** min(failed.attempt - 1, 64), max(first_delay, MAX_RETRY_DELAY_MS)
        )
        retry = Run(failed.fire, now + int(delay), failed.shard, failed.total, failed.attempt + 1)
        retry.phase, retry.state, retry.reason = HELD, State.WAITING, Reason.RETRY_DELAY
        if job.plan.broadcast:
            retry.peer = failed.peer
        self.journal.add(job.app, retry)
        self._at(retry.ready, retry)

    def _close(self, run: Run) -> None:
        fire = run.fire
        job = fire.job
        app = job.app
        fire.open -= 1
        if not fire.open:
            fire.runs = []  # no cycle is left for the garbage collector
            for fires in (job.active, job.ahead, job.queue, job.backlog):
                if fire in fires:
                    fires.remove(fire)
                    break
            if (job.children or job.plan.delay) and run.phase is ENDED:
                self._follow(fire)
        if app.places:
            app.places.discard(run)
        if app.throttled:
            self.admit_throttled(app, self.clock.now())
        if job.queue or job.parked or job.backlog:
            self.release(job, self.clock.now())

    def _follow(self, fire: Fire) -> None:
        """What comes of a fire's end commits with it: notes to its children, and the next fire after a fixed delay."""
        job = fire.job
        for app_id, child_id in job.children:
            note = ParentEnded(child_id, f"{job.app.name}/{job.name}", fire.due, fire.key)
            job.app.changes.posted.append((app_id, note))
            self.journal.hurry()
        if job.plan.delay and not fire.key:
            self.after_delayed_fire(job, self.clock.now())


def is_worth_the_wait(run: Run) -> bool:
    """Whether waiting for room leaves the run's grace alone: yes, unless that was set or a later fire is there too."""
    job = run.fire.job
    return job.plan.grace is None and (run.fire is job.active[-1] or run.fire.key != 0)


def _chosen_executor(fire: Fire) -> str | None:
    return None if fire.inputs is None else fire.inputs.executor


def _leave_executor(run: Run) -> None:
    peer = run.peer
    if peer is not None and run.phase >= SENDING:
        del peer.sent[run]
        for pool in run.places:
            peer.used[pool] -= 1
        if run.places and peer.channel is not None:
            peer.channel.wake()
        run.places = ()


def _is_at_work(fire: Fire) -> bool:
    """Whether the job itself is what keeps this fire open, rather than an executor that is away."""
    return any(
        run.reason in (Reason.RETRY_DELAY, Reason.OVERLAP, Reason.APP_LIMIT)
        or (run.phase < ENDED and run.peer and (run.peer.usable or (run.peer.xxl and run.phase >= SENDING)))
        for run in fire.runs
    )


def _no_executor_message(job: Job) -> str:
    app, handler = job.app, job.plan.handler
    if not any(peer.usable for peer in app.peers.values()):
        return f"app {app.name} had no executor that could be reached"
    if routing.candidates(app, handler):
        return f"no executor of app {app.name} was free to take it in time"
    if job.plan.spec.script:
        language = job.plan.spec.script.language
        return (
            f"no executor may run {language} scripts: start one with --allow {language}, or set the app's xxl_scripts"
        )
    return f"no executor of app {app.name} has the handler {handler!r}"
