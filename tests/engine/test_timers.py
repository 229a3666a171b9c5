"""Triggers for later, batches, and repeats."""

import asyncio

from tickwheel.engine.app import calls, deferral, retries, timers

JOB = "apps/shop/jobs/job"
APP = {"token": "shop-token"}


async def names(world, **query):
    return [each["timer"] for each in (await world.call("GET", f"{JOB}/timers", **query))["items"]]


def sent(executor):
    return [order.params for order in executor.got]


async def test_a_timer_is_moved_and_cancelled_by_its_name_and_outlasts_a_crash(world):
    await world.job(overlap="allow")
    executor = await world.native()
    first = await world.trigger(params="a", after="10s", timer="order/1 ü")
    second = await world.trigger(params="b", after="20s", timer="order/2")
    third = await world.trigger(params="c", at="2030-01-01T00:00:25Z")
    assert await world.trigger(after="30s", timer="order/1 ü") == first
    assert await names(world) == ["order/2", None, "order/1 ü"]
    assert await names(world, prefix="order/1") == ["order/1 ü"]
    page = await world.call("GET", f"{JOB}/timers", limit=2)
    assert await names(world, cursor=page["next_cursor"]) == ["order/1 ü"]
    assert await world.outcome(first) == ("scheduled", None)

    await world.restart(5, executor)
    await world.call("DELETE", f"{JOB}/timers/order%2F2", expect=204)
    await world.call("DELETE", f"{JOB}/timers/order%2F2", expect=404)
    await world.jump(24.999)
    assert executor.got == []
    await world.jump(25)
    await world.jump(30.5)
    assert [(order.run, order.params) for order in executor.got] == [(third, "c"), (first, "a")]
    assert await world.outcome(second) == ("skipped", "cancelled")
    assert await names(world) == []
    await world.call("DELETE", f"{JOB}/timers/order%2F1 ü", expect=404)


async def test_a_timer_that_is_due_can_be_moved_and_cancelled_until_it_starts(world, monkeypatch):
    monkeypatch.setattr(deferral, "NEAR_RUNS", 2)
    monkeypatch.setattr("tickwheel.store.runs.timers.CHARS_PER_READ", 2)
    await world.job(overlap="allow")
    batch = [{"params": name, "after": 1, "timer": name} for name in "abcdef"]
    await world.call("POST", f"{JOB}/triggers", {"triggers": batch})
    await world.jump(2)
    assert await names(world) == list("abcdef")
    for name in "ae":  # one is in memory, and one far back in the queue
        await world.call("DELETE", f"{JOB}/timers/{name}", expect=204)
    for name in "bf":
        await world.trigger(after="1m", timer=name)
    executor = await world.native(auto=False)
    assert sent(executor) == ["c", "d"]
    await world.call("DELETE", f"{JOB}/timers/c", expect=404)
    again = await world.trigger(params="c again", after="2m", timer="c")
    await executor.finish(executor.got[0].run)
    assert (await world.call("GET", f"{JOB}/timers/c"))["run_id"] == again
    await world.jump(62)
    assert sent(executor) == ["c", "d", "b", "f"]


async def test_a_batch_is_whole_or_nothing_and_a_repeat_makes_no_second_run(world):
    await world.job(overlap="allow")
    executor = await world.native()
    batch = {"triggers": [{"params": "a", "idempotency_key": "a"}, {"params": "b"}, {"params": "c", "after": 5}]}
    options = {"headers": {"Idempotency-Key": "batch"}, **APP}
    answers = await asyncio.gather(*(world.call("POST", f"{JOB}/triggers", batch, **options) for _ in range(5)))
    await world.settle()
    await world.restart(1, executor)
    assert answers == [await world.call("POST", f"{JOB}/triggers", batch, **options)] * 5
    alone = await world.call("POST", f"{JOB}/trigger", {"params": "a"}, headers={"Idempotency-Key": "a"})
    assert alone["runs"][0]["id"] == answers[0]["ids"][0]
    clash = {"triggers": [{"params": "d"}, {"params": "other", "idempotency_key": "a"}]}
    await world.call("POST", f"{JOB}/triggers", clash, expect=409)
    bad = await world.call("POST", f"{JOB}/triggers", {"triggers": [{}, {"after": "soon"}]}, expect=422)
    assert bad["detail"].startswith("triggers[1].after:")
    await world.call("POST", f"{JOB}/triggers", {"triggers": [{}] * 10_001}, expect=422)
    await world.jump(6)
    assert sent(executor) == ["a", "b", "c"]
    assert "job.trigger" not in [each["action"] for each in (await world.call("GET", "audit"))["items"]]
    assert (await world.run(executor.got[0].run))["origin"] == "app"


