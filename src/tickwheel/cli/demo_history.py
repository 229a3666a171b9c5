"""A made-up day of runs for the demo, so that its charts have something to show."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Any

from tickwheel.engine.app.journal import HOUR_MS
from tickwheel.model.jobs import load_spec
from tickwheel.model.runs import SCHEDULED_ROOT, Cause, Reason, State
from tickwheel.model.timing import timing_of
from tickwheel.store import cluster, schema, tables
from tickwheel.store.definitions.apps import read_apps
from tickwheel.store.definitions.jobs import JobRow, jobs_of
from tickwheel.store.runs.ledger import RunRow
from tickwheel.store.sql.database import Database

MOST_RUNS = 20_000
_FOLLOWING = ("clean-orders", "clean-customers", "publish")
_SCHEDULED = ("sync-orders", "partner-feed", "extract", "invoices")


async def make_room(db_url: str) -> None:
    """Before the server starts, so that the real runs get higher ids and are listed first."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback((db := Database(db_url)).close)
        db.create_file()
        await schema.prepare(db, migrate=True)
        async with db.write() as tx:
            await cluster.settle(tx, {})
            await cluster.skip_to(tx, cluster.RUN_IDS, MOST_RUNS)


async def make_up(db_url: str, zone: str) -> None:
    async with AsyncExitStack() as stack:
        stack.push_async_callback((db := Database(db_url)).close)
        async with db.read() as tx:
            jobs = {job.name: job for app in await read_apps(tx) for job in await jobs_of(tx, app.id)}
        fires = sorted(_fires(jobs, zone), key=lambda fire: fire[0])
        chance = random.Random(1)
        runs = [_run(number, job, due, chance) for number, (due, job) in enumerate(fires, 1)]
        async with db.write() as tx:
            await tx.insert(tables.runs, RunRow._fields, runs)
            await tx.insert(tables.totals, tuple(tables.totals.c.keys()), _totals(runs), overwrite="add")


def _fires(jobs: dict[str, JobRow], zone: str) -> Iterator[tuple[int, JobRow]]:
    for job in (jobs[name] for name in _SCHEDULED):
        timing, end = timing_of(load_spec(job.spec), job.name, zone, job.calendar_spec), job.updated_at - 15_000
        due: int | None = end - 24 * HOUR_MS
        while due and (due := timing.next_run_after(due)) and due < end:
            yield due, job
            if job.name == "extract":
                yield from ((due, jobs[name]) for name in _FOLLOWING)


def _run(number: int, job: JobRow, due: int, chance: random.Random) -> RunRow:
    hours_ago = (job.updated_at - due) / HOUR_MS
    outage = job.name == "sync-orders" and (9 < hours_ago < 9.4 or chance.random() < 0.02)
    failed = outage or (job.name == "partner-feed" and hours_ago < 0.6)
    follows = job.name in _FOLLOWING
    ready = due + (3000 * (1 + (job.name == "publish")) if follows else 0)
    started, rows = ready + round(chance.expovariate(1 / (2 + due // HOUR_MS * 7 % 5))) + 2, chance.randint(200, 900)
    return RunRow(
        id=number,
        app_id=job.app_id,
        job_id=job.id,
        due_at=due,
        fire_key=SCHEDULED_ROOT if follows else 0,
        shard_index=0,
        attempt=1,
        cause=Cause.PARENT if follows else Cause.SCHEDULE,
        due_count=1,
        last_due_at=None,
        params=None,
        inputs=None,
        shard_total=1,
        state=State.FAILED if failed else State.SUCCEEDED,
        reason=Reason.HANDLER_ERROR if failed else None,
        executor=f"made-up#{number % 2}",
        ready_at=ready,
        sent_at=ready + 1,
        started_at=started,
        finished_at=started + rows * 3,
        progress=None,
        message="ConnectionError: the server answered 503" if failed else f"{rows} rows",
    )


def _totals(runs: list[RunRow]) -> list[tuple[Any, ...]]:
    lateness = defaultdict(list)
    for run in runs:
        lateness[run.due_at - run.due_at % HOUR_MS, run.app_id, run.state].append((run.started_at or 0) - run.ready_at)
    return [(*key, len(each), len(each), sum(each), 0) for key, each in lateness.items()]
