"""Which programs' declarations change which jobs."""


def declares(name, every):
    return {"handlers": (name,), "jobs": [{"name": name, "handler": name, "every": every}]}


async def periods(world):
    await world.settle()
    return {job["name"]: job["every"] for job in (await world.call("GET", "jobs"))["items"]}


async def test_a_program_that_is_down_keeps_its_jobs_while_another_is_deployed(sqlite_world):
    world = sqlite_world
    for program in [await world.native(name, **declares(name, "1h")) for name in "ab"]:
        await program.leave()
    await world.native("b", **declares("b", "2h"))
    assert await periods(world) == {"a": "1h", "b": "2h"}


async def test_an_edit_lasts_until_the_code_changes_that_job(sqlite_world):
    world, same = sqlite_world, declares("a", "5m")
    first = await world.native(**same)
    await world.call("PUT", "apps/shop/jobs/a", {"handler": "a", "every": "1h"})
    await first.leave()
    await world.jump(1)
    await (await world.native(**same)).leave()
    await world.jump(2)
    await world.native(handlers=("a", "b"), jobs=same["jobs"] + declares("b", "1d")["jobs"])
    assert await periods(world) == {"a": "1h", "b": "1d"}
    await world.jump(3)
    await world.native(**declares("a", "6m"))
    assert (await periods(world))["a"] == "6m"
