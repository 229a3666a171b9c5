"""A clock that jumps and is put right, and a database that goes back to a backup."""

from dataclasses import replace

import pytest

from tickwheel.engine.commit.reading import read_mail
from tickwheel.store.runs import inbox
from tickwheel.store.sql.database import Database
from tickwheel.store.upkeep import backups

MONTH = 30 * 86_400


@pytest.mark.parametrize("corrected", ["while it runs", "while it is down"])
async def test_jobs_fire_again_after_a_clock_that_was_a_month_ahead_is_put_right(world, corrected):
    executor = await world.native()
    await world.job(every="10s")
    await world.job("nightly", cron="0 1 0 * * ?")
    await world.job("delayed", fixed_delay="40s")
    await world.job("once", at="2030-01-01T00:01:10Z")
    await world.job("child", depends_on="nightly")
    await world.go(12, step=10)
    await world.set_wall_clock(MONTH + 12)
    await world.go(MONTH + 22, step=10)
    assert ("clock_step", None) in await world.incidents()
    assert await world.record("once") == [(70, "waiting", "clock_step")]
    if corrected == "while it runs":
        await world.set_wall_clock(22)
    else:
        await world.crash()
        world.clock.set(world.start_ms + 22_000)
        await world.start()
    await world.reconnect(executor)
    await world.go(85, step=5)

    def dues(job):
        return [due for due in executor.dues(job) if due < 1000]

    assert dues("job") == [10, 20, 30, 40, 50, 60, 70, 80]
    assert (dues("nightly"), dues("child"), dues("once")) == ([60], [60], [70])
    assert dues("delayed")[:2] == [0.5, 40.5]
    assert (await world.call("GET", "runs", state="missed", job="job"))["items"] == []
    assert ("clock_step", None) not in await world.incidents()


async def test_an_edit_just_after_a_correction_loses_no_due_time(sqlite_world, monkeypatch):
    async def read_slowly(tx, notes, *more):
        if any(isinstance(filed.note, inbox.ClockCorrected) for filed in notes):
            world.set_clock(41)
        return await read_mail(tx, notes, *more)

    world = sqlite_world
    executor = await world.native()
    await world.job(every="10s", grace="1m", overlap="allow")
    await world.set_wall_clock(MONTH)
    await world.engine.end_loops()
    async with world.engine.lease.db.write() as tx:
        await inbox.post(tx, 0, [(1, inbox.JobsChanged([1], world.start_ms + 39_000))])
    await world.stop()
    world.clock.set(world.start_ms + 39_000)
    monkeypatch.setattr("tickwheel.engine.commit.inbox.read_mail", read_slowly)
    await world.start()
    await world.reconnect(executor)
    assert sorted(due for due in executor.dues() if due < 1000) == [10, 20, 30, 40]


async def test_a_due_time_that_ran_by_the_wrong_clock_is_not_repeated(sqlite_world):
    world = sqlite_world
    executor = await world.native()
    await world.job(every="5m", grace="1m")
    await world.set_wall_clock(905)
    await world.set_wall_clock(10)
    await world.reconnect(executor)
    await world.go(1205, step=300)
    assert executor.dues() == [900, 300, 600, 1200]


