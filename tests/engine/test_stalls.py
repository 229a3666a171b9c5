"""No workflow, note, row or error stops another app, and a node that cannot fire an app says so."""

import asyncio
from types import SimpleNamespace

import asyncpg
import pytest
from sqlalchemy import make_url

from tests.support.databases import sql
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.support.world import World
from tickwheel.engine.app import admission, requests
from tickwheel.errors import Unavailable
from tickwheel.service.runs.leader_calls import LeaderCalls
from tickwheel.store.runs import ledger


async def with_a_neighbour(world):
    """Returns the executor of another app, which has a job that fires every second."""
    await world.app("other")
    neighbour = await world.native(app="other")
    await world.job(app="other", every="1s")
    return neighbour


@pytest.fixture
def requests_go_by_note():
    """As those do that come to a node other than the leader."""
    ask = LeaderCalls.ask

    def ask_as_another_node(calls, *arguments):
        calls.host = SimpleNamespace(serving=lambda app_id: None, tasks=calls.host.tasks, wake=calls.host.wake)
        return ask(calls, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LeaderCalls, "ask", ask_as_another_node)
        yield


async def is_ready(world):
    async with world.http.get(f"{world.url}/readyz") as response:
        return response.status == 200


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
async def test_the_round_trips_for_children_do_not_grow_with_their_number(request, kind, expected_errors):
    url = make_url(request.getfixturevalue(kind).new_database())
    proxy = await asyncio.to_thread(Proxy, url.port)  # it runs a loop of its own
    request.addfinalizer(proxy.__exit__)
    async with World(url.set(port=proxy.port).render_as_string()) as world:
        executor = await world.native(auto=False)
        parents = [{"name": f"p{n}", "at": "2030-01-01T00:00:01Z"} for n in range(1000)]
        children = [{"name": f"c{n}", "depends_on": f"p{n}"} for n in range(1000)]
        await world.call(
            "POST", "apply", {"jobs": [{"app": "shop", "handler": "work", **job} for job in parents + children]}
        )
        await world.go(1)
        before = proxy.round_trips
        await executor.report(results=[[order.run, "succeeded", 0, 0, None] for order in executor.got])
        await until(lambda: len(executor.got) == 2000)
        # The heartbeat's are among them, but even a slow machine does not make one for each child.
        assert proxy.round_trips - before < 1000


async def test_a_note_that_cannot_be_read_is_set_aside_and_kept(world, expected_errors):
    expected_errors.add("note_set_aside")
    executor = await world.native()
    await world.job(every="1s")
    sql(world.settings.db, """INSERT INTO tw_notes (app_id, request, body) VALUES (1, 0, '{"type": "teleport"}')""")
    await world.trigger()
    await world.restart(1.5, executor)
    assert executor.dues() == [0.5, 1]
    assert await world.incidents() == [("set_aside", None)]
    assert any("teleport" in text for text in await world.problems())
    await world.call("POST", "apps/shop/drop")
    assert (await world.incidents(), sql(world.settings.db, "SELECT * FROM tw_notes")) == ([], [])


@pytest.mark.usefixtures("requests_go_by_note")
@pytest.mark.parametrize("fails_in", ["the engine", "the commit", "the database"])
async def test_a_request_that_cannot_be_applied_fails_alone_and_can_be_tried_again(
    sqlite_world, monkeypatch, expected_errors, fails_in
):
    world, trigger, save = sqlite_world, requests.triggered_fire, ledger.save
    expected_errors |= {"note_set_aside", "app_failed", "commit_failed"}
    neighbour = await with_a_neighbour(world)
    await world.job(overlap="allow")

    def broken_trigger(app, job, note, asked_at):
        return 1 / 0 if note.params == "poison" else trigger(app, job, note, asked_at)

    async def broken_save(tx, writes, **how):
        if any("poison" in row for row in writes.new_runs):
            raise OverflowError("too large") if fails_in == "the commit" else Unavailable("no answer in time")
        return await save(tx, writes, **how)

    with monkeypatch.context() as patch:
        patch.setattr(
            *(
                (requests, "triggered_fire", broken_trigger)
                if fails_in == "the engine"
                else (ledger, "save", broken_save)
            )
        )
        refusal = await world.call("POST", "apps/shop/jobs/job/trigger", {"params": "poison"}, expect=409)
        assert "set aside" in refusal["detail"]
        executor = await world.native()
        await world.trigger(params="fine")
        await world.go(2)
    assert (neighbour.dues(), [order.params for order in executor.got]) == ([1, 2], ["fine"])
    await world.call("POST", "apps/shop/release")
    await until(lambda: [order.params for order in executor.got] == ["fine", "poison"])


