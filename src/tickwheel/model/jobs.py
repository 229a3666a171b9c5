"""A job's definition and the rules that it must keep."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field, TypeAdapter
from pydantic.dataclasses import dataclass

from tickwheel.errors import Invalid
from tickwheel.model.fields import STRICT, AnyCase, Duration, Label, Name, Params, Prose, SourceCode, Zone
from tickwheel.model.values import MILLISECOND, format_duration
from tickwheel.schedule import Every, Schedule, cron_schedule

MIN_INTERVAL = timedelta(milliseconds=100)
MAX_SHARDS = 10_000
COMMAND_HANDLER = "command"


class Route(StrEnum):
    FIRST = "first"
    LAST = "last"
    ROUND_ROBIN = "round_robin"
    RANDOM = "random"
    CONSISTENT_HASH = "consistent_hash"
    LEAST_FREQUENTLY_USED = "least_frequently_used"
    LEAST_RECENTLY_USED = "least_recently_used"
    FAILOVER = "failover"
    BUSYOVER = "busyover"
    BROADCAST = "broadcast"


class Overlap(StrEnum):
    QUEUE = "queue"
    SKIP = "skip"
    REPLACE = "replace"
    ALLOW = "allow"


class OverlapScope(StrEnum):
    CLUSTER = "cluster"
    EXECUTOR = "executor"


class Misfire(StrEnum):
    DROP = "drop"
    FIRE_ONCE = "fire_once"
    CATCH_UP = "catch_up"


class Language(StrEnum):
    SHELL = "shell"
    PYTHON = "python"
    NODE = "node"
    PHP = "php"
    POWERSHELL = "powershell"


class Source(StrEnum):
    """Who owns a job's definition: whoever made it, or the file or code that last changed it."""

    FILE = "file"
    CODE = "code"
    API = "api"


class JobState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    MANUAL = "manual"
    """It has no schedule, and runs only when triggered."""
    FINISHED = "finished"
    """Its schedule has no time left."""


def _cron(text: str) -> str:
    cron_schedule(text, "UTC")
    return " ".join(text.split())


def _at_least(least: timedelta) -> AfterValidator:
    def check(duration: timedelta) -> timedelta:
        if duration < least:
            raise Invalid(f"{format_duration(duration)} is too short; the least is {format_duration(least)}")
        return duration

    return AfterValidator(check)


CronText = Annotated[str, AfterValidator(_cron)]
Interval = Annotated[Duration, _at_least(MIN_INTERVAL)]


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class Script:
    language: Annotated[Language, AnyCase]
    source: SourceCode


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class JobSpec:
    """When, what and how: everything about a job but its name and whether it is paused."""

    cron: CronText | None = None
    every: Interval | None = None
    zone: Zone | None = None
    handler: Label | None = None
    script: Script | None = None
    params: Params = ""
    route: Annotated[Route, AnyCase] = Route.ROUND_ROBIN
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = None
    overlap: Annotated[Overlap, AnyCase] = Overlap.QUEUE
    overlap_scope: Annotated[OverlapScope, AnyCase] = OverlapScope.CLUSTER
    queue_limit: Annotated[int, Field(ge=0, le=10_000)] = 10
    grace: Annotated[Duration, _at_least(timedelta(seconds=1))] | None = None
    misfire: Annotated[Misfire, AnyCase] = Misfire.DROP
    timeout: Interval | None = None
    retries: Annotated[int, Field(ge=0, le=1000)] = 0
    retry_delay: Duration = timedelta(seconds=2)
    retry_backoff: Annotated[float, Field(ge=1, le=10)] = 2.0
    description: Prose = ""
    owner: Prose = ""
    tags: Annotated[tuple[Label, ...], Field(max_length=50)] = ()

    def __post_init__(self) -> None:
        if self.cron is not None and self.every is not None:
            raise Invalid("has both cron and every; keep one")
        if (self.handler is None) == (self.script is None):
            raise Invalid("needs either a handler or a script, and not both")

    def schedule(self, default_zone: str) -> Schedule | None:
        if self.cron is not None:
            return cron_schedule(self.cron, self.zone or default_zone)
        return None if self.every is None else Every(self.every // MILLISECOND)

    @property
    def is_timed(self) -> bool:
        return self.cron is not None or self.every is not None

    @property
    def runs_code(self) -> bool:
        """Whether the definition itself says what program to run, which only an administrator may decide."""
        return self.script is not None or self.handler == COMMAND_HANDLER


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class JobBody(JobSpec):
    paused: bool | None = None
    """Left out, it stays as it is: a deploy never resumes a job."""


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class JobEntry(JobBody):
    """A job as a jobs file gives it."""

    app: Name
    name: Name


@dataclass(frozen=True, slots=True, kw_only=True)
class JobInfo(JobEntry):
    """A job as the API shows it."""

    __pydantic_config__ = {"extra": "ignore"}  # noqa: RUF012  (a client must be able to read a newer server)

    id: int
    state: JobState
    next_due_at: datetime | None
    source: Source
    version: int
    updated_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class JobVersion:
    version: int
    saved_at: datetime
    definition: JobSpec


SPEC = TypeAdapter(JobSpec)


def dump_spec(spec: JobSpec) -> str:
    """The stored form. It spells out the defaults, so that a later release's defaults cannot change a stored job."""
    return SPEC.dump_json(spec, exclude_none=True).decode()


def load_spec(text: str) -> JobSpec:
    return SPEC.validate_json(text)
