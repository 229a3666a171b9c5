"""Fixed delays, single times, bounds, jitter, calendars, backfills, held apps and an app's limit."""

import pytest

CHINA = {"name": "china", "country": "cn"}


async def preview(world, count, after, calendar=CHINA, **fields):
    await world.call("POST", "apply", {"calendars": [calendar]})
    asked = {
        "cron": "0 9 * * *",
        "zone": "Asia/Shanghai",
        "calendar": calendar["name"],
        "after": f"{after}T00:00:00+08:00",
    }
    return [
        time[5:16]
        for time in (await world.call("POST", "schedules/preview", asked | fields | {"count": count}))["times"]
    ]


@pytest.mark.parametrize(
    ("fields", "after", "expected"),
    [
        ({}, "2026-09-30", ["09-30", "10-08", "10-09", "10-10", "10-12"]),  # the 10th is a Saturday that is worked
        ({"working_day": 1}, "2026-09-01", ["09-01", "10-08", "11-02", "12-01", "01-04"]),
        ({"working_day": 3}, "2026-10-01", ["10-10", "11-04"]),
        ({"working_day": "last"}, "2026-01-01", ["01-30", "02-28", "03-31"]),
        ({"cron": "0 9 1,2,20 * *", "on_holiday": "next_working_day"}, "2026-09-10", ["09-20", "10-08", "10-20"]),
    ],
)
async def test_working_days_in_china(sqlite_world, fields, after, expected):
    assert await preview(sqlite_world, len(expected), after, **fields) == [f"{day}T09:00" for day in expected]


async def test_a_calendar_of_ones_own(sqlite_world):
    own = {
        "name": "own",
        "weekend": ["Fri", "sat"],
        "holidays": ["2030-1-7..2030-01-08"],
        "working_days": ["2030-01-05"],
        "blackouts": [{"start": "2030-01-09T08:00:00+08:00", "end": "2030-01-09T10:00:00+08:00"}],
    }
    times = await preview(sqlite_world, 4, "2030-01-03", own)
    assert [time[:5] for time in times] == ["01-03", "01-05", "01-06", "01-10"]


async def test_a_year_that_is_not_announced_is_flagged_and_skipped_until_the_user_completes_it(world):
    executor = await world.native()
    applied = await world.call("POST", "apply", {"calendars": [CHINA]})
    assert "2030" in applied["warnings"][0]
    await world.job(every="1s", calendar="china")
    await world.go(1)
    for at, holidays in ((2, []), (3, ["2030-01-01"])):
        days = {"holidays": holidays} if holidays else {"working_days": ["2030-01-01"]}
        assert not (await world.call("POST", "apply", {"calendars": [{**CHINA, "known_years": [2030], **days}]}))[
            "warnings"
        ]
        await world.go(at)
    assert await world.record() == [
        (1, "skipped", "calendar_unknown"),
        (2, "succeeded", None),
        (3, "skipped", "calendar"),
    ]
    await world.trigger()
    assert len(executor.got) == 2
    await world.call("DELETE", "calendars/china", expect=409)
    exported = await world.call("GET", "export")
    assert (await world.call("POST", "apply", exported))["changes"] == []


async def test_a_fixed_delay_counts_from_every_kind_of_ending_and_outlives_a_crash(world):
    executor = await world.native(auto=False)
    await world.job(fixed_delay="10s")
    await world.jump(20)
    await world.job(fixed_delay="10s", params="an edit starts no second chain")
    await executor.finish(executor.got[0].run, "failed")
    assert world.seconds((await world.call("GET", "apps/shop/jobs/job"))["next_due_at"]) == 30
    await world.go(30, step=10)
    await world.crash()
    world.set_clock(33)
    await world.start()
    await executor.connect()
    await executor.finish(executor.got[1].run, "killed")
    await world.jump(100)  # the next, at 43, is missed, which is an ending too
    await world.go(110, step=10)
    assert executor.dues() == [0.5, 30, 110]


async def test_a_fixed_delay_that_has_finished_stays_so_when_its_job_gains_or_loses_a_child(world):
    executor = await world.native()
    await world.job(fixed_delay="1h", end_at="2030-01-01T00:30:00Z")
    await world.go(2)
    await world.job("child", depends_on=["job"])
    await world.go(4)
    await world.call("DELETE", "apps/shop/jobs/child")
    await world.go(6)
    assert executor.dues() == [0.5]


async def test_a_single_time_and_a_bounded_stretch(world):
    executor = await world.native()
    await world.job("once", at="2030-01-01T08:00:02.5+08:00")
    await world.job(every="2s", start_at="2030-01-01T00:00:03Z", end_at="2030-01-01T00:00:07Z")
    await world.go(10, step=2)
    assert (executor.dues("once"), executor.dues("job")) == ([2.5], [3, 5, 7])
    assert len((await world.call("GET", "jobs", state="finished"))["items"]) == 2


