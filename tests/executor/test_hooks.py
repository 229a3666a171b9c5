"""Hooks around a run, for each pairing of a plain or async hook with a plain or async handler."""

import asyncio
from contextvars import ContextVar
from types import SimpleNamespace

import pytest

from tickwheel import Executor, Fail, Run
from tickwheel.errors import Invalid
from tickwheel.executor.handlers import Handler
from tickwheel.wire import Order

tenant = ContextVar("tenant")


def as_async(hook):
    async def waiting(run):
        steps = hook(run)
        for _ in steps:
            await asyncio.sleep(0)
            try:
                yield
            except BaseException as error:
                try:
                    steps.throw(error)
                except StopIteration:
                    return

    waiting.__name__ = hook.__name__
    return waiting


@pytest.fixture(params=["plain-plain", "plain-async", "async-plain", "async-async"])
def call(request):
    hook_kind, handler_kind = request.param.split("-")

    def call(work, *hooks):
        async def work_async():
            await asyncio.sleep(0)
            return work()

        handler = Handler("job", work if handler_kind == "plain" else work_async)
        handler.prepare([hook if hook_kind == "plain" else as_async(hook) for hook in hooks])
        log = []
        run = Run(Order(1, "job", "job", "", 0, 1, 0, 1, 0), SimpleNamespace(write=log.append))
        ending = asyncio.run(handler.call_async(run)) if handler.is_async else handler.call(run)
        return SimpleNamespace(**ending._asdict(), log="".join(log))

    return call


def test_the_first_hook_is_outermost_and_the_handler_sees_what_hooks_set(call):
    seen = []

    def outer(run):
        token = tenant.set(run.job)
        yield
        tenant.reset(token)
        seen.append("outer")

    def inner(run):
        seen.append(tenant.get())
        yield
        seen.append("inner")

    assert call(lambda: tenant.get(), outer, inner).message == "job"
    assert seen == ["job", "inner", "outer"]


def test_a_hook_sees_the_exception_and_can_replace_it_but_not_hide_it(call):
    def swallow(run):
        try:
            yield
        except ZeroDivisionError as error:
            run.log.info("saw %s", error)

    def give_up(run):
        try:
            yield
        except ZeroDivisionError:
            raise Fail("no use") from None

    ending = call(lambda: 1 / 0, swallow)
    assert (ending.succeeded, ending.message) == (False, "ZeroDivisionError: division by zero")
    assert "saw division by zero" in ending.log
    assert "in swallow" not in ending.log and "/executor/hooks.py" not in ending.log
    ending = call(lambda: 1 / 0, give_up, swallow)
    assert (ending.message, ending.retry) == ("no use", "never")


def test_a_faulty_hook_fails_the_run(call):
    called = []

    def refuse(run):
        raise Fail("not now")
        yield

    def never(run):
        yield from ()

    def twice(run):
        yield
        yield

    def work():
        called.append(1)

    assert call(work, refuse).message == "not now"
    assert "hook 'never' ended without a yield" in call(work, never).message
    assert called == []
    assert "hook 'twice' yielded a second time" in call(work, twice).message


def test_an_exit_with_status_0_is_no_failure_to_a_hook(call):
    def work():
        raise SystemExit(0)

    def after(run):
        yield
        run.log.info("committed")

    ending = call(work, after)
    assert ending.succeeded and "committed" in ending.log


def test_what_is_no_hook_is_refused():
    with pytest.raises(Invalid, match="is not a generator"):
        Executor("shop").around_run(lambda run: None)
    with pytest.raises(Invalid, match="it takes the run"):
        Executor("shop").around_run(lambda: (yield))
