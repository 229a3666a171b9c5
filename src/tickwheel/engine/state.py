"""What a leader keeps in memory about an app. It is only a cache of rows: recovery throws it away and reads it anew."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import msgspec

from tickwheel import wire
from tickwheel.engine.plans import UNREADABLE, plan_and_params
from tickwheel.model.apps import APP_SPEC, LinkKind
from tickwheel.model.runs import Cause, Reason, State, requested_at
from tickwheel.store.definitions.apps import AppRow
from tickwheel.store.definitions.jobs import JobRow
from tickwheel.store.runs.inbox import Note
from tickwheel.store.runs.ledger import Profile

log = logging.getLogger(__name__)


class Phase(IntEnum):
    """Where a run is on its way, in more detail than its stored state."""

    AHEAD = 0
    """On the wheel."""
    HELD = 1
    """Waiting for its turn, its retry delay or an executor."""
    ASSIGNED = 2
    """Waiting for the commit that says which executor may have it."""
    LANE = 3
    SENDING = 4
    SENT = 5
    """The executor has it, or may have."""
    ENDED = 6
    DROPPED = 7
    """Withdrawn before it was due; its row goes."""


AHEAD, HELD, ASSIGNED, LANE, SENDING, SENT, ENDED, DROPPED = Phase
_SCHEDULED, _MISFIRE = State.SCHEDULED, Cause.MISFIRE  # looking a member up on its enum costs ten times as much


class Job:
    __slots__ = (
        "active", "ahead", "app", "backlog", "children", "deleted", "free_since", "id", "name", "params", "parked",
        "paused_at", "plan", "planned_at", "queue", "releasing", "script_updated_at", "stopped_at", "used",
    )  # fmt: skip

    def __init__(self, app: App, row: JobRow, children: Sequence[tuple[int, int]] = ()) -> None:
        self.app = app
        self.id = row.id
        self.name = row.name
        self.children = children
        """The app and id of each job that depends on it."""
        self.ahead: list[Fire] = []
        self.queue: list[Fire] = []
        """Due, and waiting for the active ones to end."""
        self.active: list[Fire] = []
        self.backlog: list[Fire] = []
        """Backfills, which go one at a time when the job has nothing else to do."""
        self.parked: list[Run] = []
        """Runs of active fires that wait for a run of another."""
        self.free_since = 0
        """When the latest of its runs ended that was sent or called off."""
        self.planned_at = 0
        self.releasing = False
        self.used = True
        self.define(row)

    def define(self, row: JobRow) -> None:
        app = self.app
        try:
            self.plan, self.params = plan_and_params(row, app.name, app.zone, app.window)
        except (ValueError, msgspec.DecodeError) as error:
            # Such as a definition from a later release. It must stop no other job.
            log.error("job_unreadable app=%s job=%s: %s", app.name, row.name, error)
            self.plan, self.params = UNREADABLE, ""
        self.paused_at = row.paused_at
        self.deleted = bool(row.tombstone)
        self.stopped_at = row.paused_at or row.updated_at
        self.script_updated_at = row.script_updated_at

    def stops(self, fire: Fire) -> Reason | None:
        """Why nothing more of this fire may be sent. What was asked for by hand after the pause is not held by it."""
        if self.deleted:
            return Reason.DELETED
        if self.paused_at is None:
            return None
        if fire.cause is Cause.PARENT:
            return None if self.plan.spec.depends_while_paused else Reason.PAUSED
        return None if requested_at(fire.key) >= self.paused_at else Reason.PAUSED


class Inputs(msgspec.Struct, omit_defaults=True):
    """What a fire was given beyond its params."""

    parents: dict[str, str] | None = None
    executor: str | None = None
    held_back: int = 0
    """How many of its attempts only record that a parent kept it from starting."""


class Fire:
    __slots__ = (
        "begun", "cause", "count", "counted", "due", "grace", "inputs", "job", "key", "last_due", "open", "params",
        "patient", "runs",
    )  # fmt: skip

    def __init__(
        self,
        job: Job,
        due: int,
        grace: int,
        cause: Cause = Cause.SCHEDULE,
        key: int = 0,
        params: str | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        self.job = job
        self.due = due
        self.grace = grace
        self.cause = cause
        self.key = key
        self.params = params
        self.inputs = inputs
        self.count = 1
        self.last_due: int | None = None
        self.runs: list[Run] = []
        self.open = 0
        self.begun = False
        """Some run of it has been, or may have been, sent."""
        self.counted = False
        """It takes a place in the overlap queue, having come while the job was at work."""
        self.patient = cause is _MISFIRE
        """It waits for its turn whatever the overlap policy."""

    @property
    def chosen_executor(self) -> str | None:
        return None if self.inputs is None else self.inputs.executor


class Run:
    __slots__ = (
        "attempt",
        "batch",
        "finished_at",
        "fire",
        "id",
        "message",
        "peer",
        "phase",
        "places",
        "progress",
        "ready",
        "reason",
        "sent_at",
        "shard",
        "started_at",
        "state",
        "total",
        "watch",
    )  # fmt: skip

    def __init__(self, fire: Fire, ready: int, shard: int = 0, total: int = 1, attempt: int = 1) -> None:
        self.id = 0
        """Given when its row is first written."""
        self.fire = fire
        self.ready = ready
        """From when it may start, and so from when its grace counts."""
        self.shard = shard
        self.total = total
        self.attempt = attempt
        self.phase = AHEAD
        self.state = _SCHEDULED
        self.reason: Reason | None = None
        """While the run is with an executor, this is set only once it has been told to stop."""
        self.peer: Peer | None = None
        self.places: list[str] | tuple[()] = ()
        self.sent_at: int | None = None
        self.started_at: int | None = None
        self.finished_at: int | None = None
        self.progress: float | None = None
        self.message: str | None = None
        self.watch: Watch | None = None
        self.batch = 0
        """The app's batch that has, or will have, its latest change."""
        fire.runs.append(self)
        fire.open += 1

    def changing(self) -> tuple[Any, ...]:
        """Its row as `ledger.CHANGING` has it. A held run may prefer an executor, but its row must name none."""
        executor = None if self.peer is None or self.phase is HELD else self.peer.name
        return (
            self.id, self.total, self.state, self.reason, executor, self.ready,
            self.sent_at, self.started_at, self.finished_at, self.progress, self.message,
        )  # fmt: skip

    def row(self) -> tuple[Any, ...]:
        """Its row as `ledger.RunRow` has it."""
        fire = self.fire
        inputs = None if fire.inputs is None else msgspec.json.encode(fire.inputs).decode()
        return (
            self.id, fire.job.app.id, fire.job.id, fire.due, fire.key, self.shard, self.attempt,
            fire.cause, fire.count, fire.last_due, fire.params, inputs, *self.changing()[1:],
        )  # fmt: skip

    @property
    def tries(self) -> int:
        """Its attempt, as retries count it."""
        return self.attempt if self.fire.inputs is None else self.attempt - self.fire.inputs.held_back

    @property
    def occupies(self) -> bool:
        """Whether it counts for overlap. One that its executor no longer has does not, though a result may yet come."""
        return self.phase < ENDED and (self.watch is None or not self.watch.absent)

    def watched(self) -> Watch:
        if self.watch is None:
            self.watch = Watch()
        return self.watch


