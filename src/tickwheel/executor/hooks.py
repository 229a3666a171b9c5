"""Hooks around a run: generator functions that take the run, and yield where the handler is called."""

import contextvars
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from tickwheel.errors import Invalid
from tickwheel.executor.run import Run

T = TypeVar("T")

RunHook = Callable[[Run], Iterator[None] | AsyncIterator[None]]


def check_hook(hook: RunHook) -> None:
    if not (inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook)):
        raise Invalid(f"hook {_name(hook)!r} is not a generator; write `yield` where the handler is to be called")
    try:
        inspect.signature(hook).bind(None)
    except TypeError as error:
        raise Invalid(f"hook {_name(hook)!r}: {error}; it takes the run") from None


def call_inside(hooks: Sequence[RunHook], run: Run, work: Callable[[Run], T]) -> T:
    """The first hook is the outermost. One that swallows an exception does not stop it."""
    if not hooks:
        return work(run)
    hook = hooks[0]
    steps: Any = hook(run)
    inner: Callable[[], T] = partial(call_inside, hooks[1:], run, work)
    if isinstance(steps, Generator):
        return _between(lambda *how: _advance(hook, steps, *how), inner)
    import asyncio

    # The loop stands still while the handler works, so the handler may block, or run a loop of its own.
    context = contextvars.copy_context()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return _between(
            lambda *how: runner.run(_advance_async(hook, steps, *how), context=context), lambda: context.run(inner)
        )


def _between(advance: Callable[..., None], work: Callable[[], T]) -> T:
    advance(True)
    try:
        result = work()
    except BaseException as error:
        advance(False, error)
        raise
    advance(False)
    return result


async def await_inside(hooks: Sequence[RunHook], run: Run, work: Callable[[Run], Awaitable[T]]) -> T:
    """Like `call_inside`, with all of it in the caller's task."""
    if not hooks:
        return await work(run)
    hook = hooks[0]
    steps: Any = hook(run)
    await _advance_async(hook, steps, True)
    try:
        result = await await_inside(hooks[1:], run, work)
    except GeneratorExit:  # the task was abandoned, and can await nothing more
        raise
    except BaseException as error:
        await _advance_async(hook, steps, False, error)
        raise
    await _advance_async(hook, steps, False)
    return result


def _advance(
    hook: RunHook, steps: Generator[None, None, None], must_yield: bool, error: BaseException | None = None
) -> None:
    """Run the hook up to its `yield`, or from there to its end. If it lets `error` through, the caller raises that."""
    frames = None if error is None else error.__traceback__
    try:
        next(steps) if error is None else steps.throw(error)
    except StopIteration:
        has_yielded = False
    except BaseException as raised:
        if not _is_same(raised, error):
            raise
        has_yielded = False
    else:
        has_yielded = True
    if error is not None:
        error.__traceback__ = frames  # without the hook's
    if has_yielded != must_yield:
        steps.close()
        raise _misuse(hook, has_yielded)


async def _advance_async(
    hook: RunHook,
    steps: Generator[None, None, None] | AsyncGenerator[None, None],
    must_yield: bool,
    error: BaseException | None = None,
) -> None:
    if isinstance(steps, Generator):
        return _advance(hook, steps, must_yield, error)
    frames, has_yielded = None if error is None else error.__traceback__, False
    try:
        await (anext(steps) if error is None else steps.athrow(error))
        has_yielded = True
    except StopAsyncIteration:
        pass
    except BaseException as raised:
        if not _is_same(raised, error):
            raise
    if error is not None:
        error.__traceback__ = frames
    if has_yielded != must_yield:
        await steps.aclose()
        raise _misuse(hook, has_yielded)
    return None


def _is_same(raised: BaseException, error: BaseException | None) -> bool:
    """A generator turns a `StopIteration` that passes through it into a `RuntimeError`."""
    return raised is error or (
        isinstance(error, StopIteration | StopAsyncIteration)
        and type(raised) is RuntimeError
        and raised.__cause__ is error
    )


def _misuse(hook: RunHook, has_yielded: bool) -> Invalid:
    what = "yielded a second time" if has_yielded else "ended without a yield, so the handler was not called"
    return Invalid(f"hook {_name(hook)!r} {what}; it must yield exactly once")


def _name(hook: RunHook) -> str:
    return getattr(hook, "__name__", None) or repr(hook)


def close_django_connections(run: Run) -> Iterator[None]:
    """The stale ones, as Django does around a request."""
    from django.db import close_old_connections

    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


async def close_django_connections_async(run: Run) -> AsyncIterator[None]:
    from asgiref.sync import sync_to_async
    from django.db import close_old_connections

    close = sync_to_async(close_old_connections)  # in the thread where Django's async queries run
    await close()
    try:
        yield
    finally:
        await close()
