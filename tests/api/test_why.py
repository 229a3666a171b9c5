from datetime import UTC, datetime, timedelta

from tickwheel.model.why import SENTENCES, Why


def instant(seconds):
    return (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()


async def why(world, seconds=None, job="job", *facts):
    query = {} if seconds is None else {"at": instant(seconds)}
    answer = await world.call("GET", f"apps/shop/jobs/{job}/why", **query)
    return (answer["code"], *(answer["facts"][name] for name in facts)) if facts else answer["code"]


def test_every_code_has_a_sentence():
    assert SENTENCES.keys() == set(Why)


async def test_each_due_time_of_a_jobs_life_is_explained(world):
    native = await world.native(auto=False)
    await world.job(every="10s", overlap="skip")
    assert await why(world, None, "job", "at") == ("not_yet", "2030-01-01T00:00:10Z")
    await world.go(21, step=10)
    first = native.got[0].run
    assert await why(world, 10) == "running"
    assert await why(world, None, "job", "other_run") == ("overlap", first)
    await native.finish(first)
    await world.act("pause")
    answer = await world.call("GET", "apps/shop/jobs/job/why")
    assert answer["sentence"] == "It was paused by the administrator's token at 2030-01-01 00:00:21+00:00."
    await world.jump(35)
    await world.act("resume")
    await native.leave()
    await world.stop()
    world.set_clock(95)
    await world.start()
    assert await why(world) == "waiting_for_executor"
    await world.jump(101)
    await world.job(every="1h")

    assert await why(world, -10) == "did_not_exist"
    assert await why(world, 10, "job", "run", "state") == ("ran", first, "succeeded")
    assert await why(world, 15, "job", "next_due_at") == ("not_due", "2030-01-01T00:00:20Z")
    assert await why(world, 20, "job", "other_run") == ("overlap", first)
    assert await why(world, 30) == "paused"
    assert await why(world, 70, "job", "until", "count") == ("scheduler_down", "2030-01-01T00:01:35Z", 4)
    assert await why(world, 90, "job", "handler") == ("no_executor", "work")
    assert await why(world, 3600) == "not_yet"


async def test_days_off_and_holds_are_named(sqlite_world):
    world = sqlite_world
    blackout = {"start": "2030-01-03T00:00:00Z", "end": "2030-01-04T00:00:00Z"}
    calendars = [{"name": "us", "country": "US", "blackouts": [blackout]}]
    await world.call("POST", "apply", {"calendars": calendars})
    await world.job(cron="1 0 * * *", calendar="us")
    await world.job("monthly", cron="1 0 * * *", calendar="us", working_day="last")
    await world.go(60, step=60)
    assert await why(world, None, "job", "holiday", "day") == ("holiday", "New Year's Day", "2030-01-01")
    assert await why(world, 60 + 2 * 86400) == "blackout"
    assert await why(world, 60 + 4 * 86400) == "day_off"
    assert await why(world, 60 + 86400, "monthly", "next_due_at") == ("other_working_day", "2030-01-31T00:01:00Z")

    await world.job("often", every="1m")
    await world.call("POST", "apps/shop/hold", {"start": instant(100)})
    await world.jump(200)
    assert await why(world, None, "often") == "held"
    await world.call("POST", "apps/shop/start")
    assert await why(world, 120, "often") == "held"
    assert await why(world, 90, "often") == "not_due"


async def test_a_join_names_the_parent_that_it_waits_for(sqlite_world):
    world = sqlite_world
    native = await world.native(auto=False)
    await world.job("a", every="10s")
    await world.job("b", every="10s")
    await world.job("join", depends_on=["a", "b"])
    assert await why(world, None, "join") == "no_parent_ran"
    await world.go(10, step=10)
    runs = {order.job: order.run for order in native.got}
    await native.finish(runs["a"])
    assert await why(world, None, "join", "parents") == ("waiting_for_parent", "shop/b")
    await native.finish(runs["b"], "failed")
    assert await why(world, 10, "join", "parent") == ("parent_failed", "shop/b")


async def test_a_time_is_found_without_its_jitter_and_a_job_made_paused_names_its_maker(sqlite_world):
    world = sqlite_world
    await world.job(cron="0 2 * * *", jitter="1h")
    due = (await world.call("GET", "apps/shop/jobs/job"))["next_due_at"]
    assert await why(world, 7200, "job", "at") == ("not_yet", due)
    await world.job("off", every="1s", paused=True)
    await world.jump(5)
    await world.act("resume", "off")
    assert await why(world, 3, "off", "by") == ("paused", "the administrator's token")
    await world.job("manual")
    assert await why(world, None, "manual") == "manual"
    await world.call("GET", "apps/shop/jobs/job/why", at="2030-01-01T00:00:00", expect=422)
    await world.call("GET", "apps/shop/jobs/job/why", at="9999-01-01T00:00:00Z", expect=422)


async def test_totals_are_by_hour_or_day_and_of_the_callers_apps(world):
    await world.app("other")
    await world.native()
    await world.native(app="other")
    await world.job()
    await world.job(app="other")
    await world.trigger()
    await world.trigger(app="other")
    await world.jump(7200)
    await world.trigger()

    async def succeeded(**query):
        return [total["counts"].get("succeeded", 0) for total in (await world.call("GET", "totals", **query))["items"]]

    assert await succeeded() == [0] * 21 + [2, 0, 1]
    assert await succeeded(by="day") == [0] * 29 + [3]
    assert await succeeded(start=instant(0), end=instant(3600), token="shop-token") == [1, 0]
    await world.call("GET", "totals", app="other", token="shop-token", expect=403)
    await world.call("GET", "totals", start="2000-01-01T00:00:00Z", expect=422)
