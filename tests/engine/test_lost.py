"""An executor that vanishes keeps its runs for a while, and gets them back if it returns."""

import pytest

from tests.support.waiting import until


@pytest.fixture
def world(sqlite_world):
    return sqlite_world


async def cut_off_with_a_run(world, **job):
    executor = await world.native(auto=False)
    await world.job(**job)
    run_id = await world.trigger()
    await world.cut(executor)
    return executor, run_id


async def lose_a_run(world, **job):
    executor, run_id = await cut_off_with_a_run(world, **job)
    await world.jump(120)
    assert await world.outcome(run_id) == ("running", None)
    await world.jump(121)
    assert await world.outcome(run_id) == ("lost", "executor_gone")
    assert (await world.call("GET", "executors", app="shop"))["items"] == []
    return executor, run_id


async def test_a_run_whose_link_is_cut_goes_on_alone_and_can_be_killed(world):
    executor, run_id = await cut_off_with_a_run(world, cron="*/10 * * * * ?", retries=1, retry_delay=0)
    other = await world.native("b")
    await world.go(30, step=10)
    await world.kill(run_id)
    await world.go(100, step=10)  # the 15 s to confirm a stop do not pass while it cannot hear of it
    await world.reconnect(executor)
    assert (other.got, len(executor.got), executor.stops) == ([], 1, [(run_id, "kill")])
    await world.jump(114)
    await executor.finish(run_id, "killed")
    assert await world.outcome(run_id) == ("killed", "kill")


async def lose_the_root_of_a_chain(world, **cleanup):
    """Its last step follows any ending, and waits for an executor."""
    await world.job("job")
    await world.job("first", depends_on=["job"])
    await world.job("second", depends_on=["first"])
    await world.job("cleanup", depends_on=["second"], depends_state="ended", **cleanup)
    executor, run_id = await lose_a_run(world)
    assert [run["job"] for run in (await world.call("GET", "runs", state="waiting"))["items"]] == ["cleanup"]
    return executor, run_id


@pytest.mark.parametrize(
    ("outcome", "steps"), [("succeeded", ["job", "first", "second", "cleanup"]), ("failed", ["job", "cleanup"])]
)
async def test_a_step_far_down_waits_for_a_lost_run_that_comes_back(world, outcome, steps):
    executor, run_id = await lose_the_root_of_a_chain(world)
    await world.reconnect(executor)
    assert len(executor.got) == 1
    await executor.finish(run_id, outcome)
    for started in range(2, len(steps) + 1):
        assert len(executor.got) == started
        await executor.finish(executor.got[-1].run)
    assert [(await world.call("GET", f"runs/{order.run}"))["job"] for order in executor.got] == steps


async def test_a_step_far_down_waits_for_a_resume(world):
    _, run_id = await lose_the_root_of_a_chain(world, handler="tidy")
    worker = await world.native("b", handlers=["work"], auto=False)
    await world.call("POST", f"runs/{run_id}/resume")
    await world.settle()
    tidier = await world.native("c", handlers=["tidy"])
    for _ in range(3):
        assert tidier.got == []
        await worker.finish(worker.got[-1].run)
    assert len(tidier.got) == 1


async def test_an_app_says_how_long_that_is(world):
    await world.app("shop", lost_after="20s")
    _, run_id = await cut_off_with_a_run(world)
    await world.jump(21)
    assert await world.outcome(run_id) == ("lost", "executor_gone")


async def test_time_without_a_leader_does_not_count_and_a_new_leader_does_not_start_anew(world):
    _, run_id = await cut_off_with_a_run(world)
    await world.jump(100)
    await world.restart(5000)
    await world.jump(5015)
    assert await world.outcome(run_id) == ("running", None)
    await world.jump(5025)
    assert await world.outcome(run_id) == ("lost", "executor_gone")


async def test_an_executor_of_the_same_name_proves_no_death(world):
    executor, run_id = await cut_off_with_a_run(world, retries=1, retry_delay=0)
    namesake = await world.native(executor.name)
    await world.jump(60)
    assert (await world.outcome(run_id), namesake.got) == (("running", None), [])


@pytest.mark.parametrize("restart", [False, True])
async def test_a_run_that_comes_back_is_running_again_and_keeps_its_retries(world, restart):
    executor, run_id = await lose_a_run(world, retries=1, retry_delay="1m")
    await world.reconnect(executor)
    assert [run[1:] for run in await world.record()] == [("running", None), ("skipped", "late_result")]
    if restart:
        await world.restart(122, executor)
    queued = await world.trigger()
    await world.jump(300)
    assert (await world.outcome(queued), len(executor.got)) == (("waiting", "overlap"), 1)
    await executor.finish(run_id, "failed")
    await world.jump(360)
    await executor.finish(executor.got[1].run, "failed")
    assert [(order.run == queued, order.attempt) for order in executor.got] == [(False, 1), (False, 3), (True, 1)]


