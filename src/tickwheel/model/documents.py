"""What the API takes and answers, beyond single jobs, apps and runs."""

import dataclasses
from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from tickwheel.errors import Invalid
from tickwheel.model.apps import AppEntry
from tickwheel.model.fields import STRICT, Instant, Params, Zone, describe
from tickwheel.model.jobs import CronText, Interval, JobEntry, Script
from tickwheel.model.runs import RunInfo

T = TypeVar("T")

MAX_PAGE = 1000
MAX_JOBS = 200_000


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class Document:
    """A jobs file."""

    apps: Annotated[list[AppEntry], Field(max_length=10_000)] | None = None
    jobs: Annotated[list[JobEntry], Field(max_length=MAX_JOBS)] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    kind: Literal["app", "job"]
    name: str
    """`app`, or `app/job`."""
    action: Literal["create", "update", "delete"]
    fields: tuple[str, ...] = ()
    """What an update changes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Applied:
    changes: list[Change]
    unchanged: int
    dry_run: bool


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class Trigger:
    params: Params | None = None


@dataclass(frozen=True, slots=True)
class Runs:
    """The runs that a trigger made or that a kill reached."""

    runs: list[RunInfo]


@dataclass(frozen=True, slots=True)
class NewToken:
    token: str


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class Preview:
    cron: CronText | None = None
    every: Interval | None = None
    zone: Zone | None = None
    after: Instant | None = None
    count: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 5

    def __post_init__(self) -> None:
        if (self.cron is None) == (self.every is None):
            raise Invalid("give either cron or every")


@dataclass(frozen=True, slots=True)
class Times:
    times: list[datetime]


DOCUMENT = TypeAdapter(Document)
_ENTRY = TypeAdapter(JobEntry)
KNOWN_FIELDS = {
    field.name for kind in (Document, AppEntry, JobEntry, Script, Preview) for field in dataclasses.fields(kind)
}


def validate(adapter: TypeAdapter[T], value: object) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise Invalid(describe(error.errors(include_url=False), KNOWN_FIELDS)) from None


def validate_document(value: object) -> Document:
    """Job by job, because one long call into pydantic would hold the GIL and so stop the scheduler."""
    jobs = value.get("jobs") if isinstance(value, dict) else None
    if not isinstance(value, dict) or not isinstance(jobs, list) or len(jobs) > MAX_JOBS:
        return validate(DOCUMENT, value)
    apps = validate(DOCUMENT, {**value, "jobs": None}).apps
    entries, problems = [], []
    for index, job in enumerate(jobs):
        try:
            entries.append(_ENTRY.validate_python(job))
        except ValidationError as error:
            problems += [{**each, "loc": ("jobs", index, *each["loc"])} for each in error.errors(include_url=False)]
    if problems:
        raise Invalid(describe(problems, KNOWN_FIELDS))
    return Document(apps=apps, jobs=entries)
