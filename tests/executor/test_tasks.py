"""Triggering decorated functions, with a real server and executor."""

import asyncio
import inspect
import runpy
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pydantic
import pytest

from tests.executor.harness import HERE
from tests.support.waiting import PATIENCE_SECONDS, wait_for
from tickwheel import RunFailed, testing
from tickwheel.errors import Conflict, Invalid


@pytest.fixture
def code(app, monkeypatch):
    """The program as its web process imports it: with no executor started."""
    for name, value in app.env.items():
        monkeypatch.setenv(name, value)
    return SimpleNamespace(**runpy.run_path(str(HERE / "requested.py")))


def test_tasks_timers_and_a_fan_out_from_a_program_that_runs_no_executor(app, code):
    # By flags, which its worker processes must get too.
    flags = "--server", app.env["TICKWHEEL_SERVER"], "--token", app.env["TICKWHEEL_TOKEN"]
    app.executor("requested:executor", *flags, TICKWHEEL_SERVER="", TICKWHEEL_TOKEN="")
    charge, Order = code.charge, code.Order
    code.tenants.trigger("p" * 1000)

    handle = charge.trigger(Order(7))
    receipt = handle.result(PATIENCE_SECONDS)
    assert receipt == code.Receipt(7, 2, app.client.run(handle.id).key)
    for order, words in ((-1, "no such order"), (-2, "KeyError")):
        with pytest.raises(RunFailed, match=words):
            charge.trigger(Order(order)).result(PATIENCE_SECONDS)

    later = charge.trigger(Order(1), after=timedelta(hours=1), timer="order:1")
    with pytest.raises(TimeoutError):
        later.result(0.01)
    assert (charge.move("order:1", after="2h"), charge.move("order:2", after="2h")) == (True, False)
    assert [(each.run_id, each.params) for each in app.client.timers(app.name, "charge")] == [(later.id, '{"id":1}')]
    assert (charge.cancel(timer="order:1"), charge.cancel(timer="order:1")) == (True, False)
    with pytest.raises(RunFailed, match="cancelled"):
        later.result()

    charge.trigger(Order(0), idempotency_key="taken")

    def call(number):
        try:
            return charge.trigger(Order(number), idempotency_key="taken" if number == 20 else None)
        except Conflict:
            return None

    with ThreadPoolExecutor(16) as pool:
        handles = [*pool.map(call, range(10, 40)), *charge.trigger_many(map(Order, range(40, 50)))]
    assert [each and each.result(PATIENCE_SECONDS).order for each in handles] == [
        None if number == 20 else number for number in range(10, 50)
    ]

    async def ask():
        handles = await asyncio.gather(*map(code.echo.atrigger, ["long", "empty", "12", "odd", "huge"]))
        return await asyncio.gather(*(each.aresult(PATIENCE_SECONDS) for each in handles), return_exceptions=True)

    *values, odd, huge = asyncio.run(ask())
    assert values == ["é\n" * 300_000, "", "12"]
    assert "succeeded" in str(odd) and "JSON" in str(odd) and "limit is 8,000,000" in str(huge)

    (timer,) = wait_for(lambda: list(app.client.timers(app.name, "echo")))
    assert timer.params == f'"{sum(range(1000, 3100))} of 2100"'


def test_a_declared_function_is_still_a_function_and_can_be_tested_alone(code):
    assert inspect.iscoroutinefunction(code.echo) and asyncio.run(code.echo(None, "a")) == "a"
    assert testing.call(code.charge, code.Order(-2)).retry == "never"
    assert testing.call(code.sync, "2", root_params="abc").value == {"id": 5}
    result = testing.call(lambda run: [each.error for each in run.results("a")], results={"a": [1, OSError("no")]})
    assert result.value == [None, "no"]


def test_params_that_would_not_arrive_as_they_are_are_refused(code):
    for params in ({"key": pydantic.SecretStr("abc")}, [float("inf")], object()):
        with pytest.raises(Invalid, match="params: "):
            code.charge.trigger(params)
