"""What a leader looks up about fires that it does not hold in memory. No read takes a statement for each fire."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import exists, select

from tickwheel.model.runs import OPEN, Detail, State, workflow_keys
from tickwheel.schedule.shapes import NEVER
from tickwheel.store import tables
from tickwheel.store.runs.ledger import RunRow
from tickwheel.store.sql.database import Tx, chunks

_run = tables.runs.c
_other = tables.runs.alias("other").c
_SAME_FIRE = (_other.job_id == _run.job_id, _other.due_at == _run.due_at, _other.fire_key == _run.fire_key)


class FireRange(NamedTuple):
    """A job's fires that have this due time, and a key from the first to the last."""

    job_id: int
    due_at: int
    first_key: int = 0
    last_key: int = NEVER

    @classmethod
    def of(cls, row: RunRow) -> "FireRange":
        return cls(row.job_id, row.due_at, row.fire_key, row.fire_key)

    @classmethod
    def in_workflow(cls, job_id: int, due_at: int, fire_key: int) -> "FireRange":
        keys = workflow_keys(fire_key)
        return cls(job_id, due_at, min(keys), max(keys))


class DeferredRuns(NamedTuple):
    job_id: int
    app_id: int
    run_count: int
    first_due_at: int


async def runs_in(tx: Tx, ranges: Collection[FireRange]) -> list[RunRow]:
    """Each run once, also where ranges overlap."""
    match = "job_id = {} AND due_at = {} AND fire_key BETWEEN {} AND {}"
    rows = await tx.look_up(tables.runs, "tw_runs_fire", match, list(ranges))
    return list({row[0]: RunRow(*row) for row in rows}.values())


async def later_attempts(tx: Tx, app_ids: list[int]) -> list[tuple[int, RunRow]]:
    """For the open runs of these apps, each later attempt at the same shard. Only a run that was lost once has any."""
    is_later = (*_SAME_FIRE, _other.shard_index == _run.shard_index, _other.attempt > _run.attempt)
    is_open = (_run.state.in_(sorted(OPEN - {State.SCHEDULED})), _run.app_id.in_(app_ids))
    found = [RunRow(*row) for row in await tx.many(select(tables.runs).where(*is_open, exists().where(*is_later)))]
    earlier = {(row.job_id, row.due_at, row.fire_key, row.shard_index): row for row in found}
    return [
        (first.id, row)
        for row in await runs_in(tx, {FireRange.of(row) for row in found})
        if (first := earlier.get((row.job_id, row.due_at, row.fire_key, row.shard_index)))
        and row.attempt > first.attempt
    ]


async def overtaken(tx: Tx, run_ids: Iterable[int]) -> set[int]:
    """Those of these ended runs after whose end another fire of their job was sent."""
    is_other_fire = (_other.due_at > _run.due_at) | (_other.fire_key != _run.fire_key)
    later = (_other.job_id == _run.job_id, _other.due_at >= _run.due_at, is_other_fire)
    is_overtaken = exists().where(*later, _other.sent_at >= _run.finished_at)
    queries = (select(_run.id).where(_run.id.in_(ids), is_overtaken) for ids in chunks(run_ids))
    return {row[0] for query in queries for row in await tx.many(query)}


async def deferred_counts(tx: Tx, app_ids: list[int]) -> list[DeferredRuns]:
    return [
        DeferredRuns(*row)
        for row in await tx.many(select(tables.deferred).where(tables.deferred.c.app_id.in_(app_ids)))
    ]


async def deferred_count(tx: Tx, job_id: int) -> int:
    row = tables.deferred.c
    return int(await tx.scalar(select(row.run_count).where(row.job_id == job_id)) or 0)


async def first_deferred(tx: Tx, job_id: int, first_due_at: int, limit: int) -> list[RunRow]:
    """The job's earliest deferred runs: so many, and the rest of the last fire among them."""
    is_deferred = _run.state.concat("") == Detail.DEFERRED.value  # an expression, so that the job's index is chosen
    query = select(tables.runs).where(_run.job_id == job_id, _run.due_at >= first_due_at, is_deferred)
    rows = [RunRow(*row) for row in await tx.many(query.order_by(_run.due_at, _run.fire_key).limit(limit))]
    last = max(rows, key=FireRange.of, default=None)
    if last is not None and last.shard_total > 1:
        rest = await runs_in(tx, [FireRange.of(last)])
        rows = list({row.id: row for row in (*rows, *rest) if row.state == Detail.DEFERRED}.values())
    return rows


async def reaching_past(tx: Tx, app_ids: Collection[int], job_ids: list[int], now: int) -> list[RunRow]:
    """These jobs' runs that are due after now, and their `missed` records that end after now."""
    ahead = select(tables.runs).where(
        tx.dialect.among(_run.job_id, job_ids), _run.due_at > now, _run.asked_at.is_(None)
    )
    missed = (_run.state == State.MISSED, _run.app_id.in_(app_ids), tx.dialect.among(_run.job_id, job_ids))
    across = select(tables.runs).where(*missed, _run.due_at <= now, _run.last_due_at > now)
    return [RunRow(*row) for query in (ahead, across) for row in await tx.many(query)]
