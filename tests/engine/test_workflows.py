"""Jobs that follow other jobs."""

import pytest
from pydantic import TypeAdapter

from tests.support.waiting import until
from tickwheel.model.documents import Step


async def define(world, **jobs):
    entries = [{"app": "shop", "name": name, "handler": "work", **fields} for name, fields in jobs.items()]
    answer = await world.call("POST", "apply", {"jobs": entries})
    await world.settle()
    return answer


async def finish(executor, job, outcome="succeeded", message=None, **match):
    (run,) = (
        order.run
        for order in executor.got
        if order.job == job and order.run in executor.held and all(getattr(order, k) == v for k, v in match.items())
    )
    await executor.finish(run, outcome, message)
    return run


def started(executor):
    return [order.job for order in executor.got]


DIAMOND = {"a": {}, "b": {"depends_on": "a"}, "c": {"depends_on": ["a"]}, "d": {"depends_on": ["b", "shop/c"]}}


async def test_a_join_starts_once_after_all_its_parents_and_sees_their_messages(world):
    executor = await world.native(auto=False)
    await define(world, **DIAMOND)
    await world.trigger("a")
    await world.jump(2)
    await finish(executor, "a")
    await finish(executor, "b", message="left")
    assert sorted(started(executor)) == ["a", "b", "c"]
    await finish(executor, "c", message="right")
    join = executor.got[-1]
    assert (join.job, join.parents, world.seconds(join.due_at)) == ("d", {"b": "left", "c": "right"}, 0.5)
    steps = (await world.call("GET", f"runs/{join.run}/workflow"))["items"]
    assert [(step["job"], len(step["runs"])) for step in steps] == [("a", 1), ("b", 1), ("c", 1), ("d", 1)]


async def test_parents_that_end_in_one_commit_start_their_join_once(world):
    executor = await world.native()
    await define(world, **DIAMOND)
    await world.trigger("a")
    assert sorted(started(executor)) == ["a", "b", "c", "d"]


async def test_a_join_never_pairs_different_root_fires(world):
    executor = await world.native(auto=False)
    loose = {"every": "1s", "overlap": "allow"}
    await define(world, b=loose, c=loose, d={"depends_on": ["b", "c"]})
    await world.go(2)
    await finish(executor, "b", due_at=world.start_ms + 1000)
    await finish(executor, "c", due_at=world.start_ms + 2000)
    assert executor.dues("d") == []
    await finish(executor, "b", due_at=world.start_ms + 2000)
    assert executor.dues("d") == [2]


async def test_a_sharded_parent_counts_once_after_its_retries_also_across_apps_and_a_crash(world):
    await world.app("reports")
    shop, reports = await world.native(auto=False), await world.native(app="reports")
    await world.job("split", shards=3, retries=1, retry_delay=0)
    await world.job("report", "reports", depends_on="shop/split")
    await world.trigger("split")
    await finish(shop, "split", message="0", shard_index=0)
    await finish(shop, "split", "failed", "broken", shard_index=1)
    await world.crash()
    await world.start()
    await shop.connect()
    await reports.connect()
    await finish(shop, "split", message="2", shard_index=2)
    assert reports.got == []
    await finish(shop, "split", message="1", shard_index=1)
    assert [order.parents for order in reports.got] == [{"shop/split": "0\n1\n2"}]


@pytest.mark.parametrize(
    ("mode", "state", "outcomes", "expected"),
    [
        ("all", "succeeded", ("succeeded", "failed"), [("skipped", "parent_failed")]),
        ("all", "ended", ("succeeded", "failed"), [("running", None)]),
        ("all", "failed", ("succeeded", "failed"), [("skipped", "parent_succeeded")]),
        ("any", "succeeded", ("failed", "succeeded"), [("running", None)]),
        ("any", "succeeded", ("succeeded", "succeeded"), [("running", None)]),
        ("any", "failed", ("succeeded", "succeeded"), [("skipped", "parent_succeeded")]),
        ("each", "succeeded", ("succeeded", "succeeded"), [("running", None), ("waiting", "overlap")]),
    ],
)
async def test_modes_and_states(sqlite_world, mode, state, outcomes, expected):
    world = sqlite_world
    executor = await world.native(auto=False)
    await define(world, **{**DIAMOND, "d": {**DIAMOND["d"], "depends_mode": mode, "depends_state": state}})
    await world.trigger("a")
    await finish(executor, "a")
    for job, outcome in zip("bc", outcomes, strict=True):
        await finish(executor, job, outcome)
    assert [run[1:] for run in await world.record("d")] == expected


