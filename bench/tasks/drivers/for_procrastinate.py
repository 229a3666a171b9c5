"""Procrastinate, set up as its manual advises for short jobs: many at once, and a connection for each, plus one."""

import os

import procrastinate

from bench.tasks.drivers.callers import CALLERS, URL, arrivals, aserve, main, serve


def _app(connections: int, connector: type = procrastinate.PsycopgConnector) -> procrastinate.App:
    app = procrastinate.App(connector=connector(conninfo=URL, min_size=connections, max_size=connections))

    @app.task(name="noop")
    async def noop(key: int) -> None:
        arrivals.note(key, 0, 0)

    return app


async def install() -> None:
    async with _app(1).open_async() as app:
        await app.schema_manager.apply_schema_async()


async def work() -> None:
    concurrency = int(os.environ["BENCH_AT_ONCE"])
    async with _app(concurrency + 1).open_async() as app:
        await app.run_worker_async(concurrency=concurrency)


def call() -> None:
    with _app(CALLERS, procrastinate.SyncPsycopgConnector).open() as app:
        noop = app.tasks["noop"]
        serve(lambda key: noop.defer(key=key), lambda keys: noop.batch_defer(*({"key": key} for key in keys)))


async def acall() -> None:
    async with _app(CALLERS).open_async() as app:
        noop = app.tasks["noop"]
        await aserve(
            lambda key: noop.defer_async(key=key), lambda keys: noop.batch_defer_async(*({"key": key} for key in keys))
        )


if __name__ == "__main__":
    main(call, acall, install=install, work=work)
