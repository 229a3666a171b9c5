"""A job's `max_concurrent`, `rate` and `lock`, and the delays of its retries."""

from tests.engine.one_app import OneApp


async def trigger_many(world, job, count):
    await world.call("POST", f"apps/shop/jobs/{job}/triggers", {"triggers": [{}] * count})
    await world.settle()


async def why(world, job):
    return (await world.call("GET", f"apps/shop/jobs/{job}/why"))["code"]


async def test_max_concurrent_holds_across_executors_and_a_crash_and_holds_up_no_other_job(sqlite_world):
    world = sqlite_world
    await world.job(overlap="allow", max_concurrent=3)
    await world.job("other")
    a, b = [await world.native(name, auto=False) for name in "ab"]
    await trigger_many(world, "job", 6)
    await world.restart(1, a, b)
    assert len(a.got + b.got) == 3 and await why(world, "job") == "waiting_for_job_limit"
    await world.trigger("other")
    await a.finish(a.got[0].run)
    assert sorted(order.job for order in a.got + b.got) == ["job"] * 4 + ["other"]
    metrics = await world.call("GET", "/metrics")
    assert 'tickwheel_backlog_runs{app="shop",reason="job_limit"} 2.0' in metrics
    assert 'tickwheel_backlog_age_seconds{app="shop"} 0.5' in metrics
    await world.job(overlap="allow")
    assert len(a.got + b.got) == 7


async def test_a_rate_holds_in_any_stretch_through_a_crash(world):
    await world.job(overlap="allow", rate="3/m")
    executor = await world.native()
    await trigger_many(world, "job", 1)
    await world.jump(50)
    await trigger_many(world, "job", 6)
    assert await why(world, "job") == "waiting_for_rate"
    await world.restart(55, executor)
    for at, started in ((60.4, 3), (60.6, 4), (109.9, 4), (110.1, 6), (120.5, 6), (120.7, 7)):
        await world.jump(at)
        assert len(executor.got) == started, at


def test_runs_that_waited_for_room_do_not_start_in_a_burst():
    app = OneApp(room=1, overlap="allow", rate="2/m")
    first, *_ = [app.trigger() for _ in range(5)]
    app.go(100)
    app.finish(first)
    app.finish(app.got[-1])
    app.go(159)
    assert len(app.got) == 2


async def test_a_lock_goes_to_the_oldest_fire_that_can_start(sqlite_world):
    world = sqlite_world
    await world.job("absent", lock="ledger", handler="nobody has it")
    await world.job("a", lock="ledger", shards=2, retries=1, retry_delay="10s")
    await world.job("b", lock="ledger", overlap="allow")
    executor = await world.native(auto=False)
    for second, job in enumerate(("absent", "a", "b", "b"), 1):
        await world.jump(second)
        await world.trigger(job)
    await world.restart(5, executor)
    assert [order.job for order in executor.got] == ["a", "a"] and await why(world, "b") == "waiting_for_lock"
    await executor.finish(executor.got[0].run, "failed")
    assert len(executor.got) == 2
    await executor.finish(executor.got[1].run)
    await world.jump(20)
    await executor.finish(executor.got[2].run)
    await executor.finish(executor.got[3].run)
    assert [(order.job, order.attempt) for order in executor.got[2:]] == [("b", 1), ("a", 2), ("b", 1)]


def test_retry_delays_spread_between_their_bounds():
    app = OneApp(overlap="allow", retries=9, retry_delay="10s", retry_max_delay="30s", retry_jitter=0.5)
    for _ in range(40):
        app.trigger()
    for attempt, least, most in ((2, 10, 15), (3, 20, 30), (4, 20, 30)):
        failed_at = app.ms
        app.finish(*app.got[-40:], outcome="failed")
        delays = [(row.ready_at - failed_at) / 1000 for row in app.rows.values() if row.attempt == attempt]
        assert least <= min(delays) < max(delays) <= most and len(set(delays)) > 30
        app.go(app.ms / 1000 + 31)


async def test_a_handler_can_refuse_a_retry_or_choose_its_time(sqlite_world):
    world = sqlite_world
    await world.job(retries=5)
    executor = await world.native(auto=False)
    await executor.finish(await world.trigger(), "failed", retry=30_000)
    await world.jump(30.4)
    assert len(executor.got) == 1
    await world.jump(30.5)
    await executor.finish(executor.got[1].run, "failed", retry="never")
    assert [run["state"] for run in await world.runs()] == ["failed", "failed"]