async def test_a_wrong_clock_does_not_end_an_idempotency_key(sqlite_world):
    world, key = sqlite_world, {"Idempotency-Key": "k"}
    await world.job(overlap="allow")
    first = await world.act("trigger", headers=key)
    await world.set_wall_clock(30 * 86_400)
    again = await world.act("trigger", headers=key)
    assert again["runs"][0]["id"] == first["runs"][0]["id"]


async def test_a_repeated_cancel_gets_the_first_answer(sqlite_world):
    world = sqlite_world
    await world.job()
    await world.trigger(after="1m", timer="a")
    for _ in range(2):
        await world.call("DELETE", f"{JOB}/timers/a", headers={"Idempotency-Key": "k"}, expect=204)


async def test_timers_past_the_limit_are_refused_and_can_still_be_moved(sqlite_world, monkeypatch):
    world = sqlite_world
    monkeypatch.setattr(calls, "MAX_WAITING_RUNS", 2)
    await world.job()
    await world.trigger(after="1m", timer="a")
    await world.call("POST", f"{JOB}/triggers", {"triggers": [{"after": 9}] * 2}, expect=429)
    await world.trigger(after="1m", timer="b")
    await world.trigger(after="2m", timer="a")
    await world.call("POST", f"{JOB}/trigger", {"after": 9, "timer": "c"}, only_move="true", expect=404)
    assert await names(world) == ["b", "a"]


async def test_a_pause_keeps_timers_and_a_delete_records_them_as_skipped(sqlite_world, monkeypatch):
    world = sqlite_world
    monkeypatch.setattr(timers, "RUNS_PER_READ", 2)
    await world.job(overlap="allow")
    executor = await world.native()
    await world.act("pause")
    await world.trigger(params="kept", after=1)
    far = (await world.call("POST", f"{JOB}/triggers", {"triggers": [{"after": "30d"}] * 5}))["ids"]
    await world.jump(5)
    assert executor.got == []
    await world.act("resume")
    assert sent(executor) == ["kept"]
    await world.call("DELETE", JOB)
    await world.settle()
    assert [await world.outcome(run_id) for run_id in far] == [("skipped", "deleted")] * 5


async def test_a_wrong_clock_neither_fires_timers_nor_delays_those_set_by_it(sqlite_world):
    world, month = sqlite_world, 30 * 86_400
    await world.job(overlap="allow")
    executor = await world.native()
    await world.trigger(params="before", after="1h")
    await world.set_wall_clock(month)
    await world.trigger(params="meanwhile", after=1)
    await world.trigger(params="wrongly dated", after="30m")
    await world.jump(month + 2)
    assert sent(executor) == ["meanwhile"]
    await world.set_wall_clock(3)
    await world.reconnect(executor)
    await world.jump(1790)
    assert sent(executor) == ["meanwhile"]
    await world.jump(1804)
    await world.jump(3601)
    assert sent(executor) == ["meanwhile", "wrongly dated", "before"]

    await world.trigger(params="inside the step", after="1h")
    await world.set_wall_clock(month)
    await world.jump(month + 599)
    assert len(executor.got) == 3
    await world.jump(month + 600)
    assert sent(executor)[3:] == ["inside the step"]


