"""What the links call: taking runs from an executor's lanes, and saying what became of them."""

from tickwheel.engine.dispatcher import Dispatcher
from tickwheel.engine.state import HELD, LANE, SENDING, SENT, App, Line, Outcome, Peer, Run
from tickwheel.loops.alarms import monotonic_ms
from tickwheel.model.runs import RETRIED, Reason, State
from tickwheel.model.values import clean_message, storable

CALLBACK_RETRY_MS = 90_000
"""How long an XXL executor may take to deliver a result that it has."""
CROWD = 100
"""With more runs than this at an executor, states that will soon pass are stored late or never."""

_REASONS = {
    State.SUCCEEDED: None,
    State.FAILED: Reason.HANDLER_ERROR,
    State.TIMED_OUT: Reason.TIMEOUT,
    State.KILLED: Reason.KILL,
}


class Lanes:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.journal = dispatcher.journal
        self.clock = dispatcher.clock
        self.lease_until: float = 0
        """On the monotonic clock. After it, another node may have taken over, and nothing is sent."""

    def take(self, peer: Peer, limit: int) -> list[Run]:
        """Runs to send now, with no wait in between. From here on they count as sent, unless taken back."""
        taken: list[Run] = []
        if not peer.usable or not peer.app.sending or monotonic_ms() > self.lease_until:
            return taken
        now = self.clock.now()
        phase = SENDING if peer.xxl else SENT
        for handler, lane in list(peer.lanes.items()):
            pools = peer.pools_of(handler)
            before = len(taken)
            enough = min(limit, before + peer.room(handler)) if pools else limit
            while lane and len(taken) < enough:
                run = lane.popleft()
                if run.phase is not LANE or run.peer is not peer:
                    continue  # withdrawn while it waited
                fire = run.fire
                if now > run.ready + fire.grace:
                    self.dispatcher.too_late_for_lane(run, now)
                elif fire.job.id in peer.stopping:
                    peer.stopping[fire.job.id].append(run)
                else:
                    run.phase, run.sent_at, run.places, run.reason = phase, now, pools, None
                    peer.sent[run] = None
                    if peer.xxl:
                        peer.line_up(run)
                    fire.begun = True
                    taken.append(run)
            peer.taken[handler] += len(taken) - before
            for pool in pools:
                peer.used[pool] = peer.used.get(pool, 0) + len(taken) - before
            if len(taken) > before or not lane:
                del peer.lanes[handler]
                if lane:
                    peer.lanes[handler] = lane  # to the back, so that handlers that share a pool take turns
        return taken

    def started(self, run: Run, at: int) -> None:
        run.phase = SENT
        if run.started_at is None:
            self._note_start(run, at)
            run.state = State.RUNNING
            peer = run.peer
            assert peer is not None
            if peer.xxl and len(peer.sent) > CROWD:
                self.journal.put_off(peer.app, run, at)
            else:
                self.journal.touch(peer.app, run)

    def _note_start(self, run: Run, at: int) -> None:
        sent_at = run.sent_at or run.ready
        run.started_at = at if at > sent_at else sent_at
        self.dispatcher.stats.started(run.started_at - run.ready)

    def in_doubt(self, run: Run) -> None:
        """The send may or may not have arrived. The run is never sent again."""
        run.phase = SENT
        run.watched().in_doubt = True
        self.journal.touch(run.fire.job.app, run)

    def progress(self, run: Run, fraction: float) -> None:
        if 0 <= fraction <= 1:
            run.progress = fraction
            self.journal.touch(run.fire.job.app, run)

    def log(self, app: App, run_id: int, start: int, text: str) -> None:
        self.journal.open(app).logs[run_id, start] = storable(text)

    def finished(self, run: Run, state: State, started_at: int | None, at: int, message: str | None) -> None:
        """The result of a run that is with its executor."""
        peer = run.peer
        assert peer is not None
        if run.started_at is None and started_at is not None:
            self._note_start(run, started_at)
        told = reason = run.reason
        if told is not None and (state is State.KILLED or (peer.xxl and state is State.FAILED)):
            state = State.TIMED_OUT if told is Reason.TIMEOUT else State.KILLED
        else:
            reason = _REASONS[state]
        if peer.xxl and len((line := peer.lines[run.fire.job]).runs) > 1:
            _learn_from_order(run, line, at, self.clock.elapsed())
        message, began = clean_message(message) if message else None, run.started_at or 0
        self.dispatcher.end(run, state, reason, message, at if at > began else began)

    def late(self, app: App, outcome: Outcome) -> None:
        """A result for a run that is not, as far as we know, with that executor: a repeat, or one given up as lost."""
        if run := app.runs.get(outcome.run_id):
            self.correct(run, outcome)
        else:
            app.late.append(outcome)
            self.journal.hurry()

    def correct(self, run: Run, outcome: Outcome) -> None:
        peer = run.peer
        if run.state is not State.LOST or peer is None:
            return
        if not (peer.xxl if outcome.executor is None else peer.name == outcome.executor):
            return
        changes = self.journal.open(peer.app)
        if run not in changes.ended:
            changes.corrected.append((run.finished_at or 0, run))
        run.state, run.reason = outcome.state, Reason.LATE_RESULT
        run.started_at = run.started_at or outcome.started_at or run.sent_at
        run.finished_at = outcome.finished_at
        run.message = clean_message(outcome.message) if outcome.message else None
        job = run.fire.job
        self.journal.touch(job.app, run)
        job.app.runs[run.id] = run
        if outcome.state in RETRIED:
            return  # its retry is as right as before
        for fire in job.active:
            if (fire.due, fire.key) == (run.fire.due, run.fire.key):
                for retry in fire.runs:
                    if retry.shard == run.shard and retry.attempt == run.attempt + 1 and HELD <= retry.phase < SENDING:
                        self.dispatcher.end(retry, State.SKIPPED, Reason.LATE_RESULT)
                        return


def _learn_from_order(run: Run, line: Line, at: int, elapsed: int) -> None:
    """An XXL executor runs a job's runs one after another, so this result says something about its others."""
    line.moved_at = at
    for other in line.runs:
        if (other.sent_at or other.ready) >= (run.sent_at or run.ready):
            break
        if (watch := other.watched()).give_up_at is None:
            watch.absent = True
            watch.give_up_at = elapsed + CALLBACK_RETRY_MS