async def test_due_times_that_passed_while_the_clock_was_wrong_run_though_a_run_from_then_is_going(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job(every="1m", grace="90s", overlap="allow")
    await world.set_wall_clock(MONTH)
    assert MONTH in executor.dues()
    await world.set_wall_clock(70)
    await world.reconnect(executor)
    await world.go(125, step=30)
    assert [due for due in executor.dues() if due < 1000] == [60, 120]


async def test_a_retry_made_by_the_wrong_clock_keeps_its_delay(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job(retries=1, retry_delay="1m")
    run_id = await world.trigger()
    await world.set_wall_clock(MONTH)
    await executor.finish(run_id, "failed")
    await world.set_wall_clock(10)
    await world.reconnect(executor)
    await world.jump(69)
    assert len(executor.got) == 1
    await world.jump(70)
    assert len(executor.got) == 2


async def test_if_the_jump_was_right_one_offs_and_retention_go_on_after_ten_minutes(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job("old", keep={"age": "1d"}, overlap="allow")
    for second in range(1, 16):
        await world.jump(second)
        await executor.finish(await world.trigger("old"))
    await world.job("long", timeout="1h")
    await world.trigger("long")
    await world.job(at="2030-01-02T00:00:00Z")
    await world.set_wall_clock(MONTH)
    await world.restart(MONTH + 599)
    await world.node.services.retention.pass_once()
    assert (await world.record(), len(await world.runs("old"))) == ([(86_400, "waiting", "clock_step")], 15)
    await world.jump(MONTH + 600)
    await world.reconnect(executor)
    await world.node.services.retention.pass_once()
    assert executor.dues("job") == [86_400]
    assert len(await world.runs("old")) < 15
    assert ("clock_step", None) not in await world.incidents()


async def test_a_jump_of_the_clock_times_no_run_out(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job(timeout="1h")
    await world.trigger()
    await world.set_wall_clock(MONTH)
    assert executor.stops == []


@pytest.mark.parametrize("verdict", ["release", "drop"])
async def test_after_a_restore_nothing_that_may_have_run_runs_again_unasked(sqlite_world, tmp_path, verdict):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job("nightly", cron="0 1 0 * * ?", misfire="catch_up")
    await world.job("soon", cron="3 0 0 * * ?", grace="1d")
    await world.job("undo", depends_on=["nightly", "soon"], depends_mode="any", depends_state="failed")
    await world.job(retries=1, retry_delay=0)
    await world.trigger(params="running")
    await world.trigger(params="queued")
    backups.back_up(Database(world.settings.db), tmp_path / "backup.db")
    await world.stop()
    executor.held.clear()  # it has long finished that run, and the backup knows nothing of it
    world.settings = replace(world.settings, db=f"sqlite:///{tmp_path}/backup.db")
    world.set_clock(600)
    await world.start()
    executor.auto = True
    await world.reconnect(executor)
    assert [await world.record(job) for job in ("nightly", "soon", "undo")] == [
        [(60, "missed", "restored")],
        [(3, "missed", "restored")],
        [],
    ]
    assert ("restored", None) in await world.incidents()
    assert any("tickwheel apps release shop" in text for text in await world.problems())
    await world.trigger(params="new")
    await world.restart(700, executor)
    assert [order.params for order in executor.got] == ["running", "new"]

    await world.call("POST", f"apps/shop/{verdict}")
    await world.settle()
    assert sorted(order.params for order in executor.got[2:]) == (["queued", "running"] if verdict == "release" else [])
    assert (await world.call("GET", "runs", state="waiting"))["items"] == []
    assert ("restored", None) not in await world.incidents()
    await world.call("POST", f"apps/shop/{verdict}", expect=409)


async def test_what_follows_a_run_that_outlasts_a_restore_is_new_work(sqlite_world, tmp_path):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job(retries=1, retry_delay=0)
    await world.job("child", depends_on=["job"], params="child")
    await world.trigger(params="running")
    await world.trigger(params="queued")
    backups.back_up(Database(world.settings.db), tmp_path / "backup.db")
    await world.stop()
    world.settings = replace(world.settings, db=f"sqlite:///{tmp_path}/backup.db")
    world.set_clock(60)
    await world.start()
    await world.reconnect(executor)
    await world.call("POST", "apps/shop/drop")
    await world.jump(70)
    await executor.finish(executor.got[0].run, "failed")
    await executor.finish(executor.got[1].run)
    assert [order.params for order in executor.got] == ["running", "running", "child"]


@pytest.mark.parametrize("verdict", ["release", "drop"])
async def test_timers_from_a_backup_wait_for_an_operator(sqlite_world, tmp_path, verdict):
    world = sqlite_world
    await world.job(overlap="allow")
    old = [await world.trigger(params="old", after=after) for after in ("2m", "1h")]
    backups.back_up(Database(world.settings.db), tmp_path / "backup.db")
    await world.stop()
    world.settings = replace(world.settings, db=f"sqlite:///{tmp_path}/backup.db")
    world.set_clock(60)
    await world.start()
    executor = await world.native()
    assert ("restored", None) in await world.incidents()
    await world.trigger(params="new", after="2m")
    await world.jump(200)
    assert [order.params for order in executor.got] == ["new"]
    await world.call("POST", f"apps/shop/{verdict}")
    await world.settle()
    states = ["succeeded", "scheduled"] if verdict == "release" else ["skipped", "skipped"]
    assert [(await world.run(run_id))["state"] for run_id in old] == states


async def test_why_does_not_blame_the_scheduler_for_a_one_off_that_was_saved_too_late(sqlite_world):
    await sqlite_world.job(at="2029-12-31T23:00:00Z")
    assert await sqlite_world.record() == [(-3600, "missed", "misfire")]
    assert (await sqlite_world.call("GET", "apps/shop/jobs/job/why"))["code"] == "did_not_exist"
