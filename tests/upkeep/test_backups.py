"""Backups, restores and moving to another database, through the commands."""

import asyncio
import os
import shutil
import stat
from dataclasses import replace

import pytest

from tests.support.databases import sql
from tests.support.waiting import until
from tickwheel.cli import main


async def tickwheel(*arguments):
    """Returns the exit code."""

    def run():
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        return stop.value.code

    return await asyncio.to_thread(run)


async def with_history(world):
    executor = await world.native(auto=False)
    await world.job(every="1m", description="结算 😀")
    await world.job("child", depends_on="job", paused=True)
    run_id = await world.trigger()
    await executor.report(logs=[[run_id, 0, "a line\n"]])
    await executor.finish(run_id, message="done")
    return executor, run_id


async def everything(world, run_id):
    return [await world.call("GET", path) for path in ("jobs", "runs", "audit", "users", f"runs/{run_id}/log")]


@pytest.mark.parametrize("how", ["command", "plain copy"])
async def test_a_running_database_is_backed_up_and_after_a_restore_no_id_is_used_again(sqlite_world, tmp_path, how):
    world, backup, restored = sqlite_world, tmp_path / "backup.db", tmp_path / "restored.db"
    executor, run_id = await with_history(world)
    before = await everything(world, run_id)
    assert await tickwheel("db", "backup", backup, "--db", world.settings.db) == 0
    assert await tickwheel("db", "backup", backup, "--db", world.settings.db) == 1, "it overwrites nothing"
    assert await tickwheel("db", "restore", backup, "--db", world.settings.db) == 1
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    await world.job("lost", shards=3000)
    lost_ids = [run["id"] for run in (await world.call("POST", "apps/shop/jobs/lost/trigger"))["runs"]]
    epoch = executor.answer.epoch
    await world.stop()

    world.settings = replace(world.settings, db=f"sqlite:///{restored}")
    if how == "command":
        assert await tickwheel("db", "restore", backup, "--db", world.settings.db) == 0
    else:
        shutil.copy(backup, restored)
    world.set_clock(2)
    await world.start()
    assert await everything(world, run_id) == before
    assert (await executor.connect()).epoch > epoch
    assert await world.trigger() > max(lost_ids) + 500_000


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
async def test_what_root_restores_belongs_to_the_service(sqlite_world, tmp_path):
    (folder := tmp_path / "state").mkdir()
    os.chown(folder, 61234, 61234)
    assert await tickwheel("db", "backup", tmp_path / "backup.db", "--db", sqlite_world.settings.db) == 0
    assert await tickwheel("db", "restore", tmp_path / "backup.db", "--db", f"sqlite:///{folder}/new.db") == 0
    assert {path.stat().st_uid for path in folder.iterdir()} == {61234}


async def test_a_file_that_is_no_backup_is_refused_and_leaves_nothing(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    assert await tickwheel("db", "restore", tmp_path / "notes.txt", "--db", f"sqlite:///{tmp_path}/new.db") == 1
    assert "not a database" in capsys.readouterr().err
    assert not list(tmp_path.glob("new.db")) + list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
async def test_moving_from_sqlite_keeps_the_history_the_ids_and_the_tokens(sqlite_world, request, kind):
    world, target = sqlite_world, request.getfixturevalue(kind).new_database()
    executor, run_id = await with_history(world)
    before = await everything(world, run_id)
    copy = ("db", "copy", "--db", world.settings.db, "--to", target)
    assert await tickwheel(*copy) == 1, "not while a node runs"
    await world.stop()
    assert await tickwheel(*copy) == 0
    assert await tickwheel(*copy) == 1, "not into a database that is in use"
    assert await tickwheel("db", "restored", "--db", target) == 0

    world.settings = replace(world.settings, db=target)
    await world.start()
    assert await everything(world, run_id) == before
    await executor.connect()
    assert await world.trigger() > 1_000_000
    await until(lambda: len(executor.got) == 2)


async def test_the_doctor_finds_what_is_wrong_and_says_so_in_its_exit_code(world, capsys):
    async def findings():
        return [
            (each["level"], each["text"])
            for each in (await world.call("GET", "doctor"))["items"]
            if each["level"] != "ok"
        ]

    await world.job()
    assert ("problem", "it has 1 job(s) and no executor; start one") in await findings()
    await world.native(handlers=["other"])
    assert ("problem", "no executor has 'work', which 1 job(s) need") in await findings()
    assert await tickwheel("doctor", "--db", world.settings.db) == 1
    assert "no executor has 'work'" in capsys.readouterr().out

    await world.native("b")
    sql(world.settings.db, "UPDATE tw_counters SET value = 2000000000 WHERE name = 'run'")
    left = await findings()
    assert {level for level, _ in left} == {"warning"}
    assert any("run ids are at 2,000,000,000" in text for _, text in left)
    assert any("its clock is" in text for _, text in left), "the driven clock is years from this machine's"
    assert await tickwheel("doctor", "--db", world.settings.db) == 0
