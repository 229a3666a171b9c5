"""All that a leader holds of one app. Recovery throws it away and reads it anew."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from tickwheel.engine.app.effects import Effect, Effects, Waiter
from tickwheel.engine.app.reads import Lookup
from tickwheel.engine.executors.base import Executor
from tickwheel.engine.executors.registry import ExecutorRegistry
from tickwheel.engine.planning.wheel import Wheel
from tickwheel.engine.state import Fire, Job, Run
from tickwheel.engine.stats import Stats
from tickwheel.model.apps import AppSpec, RestoredWork
from tickwheel.model.clock import ClockStep
from tickwheel.model.runs import State
from tickwheel.model.timing import Window
from tickwheel.store.runs.inbox import Note

Timer = Fire | Run | Job | int
"""A fire that comes due, a retry, the next turn of a job's backfill, or a mark to raise."""


class Visit(NamedTuple):
    """A job that is being planned."""

    job: Job
    due: int
    """Of its next fire."""
    horizon: int
    fires_left: int


@dataclass(slots=True)
class Deferred:
    """A job's runs that are left in the database."""

    job: Job
    count: int
    first_due: int
    kept_until: int = 0
    """When a pause, a hold or a change of leader last ended. Their grace counts from then at the earliest."""


@dataclass(slots=True)
class Changes:
    """What has happened to an app since its last commit, and what waits for the next."""

    new: list[Run] = field(default_factory=list)
    changed: list[Run] = field(default_factory=list)
    has_more: bool = False
    """Whether there is anything else to commit. `journal.changes` sets it."""
    mark: int = 0
    due: dict[int, int | None] = field(default_factory=dict)
    logs: dict[tuple[int, int], str] = field(default_factory=dict)
    executors: dict[str, None] = field(default_factory=dict)
    deferred: dict[int, None] = field(default_factory=dict)
    troubles: dict[tuple[int, str], None] = field(default_factory=dict)
    applied_notes: list[int] = field(default_factory=list)
    posted_notes: list[tuple[int, Note]] = field(default_factory=list)
    ended: list[Run] = field(default_factory=list)
    outcomes_undone: list[tuple[int, State, int]] = field(default_factory=list)
    """Endings to take out of the totals again: when, as what, and for how many due times."""
    failed: list[Run] = field(default_factory=list)
    """Runs that ended badly with no retry to follow, for the alerts."""
    assigned: list[Run] = field(default_factory=list)
    stopped: list[Run] = field(default_factory=list)
    """These two are told to their executors after the commit."""
    notices: list[Effect] = field(default_factory=list)
    waiters: list[Waiter] = field(default_factory=list)


class AppState:
    def __init__(self, app_id: int, name: str, zone: str, stats: Stats) -> None:
        self.id = app_id
        self.name = name
        self.zone = zone
        self.stats = stats

        # The time of the event at hand
        self.now = 0
        self.elapsed = 0
        self.clock_step: ClockStep | None = None

        # Its definition
        self.spec = AppSpec()
        self.xxl_token: str | None = None
        self.window = Window()
        self.workflows_change_in = 0
        """The latest commit with notes to this app that may call steps off, until those have been applied."""
        self.settling: list[Executor] = []
        """Executors that have come back with lost runs, and wait for that."""
        self.restored_at = 0
        self.restored_work = RestoredWork.RELEASED

        # Its jobs, runs and executors
        self.jobs: dict[int, Job] = {}
        self.runs: dict[int, Run] = {}
        """Those that have an id, until their end is committed."""
        self.executors = ExecutorRegistry()
        self.sending = False
        """False until its inbox is drained, and again once it is being handed over."""
        self.sending_since = 0

        # What waits for a time
        self.wheel: Wheel[Timer] = Wheel()
        self.due_timers: deque[Timer] = deque()
        self.marks_ahead: set[int] = set()
        self.backfill_timers: dict[int, int] = {}
        """By job, when its timer goes off."""
        self.backfill_delays: dict[int, tuple[int, int]] = {}
        """By job, the key of the backfill that is under way, and how far that is behind its times."""
        self.visits: deque[Visit] = deque()

        # What waits for something else. An entry may have moved on, so each is checked when its turn comes
        self.starved: dict[Job, dict[Run, None]] = {}
        """Runs that found no executor."""
        self.asking: dict[Run, list[Executor]] = {}
        """Runs that wait for an executor's answer, each with that executor and those to ask after it."""
        self.throttled: deque[Run] = deque()
        self.places: set[Run] = set()
        """The runs that count against `max_concurrent`; kept only while the app has one."""
        self.keeping: dict[Job, None] = {}
        """The jobs that have kept runs."""
        self.requests: set[Run] = set()
        """The open runs that somebody asked for."""
        self.unstarted: dict[int, set[Run]] = {}
        """By job, those of them that could have been deferred and have not been sent yet."""
        self.deferred: dict[int, Deferred] = {}
        self.to_refill: dict[int, None] = {}
        self.lookups: list[Lookup | int | Waiter] = []
        """And in order among them what must not overtake them: the ids of applied notes, and acknowledgements."""
        self.unconfirmed: dict[int, list[Run]] = {}
        """Applied notes that stay in the inbox until these sends under the old definition are over."""
        self.troubles: dict[tuple[int, str], str] = {}
        """By job and cause."""
        self.unreadable_rows: list[str] = []

        # The work queue: what follows from a change, and is done before the event returns
        self.ended_fires: deque[tuple[Fire, bool]] = deque()
        """Each with whether its children follow it."""
        self.to_place: deque[Run] = deque()
        self.to_release: dict[Job, None] = {}
        self.executor_came = False
        self.executors_changed = False
        """This one waits for the watchdog, since routing all planned runs anew takes a while."""

        # The journal
        self.changes = Changes()
        self.batch = 1
        """The number of the commit that will have `changes`."""
        self.committed = 0
        self.put_off: deque[tuple[int, int, Run]] = deque()
        """Changes that are not stored yet and need not be: since when, and the run's batch then."""
        self.mark = 0
        """Committed: we may have sent what is due up to here."""
        self.clock_at = 0
        self.effects = Effects()
