"""Triggers for later. Only an app's leader writes them.

A timer is *pending* until it is due, and has only the id of its run. Then its run is made. If it has a name, its row
stays until that run starts, so that it can still be found, moved and cancelled.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Subquery, case, delete, false, func, select, true, update

from tickwheel.store import tables
from tickwheel.store.sql.database import Tx, chunks

FEW_TIMERS = 2000
CHARS_PER_READ = 2_000_000

_timer = tables.timers.c
_count = tables.timer_counts.c
_IS_PENDING = _timer.is_pending == true()


class TimerRow(NamedTuple):
    run_id: int
    app_id: int
    job_id: int
    is_pending: bool
    due_at: int
    asked_at: int
    name: str | None = None
    params: str | None = None
    executor: str | None = None
    origin: str = ""
    is_relative: bool = True
    """Its time was counted from `asked_at`, so it is wrong if the clock was."""
    is_retry: bool = False
    """Nobody set it. It brings back a retry that waits out its delay in the database."""
    span: str | None = None
    """The traceparent of the request that set it."""


class TimerCount(NamedTuple):
    job_id: int
    app_id: int
    pending: int
    first_due_at: int | None


async def _found(tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None) -> list[TimerRow]:
    """With a limit, the earliest."""
    query = select(tables.timers).where(*conditions)
    query = query if limit is None else query.order_by(_timer.due_at, _timer.run_id).limit(limit)
    return sorted(map(_row, await tx.many(query)), key=lambda row: (row.due_at, row.run_id))


def _row(stored: Iterable[object]) -> TimerRow:
    row = TimerRow._make(stored)  # SQLite and MySQL give a boolean back as a number
    return row._replace(is_pending=bool(row.is_pending), is_relative=bool(row.is_relative), is_retry=bool(row.is_retry))


async def by_run(tx: Tx, run_ids: Iterable[int]) -> list[TimerRow]:
    return [row for ids in chunks(run_ids) for row in await _found(tx, _timer.run_id.in_(ids), ~_timer.is_retry)]


async def named(tx: Tx, names: Collection[tuple[int, str]]) -> list[TimerRow]:
    """Each is a job's id and a name."""
    found = await tx.look_up(tables.timers, "tw_timers_name", "job_id = {} AND name = {}", list(names))
    return list(map(_row, found))


async def _how_many_fit(tx: Tx, ordered: Select[*tuple[Any, ...]], limit: int) -> int:
    """Of a query's first rows. Long params must not make a pass too long, or it would be tried in vain for ever."""
    chars = func.coalesce(func.char_length(_timer.params), 0).label("chars")
    count, total = await tx.first(_size_of(ordered.with_only_columns(chars).limit(limit).subquery()))
    while count > 1 and total > CHARS_PER_READ:
        count, total = await tx.first(_size_of(ordered.with_only_columns(chars).limit(count // 2).subquery()))
    return int(count)


def _size_of(rows: Subquery) -> Select[int, Any]:
    return select(func.count(), func.sum(rows.c.chars))


async def pending(tx: Tx, job_id: int, first: int, last: int, limit: int) -> list[TimerRow]:
    """The earliest of those due in this stretch: at most so many, and fewer where their params are long."""
    wanted = _timer.job_id == job_id, _IS_PENDING, _timer.due_at.between(first, last)
    count = await _how_many_fit(tx, select(tables.timers).where(*wanted).order_by(_timer.due_at, _timer.run_id), limit)
    return await _found(tx, *wanted, limit=count) if count else []


async def due_after(tx: Tx, job_id: int, due_at: int, run_id: int) -> int | None:
    """When the next pending timer after this place in their order is due."""
    is_later = tx.dialect.from_on((_timer.due_at, _timer.run_id), (due_at, run_id + 1))
    query = select(_timer.due_at).where(_timer.job_id == job_id, _IS_PENDING, is_later)
    found: int | None = await tx.scalar(query.order_by(_timer.due_at, _timer.run_id).limit(1))
    return found


async def asked_before(tx: Tx, app_id: int, instant: int, limit: int) -> list[TimerRow]:
    query = select(tables.timers).where(_timer.app_id == app_id, _timer.asked_at < instant, _IS_PENDING)
    query = query.order_by(_timer.asked_at)
    return list(map(_row, await tx.many(query.limit(await _how_many_fit(tx, query, limit)))))


async def counts(tx: Tx, app_ids: list[int]) -> list[TimerCount]:
    first = select(_timer.due_at).where(_timer.job_id == _count.job_id, _IS_PENDING).order_by(_timer.due_at).limit(1)
    query = select(tables.timer_counts, first.scalar_subquery().label("first")).where(_count.app_id.in_(app_ids))
    return [TimerCount(*row) for row in await tx.many(query)]


async def page(
    tx: Tx, job_id: int, *, prefix: str | None, after: tuple[int, int, int] | None, limit: int
) -> list[TimerRow]:
    """Those that are due already and then the pending ones, each earliest first. `after` is a row's place in that."""
    wanted = [_timer.job_id == job_id, _timer.is_retry == false()]
    if prefix:
        with_prefix = [_timer.job_id == job_id, _timer.name >= prefix, _timer.name < prefix + "\U0010ffff"]
        # Few are found through their names and sorted. Where there are many, a walk in order meets them soon.
        few = await tx.many(select(_timer.run_id).where(*with_prefix).order_by(_timer.name).limit(FEW_TIMERS))
        if len(few) < FEW_TIMERS:
            found = sorted(await by_run(tx, (row[0] for row in few)), key=place_of)
            return [row for row in found if after is None or place_of(row) > after][:limit]
        wanted.append(func.substr(_timer.name, 1, len(prefix)) == prefix)
    was_pending, due_at, run_id = after or (0, 0, 0)
    rows: list[TimerRow] = []
    for is_pending in range(was_pending, 2):
        is_later = tx.dialect.from_on((_timer.due_at, _timer.run_id), (due_at, run_id + 1))
        rows += await _found(tx, *wanted, _timer.is_pending == bool(is_pending), is_later, limit=limit)
        due_at = run_id = 0
    return rows[:limit]


def place_of(row: TimerRow) -> tuple[int, int, int]:
    return int(row.is_pending), row.due_at, row.run_id


async def save(tx: Tx, gone: list[int], rows: list[TimerRow], pending_counts: list[tuple[int, int, int]]) -> None:
    """Those that are gone go first, since their names may be in use again."""
    if gone:
        await tx.execute(delete(tables.timers).where(tx.dialect.among(_timer.run_id, gone)))
    await tx.insert(tables.timers, TimerRow._fields, rows, overwrite=True)
    await tx.save_per_job(tables.timer_counts, pending_counts)


async def move_back(tx: Tx, app_id: int, now: int, step_ms: int) -> None:
    """After the clock has been set back: what was set by the wrong time is due as soon as its caller meant."""
    ahead_ms = case((_timer.asked_at - now > step_ms, _timer.asked_at - now), else_=step_ms)
    due_at = case((_timer.is_relative, _timer.due_at - ahead_ms), else_=_timer.due_at)
    wrong = update(tables.timers).where(_timer.app_id == app_id, _timer.asked_at > now, _IS_PENDING)
    await tx.execute(wrong.ordered_values((_timer.due_at, due_at), (_timer.asked_at, now)))