@dataclass(slots=True)
class Watch:
    """What we know of a sent run whose result is overdue or in doubt. Its times are on the monotonic clock."""

    give_up_at: int | None = None
    stop_by: int | None = None
    stop_confirmed: bool = False
    absent: bool = False
    in_doubt: bool = False
    probe_at: int = 0

    @property
    def awaits_stop(self) -> bool:
        return self.stop_by is not None and not self.stop_confirmed


class Channel(Protocol):
    """How the engine reaches one executor. The links implement it."""

    def wake(self) -> None:
        """There are runs to take from the peer's lanes."""

    def stop(self, run: Run) -> None:
        """Tell the executor to stop a run, for its `reason`."""

    async def is_alive(self) -> bool: ...

    async def is_idle(self, job: Job) -> bool | None:
        """None when it cannot be asked."""

    def close(self) -> None: ...


@dataclass(slots=True)
class Line:
    """The runs of one job that an XXL executor has been sent. It works through them in that order."""

    runs: dict[Run, None]
    moved_at: int = 0
    """When the latest of them ended, and so when the next can have begun."""
    told_to_stop: bool = False


class Peer:
    """An executor, with the lanes of runs that wait to go to it."""

    def __init__(self, app: App, name: str, profile: Profile) -> None:
        self.app = app
        self.name = name
        self.profile = profile
        self.xxl = profile.link is LinkKind.XXL
        self.channel: Channel | None = None
        self.usable = False
        self.expires_at: int | None = None
        """On the monotonic clock: when it counts as gone, unless it is heard from."""
        self.lanes: dict[str, deque[Run]] = {}
        """One for each handler, so that a handler at its limit holds up no other."""
        self.sent: dict[Run, None] = {}
        self.lines: dict[Job, Line] = {}
        self.used: dict[str, int] = {}
        self.taken: Counter[str] = Counter()
        """From each lane, since the watchdog last looked."""
        self.stopping: dict[int, list[Run]] = {}
        """Jobs with an XXL call on its way, each with the runs that must not get there before it."""

    def offers(self, handler: str) -> bool:
        if self.profile.handlers is None:
            return self.app.spec.xxl_scripts or not handler.startswith(wire.script_handler(""))
        return handler in self.profile.handlers

    def pools_of(self, handler: str) -> list[str] | tuple[()]:
        return self.profile.handlers.get(handler, ()) if self.profile.handlers else ()

    def room(self, handler: str) -> int:
        """How many more runs of the handler it can be sent now."""
        pools, used = self.profile.pools, self.used
        return min((pools[pool] - used.get(pool, 0) for pool in self.pools_of(handler)), default=1 << 30)

    def is_full(self, handler: str) -> bool:
        return self.room(handler) <= len(self.lanes.get(handler, ()))

    def runs_of(self, job: Job) -> list[Run]:
        """The job's runs that this XXL executor has been sent, earliest first."""
        return list(self.lines[job].runs) if job in self.lines else []

    def line_up(self, run: Run) -> None:
        if line := self.lines.get(run.fire.job):
            line.runs[run] = None
        else:
            self.lines[run.fire.job] = Line({run: None})

    def began(self, run: Run) -> int:
        """The soonest that a run which it was sent can have begun."""
        since = run.started_at or run.sent_at or run.ready
        return max(since, self.lines[run.fire.job].moved_at) if self.xxl else since


