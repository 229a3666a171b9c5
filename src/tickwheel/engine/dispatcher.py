"""A run's life in the leader: its executor, its end and what follows from that.

One rule makes a crash recoverable: a run enters a lane only after the database says which executor may have it.
Nothing here waits, so each step and its consequences land in one commit.
"""

import math
from collections import deque

from tickwheel.engine import routing
from tickwheel.engine.clock import Clock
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
    Job,
    Peer,
    Run,
)
from tickwheel.engine.stats import Stats
from tickwheel.engine.timers import Timers
from tickwheel.engine.turns import Turns
from tickwheel.loops.tasks import Tasks
from tickwheel.model.jobs import Misfire
from tickwheel.model.runs import RETRIED, Cause, Reason, State
from tickwheel.model.values import MILLISECOND

MAX_RETRY_DELAY_MS = 3_600_000
STOP_SECONDS = 15
"""How long an executor has to confirm that it stopped a run."""
SHARD_PATIENCE_MARGIN_MS = 1500
_CALLED_OFF = {Reason.KILL, Reason.REPLACED}
_BAD = RETRIED | {State.MISSED}
_WORTH_AN_ALERT = {Reason.CALENDAR_UNKNOWN, Reason.QUEUE_FULL}


class Dispatcher:
    def __init__(self, clock: Clock, journal: Journal, stats: Stats, tasks: Tasks) -> None:
        self.clock = clock
        self.journal = journal
        self.stats = stats
        self.tasks = tasks
        self.timers = Timers(self)
        self.turns = Turns(self)

    def resume(self, run: Run, now: int) -> None:
        """Place a run that time may have passed by: a retry, or one that turned out never to have been sent."""
        if reason := run.fire.job.stops(run.fire):
            self.end(run, State.SKIPPED, reason)
        elif run.ready > now:
            self.timers.at(run.ready, run)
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
        if len(job.active) > 1 and plan.exclusive and self.turns.yields(run, job.active[: job.active.index(fire)]):
            return
        peers = routing.candidates(app, plan.handler)
        if fire.inputs is not None and (chosen := fire.chosen_executor):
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
            peer = routing.with_room(job, peers, run.shard) or peer
        self._assign(run, peer)

    def retry_unplaced(self, app: App, now: int) -> None:
        unplaced, app.unplaced = app.unplaced, {}
        for run in sorted(unplaced, key=lambda run: run.ready):  # one whose send failed comes back after later ones
            if run.phase is HELD:
                fire = run.fire
                known = len(fire.runs)
                if fire.job.plan.broadcast and run.peer is None:
                    self.turns.split(fire)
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

    def _assign(self, run: Run, peer: Peer) -> None:
        fire = run.fire
        job = fire.job
        app = job.app
        planned = run.phase is AHEAD and peer is run.peer
        run.peer = peer
        # An XXL executor applies the policy by itself; for a native one we judge on its behalf.
        if (
            job.plan.per_executor
            and not peer.xxl
            and self.turns.yields(run, [f for f in job.active if f is not fire], peer)
        ):
            return
        if app.spec.max_concurrent and run not in app.places:
            if len(app.places) >= app.spec.max_concurrent:
                self.hold(run, Reason.APP_LIMIT)
                app.throttled.append(run)
                return
            app.places.add(run)
        covered = planned and run.ready <= app.mark and run.batch <= app.committed
        if covered and len(job.active) > 1 and peer.xxl:  # it must not overtake one that waits for its commit
            covered = not any(other.phase is ASSIGNED for earlier in job.active for other in earlier.runs)
        if covered:
            self.enqueue(run)
            return
        changes = self.journal.open(app)
        if planned:  # its row is right. Writing it again because a mark is late would make the next mark late too
            changes.mark = max(changes.mark, run.ready)
        else:
            run.state, run.reason = State.WAITING, None
            self.journal.touch(app, run)
        run.phase = ASSIGNED
        changes.assigned.append(run)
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
        if run.phase is LANE and run.reason is Reason.NO_CAPACITY and is_worth_the_wait(run):
            run.ready = self.clock.now()  # the wait for room has used up none of its grace
        if run.phase is not HELD or run.reason is not reason:
            _leave_executor(run)
            run.fire.job.app.places.discard(run)
            run.phase, run.state, run.reason, run.sent_at, run.watch = HELD, State.WAITING, reason, None, None
            self.note_wait(run)

    def note_wait(self, run: Run) -> None:
        app = run.fire.job.app
        if self.journal.is_crowded(app):
            self.journal.put_off(app, run, self.clock.now())
        else:
            self.journal.touch(app, run)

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
            peer.lines[run.fire.job].told_to_stop = True
            peer.stopping.setdefault(run.fire.job.id, [])

        def tell(stored: bool) -> None:
            if stored and peer.channel is not None:
                peer.channel.stop(run)

        self.journal.then(peer.app, tell)
        self.journal.hurry()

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
        stopped = run.reason in _CALLED_OFF
        if run.phase < SENDING:
            run.peer = None
            if state in (State.KILLED, State.SKIPPED) and fire in job.active:  # not time, but somebody, ended its wait
                job.free_since = now
        else:
            _leave_executor(run)
            job.free_since = self.clock.now() if job.queue or job.parked else now
        run.phase, run.state, run.reason, run.message, run.finished_at = ENDED, state, reason, message, now
        self.journal.touch(job.app, run)
        job.app.changes.ended.append(run)
        self.stats.ended[job.app.name, state] += 1
        if state in RETRIED and run.tries <= job.plan.spec.retries and not stopped and not job.stops(fire):
            self._retry(run, now)
        elif (state in _BAD or reason in _WORTH_AN_ALERT) and not job.deleted:
            job.app.changes.failed.append(run)
        self._close(run)

    def _retry(self, failed: Run, now: int) -> None:
        job = failed.fire.job
        spec = job.plan.spec
        first_delay = spec.retry_delay // MILLISECOND
        delay = min(first_delay * spec.retry_backoff ** min(failed.tries - 1, 64), max(first_delay, MAX_RETRY_DELAY_MS))
        retry = Run(failed.fire, now + int(delay), failed.shard, failed.total, failed.attempt + 1)
        retry.phase, retry.state, retry.reason = HELD, State.WAITING, Reason.RETRY_DELAY
        if job.plan.broadcast:
            retry.peer = failed.peer
        self.journal.add(job.app, retry)
        self.timers.at(retry.ready, retry)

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
                self.turns.follow(fire)
        if app.places:
            app.places.discard(run)
        if app.throttled:
            self.admit_throttled(app, self.clock.now())
        if job.queue or job.parked or job.backlog:
            self.turns.release(job, self.clock.now())


def is_worth_the_wait(run: Run) -> bool:
    """Whether waiting for room leaves the run's grace alone: yes, unless that was set or a later fire is there too."""
    job = run.fire.job
    return job.plan.grace is None and (run.fire is job.active[-1] or run.fire.key != 0)


def _leave_executor(run: Run) -> None:
    peer = run.peer
    if peer is not None and run.phase >= SENDING:
        del peer.sent[run]
        if peer.xxl:
            del (others := peer.lines[run.fire.job].runs)[run]
            if not others:
                del peer.lines[run.fire.job]
        for pool in run.places:
            peer.used[pool] -= 1
        if run.places and peer.channel is not None:
            peer.channel.wake()
        run.places = ()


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
