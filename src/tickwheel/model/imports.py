"""What is read from an XXL-JOB database, and what an import reports. Instants are milliseconds since 1970."""

import dataclasses
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from tickwheel.model.documents import MAX_JOBS
from tickwheel.model.fields import Token, Zone
from tickwheel.model.names import normal_name
from tickwheel.model.rules import After, Limit, checked
from tickwheel.model.xxl_jobs import XxlJob

RUNS_PER_CALL = 1000
HANDED_OVER = 2
"""The `trigger_status` of a job that the old admin has stopped firing because we have taken it over."""

Id = Annotated[int, Limit(ge=0, lt=2**53)]
Millis = Annotated[int, Limit(ge=0, lt=2**43)]


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class OldGroup:
    id: Id
    app_name: str
    title: str = ""
    address_type: int = 0
    address_list: str = ""
    access_token: str = ""


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class OldRevision:
    glue_type: str
    glue_source: str = ""
    glue_remark: str = ""
    add_time: Millis = 0


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class OldJob(XxlJob):
    id: Id
    job_group: int
    add_time: Millis = 0
    glue_updatetime: Millis = 0
    child_jobid: str = ""
    trigger_status: int = 0
    trigger_last_time: int = 0
    trigger_next_time: int = 0
    revisions: tuple[OldRevision, ...] = ()
    """Oldest first."""


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class OldUser:
    username: Annotated[str, After(normal_name)]
    password: str = ""
    role: int = 0
    permission: str = ""


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class OldRun:
    id: Id
    job_id: int
    executor_address: str = ""
    executor_param: str = ""
    executor_sharding_param: str = ""
    trigger_time: Millis = 0
    trigger_code: int = 0
    trigger_msg: str = ""
    handle_time: Millis = 0
    handle_code: int = 0
    handle_msg: str = ""


@checked(strict=True)
class OldAdmin:
    """What was read from an XXL-JOB admin's database, with the settings that are not in it, such as its token."""

    zone: Zone
    xxl_token: Token | None = None
    without_token: bool = False
    apps: tuple[str, ...] = ()
    """The names of the apps to import; all, if empty."""
    groups: Annotated[list[OldGroup], Limit(max_length=10_000)]
    jobs: Annotated[list[OldJob], Limit(max_length=MAX_JOBS)]
    users: Annotated[list[OldUser], Limit(max_length=10_000)]
    last_group_id: Id = 0
    last_job_id: Id = 0
    last_run_id: Id = 0


@checked(strict=True)
class OldRuns:
    apps: tuple[str, ...]
    runs: Annotated[list[OldRun], Limit(max_length=RUNS_PER_CALL)]


class Outcome(StrEnum):
    LEFT_OUT = "left out"
    WRONG_TIME = "other time"
    DIFFERS = "differs"
    RENUMBERED = "renumbered"
    REMOVED = "removed"
    LEFT_ALONE = "left alone"
    NOTE = "note"


@checked(kw_only=False)
class Finding:
    outcome: Outcome
    subject: str
    """Such as `job 12 (billing/nightly)`."""
    why: str


@checked()
class Imported:
    dry_run: bool
    apps: list[str]
    """The apps that were imported. They are held, so they fire nothing yet."""
    group_ids: list[int]
    """The ids that those apps have in XXL-JOB, as groups."""
    created: int
    updated: int
    unchanged: int
    users: int
    times_checked: int
    findings: list[Finding]


@checked()
class Moved:
    """An imported job."""

    old_id: int
    name: str
    resume_at: datetime | None
    """Its first due time that the app's hold keeps us from firing. None if it is paused, deleted or finished."""


@checked()
class Handover:
    app: str
    fires_from: datetime | None
    held_from: datetime | None
    jobs: list[Moved]
    changes: list[str]
    """What has been done to its jobs since the import."""
