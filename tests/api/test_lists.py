"""Filters and cursors."""

from tickwheel.store.definitions import census


async def everything(world, path, **filters):
    items, cursor = [], ""
    while cursor is not None:
        page = await world.call("GET", path, limit=2, cursor=cursor, **filters)
        items, cursor = items + page["items"], page["next_cursor"]
    return items


async def test_runs_are_filtered_and_paged_without_gaps_or_repeats(world):
    await world.app("other")
    await world.native()
    await world.job(shards=3)
    await world.job("stuck", handler="nobody", shards=2)
    await world.job(app="other", shards=2)
    for job, app in (("job", "shop"), ("stuck", "shop"), ("job", "other"), ("job", "shop")):
        await world.trigger(job, app)
    runs = await everything(world, "runs")
    assert [run["id"] for run in runs] == sorted({run["id"] for run in runs}, reverse=True)
    assert len(runs) == 10
    for app in (None, "shop"):
        for job in (None, "job"):
            for state in (None, "succeeded", "waiting"):
                filters = {key: value for key, value in {"app": app, "job": job, "state": state}.items() if value}
                expected = [run for run in runs if filters.items() <= run.items()]
                assert await everything(world, "runs", **filters) == expected


async def test_jobs_are_filtered_by_state(world):
    kinds = {
        "active": {"every": "1h"},
        "paused": {"every": "1h", "paused": True},
        "manual": {},
        "finished": {"cron": "0 0 0 1 1 ? 2020"},
    }
    for name, fields in kinds.items():
        await world.job(name, **fields)
    assert [(job["name"], job["state"]) for job in await everything(world, "jobs")] == [(name, name) for name in kinds]
    for name in kinds:
        assert [job["name"] for job in await everything(world, "jobs", state=name)] == [name]


async def test_a_bad_filter_is_named(sqlite_world):
    for name, value in (("limit", 1001), ("state", "done"), ("cursor", "x")):
        assert (await sqlite_world.call("GET", "runs", expect=422, **{name: value}))["detail"].startswith(name)


async def test_a_preview_gives_times_in_the_schedules_zone(sqlite_world):
    asked = {"cron": "30 2 * * *", "zone": "Europe/Berlin", "after": "2030-03-30T00:00:00Z", "count": 3}
    assert await sqlite_world.call("POST", "schedules/preview", asked) == {
        "times": ["2030-03-30T02:30:00+01:00", "2030-03-31T03:00:00+02:00", "2030-04-01T02:30:00+02:00"]
    }
    for after in ("0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00"):
        detail = await sqlite_world.call("POST", "schedules/preview", {"every": "1d", "after": after}, expect=422)
        assert detail["detail"].startswith("after")


async def test_the_counts_of_jobs_follow_every_kind_of_edit(world):
    async def counts():
        app, calendars = await world.call("GET", "apps/shop"), await world.call("GET", "calendars")
        async with world.node.engine.db.read() as tx:
            unpaused = await census.unpaused_by_handler(tx)
        return app["jobs"], calendars["items"][0]["jobs"], unpaused[app["id"]]

    await world.call("POST", "apply", {"calendars": [{"name": "office"}]})
    await world.job("a", handler="work")
    await world.job("b", handler="work", every="1h", calendar="office")
    await world.job("c", handler="Work", paused=True)
    assert await counts() == (3, 1, {"work": 2})
    await world.job("b", handler=None, script={"language": "shell", "source": "true"})
    await world.call("POST", "apps/shop/jobs/c/resume")
    assert await counts() == (3, 0, {"work": 1, "Work": 1, "script:shell": 1})
    await world.call("DELETE", "apps/shop/jobs/a", expect=204)
    await world.call("POST", "apps/shop/jobs/b/pause")
    assert await counts() == (2, 0, {"Work": 1})
