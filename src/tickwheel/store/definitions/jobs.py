"""Jobs and their earlier versions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, func, or_, select

from tickwheel.model.jobs import JobState
from tickwheel.model.names import normal_name
from tickwheel.store import tables
from tickwheel.store.sql.bulk import Batch
from tickwheel.store.sql.database import Tx, chunks

_job = tables.jobs.c
HAS_DUE_TIME = exists().where(tables.due.c.job_id == _job.id, _job.tombstone >= 0)
"""The tombstone condition is always true. Without it MariaDB first copies all due times: seconds for a million jobs."""
FEW_JOBS = 2000
MOST_NAMESAKES = 10_000
JOBS_WORTH_A_SORT = 50_000


class JobRow(NamedTuple):
    id: int
    app_id: int
    name: str
    tombstone: int
    retired: bool
    spec: str
    timed: bool
    source: str
    version: int
    updated_at: int
    script_updated_at: int
    paused_at: int | None
    calendar: str | None
    search: str
    file_name: str | None = None
    calendar_spec: str | None = None
    """Read along with the job; not a column of its own."""


_JOB_COLUMNS = JobRow._fields[:-1]
_WITH_CALENDAR = select(tables.jobs, tables.calendars.c.spec).outerjoin(
    tables.calendars, tables.calendars.c.name == _job.calendar
)


async def _jobs(tx: Tx, *conditions: ColumnElement[bool]) -> list[JobRow]:
    return [_job_row(row) for row in await tx.many(_WITH_CALENDAR.where(*conditions))]


def _job_row(row: Any) -> JobRow:
    # SQLite and MySQL give a boolean back as a number, which compares equal but is not what a batch may send again.
    return JobRow(*row[:4], bool(row[4]), row[5], bool(row[6]), *row[7:])  # type: ignore[call-arg]


async def jobs_by_id(tx: Tx, ids: Iterable[int]) -> list[JobRow]:
    """Includes deleted jobs."""
    return [job for part in chunks(ids) for job in await _jobs(tx, _job.id.in_(part))]


async def jobs_named(tx: Tx, app_id: int, names: Iterable[str]) -> list[JobRow]:
    live = (_job.app_id == app_id, _job.tombstone == 0)
    return [job for part in chunks(names) for job in await _jobs(tx, *live, _job.name.in_(part))]


async def job_ids_named(tx: Tx, app_ids: Collection[int] | None, name: str) -> list[int]:
    """The ids of the jobs with this name, up to a limit. Deleted jobs come last; their runs can still be listed."""
    apps = _job.app_id.in_(select(tables.apps.c.id) if app_ids is None else app_ids)
    query = select(_job.id).where(apps, _job.name == name).order_by(_job.tombstone != 0, (_job.id + 0).desc())
    return [row[0] for row in await tx.many(query.limit(MOST_NAMESAKES))]


async def live_job_ids(tx: Tx, *, app_id: int | None = None, calendar: str | None = None) -> list[tuple[int, int]]:
    """The app and id of an app's jobs, or of those on a calendar."""
    which = _job.app_id == app_id if calendar is None else _job.calendar == calendar
    return [(row[0], row[1]) for row in await tx.many(select(_job.app_id, _job.id).where(which, _job.tombstone == 0))]


async def jobs_of(tx: Tx, app_id: int) -> list[JobRow]:
    """An app's live jobs. They are read in parts, so that a large app does not hold up the event loop."""
    jobs = await jobs_by_id(tx, (job_id for _, job_id in await live_job_ids(tx, app_id=app_id)))
    return [job for job in jobs if not job.tombstone]


async def named_files(tx: Tx, app_ids: Collection[int] | None) -> list[tuple[str, int, int]]:
    """Each jobs file's name, an app's id, and how many jobs it has there."""
    wanted = [
        _job.file_name.is_not(None),
        _job.tombstone == 0,
        *([] if app_ids is None else [_job.app_id.in_(app_ids)]),
    ]
    query = select(_job.file_name, _job.app_id, func.count()).where(*wanted).group_by(_job.file_name, _job.app_id)
    return list(await tx.all(query))


