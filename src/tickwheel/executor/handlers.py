"""A user's function as a handler: its arguments, its call, and what its return or exception means."""

import inspect
import traceback
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tickwheel.errors import Fail, Invalid, Retry
from tickwheel.executor.hooks import RunHook, await_inside, call_inside
from tickwheel.executor.params import Failure, typed_params
from tickwheel.executor.run import Run, current
from tickwheel.executor.values import to_json
from tickwheel.model.values import MAX_RESULT_CHARS, SHORT_TEXT_CHARS, clean_message, delay_ms

Isolation = Literal["process", "thread"]
RetryOn = type[BaseException] | tuple[type[BaseException], ...]


class Ending(NamedTuple):
    succeeded: bool
    message: str | None
    json: str | None = None
    """What the handler returned, unless that is the message."""
    error: str | None = None
    """Why there is no such JSON."""
    retry: int | Literal["never"] | None = None
    span: str | None = None
    """The traceparent of the run's span."""
    reported: bool = False
    """Sentry needs no further word of it."""


SUCCEEDED = Ending(True, None)
_OWN_MODULES = (__name__, call_inside.__module__)


class Handler:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        concurrency: int | None = None,
        isolation: Isolation | None = None,
        retry_on: RetryOn | None = None,
        is_task: bool = False,
    ) -> None:
        if not callable(function):
            raise Invalid(f"handler {name!r} must be a function, not {type(function).__name__}")
        self.name = name
        self.function = function
        self.concurrency = concurrency
        self.isolation = isolation
        self.retry_on = retry_on
        self.is_task = is_task
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._invoke = function
        self.hooks: Sequence[RunHook] = ()
        """Around each call, the outermost first."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Invalid(f"handler {name!r} is a generator, so a call would run none of it; remove the yield")
        if concurrency is not None and (not isinstance(concurrency, int) or concurrency < 1):
            raise Invalid(f"handler {name!r}: concurrency is a whole number from 1, not {concurrency!r}")
        if isolation not in (None, *typing.get_args(Isolation)):
            raise Invalid(f"handler {name!r}: isolation is 'process' or 'thread', not {isolation!r}")
        kinds = retry_on if isinstance(retry_on, tuple) else () if retry_on is None else (retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise Invalid(f"handler {name!r}: retry_on is an exception class or a tuple of them, not {retry_on!r}")
        if isolation and self.is_async:
            raise Invalid(f"handler {name!r} is async and runs on the event loop; isolation is for plain functions")

    def prepare(self, hooks: Sequence[RunHook] = ()) -> None:
        """Read the signature. This waits until start-up, since an annotation may name a class defined further down."""
        self.hooks = hooks
        function = self.function
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        read_params = typed_params(self.name, function, is_task=self.is_task)
        if not parameters:
            self._invoke = lambda run: function()
            return
        try:
            signature.bind(*[None] * (2 if read_params else 1))
        except TypeError as error:
            raise Invalid(
                f"handler {self.name!r}: {error}; a handler takes the run, and may take "
                "one annotated argument after it; put several values in a dataclass or pydantic model"
            ) from None
        if read_params:
            self._invoke = lambda run: function(run, read_params(run.params))

    def call(self, run: Run) -> Ending:
        token = current.set(run._context)
        try:
            if self.hooks:
                return _with_marks(run, call_inside(self.hooks, run, self._call_through))
            return self._call_through(run)
        except BaseException as error:
            return _with_marks(run, _raised(run, error, self.retry_on))
        finally:
            current.reset(token)

    def _call_through(self, run: Run) -> Ending:
        try:
            value = self._invoke(run)
            if isinstance(value, types.CoroutineType):  # an async function behind a plain decorator
                import asyncio

                value = asyncio.run(value)
        except SystemExit as error:
            return _exited(error)
        return _returned(value)

    async def call_async(self, run: Run) -> Ending:
        token = current.set(run._context)
        try:
            if self.hooks:
                return _with_marks(run, await await_inside(self.hooks, run, self._await_through))
            return _returned(await self._invoke(run))
        except GeneratorExit:
            raise
        except BaseException as error:  # cancellation too: the task ends here, and the run needs its result
            return _with_marks(run, _raised(run, error, self.retry_on))
        finally:
            if current.get() is run._context:  # false when the garbage collector closes an abandoned task
                current.reset(token)

    async def _await_through(self, run: Run) -> Ending:
        try:
            return _returned(await self._invoke(run))
        except SystemExit as error:
            return _exited(error)


def _exited(error: SystemExit) -> Ending:
    """Hooks must not take `sys.exit(0)` for a failure."""
    if error.code:
        raise error
    return SUCCEEDED


def _with_marks(run: Run, ending: Ending) -> Ending:
    """Adds what the hooks for Sentry and OpenTelemetry have left on the run."""
    span, reported = getattr(run, "_span", None), getattr(run, "_reported", False)
    return ending._replace(span=span, reported=reported or ending.reported) if span or reported else ending


def _returned(value: object) -> Ending:
    if value is None:
        return SUCCEEDED
    message = clean_message(str(value))
    if type(value) is str and message == value and 0 < len(value) <= SHORT_TEXT_CHARS:
        return Ending(True, message)
    try:
        text = to_json(value)
        if len(text) > MAX_RESULT_CHARS:
            raise Invalid(f"it has {len(text):,} characters as JSON, and the limit is {MAX_RESULT_CHARS:,}")
    except Invalid as error:
        return Ending(True, message, error=clean_message(f"the result was not stored, as {error}"))
    return Ending(True, message, text)


def _raised(run: Run, error: BaseException, retry_on: RetryOn | None) -> Ending:
    if isinstance(error, SystemExit) and not error.code:
        return SUCCEEDED
    retry = _retry_choice(run, error, retry_on)
    if isinstance(error, Failure):
        run._context.write(f"{error}\n")
        return Ending(False, clean_message(str(error)), retry=retry)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in _OWN_MODULES:
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    run._context.write("".join(report.format()))
    message = str(error) if isinstance(error, Fail | Retry) else "".join(report.format_exception_only()).strip()
    return Ending(False, clean_message(message), retry=retry, reported=isinstance(error, Retry))


def _retry_choice(run: Run, error: BaseException, retry_on: RetryOn | None) -> int | Literal["never"] | None:
    if not isinstance(error, Retry):
        is_final = isinstance(error, Fail) or (retry_on is not None and not isinstance(error, retry_on))
        return "never" if is_final else None
    try:
        return None if error.after is None else delay_ms(error.after)
    except Invalid as problem:
        run._context.write(f"Retry: after: {problem}; the job's own delay applies\n")
        return None
