"""The lists of XXL-JOB's management calls, which page by offset and give a total."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, delete, exists, func, select

from tickwheel.model.runs import OPEN, State
from tickwheel.store import tables
from tickwheel.store.database import Tx, chunks
from tickwheel.store.dialects import Rows

MOST_COUNTED = 100_000

_job = tables.jobs.c
_run = tables.runs.c


async def jobs(tx: Tx, app_ids: Collection[int] | None, started: bool | None, texts: list[str], now: int) -> Rows:
    """Newest first, the ids of the jobs that have these texts anywhere, and with texts their definitions too."""
    query = select(_job.id, *([_job.spec] if texts else [])).where(_job.tombstone == 0).order_by(_job.id.desc())
    query = query.where(*(_job.search.contains(text.casefold(), autoescape=True) for text in texts))
    if app_ids is not None:
        query = query.where(_job.app_id.in_(app_ids))
    if started is not None:
        has_time_left = (
            exists().where(tables.due.c.job_id == _job.id)
            | exists().where(_run.job_id == _job.id, _run.due_at > now)
            | (_job.app_id + 0).in_(select(tables.apps.c.id).where(tables.apps.c.held_from <= now))
        )
        is_started = _job.paused_at.is_(None) & _job.timed & has_time_left
        query = query.where(is_started if started else ~is_started)
    return await tx.all(query)


async def last_due_times(tx: Tx, job_ids: Iterable[int], now: int) -> dict[int, int | None]:
    past = (_run.job_id == _job.id, _run.due_at <= now, _run.fire_key == 0)
    last = select(_run.due_at).where(*past).order_by(_run.due_at.desc()).limit(1).scalar_subquery()
    queries = (select(_job.id, last).where(_job.id.in_(ids)) for ids in chunks(job_ids))
    return {row[0]: row[1] for query in queries for row in await tx.all(query)}


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    app_ids: Collection[int] | None
    job_id: int
    """0 for any."""
    until: int
    since: int = 0
    states: Collection[State] = ()

    def conditions(self) -> list[ColumnElement[bool]]:
        app_ids = select(tables.apps.c.id) if self.app_ids is None else self.app_ids
        return [
            _run.due_at.between(self.since, self.until),
            (_run.app_id + 0).in_(app_ids),
            *([_run.job_id == self.job_id] if self.job_id else []),
            *([_run.state.in_(self.states)] if self.states else []),
        ]

    def unindexed(self) -> list[ColumnElement[bool]]:
        """The same, put so that no index is chosen."""
        return [
            *replace(self, job_id=0, states=()).conditions(),
            *([_run.job_id + 0 == self.job_id] if self.job_id else []),
            *([_run.state.concat("").in_(self.states)] if self.states else []),
        ]

    def indexed(self) -> list[ColumnElement[bool]]:
        """The same, put so that an index finds them without a look at the other runs."""
        if self.job_id or not (self.states or self.since or self.app_ids is not None):
            return self.conditions()
        apps = select(tables.apps.c.id).where(*([] if self.app_ids is None else [tables.apps.c.id.in_(self.app_ids)]))
        due = _run.due_at.between(self.since, self.until)
        if self.states and not self.since:
            return [due, _run.state.in_(self.states), _run.app_id.in_(apps)]
        states = [_run.state.concat("").in_(self.states)] if self.states else []
        return [due, _run.job_id.in_(select(_job.id).where(_job.app_id.in_(apps))), *states]


async def run_ids(tx: Tx, which: RunFilter, *, offset: int, limit: int) -> list[int]:
    """Newest first."""
    query = select(_run.id).where(*which.conditions()).order_by(_run.id.desc()).offset(offset).limit(limit)
    return [row.id for row in await tx.all(query)]


async def run_page(tx: Tx, which: RunFilter, *, offset: int, limit: int) -> tuple[list[int], int]:
    """The ids, newest first, and how many there are in all."""
    matching = select(_run.id).where(*which.indexed()).limit(MOST_COUNTED).subquery()
    total = int(await tx.scalar(select(func.count()).select_from(matching)))
    if total == MOST_COUNTED:  # so many are met soonest by walking back through all runs
        query = select(_run.id).where(*which.unindexed()).order_by(_run.id.desc())
    else:
        query = select(matching.c.id).order_by(matching.c.id.desc())
    return [row.id for row in await tx.all(query.offset(offset).limit(limit))], total


async def delete_ended_runs(tx: Tx, which: RunFilter, *, highest: int, limit: int) -> list[int]:
    """Those with the highest ids up to the given one. The attempts of a fire that goes on stay, as they decide it."""
    other = tables.runs.alias().c
    same_fire = (other.job_id == _run.job_id, other.due_at == _run.due_at, other.fire_key == _run.fire_key)
    goes_on = exists().where(*same_fire, other.state.concat("").in_(OPEN))
    query = select(_run.id).where(*which.conditions(), _run.id <= highest, ~goes_on).order_by(_run.id.desc())
    ids = [row.id for row in await tx.all(query.limit(limit))]
    await tx.execute(delete(tables.run_logs).where(tables.run_logs.c.run_id.in_(ids)))
    await tx.execute(delete(tables.runs).where(_run.id.in_(ids)))
    return ids