async def test_a_retry_that_never_found_an_executor_does_not_decide_a_run_that_comes_back(world):
    await world.job("child", handler="work")
    executor, run_id = await lose_a_run(world, retries=1, retry_delay=0, grace="5s")
    await world.job("child", depends_on="job")
    await world.jump(130)
    assert (await world.record())[1][1:] == ("failed", "no_executor")
    await world.reconnect(executor)
    await executor.finish(run_id)
    assert (executor.stops, [order.job for order in executor.got]) == ([], ["job", "child"])


@pytest.mark.parametrize("meanwhile", ["a retry runs", "another fire runs", "another fire has run"])
async def test_a_run_that_comes_back_is_stopped_if_its_job_has_gone_on(world, meanwhile):
    executor, run_id = await lose_a_run(world, retries=3 if meanwhile == "a retry runs" else 0, retry_delay=0)
    other = await world.native("b", auto=meanwhile == "another fire has run")
    if meanwhile != "a retry runs":
        await world.trigger()
    await world.reconnect(executor)
    assert executor.stops == [(run_id, "replaced")]
    await executor.finish(run_id, "killed")
    assert (await world.outcome(run_id), len(other.got), len(executor.got)) == (("killed", "replaced"), 1, 1)


async def test_where_overlap_is_allowed_both_attempts_go_on_and_only_the_later_is_retried(world):
    executor, run_id = await lose_a_run(world, retries=3, retry_delay=0, overlap="allow")
    other = await world.native("b", auto=False)
    await other.finish(run_id)
    assert await world.outcome(run_id) == ("lost", "executor_gone"), "only its own executor can speak for it"
    await world.reconnect(executor)
    await world.restart(125, executor, other)
    await executor.finish(run_id, "failed")
    assert (executor.stops, [run[1] for run in await world.record()]) == ([], ["failed", "running"])


async def test_a_kill_is_not_forgotten_when_the_run_is_lost(world):
    executor, run_id = await cut_off_with_a_run(world, retries=1)
    await world.kill(run_id)
    await world.jump(121)
    await world.reconnect(executor)
    assert executor.stops == [(run_id, "kill")]
    await executor.finish(run_id, "killed")
    assert await world.record() == [(0.5, "killed", "late_result")]


async def test_nothing_follows_from_a_run_before_it_is_lost_and_its_children_follow_its_late_result(world):
    await world.app("other")
    others = await world.native(app="other")
    await world.job()
    await world.job("child", "other", depends_on="shop/job")
    await world.job("undo", "other", depends_on="shop/job", depends_state="failed", handler="nobody has it")
    executor, run_id = await lose_a_run(world)
    assert (await world.record("child", "other"), others.got) == ([(0.5, "skipped", "parent_failed")], [])
    assert await world.record("undo", "other") == [(0.5, "waiting", "no_executor")]
    await world.reconnect(executor)
    assert await world.record("undo", "other") == []
    await executor.finish(run_id, message="done after all")
    assert [order.parents for order in others.got] == [{"shop/job": "done after all"}]
    assert await world.record("undo", "other") == [(0.5, "skipped", "parent_succeeded")]


async def test_a_late_callback_lets_the_children_follow_and_calls_off_the_retry(world):
    executor = await world.xxl(auto=False, register=False)
    await world.app("shop", addresses=[executor.address])
    await world.job(retries=1, retry_delay="1h")
    await world.job("child", depends_on="job")
    run_id = await world.trigger()
    executor.held.clear()
    for at in (11, 102):
        await world.jump(at)
    assert await world.outcome(run_id) == ("lost", "no_result")
    await executor.callback(run_id)
    await until(lambda: len(executor.got) == 2)
    assert [run[1:] for run in await world.record()] == [("succeeded", "late_result"), ("skipped", "late_result")]
    assert (await world.record("child"))[0][1] != "skipped"


@pytest.mark.parametrize("link", ["native", "xxl"])
async def test_a_drained_executor_is_still_drained_when_it_comes_back(world, link):
    executor = await (world.native if link == "native" else world.xxl)()
    name = executor.id if link == "native" else executor.address
    await world.job()
    await world.call("POST", "apps/shop/drain", {"executor": name})
    if link == "native":
        await world.cut(executor)
    await world.jump(3600)
    assert (await world.call("GET", "executors"))["items"] == []
    await world.restart(3601)
    await (executor.connect() if link == "native" else executor.register())
    assert (await world.outcome(await world.trigger()), executor.got) == (("waiting", "no_executor"), [])
