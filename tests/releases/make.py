"""`python -m tests.releases.make`: keeps a small database of this release, and what its API says about it."""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests.support.world import World

HERE = Path(__file__).parent
CLOCK = 3
PATHS = ("export", "jobs", "runs", "users", "calendars", "audit", "totals", "apps/shop/jobs/nightly/versions")

DOCUMENT = {
    "apps": [{"name": "legacy", "xxl_token": "xxl-secret", "xxl_scripts": True, "max_concurrent": 3}],
    "calendars": [{"name": "china", "country": "CN", "known_years": [2030], "holidays": ["2030-10-01..2030-10-07"]}],
    "channels": [{"name": "ops", "url": "json://127.0.0.1:9/hook"}],
    "jobs": [
        {"app": "shop", "name": "nightly", "handler": "work", "cron": "0 0 2 * * ?", "zone": "Asia/Shanghai"},
        {"app": "shop", "name": "结算", "handler": "work", "every": "1h", "calendar": "china", "jitter": "1m"},
        {"app": "shop", "name": "sharded", "handler": "work", "shards": 2, "retries": 1, "retry_delay": "1m"},
        {"app": "shop", "name": "child", "handler": "work", "depends_on": ["sharded"], "keep": {"count": 5}},
        {"app": "legacy", "name": "script", "script": {"language": "shell", "source": "echo 😀\n"}, "paused": True},
    ],
}


async def fill(world):
    """Returns the run that has a log. A retry is left waiting, with a child that is to follow it."""
    executor = await world.native(auto=False)
    await world.call("POST", "apply", DOCUMENT)
    await world.job("nightly", cron="0 30 2 * * ?", params="edited")
    await world.call("PUT", "users/ann", {"password": "ann's password", "roles": {"shop": "operator"}})
    logged = await world.trigger("sharded")
    await executor.report(logs=[[logged, 0, "第一行\n"]])
    await executor.finish(logged, message="done")
    await executor.finish(executor.got[1].run, "failed", "broken")
    await executor.leave()
    await world.jump(CLOCK)
    return logged


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with World(f"sqlite:///{folder}/release.db") as world:
            paths = (*PATHS, f"runs/{await fill(world)}/log")
            answers = {path: await world.call("GET", path) for path in paths}
            await world.stop()
        with closing(sqlite3.connect(f"{folder}/release.db")) as database:
            (HERE / f"{version('tickwheel')}.sql").write_text("\n".join(database.iterdump()) + "\n")
    (HERE / f"{version('tickwheel')}.json").write_text(json.dumps(answers, ensure_ascii=False, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
