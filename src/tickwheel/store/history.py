"""Reading runs and logs for users. Each filter has a way through an index, however many runs there are."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, or_, select, union_all

from tickwheel.model.runs import State
from tickwheel.store import tables
from tickwheel.store.database import Tx, chunks
from tickwheel.store.ledger import RunRow

_run = tables.runs.c

APPS_A_UNION = 10


class NamedRun(NamedTuple):
    run: RunRow
    app: str
    job: str


async def _named(tx: Tx, *conditions: ColumnElement[bool]) -> list[NamedRun]:
    query = (
        select(tables.runs, tables.apps.c.name, tables.jobs.c.name)
        .join_from(tables.runs, tables.apps, tables.apps.c.id == _run.app_id)
        .join(tables.jobs, tables.jobs.c.id == _run.job_id)
        .where(*conditions)
    )
    return [NamedRun(RunRow(*row[:-2]), row[-2], row[-1]) for row in await tx.many(query)]


async def _in_order(tx: Tx, ids_query: Select[*tuple[Any, ...]]) -> list[NamedRun]:
    ids = [row[0] for row in await tx.all(ids_query)]
    found = {named.run.id: named for named in await _named(tx, _run.id.in_(ids))}
    return [found[run_id] for run_id in ids if run_id in found]


async def run(tx: Tx, run_id: int) -> NamedRun | None:
    return next(iter(await _named(tx, _run.id == run_id)), None)


async def fire(tx: Tx, job_id: int, due_at: int, fire_key: int) -> list[NamedRun]:
    runs = await _named(tx, _run.job_id == job_id, _run.due_at == due_at, _run.fire_key == fire_key)
    return sorted(runs, key=lambda named: (named.run.shard_index, named.run.attempt))


async def workflow(tx: Tx, job_ids: Collection[int], due_at: int, keys: Collection[int] | None) -> list[NamedRun]:
    of_keys = [] if keys is None else [_run.fire_key.in_(keys)]
    parts = [await _named(tx, _run.job_id.in_(ids), _run.due_at == due_at, *of_keys) for ids in chunks(job_ids)]
    return sorted((run for part in parts for run in part), key=lambda named: (named.run.shard_index, named.run.attempt))


async def fires_of(
    tx: Tx, jobs: list[tuple[str, str]], due_at: int, keys: Collection[int]
) -> dict[tuple[str, str], list[RunRow]]:
    """One workflow's runs of these jobs, by app and name. Of a job with two such fires, that with the higher key."""
    job, app = tables.jobs.c, tables.apps.c
    query = select(job.id).join(tables.apps, app.id == job.app_id).where(job.tombstone == 0)
    query = query.where(app.name.in_({each[0] for each in jobs}), job.name.in_({each[1] for each in jobs}))
    fires: dict[tuple[str, str], list[RunRow]] = {each: [] for each in jobs}
    for named in await workflow(tx, [row.id for row in await tx.all(query)], due_at, keys):
        fires.get((named.app, named.job), []).append(named.run)
    highest = {each: max((row.fire_key for row in rows), default=0) for each, rows in fires.items()}
    return {each: [row for row in rows if row.fire_key == highest[each]] for each, rows in fires.items()}


async def planned_at(tx: Tx, job_id: int, now: int) -> int | None:
    """The job's earliest due time after now that has a run already."""
    query = select(_run.due_at).where(_run.job_id == job_id, _run.due_at > now).order_by(_run.due_at).limit(1)
    due_at: int | None = await tx.scalar(query)
    return due_at


async def runs_of_jobs(
    tx: Tx, job_ids: list[int], states: Collection[State], *, before: tuple[int, int] | None, limit: int
) -> list[NamedRun]:
    """Latest due time first. `before` is the due time and id of the previous page's last run."""
    query = select(_run.id).where(_run.job_id.in_(job_ids))
    if states:
        query = query.where(_run.state.concat("").in_(states))  # an expression, so that the job's index is chosen
    if before is not None:
        due_at, run_id = before
        query = query.where(_run.due_at <= due_at, or_(_run.due_at < due_at, _run.id < run_id))
    return await _in_order(tx, query.order_by(_run.due_at.desc(), _run.id.desc()).limit(limit))


async def runs(
    tx: Tx, app_ids: Collection[int] | None, states: Collection[State], *, before: int | None, limit: int
) -> list[NamedRun]:
    """Highest id first."""

    def newest(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
        query = select(_run.id).where(*conditions, *([] if before is None else [_run.id < before]))
        return query.order_by(_run.id.desc()).limit(limit)

    if app_ids is None or not 0 < len(app_ids) <= APPS_A_UNION:
        apps = select(tables.apps.c.id) if app_ids is None else app_ids
        # Most runs succeed, so the newest of those are found soonest by walking back through all.
        known = (_run.app_id + 0).in_(apps)
        if not states or State.SUCCEEDED in states:
            return await _in_order(tx, newest(known, *([_run.state.concat("").in_(states)] if states else [])))
        return await _in_order(tx, newest(_run.state.in_(states), _run.app_id.in_(apps)))
    parts = [
        newest(and_(_run.state == state, _run.app_id == app_id)).subquery()
        for state in set(states or State)
        for app_id in app_ids
    ]
    merged = union_all(*(select(part.c.id) for part in parts)).subquery()
    return await _in_order(tx, select(merged.c.id).order_by(merged.c.id.desc()).limit(limit))


async def has_runs_in(tx: Tx, app_id: int, states: Collection[State]) -> bool:
    return await tx.first(select(_run.id).where(_run.state.in_(states), _run.app_id == app_id).limit(1)) is not None


async def log_chunks(tx: Tx, run: RunRow, *, offset: int, limit: int) -> list[tuple[int, str]]:
    """Where each chunk starts and its text, from the one that holds the offset."""
    row = tables.run_logs.c
    mine = (row.run_id == run.id, row.app_id == run.app_id)
    first = await tx.scalar(select(row.start).where(*mine, row.start <= offset).order_by(row.start.desc()).limit(1))
    query = select(row.start, row.content).where(*mine, row.start >= (first or 0))
    return list(await tx.all(query.order_by(row.start).limit(limit)))
