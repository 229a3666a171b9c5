"""What a release stored opens whole in this one, and its unfinished work goes on."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.releases.make import CLOCK, HERE


def still_there(then, now):
    """A later release may add fields to an answer, and nothing else."""
    if isinstance(then, dict):
        return {key: still_there(value, now[key]) for key, value in then.items()}
    if isinstance(then, list):
        return [still_there(*pair) for pair in zip(then, now, strict=True)]
    return now


@pytest.mark.parametrize("dump", sorted(HERE.glob("*.sql")), ids=lambda path: path.stem)
async def test_a_released_database_opens_whole(sqlite_world, tmp_path, dump):
    world = sqlite_world
    with closing(sqlite3.connect(tmp_path / "released.db")) as database:
        database.executescript(dump.read_text())
    await world.stop()
    world.settings = replace(world.settings, db=f"sqlite:///{tmp_path}/released.db")
    world.set_clock(CLOCK)
    await world.start()
    for path, then in json.loads(dump.with_suffix(".json").read_text()).items():
        assert still_there(then, await world.call("GET", path)) == then, path
    assert await world.node.services.users.log_in("ann", "ann's password", face="console", address="")

    executor = await world.native()
    await world.jump(61)
    assert [(order.job, order.attempt) for order in executor.got] == [("sharded", 2), ("child", 1)]