async def test_an_apps_token_reaches_only_what_it_or_the_api_made(sqlite_world):
    world = sqlite_world
    await world.job()
    persons = await world.trigger(after="1m", timer="a person's")
    await world.call("DELETE", f"{JOB}/timers/a person's", expect=403, **APP)
    await world.call("POST", f"{JOB}/trigger", {"after": "1h", "timer": "a person's"}, expect=403, **APP)
    await world.call("POST", f"runs/{persons}/kill", expect=403, **APP)
    for body in ({}, {"after": "1m"}):
        own = (await world.call("POST", f"{JOB}/trigger", body, **APP))["runs"][0]["id"]
        assert (await world.call("POST", f"runs/{own}/kill", **APP))["runs"][0]["state"] == "killed"

    await world.call("POST", f"{JOB}/trigger", {"after": "1m", "timer": "order"}, **APP)
    await world.trigger(after="1h", timer="order")  # support extends the deadline
    await world.call("DELETE", f"{JOB}/timers/order", expect=204, **APP)

    customers = [f"sync-{number}" for number in range(20)]
    jobs = [{"app": "shop", "name": name, "handler": "work", "every": "1h"} for name in customers]
    await world.call("POST", "apply", {"jobs": [*jobs, {"app": "shop", "name": "job", "handler": "edited"}]}, **APP)
    await world.call("POST", "apply", {"jobs": [{"app": "shop", "name": "job", "handler": "work"}]}, prune="true")
    for action in ("pause", "delete"):
        await world.call("POST", f"jobs/{action}", {"app": "shop", "jobs": [*customers, "job"]}, expect=403, **APP)
        assert await world.call("POST", f"jobs/{action}", {"app": "shop", "jobs": customers}, **APP) == {"count": 20}
    assert [(job["name"], job["paused"]) for job in (await world.call("GET", "jobs"))["items"]] == [("job", False)]

    await world.call("POST", "apps/shop/token")
    await world.call("POST", f"{JOB}/trigger", expect=401, **APP)


async def test_retries_that_wait_in_the_database_hold_up_no_other_task(world, monkeypatch):
    monkeypatch.setattr(retries, "CROWD", 1)
    monkeypatch.setattr(deferral, "MOST_RUNS", 2)
    await world.job(overlap="allow", retries=1, retry_delay="1m")
    executor = await world.native(auto=False)
    for name in "abcd":
        await executor.finish(await world.trigger(params=name), "failed")
    waiting = [run for run in await world.runs() if run["attempt"] == 2]
    assert [(run["state"], run["reason"]) for run in waiting] == [("waiting", "retry_delay")] * 4
    assert await names(world) == []
    await world.kill(waiting[1]["id"])
    await world.restart(59, executor)
    assert sent(executor) == list("abcd")
    await world.jump(61)
    assert sent(executor)[4:] == list("acd")


async def test_another_tasks_success_does_not_hide_one_that_failed_for_good(world):
    await world.job(overlap="allow")
    executor = await world.native(auto=False)
    failed = [await world.trigger() for _ in range(2)]
    for run_id in failed:
        await executor.finish(run_id, "failed")
    assert await world.incidents() == [("failed", "job")]
    await world.jump(5)
    await executor.finish(await world.trigger())
    for run_id in failed:
        assert await world.incidents() == [("failed", "job")]
        again = (await world.call("POST", f"runs/{run_id}/rerun"))["runs"][0]["id"]
        await world.settle()
        await executor.finish(again)
    assert await world.incidents() == []


async def test_a_result_is_awaited_through_a_timer_and_a_retry(sqlite_world):
    world = sqlite_world
    await world.job(retries=1, retry_delay=0)
    executor = await world.native(auto=False)
    run_id = await world.trigger(after=1)
    waiting = asyncio.create_task(world.call("GET", f"runs/{run_id}/result", wait=60))
    await world.jump(2)
    await executor.finish(run_id, "failed")
    assert not waiting.done()
    assert (await world.call("GET", f"runs/{run_id}/result"))["counts"] == {"running": 1}
    await executor.give(executor.got[-1].run, {"total": 3})
    assert [(each["succeeded"], each["value"]) for each in (await waiting)["items"]] == [(True, {"total": 3})]
