"""`python -m tests.releases.make`: keeps a database of this release, whose node died with every kind of work half done.

Beside the rows it keeps what the API said about them, and what the executors held. Times are seconds, as in `World`.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from tests.releases import dumps
from tests.support.waiting import until
from tests.support.world import START, World

HERE = Path(__file__).parent
CRASH = 200


def instant(seconds):
    return datetime.fromtimestamp(START / 1000 + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def due(first, last=None):
    """Every ten seconds from the first time to the last."""
    return {"every": "10s", "start_at": instant(first), "end_at": instant(first if last is None else last)}


def after_each(*parents):
    return {"depends_on": parents, "depends_mode": "each", "overlap": "allow"}


NATIVE_JOBS = {
    "nightly": {"cron": "0 0 2 * * ?", "zone": "Asia/Shanghai"},
    "结算": {"every": "1h", "calendar": "china", "jitter": "1m"},
    "missed": due(10, 60),
    "frozen": {**due(110), "calendar": "freeze"},
    "after-frozen": {"depends_on": "frozen"},
    **{name: {"handler": "slow"} for name in ("lost", "lost-and-held")},
    "lost-with-retry": {"handler": "slow", "retries": 1, "retry_delay": "2m"},
    "after-lost": {"depends_on": "lost"},
    **{name: {} for name in ("long", "stopping", "step-1", "risky")},
    "sharded": {"shards": 2, "retries": 1, "retry_delay": "1m"},
    "after-sharded": {"depends_on": "sharded", "keep": {"count": 5}},
    "backfilled": due(-50, -10),
    "paused": {"paused": True},
    "paused-backfill": {**due(-20, -10), "paused": True},
    "paused-retry": {"paused": True, "retries": 1, "retry_delay": "1m"},
    **{name: {**due(190), "overlap": "allow"} for name in ("left", "right")},
    "join": {"depends_on": ["left", "right"]},
    "middle": after_each("left", "right"),
    "end": after_each("middle"),
    "undo": {"depends_on": "risky", "depends_state": "failed"},
    "after-risky": {"depends_on": "risky"},
    "step-2": after_each("step-1"),
    "step-3": after_each("step-2"),
    "arrived": due(CRASH),
    "never-arrived": due(CRASH),
    "planned": due(CRASH + 3, CRASH + 13),
    **{name: {} for name in ("note-trigger", "note-rerun", "note-kill", "note-parent")},
    "note-backfill": due(-20, -10),
    "note-child": {"depends_on": "note-parent"},
    "note-paused": {**due(-10), "paused": True},
    "note-then-paused": {},
}
XXL_JOBS = {
    **{name: {"params": name} for name in ("x-long", "x-stopping", "x-note-callback")},
    "x-arrived": {**due(CRASH), "params": "x-arrived"},
    "x-planned": {**due(CRASH + 3), "params": "x-planned"},
    "after-xxl": {"depends_on": ["x-note-callback", "x-arrived"], "depends_mode": "each", "params": "after-xxl"},
}
DOCUMENT = {
    "apps": [{"name": "legacy", "xxl_token": "xxl-secret", "xxl_scripts": True, "max_concurrent": 30}],
    "calendars": [
        {"name": "china", "country": "CN", "known_years": [2030], "holidays": ["2030-10-01..2030-10-07"]},
        {"name": "freeze", "blackouts": [{"start": instant(105), "end": instant(115)}]},
    ],
    "channels": [{"name": "ops", "url": "json://127.0.0.1:9/hook"}],
    "jobs": [
        *({"app": "shop", "name": name, "handler": "work", **fields} for name, fields in NATIVE_JOBS.items()),
        *({"app": "legacy", "name": name, "handler": "work", **fields} for name, fields in XXL_JOBS.items()),
        {"app": "legacy", "name": "script", "script": {"language": "shell", "source": "echo 😀\n"}, "paused": True},
    ],
}


def latest(executor, job):
    return next(order.run for order in reversed(executor.got) if order.job == job)


async def store_the_past(world):
    """A missed stretch, a blackout, and an executor that vanished with three runs."""
    await world.call("POST", "apply", DOCUMENT)
    await world.job("nightly", cron="0 30 2 * * ?", params="edited")
    await world.call("PUT", "users/ann", {"password": "ann's password", "roles": {"shop": "operator"}})
    vanished = await world.native("vanished", auto=False, handlers=("slow",))
    for job in ("lost", "lost-and-held", "lost-with-retry"):
        await world.trigger(job)
    await vanished.hang_up()
    await asyncio.sleep(0.2)
    await world.jump(100)
    await world.go(180, step=10)


async def leave_work_half_done(world, worker):
    drained = await world.native("drained")
    await world.call("POST", "apps/shop/drain", {"executor": drained.id})
    for params in ("first", "second", "third"):
        await world.trigger("long", params=params)
        await world.trigger("paused", params=params)
    logged = await world.trigger("sharded")
    await worker.report(logs=[[logged, 0, "第一行\n"]])
    await worker.finish(logged, message="done")
    for job in ("step-1", "note-rerun", "paused-retry"):
        await world.trigger(job)
    for job in ("sharded", "step-1", "note-rerun", "paused-retry"):
        await worker.finish(latest(worker, job), "failed", "broken")
    for job in ("backfilled", "paused-backfill"):
        await world.act("backfill", job, body={"start": instant(-50), "end": instant(0)})
    await worker.finish(latest(worker, "backfilled"))
    await world.jump(185)
    await world.trigger("left")  # down the chain to its last step
    for job in ("left", "middle"):
        await worker.finish(latest(worker, job))
    await world.go(190)
    await worker.finish(latest(worker, "left"), message="from the left")
    for job in ("risky", "stopping", "note-kill", "note-parent"):
        await world.trigger(job)
    return logged


async def leave_runs_in_doubt(world, worker):
    xxl = await world.xxl("legacy", auto=False)
    await world.go(CRASH - 2)
    for job in ("x-long", "x-long", "x-note-callback"):
        await world.trigger(job, "legacy")
    stopping = await world.trigger("x-stopping", "legacy")
    await world.kill(latest(worker, "stopping"))
    await world.jump(CRASH - 0.1)
    xxl.silent = worker.deaf = True
    await world.kill(stopping)
    await world.jump(CRASH)
    await until(lambda: xxl.got[-1]["executorParams"] == "x-arrived")
    xxl.held[xxl.got[-1]["logId"]] = xxl.got[-1]["jobId"]
    worker.held.add((await world.runs("arrived"))[0]["id"])
    return xxl


def stop_reading_notes(engine):
    engine.host.expect_notes = lambda app_ids: None


def forget_apps(engine):
    engine.host.forget_all()


async def leave_notes(world, worker, xxl, count_notes):
    """One of every kind. Their senders wait in vain, and are returned."""
    rerun, drained = latest(worker, "note-rerun"), await world.native("note-drained", handlers=("spare",))
    joining = await world.xxl("legacy", register=False)
    stop_reading_notes(world.engine)
    worker.held.remove(parent := latest(worker, "note-parent"))
    await worker.report(results=[[parent, "succeeded", 0, 0, None]])
    await world.engine.end_loops()
    forget_apps(world.engine)
    jobs, stretch = "apps/shop/jobs", {"start": instant(-50), "end": instant(0)}
    waiting = []
    for request in (
        world.call("POST", f"{jobs}/note-trigger/trigger", {"params": "noted"}, headers={"Idempotency-Key": "once"}),
        world.call("POST", f"{jobs}/note-backfill/backfill", stretch),
        world.call("POST", f"{jobs}/note-paused/trigger"),
        world.call("POST", f"{jobs}/note-paused/backfill", stretch),
        world.call("POST", f"{jobs}/note-then-paused/trigger"),
        world.call("POST", f"{jobs}/note-then-paused/pause"),
        world.call("POST", f"runs/{rerun}/rerun"),
        world.call("POST", f"runs/{latest(worker, 'note-kill')}/kill"),
        world.call("POST", "apps/shop/drain", {"executor": drained.id}),
        world.call("PUT", f"{jobs}/note-new", {"handler": "work", **due(CRASH + 10)}),
        world.app("shop", description="edited"),
        xxl.callback(next(body["logId"] for body in xxl.got if body["executorParams"] == "x-note-callback")),
        joining.register(),
    ):
        before = count_notes()
        world.clock.ms += 1
        waiting.append(asyncio.ensure_future(request))
        await until(lambda before=before: count_notes() > before, f"note {len(waiting)}", seconds=5)
    return waiting


async def answers_of(world, logged):
    paths = ["export", "runs?limit=1000", "users", "calendars", "audit?limit=20", "totals", "incidents"]
    paths += [f"runs/{logged}/log", *(f"apps/shop/jobs/{each}" for each in ("nightly", "nightly/versions", "paused"))]
    paths += [f"runs/{(await world.runs(job))[0]['id']}/workflow" for job in ("end", "step-1")]
    asked = {"missed": 30, "frozen": 110, "after-frozen": 110, "after-lost": 0, "step-3": 180, "join": 190}
    paths += [f"apps/shop/jobs/{job}/why?at={instant(seconds)}" for job, seconds in asked.items()]
    paths += [f"apps/shop/jobs/{job}/why" for job in ("long", "sharded", "backfilled", "lost", "step-2", "paused")]
    return {path: await world.call("GET", path) for path in paths}


async def main(target):
    with tempfile.TemporaryDirectory() as folder:
        async with World(f"sqlite:///{folder}/release.db") as world:

            def count(table):
                with closing(sqlite3.connect(f"{folder}/release.db")) as database:
                    return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

            await store_the_past(world)
            worker = await world.native("worker", auto=False)
            logged = await leave_work_half_done(world, worker)
            xxl = await leave_runs_in_doubt(world, worker)
            await until(lambda: not count("tw_failures"), "the failures to become incidents")
            waiting = await leave_notes(world, worker, xxl, lambda: count("tw_notes"))
            release = {
                "clock": world.seconds(world.clock.ms),
                "natives": [
                    {"name": each.name, "process": each.process, "handlers": each.handlers, "held": sorted(each.held)}
                    for each in world.natives
                ],
                "xxls": [{"address": each.address, "held": list(each.held.items())} for each in world.xxls],
                "cluster": worker.cluster,
                "answers": await answers_of(world, logged),
                "tables": dumps.rows_of(f"{folder}/release.db"),
            }
            for request in waiting:
                request.cancel()
    target.write_text(dumps.as_text(release) + "\n")


if __name__ == "__main__":
    asyncio.run(main(HERE / f"{version('tickwheel')}.json"))