async def test_children_that_follow_each_parent_are_shown_and_resumed_with_their_workflow(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    each = {"depends_on": ["b", "c"], "depends_mode": "each"}
    await define(world, **{**DIAMOND, "d": each}, e={"depends_on": "d"})
    root = await world.trigger("a")
    for job in "abc":
        await finish(executor, job)
    failed = await finish(executor, "d", "failed")
    await finish(executor, "d")
    last = await finish(executor, "e")
    await world.trigger("d")  # a workflow of its own, with the same due time

    for run_id in (root, failed, last):
        steps = TypeAdapter(list[Step]).validate_python((await world.call("GET", f"runs/{run_id}/workflow"))["items"])
        states = {step.job: sorted(run.state for run in step.deciding_runs()) for step in steps}
        assert states == {job: ["succeeded"] for job in "abc"} | {
            "d": ["failed", "succeeded"],
            "e": ["skipped", "succeeded"],
        }
    [again] = (await world.call("POST", f"runs/{root}/resume"))["runs"]
    assert (again["job"], again["attempt"]) == ("d", 2)


async def test_a_failed_workflow_is_resumed_from_the_failed_shard(world):
    executor = await world.native(auto=False)
    cleanup = {"depends_on": "c", "depends_state": "ended"}
    await define(world, a={}, b={"depends_on": "a", "shards": 2}, c={"depends_on": "b"}, cleanup=cleanup)
    root = await world.trigger("a")
    await finish(executor, "a")
    await finish(executor, "b", shard_index=0)
    await finish(executor, "b", "failed", shard_index=1)
    assert await world.record("c") == [(0.5, "skipped", "parent_failed")]

    await world.jump(5000)
    (again,) = (await world.call("POST", f"runs/{root}/resume"))["runs"]
    await world.settle()
    assert (again["job"], again["shard_index"], again["attempt"]) == ("b", 1, 2)
    await world.call("POST", f"runs/{again['id']}/rerun", expect=409)
    await finish(executor, "b")
    await finish(executor, "c")
    assert started(executor) == ["a", "b", "b", "cleanup", "b", "c"]
    await world.call("POST", f"runs/{root}/resume", expect=409)


async def test_a_paused_child_is_skipped_unless_it_says_otherwise(world):
    executor = await world.native()
    paused = {"depends_on": "a", "paused": True}
    await define(world, a={}, b=paused, c={**paused, "depends_while_paused": True}, d={"depends_on": "b"})
    await world.trigger("a")
    assert started(executor) == ["a", "c"]
    assert [(await world.record(job))[0][2] for job in "bd"] == ["paused", "parent_skipped"]


async def test_a_child_that_is_added_later_follows_a_parent_that_is_in_memory(world):
    executor = await world.native()
    await world.job("a", every="1s")
    await world.go(1)
    await world.job("b", depends_on="a")
    await world.go(2)
    await until(lambda: executor.dues("b") == [2])


async def test_an_unsound_graph_is_refused(sqlite_world):
    world = sqlite_world
    await define(world, **DIAMOND)
    for jobs, says in (
        ({"name": "a", "depends_on": "d"}, "shop/d -> shop/a"),
        ({"name": "e", "depends_on": "e"}, "shop/e -> shop/e"),
        ({"name": "e", "depends_on": "other/x"}, "there is no job other/x"),
    ):
        refusal = await world.call("POST", "apply", {"jobs": [{"app": "shop", "handler": "work", **jobs}]}, expect=422)
        assert says in refusal["detail"]
    assert "shop/d depends on shop/b" in (await world.call("DELETE", "apps/shop/jobs/b", expect=409))["detail"]
    (warning,) = (await define(world, x={"every": "1h"}, y={"every": "7m"}, z={"depends_on": ["x", "y"]}))["warnings"]
    assert "shop/z" in warning


async def test_a_hold_lets_a_workflow_that_has_begun_finish(sqlite_world):
    executor = await sqlite_world.native(auto=False)
    await define(sqlite_world, a={}, b={"depends_on": "a"})
    await sqlite_world.trigger("a")
    await sqlite_world.jump(1)
    await sqlite_world.call("POST", "apps/shop/hold")
    await finish(executor, "a")
    assert started(executor) == ["a", "b"]


async def test_a_wide_join_starts_once(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    parents = {f"p{number}": {"at": "2030-01-01T00:00:01Z"} for number in range(600)}
    await define(world, **parents, join={"depends_on": list(parents)})
    await world.go(1)
    await executor.report(results=[[order.run, "succeeded", 0, 0, None] for order in executor.got])
    await world.settle()
    assert executor.dues("join") == [1]


async def test_children_follow_a_parent_that_was_missed_in_an_outage(sqlite_world):
    world = sqlite_world
    await world.native()
    rescue = {"depends_on": "a", "depends_state": "failed"}
    await define(world, a={"every": "1m", "grace": "1s"}, b={"depends_on": "a"}, rescue=rescue)
    await world.jump(90)
    assert await world.record("b") == [(60, "skipped", "parent_failed")]
    assert await world.record("rescue") == [(60, "succeeded", None)]


async def test_a_step_that_was_held_back_keeps_all_its_retries(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await define(world, a={}, b={"depends_on": "a", "retries": 1, "retry_delay": 0})
    root = await world.trigger("a")
    await finish(executor, "a", "failed")
    await world.call("POST", f"runs/{root}/resume")
    await world.settle()
    await finish(executor, "a")
    await finish(executor, "b", "failed")
    await finish(executor, "b", "failed")
    assert started(executor) == ["a", "a", "b", "b"]


async def test_a_step_that_is_skipped_for_a_pause_has_not_failed(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False)
    await define(world, a={}, b={"depends_on": "a"}, undo={"depends_on": "b", "depends_state": "failed"})
    root = await world.trigger("a")
    await finish(executor, "a", "failed")
    await world.act("pause", "b")
    await world.call("POST", f"runs/{root}/rerun")
    await world.settle()
    await finish(executor, "a")
    assert started(executor) == ["a", "a"]


async def test_a_parent_that_a_pause_cut_short_has_not_failed_but_one_whose_retry_it_skipped_has(sqlite_world):
    world = sqlite_world
    executor = await world.native(auto=False, size=2)
    failed = {"depends_state": "failed"}
    await define(world, a={"cron": "1 0 0 * * ?", "retries": 1}, b={"cron": "2 0 0 * * ?", "shards": 2})
    await define(world, undo_a={"depends_on": "a", **failed}, undo_b={"depends_on": "b", **failed})
    await world.go(2)
    await world.act("pause", "b")
    await finish(executor, "a", "failed")
    await world.act("pause", "a")
    await finish(executor, "b")
    assert started(executor) == ["a", "b", "undo_a"]


async def test_each_follows_every_parent_whatever_its_name_and_only_once(world):
    executor = await world.native()
    parents = {name: {"at": "2030-01-01T00:00:01Z"} for name in ("load-jxcxb", "load-uhnnp")}
    await define(world, **parents, child={"depends_on": list(parents), "depends_mode": "each"})
    await world.go(1)
    await world.call("POST", f"runs/{executor.got[0].run}/rerun")
    await world.settle()
    assert sorted(name for order in executor.got if order.job == "child" for name in order.parents) == sorted(parents)