async def test_jitter_is_stable_differs_between_jobs_and_previews_truly(sqlite_world):
    world, timing = sqlite_world, {"every": "10s", "jitter": "4s", "start_at": "2030-01-01T00:00:10Z"}
    executor = await world.native()
    for name in "ab":
        await world.job(name, **timing)
    await world.go(25, step=5)
    times = (
        await world.call(
            "POST", "schedules/preview", {**timing, "app": "shop", "job": "a", "after": "2030-01-01T00:00:00Z"}
        )
    )["times"]
    assert executor.dues("a") == [world.seconds(time) for time in times[:2]] != executor.dues("b")
    assert 10 < executor.dues("a")[0] < 14


async def test_a_backfill_keeps_its_due_times_and_pace_through_a_crash(world):
    executor = await world.native()
    await world.job(cron="0 12 * * *")
    asked = {"start": "2029-12-28T12:00:00Z", "end": "2030-06-01T00:00:00Z", "pace": "2s"}
    assert await world.act("backfill", body=asked) == {"fires": 4}
    await world.jump(2.5)
    assert len(executor.got) == 2
    await world.crash()
    world.set_clock(5000)
    await world.start()
    await executor.connect()
    await world.settle()
    assert len(executor.got) == 3
    await world.jump(5002)
    assert [due / 86_400 for due in executor.dues()] == [-3.5, -2.5, -1.5, -0.5]
    await world.job(every="1s")
    assert "limit" in (await world.act("backfill", body=asked, expect=422))["detail"]


async def test_a_missed_record_can_be_backfilled(world):
    executor = await world.native()
    await world.job(every="10s", grace="1s")
    await world.jump(35)
    (missed,) = await world.runs()
    assert await world.call("POST", f"runs/{missed['id']}/backfill") == {"fires": 3}
    await world.go(38)
    assert executor.dues() == [10, 20, 30]


async def test_a_held_app_fires_nothing_and_starts_from_the_given_instant(world):
    executor = await world.native()
    await world.job(every="1s")
    await world.call("POST", "apps/shop/hold", {"start": "2030-01-01T00:00:03Z"})
    await world.go(9, step=3)
    await world.act("trigger", expect=409)
    assert [job["state"] for job in (await world.call("GET", "jobs", state="held"))["items"]] == ["held"]
    await world.call("POST", "apps/shop/start", {"start": "2030-01-01T00:00:07Z"})
    await world.go(10)
    assert executor.dues() == [1, 2, 7, 8, 9, 10]
    assert len(await world.runs()) == 6


async def test_an_apps_limit_holds_runs_back_without_using_up_their_grace_also_through_a_crash(world):
    await world.app("shop", max_concurrent=2)
    executor = await world.native(auto=False)
    await world.job(shards=4)
    await world.trigger()
    await world.crash()
    await world.start()
    await executor.connect()
    await world.jump(5000)
    assert [run[1:] for run in await world.record()][2:] == [("waiting", "app_limit")] * 2
    await executor.finish(executor.got[0].run)
    assert (len(executor.got), len(executor.held)) == (3, 2)


async def test_waiting_for_an_executors_room_does_not_use_up_the_default_grace(world):
    executor = await world.native(auto=False, size=1)
    await world.job(shards=2)
    await world.trigger()
    await world.jump(5000)
    await executor.finish(executor.got[0].run)
    assert len(executor.got) == 2


async def test_a_drained_executor_gets_nothing_but_a_chosen_one_gets_its_trigger(world):
    a, b = await world.native("a"), await world.native("b")
    await world.job(route="first")
    await world.trigger(executor=b.id)
    await world.call("POST", "apps/shop/drain", {"executor": a.id})
    await a.connect()
    await world.trigger()
    await world.call("POST", "apps/shop/drain", {"executor": a.id, "drained": False})
    await world.trigger()
    assert (len(a.got), len(b.got)) == (1, 2)


async def test_a_crash_just_before_a_holiday_fire_does_not_run_it(sqlite_world):
    world = sqlite_world
    executor = await world.native()
    await world.call("POST", "apply", {"calendars": [{"name": "own", "holidays": ["2030-01-01"]}]})
    await world.job(cron="3 0 0 * * ?", calendar="own")
    await world.go(2.9)
    await world.crash()
    world.set_clock(4)
    await world.start()
    await executor.connect()
    await world.settle()
    assert await world.record() == [(3, "skipped", "calendar")]


async def test_a_backfill_that_is_behind_goes_on_after_its_next_fire_is_killed(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await world.job(cron="0 12 * * *")
    await world.act("backfill", body={"start": "2029-12-28T12:00:00Z", "end": "2030-01-01T00:00:00Z", "pace": "2s"})
    ids = [run["id"] for run in await world.runs()]
    await world.jump(100)
    await executor.finish(ids[0])
    await executor.finish(ids[1])
    await world.kill(ids[2])
    await world.go(105)
    assert await world.outcome(ids[3]) == ("running", None)


async def test_a_backfill_waits_while_its_app_is_held(sqlite_world):
    world = sqlite_world
    executor = await world.native()
    await world.job(cron="0 12 * * *")
    await world.act("backfill", body={"start": "2029-12-29T12:00:00Z", "end": "2030-01-01T00:00:00Z"})
    await world.call("POST", "apps/shop/hold", {})
    await world.go(4)
    assert len(executor.got) == 1
    await world.call("POST", "apps/shop/start", {})
    await world.go(7)
    assert len(executor.got) == 3
