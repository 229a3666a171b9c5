"""Queries behind the console's summaries of many jobs."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from sqlalchemy import Executable, bindparam, exists, literal_column, select, union_all

from tickwheel.schedule.shapes import NEVER
from tickwheel.store import tables
from tickwheel.store.runs.ledger import SHOWN_STATE
from tickwheel.store.sql.database import Tx, chunks

_run = tables.runs.c
_job = tables.jobs.c
_due = tables.due.c

RECENT_RUNS = 12
_JOBS_PER_QUERY = 10


class RecentRun(NamedTuple):
    id: int
    state: str
    due_at: int
    shard_total: int


@cache
def _recent_query() -> Executable:
    """Built once and always of one size, because building it costs far more than running it."""
    parts = (
        select(_run.job_id, _run.id, SHOWN_STATE, _run.due_at, _run.shard_total)
        .where(_run.job_id == bindparam(f"job{n}"), _run.due_at <= bindparam("now"))
        .order_by(_run.due_at.desc(), _run.fire_key.desc(), _run.shard_index.desc(), _run.attempt.desc())
        .limit(literal_column(str(RECENT_RUNS)))
        .subquery()
        for n in range(_JOBS_PER_QUERY)
    )
    return union_all(*(select(part) for part in parts))


async def recent_runs(tx: Tx, job_ids: Collection[int], now: int) -> dict[int, list[RecentRun]]:
    """Each job's latest runs, earliest first."""
    found = defaultdict(list)
    for ids in chunks(job_ids, _JOBS_PER_QUERY):
        padded = {f"job{n}": job_id for n, job_id in enumerate(ids + [0] * (_JOBS_PER_QUERY - len(ids)))}
        for job_id, *fields in await tx.conn.execute(_recent_query(), {"now": now, **padded}):
            found[job_id].append(RecentRun(*fields))
    return {job_id: sorted(runs, key=lambda run: (run.due_at, run.id)) for job_id, runs in found.items()}


async def apps_with_due_jobs(tx: Tx) -> set[int]:
    app = tables.apps.c
    first_due = select(_due.next_due_at).where(_due.app_id == app.id).order_by(_due.next_due_at).limit(1)
    return {app_id for app_id, due in await tx.all(select(app.id, first_due.scalar_subquery())) if due is not None}


async def has_jobs(tx: Tx, app_ids: Collection[int] | None) -> bool:
    of_apps = [] if app_ids is None else [_job.app_id.in_(app_ids)]
    return bool(await tx.scalar(select(exists().where(_job.tombstone == 0, *of_apps))))


async def jobs_due_before(tx: Tx, end: int, *, after_id: int, limit: int) -> list[tuple[int, int, str, str]]:
    """Id, app id, name and definition of the jobs due before `end`, and of those that wait for a run to end."""
    query = select(_job.id, _job.app_id, _job.name, _job.spec).join_from(
        tables.due, tables.jobs, _job.id == _due.job_id
    )
    query = query.where(_due.job_id > after_id, (_due.next_due_at < end) | (_due.next_due_at == NEVER))
    return list(await tx.all(query.order_by(_due.job_id).limit(limit)))