async def retired_jobs(tx: Tx, app_id: int) -> list[JobRow]:
    return await _jobs(tx, _job.app_id == app_id, _job.retired)


async def job_page(
    tx: Tx,
    *,
    app_ids: Collection[int] | None,
    name: str | None,
    state: JobState | None,
    search: str | None,
    now: int,
    after_id: int,
    limit: int,
) -> list[JobRow]:
    """The ids are found first, so that an index can answer without a look at the jobs' wide rows."""
    app = tables.apps.c
    wanted = [_job.tombstone == 0]
    if search:
        spellings = sorted({search.casefold(), normal_name(search).casefold()})
        wanted.append(or_(*(_job.search.contains(text, autoescape=True) for text in spellings)))
    if state is JobState.PAUSED:
        wanted.append(_job.paused_at > 0)
    elif state is not None:
        wanted.append(_job.paused_at.is_(None))
        held = {row[0] for row in await tx.many(select(app.id).where(app.held_from <= now))}
        if state is JobState.HELD:
            app_ids = held if app_ids is None else held.intersection(app_ids)
        else:
            wanted += [(_job.app_id + 0).not_in(held), _job.timed == (state is not JobState.MANUAL)]
            if state is not JobState.MANUAL:
                wanted.append(HAS_DUE_TIME if state is JobState.ACTIVE else ~HAS_DUE_TIME)
    if name is not None:
        wanted.append(_job.id.in_(await job_ids_named(tx, app_ids, name)))
    elif app_ids is not None:
        wanted.append(await in_apps(tx, app_ids))
    elif state is JobState.PAUSED:
        paused = select(_job.id).where(_job.timed.in_([False, True]), _job.paused_at > 0, _job.tombstone == 0)
        if len(few := await tx.many(paused.limit(FEW_JOBS))) < FEW_JOBS:
            wanted.append(_job.id.in_([row[0] for row in few]))
    ids = await tx.many(select(_job.id).where(*wanted, _job.id > after_id).order_by(_job.id).limit(limit))
    return sorted(await jobs_by_id(tx, (row[0] for row in ids)))


async def in_apps(tx: Tx, app_ids: Collection[int]) -> ColumnElement[bool]:
    """A condition for a query in id order: it uses the app index for few jobs, and walks the ids for many."""
    counted = tables.census.c
    count = await tx.scalar(select(func.sum(counted.job_count)).where(counted.app_id.in_(app_ids))) or 0
    return (_job.app_id if len(app_ids) == 1 or count < JOBS_WORTH_A_SORT else _job.app_id + 0).in_(app_ids)


@dataclass(slots=True)
class JobWrites:
    new: list[tuple[Any, ...]] = field(default_factory=list)
    changed: list[tuple[Any, ...]] = field(default_factory=list)
    tombstones: list[tuple[int, int]] = field(default_factory=list)
    versions: list[tuple[int, int, str, int]] = field(default_factory=list)

    def add(self, old: JobRow | None, new: JobRow) -> None:
        if old is None:
            self.new.append(new[:-1])
            return
        self.changed.append((new.id, *new[4:-1]))
        if old.tombstone != new.tombstone:  # only if changed: setting it rewrites its index entry
            self.tombstones.append((new.id, new.tombstone))
        if old.version != new.version:
            self.versions.append((old.id, old.version, old.spec, old.updated_at))

    def batches(self) -> list[Batch]:
        return [
            Batch(tables.jobs, ("id", "tombstone"), self.tombstones, updates=True),
            Batch(tables.jobs, ("id", *_JOB_COLUMNS[4:]), self.changed, updates=True),
            Batch(tables.jobs, _JOB_COLUMNS, self.new),
            Batch(tables.job_versions, ("job_id", "version", "spec", "saved_at"), self.versions),
        ]


async def earlier_versions(tx: Tx, job_id: int, *, below: int, limit: int) -> list[tuple[int, int, str]]:
    """Version, when it was saved and its definition, newest first."""
    row = tables.job_versions.c
    query = select(row.version, row.saved_at, row.spec).where(row.job_id == job_id, row.version < below)
    return list(await tx.all(query.order_by(row.version.desc()).limit(limit)))