class Outcome(NamedTuple):
    """A result for a run that is not with that executor as far as we know. `executor` is None for any XXL one."""

    run_id: int
    executor: str | None
    state: State
    started_at: int | None
    finished_at: int
    message: str | None


@dataclass(slots=True)
class Changes:
    """What has happened to an app since its last commit, and what waits for the next."""

    new: list[Run] = field(default_factory=list)
    changed: list[Run] = field(default_factory=list)
    assigned: list[Run] = field(default_factory=list)
    due: dict[int, int | None] = field(default_factory=dict)
    logs: dict[tuple[int, int], str] = field(default_factory=dict)
    peers: set[str] = field(default_factory=set)
    notes: list[int] = field(default_factory=list)
    posted: list[tuple[int, Note]] = field(default_factory=list)
    ended: list[Run] = field(default_factory=list)
    corrected: list[tuple[int, Run]] = field(default_factory=list)
    """Runs that were counted as lost at that time, and are not."""
    failed: list[Run] = field(default_factory=list)
    mark: int = 0
    then: list[Callable[[bool], None]] = field(default_factory=list)
    """Called with whether the commit is known to have happened."""


class App:
    def __init__(self, row: AppRow, epoch: int, mark: int, zone: str) -> None:
        self.id = row.id
        self.name = row.name
        self.epoch = epoch
        self.mark = mark
        """Committed: we may have sent what is due up to here."""
        self.zone = zone
        self.sending = False
        """False until its inbox is drained, and again once it is being handed over."""
        self.leaving = False
        self.closed = False
        self.jobs: dict[int, Job] = {}
        self.runs: dict[int, Run] = {}
        self.peers: dict[str, Peer] = {}
        self.unplaced: dict[Run, None] = {}
        self.places: set[Run] = set()
        """The runs that count against `max_concurrent`; kept only while the app has one."""
        self.throttled: deque[Run] = deque()
        self.put_off: deque[tuple[int, int, Run]] = deque()
        """Changes that are not stored yet and need not be: since when, and the run's batch then."""
        self.admitting = False
        self.candidates: dict[str, list[Peer]] = {}
        self.rings: dict[str, tuple[list[int], list[Peer]]] = {}
        self.route_memory: dict[int, Any] = {}
        self.members_changed = False
        self.marks_ahead: set[int] = set()
        self.late: list[Outcome | Callable[[bool], None]] = []
        """Results to look up in the database, and in order among them the acknowledgements that must not overtake."""
        self.changes = Changes()
        self.batch = 1
        self.committed = 0
        self.define(row)

    def define(self, row: AppRow) -> None:
        self.spec = APP_SPEC.validate_json(row.spec, extra="ignore")  # a later release may have written it
        self.xxl_token = row.xxl_token
        self.window = row.window
        self.count_places()

    def count_places(self) -> None:
        runs = (*self.runs.values(), *self.changes.new) if self.spec.max_concurrent else ()
        self.places = {run for run in runs if ASSIGNED <= run.phase < ENDED}