async def test_an_error_in_a_timer_costs_only_its_app_and_one_that_lasts_is_reported(
    sqlite_world, monkeypatch, expected_errors
):
    world, admit = sqlite_world, admission.admit
    expected_errors.add("app_failed")
    neighbour = await with_a_neighbour(world)
    executor = await world.native()
    await world.job(every="1s")

    async def is_reported():
        return not await is_ready(world) and ("stalled", None) in await world.incidents()

    with monkeypatch.context() as patch:
        patch.setattr(admission, "admit", lambda app, fire: 1 / 0 if app.name == "shop" else admit(app, fire))
        world.set_clock(2)
        await until(is_reported)
        assert any("ZeroDivisionError" in text for text in await world.problems())
        await until(lambda: neighbour.dues() == [1, 2])
        assert neighbour.connected
    monkeypatch.setattr("tickwheel.engine.health.HEALTHY_AFTER_MS", 0)
    await until(lambda: is_ready(world))
    await world.reconnect(executor)
    await world.go(13, step=4)
    assert executor.dues() == list(range(1, 14))
    await world.engine.lease.beat()
    assert await world.incidents() == []


async def test_a_row_that_cannot_be_read_is_left_as_it_is_and_holds_up_nothing(sqlite_world, expected_errors):
    world = sqlite_world
    expected_errors.add("run_unreadable")
    await world.job()
    broken, fine = await world.trigger(), await world.trigger()
    await world.crash()
    sql(world.settings.db, f"UPDATE tw_runs SET inputs = 'not JSON' WHERE id = {broken}")
    await world.start()
    assert [order.run for order in (await world.native()).got] == [fine]
    assert await world.incidents() == [("set_aside", None)]
    assert any(f"run {broken}" in text for text in await world.problems())


@pytest.mark.usefixtures("requests_go_by_note")
async def test_a_table_that_is_locked_for_a_while_gets_no_request_set_aside(postgresql, monkeypatch, expected_errors):
    monkeypatch.setattr("tickwheel.engine.commit.inbox.STRIKES_TO_SET_ASIDE", 1)
    async with World(url := postgresql.new_database()) as world:
        executor = await world.native()
        await world.job()
        await world.trigger()
        administrator = await asyncpg.connect(url)
        await administrator.execute("BEGIN; LOCK TABLE tw_runs IN SHARE MODE")  # as CREATE INDEX does
        trigger = asyncio.create_task(world.call("POST", "apps/shop/jobs/job/trigger"))
        probes = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'relation' AND query LIKE 'DELETE%'"
        await until(lambda: asyncio.to_thread(lambda: sql(url, probes)[0][0]), "the engine to suspect the note")
        await until(lambda: asyncio.to_thread(lambda: not sql(url, probes)[0][0]), "it to find the table locked")
        monkeypatch.undo()
        await administrator.close()
        await asyncio.gather(trigger, return_exceptions=True)  # it may have been told to wait
        await until(lambda: is_ready(world))
        await world.reconnect(executor)
        await until(lambda: len(executor.got) == 2)


async def test_an_app_that_cannot_be_read_for_long_is_reported(postgresql, expected_errors, monkeypatch):
    monkeypatch.setattr("tickwheel.engine.health.UNSERVED_TO_STALL_MS", 500)
    async with World(url := postgresql.new_database()) as world:
        await world.crash()
        administrator = await asyncpg.connect(url)
        await administrator.execute("BEGIN; LOCK TABLE tw_deferred")
        starting = asyncio.create_task(world.start())
        waits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'relation'"
        await until(lambda: asyncio.to_thread(lambda: sql(url, waits)[0][0]), "recovery to wait for the table")
        assert await is_ready(world)
        world.set_clock(2)
        assert not await is_ready(world)
        await world.engine.lease.beat()
        assert await world.incidents() == [("stalled", None)]
        await administrator.close()
        await starting
        await world.engine.lease.beat()
        assert (await is_ready(world), await world.incidents()) == (True, [])
