"""Apps, jobs and tokens."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, exists, func, insert, select

from tickwheel.model.jobs import JobState
from tickwheel.store import tables
from tickwheel.store.cluster import Leader
from tickwheel.store.database import Tx, chunks

_job = tables.jobs.c


class AppRow(NamedTuple):
    id: int
    name: str
    spec: str
    xxl_token: str | None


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


class TokenRow(NamedTuple):
    digest: str
    app_id: int | None
    created_at: int


class Release(NamedTuple):
    app_id: int
    digest: str
    declared: str
    arrived_at: int
    left_at: int | None


async def apps(tx: Tx, ids: Iterable[int] | None = None) -> list[AppRow]:
    if ids is None:
        return [AppRow(*row) for row in await tx.many(select(tables.apps))]
    queries = (select(tables.apps).where(tables.apps.c.id.in_(part)) for part in chunks(ids))
    return [AppRow(*row) for query in queries for row in await tx.many(query)]


async def app_named(tx: Tx, name: str) -> AppRow | None:
    row = await tx.first(select(tables.apps).where(tables.apps.c.name == name))
    return None if row is None else AppRow(*row)


async def save_apps(tx: Tx, *, new: list[AppRow], changed: list[AppRow]) -> None:
    await tx.insert(tables.apps, AppRow._fields, new)
    await tx.insert(tables.leaders, Leader._fields, [Leader(app.id, None, 0, 0) for app in new])
    await tx.update(tables.apps, AppRow._fields, changed)


async def delete_app(tx: Tx, app_id: int) -> None:
    await tx.execute(delete(tables.apps).where(tables.apps.c.id == app_id))
    for table in (tables.leaders, tables.tokens, tables.due, tables.notes, tables.executors, tables.releases):
        await tx.execute(delete(table).where(table.c.app_id == app_id))


async def job_counts(tx: Tx, app_id: int | None = None) -> dict[int, int]:
    query = select(_job.app_id, func.count()).where(_job.tombstone == 0).group_by(_job.app_id)
    return dict(await tx.all(query if app_id is None else query.where(_job.app_id == app_id)))


async def _jobs(tx: Tx, *conditions: ColumnElement[bool]) -> list[JobRow]:
    return [_job_row(row) for row in await tx.many(select(tables.jobs).where(*conditions))]


def _job_row(row: Any) -> JobRow:
    # SQLite and MySQL give a boolean back as a number, which compares equal but is not what a batch may send again.
    return JobRow(*row[:4], bool(row[4]), row[5], bool(row[6]), *row[7:])  # type: ignore[call-arg]


async def jobs_by_id(tx: Tx, ids: Iterable[int]) -> list[JobRow]:
    """Deleted ones too."""
    return [job for part in chunks(ids) for job in await _jobs(tx, _job.id.in_(part))]


async def jobs_named(tx: Tx, app_id: int, names: Iterable[str]) -> list[JobRow]:
    live = (_job.app_id == app_id, _job.tombstone == 0)
    return [job for part in chunks(names) for job in await _jobs(tx, *live, _job.name.in_(part))]


async def job_ids_named(tx: Tx, app_id: int | None, name: str) -> list[int]:
    """Deleted ones too, whose runs are still history."""
    in_apps = _job.app_id.in_(select(tables.apps.c.id)) if app_id is None else _job.app_id == app_id
    return [row.id for row in await tx.all(select(_job.id).where(in_apps, _job.name == name).limit(2000))]


async def jobs_of(tx: Tx, app_id: int, source: str | None = None) -> list[JobRow]:
    return await _jobs(tx, _job.app_id == app_id, _job.tombstone == 0, *([_job.source == source] if source else []))


async def retired_jobs(tx: Tx, app_id: int) -> list[JobRow]:
    return await _jobs(tx, _job.app_id == app_id, _job.retired)


async def job_page(
    tx: Tx, *, app_id: int | None, name: str | None, state: JobState | None, after_id: int, limit: int
) -> list[JobRow]:
    query = select(tables.jobs).where(_job.tombstone == 0, _job.id > after_id).order_by(_job.id).limit(limit)
    if app_id is not None:
        query = query.where(_job.app_id == app_id)
    if name is not None:
        query = query.where(_job.name == name)
    if state is JobState.PAUSED:
        query = query.where(_job.paused_at.is_not(None))
    elif state is not None:
        has_due_time = exists().where(tables.due.c.job_id == _job.id)
        condition = {
            JobState.ACTIVE: has_due_time,
            JobState.MANUAL: ~_job.timed,
            JobState.FINISHED: _job.timed & ~has_due_time,
        }[state]
        query = query.where(_job.paused_at.is_(None), condition)
    return [_job_row(row) for row in await tx.all(query)]


async def save_jobs(tx: Tx, *, new: list[JobRow], changed: list[JobRow], replaced: list[JobRow]) -> None:
    """`replaced` are the rows whose definitions the changed ones supersede."""
    await tx.update(tables.jobs, JobRow._fields, changed)
    await tx.insert(tables.jobs, JobRow._fields, new)
    versions = [(job.id, job.version, job.spec, job.updated_at) for job in replaced]
    await tx.insert(tables.job_versions, ("job_id", "version", "spec", "saved_at"), versions)


async def earlier_versions(tx: Tx, job_id: int, *, below: int, limit: int) -> list[tuple[int, int, str]]:
    """Version, when it was saved and its definition, newest first."""
    row = tables.job_versions.c
    query = select(row.version, row.saved_at, row.spec).where(row.job_id == job_id, row.version < below)
    return list(await tx.all(query.order_by(row.version.desc()).limit(limit)))


async def tokens(tx: Tx) -> list[TokenRow]:
    return [TokenRow(*row) for row in await tx.many(select(tables.tokens))]


async def find_token(tx: Tx, digest: str) -> TokenRow | None:
    row = await tx.first(select(tables.tokens).where(tables.tokens.c.digest == digest))
    return None if row is None else TokenRow(*row)


async def replace_tokens(tx: Tx, new: list[TokenRow]) -> None:
    """Make each the only token of its app, or of the administrator."""
    for token in new:
        await tx.execute(delete(tables.tokens).where(tables.tokens.c.app_id == token.app_id))
    for token in new:
        await tx.execute(insert(tables.tokens).values(token._asdict()))


async def releases(tx: Tx, app_id: int) -> list[Release]:
    return [Release(*row) for row in await tx.all(select(tables.releases).where(tables.releases.c.app_id == app_id))]


async def replace_releases(tx: Tx, app_id: int, rows: list[Release]) -> None:
    await tx.execute(delete(tables.releases).where(tables.releases.c.app_id == app_id))
    await tx.insert(tables.releases, Release._fields, rows)
