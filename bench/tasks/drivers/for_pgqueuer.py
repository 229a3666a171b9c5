"""PGQueuer, set up as its guide to performance tuning advises.

That is asyncpg and uvloop, a pool for callers, one connection for the worker, a large batch for short jobs, and its
own autovacuum settings. Its tables stay `durable`. Plain calls exist only on psycopg, with a connection each.
"""

import os
import queue

import asyncpg
import psycopg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from bench.tasks.drivers.callers import CALLERS, URL, arrivals, aserve, main, serve


async def install() -> None:
    queries = Queries(AsyncpgDriver(await asyncpg.connect(URL)))
    await queries.install()
    await queries.optimize_autovacuum()


async def work() -> None:
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(URL))))

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        arrivals.note(int(job.payload), job.id, 0)

    await manager.run(batch_size=int(os.environ["BENCH_AT_ONCE"]))


def _batch(keys: range) -> tuple[list[str], list[bytes], list[int]]:
    return ["noop"] * len(keys), [b"%d" % key for key in keys], [0] * len(keys)


def call() -> None:
    idle: queue.SimpleQueue[SyncQueries] = queue.SimpleQueue()
    for _ in range(CALLERS):
        idle.put(SyncQueries(SyncPsycopgDriver(psycopg.connect(URL, autocommit=True))))

    def enqueue(*arguments: object) -> None:
        queries = idle.get()
        queries.enqueue(*arguments)
        idle.put(queries)

    serve(lambda key: enqueue("noop", b"%d" % key), lambda keys: enqueue(*_batch(keys)))


async def acall() -> None:
    async def keep(_: asyncpg.Connection) -> None:
        """By default the pool resets a connection after each use, which costs a second round trip."""

    pool = await asyncpg.create_pool(URL, min_size=CALLERS, max_size=CALLERS, reset=keep)
    queries = Queries(AsyncpgPoolDriver(pool))
    await aserve(lambda key: queries.enqueue("noop", b"%d" % key), lambda keys: queries.enqueue(*_batch(keys)))


if __name__ == "__main__":
    main(call, acall, install=install, work=work)
