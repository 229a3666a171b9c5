"""After a crash nothing starts twice and nothing vanishes."""

import pytest

from tests.support.waiting import until
from tickwheel.errors import Unavailable
from tickwheel.store import cluster
from tickwheel.store.runs import ledger


async def test_a_native_executor_is_sent_what_it_never_got_and_not_what_it_holds(world):
    executor = await world.native(auto=False)
    await world.job(every="1s", overlap="allow")
    await world.go(1)
    executor.deaf = True
    await world.go(2)
    executor.deaf = False
    await world.restart(4, executor)
    assert sorted(executor.dues()) == [1, 2, 3, 4]
    assert [state for _, state, _ in await world.record()] == ["running"] * 4


async def test_a_run_in_doubt_keeps_its_turn_behind_the_one_that_runs(world):
    executor = await world.native(auto=False)
    await world.job(every="1s")
    await world.go(1.9)  # the mark now covers second 2
    await world.restart(3, executor)
    assert executor.dues() == [1]
    for _ in range(2):
        await executor.finish(executor.got[-1].run)
    assert executor.dues() == [1, 2, 3]


async def test_a_run_in_doubt_is_lost_when_its_process_does_not_come_back(world):
    await world.native(auto=False)
    await world.job(every="1m")
    await world.jump(57)
    await world.jump(59.9)
    await world.restart(60)
    successor = await world.native()
    await world.jump(179)
    assert await world.record() == [(60, "waiting", None), (120, "waiting", "overlap")]
    await world.act("pause")
    await world.jump(181)
    assert (successor.got, (await world.record())[0]) == ([], (60, "lost", "executor_gone"))


async def test_an_xxl_run_under_the_mark_is_never_sent_again_and_later_ones_go(world):
    executor = await world.xxl()
    await world.job(every="1s")
    await world.go(1.9)
    await world.restart(4)
    assert executor.dues() == [1, 3, 4]
    await world.act("pause")
    await world.jump(93)
    assert (await world.record())[1] == (2, "waiting", None)
    await world.jump(95)
    assert (await world.record())[1] == (2, "lost", "no_result")


async def test_an_xxl_run_in_doubt_gets_its_callback_after_the_restart(world):
    executor = await world.xxl(auto=False)
    await world.job(every="1s")
    await world.go(1)
    await world.restart(1.5)
    await executor.callback(executor.got[0]["logId"])
    assert (executor.dues(), await world.record()) == ([1], [(1, "succeeded", None)])


async def test_a_clean_stop_leaves_no_xxl_run_in_doubt(world):
    executor = await world.xxl()
    await world.job(every="1s")
    await world.go(1.9)
    await world.stop()
    world.set_clock(3)
    await world.start()
    assert executor.dues() == [1, 2, 3]


async def test_a_retry_a_queue_and_a_kill_outlive_a_crash(world):
    executor = await world.native(auto=False)
    await world.job("retried", retries=1, retry_delay="3s")
    await world.job()
    await executor.finish(await world.trigger("retried"), "failed")
    running, queued = await world.trigger(), await world.trigger()
    await world.kill(running)
    executor.stops.clear()
    await world.restart(2, executor)
    assert executor.stops == [(running, "kill")]
    await executor.finish(running, "killed")
    await world.jump(3.5)
    assert [(order.run == queued, order.attempt) for order in executor.got[2:]] == [(True, 1), (False, 2)]


async def test_what_is_acknowledged_is_stored(world):
    executor = await world.native(auto=False)
    await world.job()
    run_id = await world.trigger()
    await executor.report(results=[[run_id, "succeeded", 0, 0, "kept"]])
    await world.restart(1)
    assert (await world.run(run_id))["message"] == "kept"


@pytest.mark.parametrize("committed", [True, False])
async def test_a_commit_whose_outcome_is_unknown_doubles_and_drops_nothing(world, monkeypatch, committed):
    executor = await world.native()
    await world.job(every="1s")
    await world.go(1)
    epoch, save = executor.answer.epoch, ledger.save

    async def fail_once(tx, writes, **options):
        if not writes.new_runs:
            return await save(tx, writes, **options)
        monkeypatch.setattr(ledger, "save", save)
        await save(tx, writes, **options)
        if committed:
            await tx.conn.commit()
        raise Unavailable("the answer was lost")

    monkeypatch.setattr(ledger, "save", fail_once)
    world.set_clock(2.4)
    await until(lambda: not executor.connected)
    assert (await executor.connect()).epoch > epoch
    await world.go(8, step=2)
    assert executor.dues() == [1, 2, 3, 4, 5, 6, 7, 8]


async def test_a_queued_rerun_still_waits_for_the_running_fire_after_a_restart(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job()
    await executor.finish(failed := await world.trigger(), "failed")
    await world.jump(2)
    running = await world.trigger()
    (again,) = (await world.call("POST", f"runs/{failed}/rerun"))["runs"]
    await world.restart(3, executor)
    assert await world.outcome(again["id"]) == ("waiting", "overlap")
    await executor.finish(running)
    assert await world.outcome(again["id"]) == ("running", None)


async def test_a_trigger_that_gets_no_ids_is_refused_and_its_repeat_runs_once(sqlite_world, monkeypatch):
    world, take, refusals = sqlite_world, cluster.take, [Unavailable("locked")]

    async def take_after_a_refusal(tx, name, count):
        if name == cluster.RUN_IDS and refusals:
            raise refusals.pop()
        return await take(tx, name, count)

    await world.native()
    await world.job(overlap="replace")
    monkeypatch.setattr(cluster, "take", take_after_a_refusal)
    await world.act("trigger", expect=503)
    run_id = await world.trigger()
    assert [(run["id"], run["state"]) for run in await world.runs()] == [(run_id, "succeeded")]
