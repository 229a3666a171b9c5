"""A job's definition in the form that the hot path needs. Jobs that are run alike share one."""

from functools import lru_cache

import msgspec

from tickwheel import wire
from tickwheel.model.jobs import Overlap, OverlapScope, Route, load_spec
from tickwheel.model.timing import Window, timing_of
from tickwheel.model.values import MILLISECOND
from tickwheel.store.definitions.jobs import JobRow

MIN_GRACE_MS = 5000
MAX_GRACE_MS = 600_000

_SPILLING = {Route.ROUND_ROBIN, Route.RANDOM, Route.LEAST_FREQUENTLY_USED, Route.LEAST_RECENTLY_USED}
_NOT_FOR_THE_ENGINE = ("description", "owner", "tags", "alerts", "keep")


class Plan:
    __slots__ = (
        "broadcast", "delay", "exclusive", "grace", "handler", "per_executor", "probes", "schedule", "spec", "spills",
        "timeout", "timing",
    )  # fmt: skip

    def __init__(self, text: str | bytes, title: str, zone: str, calendar_spec: str | None, window: Window) -> None:
        self.spec = spec = load_spec(text)
        self.timing = timing_of(spec, title, zone, calendar_spec, window)
        self.schedule = self.timing.schedule
        self.delay = spec.fixed_delay // MILLISECOND if spec.fixed_delay else 0
        self.handler = wire.offer_for(spec.handler, spec.script.language if spec.script else None)
        self.grace = spec.grace // MILLISECOND if spec.grace else None
        self.timeout = spec.timeout // MILLISECOND if spec.timeout else 0
        judged = spec.overlap is not Overlap.ALLOW
        self.exclusive = judged and spec.overlap_scope is OverlapScope.CLUSTER
        self.per_executor = judged and spec.overlap_scope is OverlapScope.EXECUTOR
        self.broadcast = spec.route is Route.BROADCAST
        self.probes = spec.route in (Route.FAILOVER, Route.BUSYOVER)
        self.spills = spec.route in _SPILLING
        """Whether a run may go to another executor when the chosen one is full."""

    def following(self, due: int) -> int | None:
        return self.schedule.next_after(due) if self.schedule else None

    def grace_for(self, due: int, following: int | None) -> int:
        if self.grace is not None:
            return self.grace
        gap = self.delay or (MAX_GRACE_MS if following is None else following - due)
        return MIN_GRACE_MS if gap < MIN_GRACE_MS else min(gap, MAX_GRACE_MS)

    def grace_around(self, instant: int) -> int:
        """For a fire that is not one of the schedule's: the grace of the schedule's next."""
        due = self.following(instant)
        return self.grace_for(due or instant, due and self.following(due))


_shared_plan = lru_cache(maxsize=1024)(Plan)  # as many as one read of notes can name, since each is asked for twice
UNREADABLE = Plan('{"handler": "(its definition cannot be read)"}', "", "UTC", None, Window())


def plan_and_params(row: JobRow, app_name: str, zone: str, window: Window) -> tuple[Plan, str]:
    """Many jobs differ only in their params and in what is for people to read, so a plan has neither."""
    fields = msgspec.json.decode(row.spec)
    params = fields.pop("params", "")
    for name in _NOT_FOR_THE_ENGINE:
        fields.pop(name, None)
    title = f"{app_name}/{row.name}" if "jitter" in fields else ""  # which the jitter is drawn from
    return _shared_plan(msgspec.json.encode(fields), title, zone, row.calendar_spec, window), params
