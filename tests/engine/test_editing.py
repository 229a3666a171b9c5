"""Stop means stop, and an edit drops and doubles nothing."""

import asyncio
import random

from tests.support.waiting import until


async def test_editing_again_and_again_drops_and_doubles_no_due_time(world):
    executor, chance = await world.native(), random.Random(7)
    await world.job(every="1s", params="0")
    in_force = {}
    for edit in range(1, 25):
        now = round(world.seconds(world.clock.ms) + chance.choice([0.001, 0.1, 0.399, 0.5, 1]), 3)
        world.set_clock(now)  # not settled: the edit races with whatever has just come due
        spelling = chance.choice([{"every": "1s"}, {"cron": "* * * * * ?"}])
        await world.job(params=str(edit), **spelling)
        in_force[now] = edit
    assert executor.dues() == list(range(1, int(now) + 1))
    for order in executor.got:
        confirmed = max((edit for at, edit in in_force.items() if at < world.seconds(order.due_at)), default=0)
        assert int(order.params) >= confirmed


async def test_a_new_schedule_replaces_the_runs_planned_under_the_old(world):
    executor = await world.native()
    await world.job(every="1s")
    await world.go(2.9)
    await world.job(every="4s")
    await world.go(8, step=2)
    assert executor.dues() == [1, 2, 4, 8]
    assert [due for due, _, _ in await world.record()] == [1, 2, 4, 8]


async def test_a_pause_skips_what_waits_lets_what_runs_finish_and_resuming_does_not_catch_up(world):
    executor = await world.native(auto=False)
    await world.job(every="1s", retries=1)
    await world.go(2.9)
    assert (await world.act("pause"))["state"] == "paused"
    await executor.finish(executor.got[0].run, "failed")
    await world.jump(9.5)
    assert await world.record() == [(1, "failed", "handler_error"), (2, "skipped", "paused")]
    await world.act("resume")
    await world.go(10)
    assert executor.dues() == [1, 10]


async def test_a_paused_job_can_be_triggered_and_a_deploy_does_not_resume_it(world):
    executor = await world.native()
    await world.job(every="1s", paused=True)
    await world.job(every="2s")
    await world.go(2)
    assert executor.got == []
    assert await world.outcome(await world.trigger()) == ("succeeded", None)


async def test_a_pause_skips_the_pending_retry_of_a_due_time(world):
    executor = await world.native(auto=False)
    await world.job(cron="1 0 0 * * ?", retries=1, retry_delay="2s")
    await world.go(1)
    await executor.finish(executor.got[0].run, "failed")
    await world.act("pause")
    await world.go(4)
    assert [run[1:] for run in await world.record()] == [("failed", "handler_error"), ("skipped", "paused")]


async def test_a_deleted_job_sends_no_more_keeps_its_history_and_frees_its_name(world):
    executor = await world.native()
    await world.job(every="1s")
    await world.go(1.9)
    old = await world.call("GET", "apps/shop/jobs/job")
    await world.call("DELETE", "apps/shop/jobs/job")
    await world.go(3)
    await world.call("GET", "apps/shop/jobs/job", expect=404)
    assert await world.record() == [(1, "succeeded", None)]
    await world.job(every="1s")
    await world.go(4)
    assert executor.dues() == [1, 4]
    assert (await world.call("GET", "apps/shop/jobs/job"))["id"] != old["id"]


async def test_a_run_that_waits_for_room_goes_under_the_new_definition(world):
    executor = await world.native(auto=False, size=1, handlers=["work", "new"])
    await world.job("first")
    await world.job(params="old")
    blocker = await world.trigger("first")
    waiting = await world.trigger()
    assert await world.outcome(waiting) == ("waiting", "no_capacity")
    await world.job(params="new", handler="new")
    await executor.finish(blocker)
    assert [(order.run, order.handler, order.params) for order in executor.got[1:]] == [(waiting, "new", "new")]


async def test_a_pause_is_confirmed_only_when_a_send_that_is_under_way_is_over(sqlite_world):
    world = sqlite_world
    executor = await world.xxl()
    executor.silent = True
    await world.job()
    await world.trigger()
    await until(lambda: executor.got)
    pause = asyncio.create_task(world.call("POST", "apps/shop/jobs/job/pause"))

    async def is_stored():
        return (await world.call("GET", "apps/shop/jobs/job"))["paused"]

    await until(is_stored)
    await world.settle()
    assert not pause.done()
    await executor.stop()
    assert (await pause)["paused"]


async def test_a_run_that_was_edited_in_a_full_lane_ends_once(sqlite_world):
    world = sqlite_world
    await world.native(auto=False, size=1)
    await world.job(shards=2, grace="5s")
    await world.trigger()
    await world.job(shards=2, grace="5s", params="edited")
    await world.jump(10)
    assert 'tickwheel_runs_total{app="shop",state="missed"} 1.0' in await world.call("GET", "/metrics")
    assert await world.outcome(await world.trigger()) == ("waiting", "overlap")
