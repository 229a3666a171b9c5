"""Due times become runs: on time, never early, and on record when they cannot run."""

import pytest

from tests.support.databases import sql
from tickwheel.engine.planning import misfire, scan


async def test_a_run_is_written_ahead_and_sent_at_its_millisecond(world):
    executor = await world.native()
    await world.job(every="1500ms", params="region=cn")
    ahead = (await world.call("GET", "runs", state="scheduled"))["items"]
    assert sorted(world.seconds(run["due_at"]) for run in ahead) == [1.5, 3, 4.5]
    assert {run["executor"] for run in ahead} == {executor.id}

    await world.go(1.499)
    assert executor.got == []
    await world.jump(1.5)
    assert [(order.job, order.params, order.attempt) for order in executor.got] == [("job", "region=cn", 1)]
    (run,) = await world.runs()
    assert (run["state"], run["lateness_ms"], run["count"]) == ("succeeded", 0, 1)


async def test_a_cron_job_fires_in_its_own_zone(world):
    executor = await world.native()
    await world.job(cron="2,4 0 8 * * ?", zone="asia/shanghai")
    await world.go(5)
    assert executor.dues() == [2, 4]
    job = await world.call("GET", "apps/shop/jobs/job")
    assert job["next_due_at"] == "2030-01-02T08:00:02+08:00"


async def test_lateness_is_measured_and_shown(world):
    await world.native()
    await world.job(every="1s")
    await world.jump(1.25)
    assert [run["lateness_ms"] for run in await world.runs()] == [250]
    assert 'tickwheel_lateness_seconds_bucket{le="0.25"} 1.0' in await world.call("GET", "/metrics")


async def test_the_scan_pages_until_nothing_is_due_and_serves_every_app(world, monkeypatch):
    monkeypatch.setattr(scan, "PAGE", 8)
    await world.app("small")
    big, small = await world.native(), await world.native(app="small")
    jobs = [{"app": "shop", "name": f"j{i}", "every": 10, "handler": "work"} for i in range(50)]
    await world.call("POST", "apply", {"jobs": [*jobs, {**jobs[0], "app": "small"}]})
    await world.jump(6)
    await world.go(10, step=10)
    assert sorted(order.job for order in big.got) == sorted(job["name"] for job in jobs)
    assert small.dues() == [10]


async def outage(world, until, **job):
    executor = await world.native()
    await world.job(**job)
    await world.crash()
    world.set_clock(until)
    await world.start()
    await executor.connect()
    await world.settle()
    return executor


async def test_a_long_outage_is_one_missed_record_and_what_is_within_grace_runs(world):
    executor = await outage(world, 86_400.5, every="1s")
    assert executor.dues() == [86_396, 86_397, 86_398, 86_399, 86_400]
    missed = [run for run in await world.runs() if run["state"] == "missed"]
    assert [run["count"] for run in missed] == [1, 1, 1, 1, 1, 86_390]
    assert (world.seconds(missed[-1]["due_at"]), world.seconds(missed[-1]["last_due_at"])) == (6, 86_395)
    assert {run["reason"] for run in missed} == {"misfire"}


@pytest.mark.parametrize(("late", "ran"), [(86_399, [3600]), (86_401, [])])
async def test_a_weekly_job_has_a_day_of_grace(world, late, ran):
    executor = await outage(world, 3600 + late, cron="0 1 * * TUE")
    assert executor.dues() == ran
    assert [state for _, state, _ in await world.record()] == ["succeeded" if ran else "missed"]


async def test_fire_once_runs_the_latest_missed_time(world):
    executor = await outage(world, 58, every="5s", grace="1s", misfire="fire_once")
    assert executor.dues() == [55]
    assert sum(run["count"] for run in await world.runs() if run["state"] == "missed") == 10


async def test_catch_up_runs_each_in_order_up_to_its_limit_whatever_the_overlap_policy(world, monkeypatch):
    monkeypatch.setattr(misfire, "CATCH_UP_LIMIT", 4)
    executor = await outage(world, 78, every="10s", grace="1s", misfire="catch_up", overlap="skip")
    assert executor.dues() == [40, 50, 60, 70]
    assert [(run["state"], run["count"]) for run in await world.runs()][:2] == [("missed", 3), ("succeeded", 1)]


async def test_a_run_without_an_executor_waits_and_then_fails_saying_why(world):
    await world.native(handlers=["other"])
    await world.job(every="10s", grace="3s")
    await world.go(10, step=5)
    assert await world.record() == [(10, "waiting", "no_executor")]
    await world.jump(13.1)
    (run,) = await world.runs()
    assert (run["state"], run["reason"]) == ("failed", "no_executor")
    assert "has the handler 'work'" in run["message"]


async def test_runs_that_waited_for_an_executor_all_go_when_one_comes(world):
    await world.job(every="1s", grace="1m", queue_limit=2)
    await world.go(6, step=3)
    assert (await world.native()).dues() == [1, 2, 3, 4, 5, 6]


async def test_a_trigger_takes_other_params_and_an_idempotency_key(world):
    executor = await world.native()
    await world.job(params="usual")
    key = {"Idempotency-Key": "order-7"}
    first = await world.act("trigger", body={"params": ""}, headers=key)
    again = await world.act("trigger", body={"params": ""}, headers=key)
    await world.act("trigger", body={"params": "other"}, headers=key, expect=409)
    await world.trigger()
    assert first["runs"][0]["id"] == again["runs"][0]["id"]
    assert [order.params for order in executor.got] == ["", "usual"]


async def test_after_the_clock_steps_back_a_due_time_does_not_fire_again(world):
    executor = await world.native()
    await world.job(every="1s")
    await world.job("other", every="1s")
    await world.go(3)
    await world.act("pause")
    await world.jump(0.5)
    await world.act("resume")
    await world.go(5)
    assert executor.dues("job") == executor.dues("other") == [1, 2, 3, 4, 5]


async def test_a_backlog_within_its_grace_all_runs_however_short_the_overlap_queue(world):
    executor = await world.native()
    await world.job(every="1s", grace="10m", queue_limit=2)
    await world.jump(20)
    assert executor.dues() == list(range(1, 21))


async def test_a_job_that_cannot_be_read_is_on_record_and_stops_no_other(sqlite_world, expected_errors):
    expected_errors.add("job_unreadable")
    world = sqlite_world
    executor = await world.native()
    for name in ("broken", "job"):
        await world.job(name, every="10s")
    sql(world.settings.db, """UPDATE tw_jobs SET spec = '{"route": "from the future"}' WHERE name = 'broken'""")
    await world.jump(6)
    await world.go(10, step=10)
    assert [order.job for order in executor.got] == ["job"]
    assert await world.record("broken") == [(10, "missed", "misfire")]


@pytest.mark.parametrize("leader_knows", [True, False])
async def test_a_pause_just_after_the_clock_steps_forward_leaves_no_due_time_off_the_record(
    sqlite_world, monkeypatch, leader_knows
):
    world = sqlite_world
    await world.native()
    await world.job(every=1)
    await world.go(2.5)
    if leader_knows:  # as soon as it asks the database
        monkeypatch.setattr(world.clock, "sample", lambda *_: world.set_clock(10.5))
    else:
        monkeypatch.setattr(world.node.services.retention.context, "now", lambda: world.start_ms + 10_500)
    await world.act("pause")
    await world.jump(12)
    assert sum(run["count"] for run in await world.runs()) == 10
