"""A user's function as a handler: its arguments, its call, and what its return or exception means."""

import inspect
import traceback
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tickwheel.errors import Fail, Invalid, Retry
from tickwheel.executor.params import Failure, params_reader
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


SUCCEEDED = Ending(True, None)


class Handler:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        concurrency: int | None = None,
        isolation: Isolation | None = None,
        retry_on: RetryOn | None = None,
    ) -> None:
        self.name = name
        self.function = function
        self.concurrency = concurrency
        self.isolation = isolation
        self.retry_on = retry_on
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._invoke = function
        self._close_connections: Callable[[], None] | None = None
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

    def prepare(self, *, django: bool = False) -> None:
        """Read the signature. This waits until start-up, since an annotation may name a class defined further down."""
        if django:
            from django.db import close_old_connections

            self._close_connections = close_old_connections
        function = self.function
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        read_params = params_reader(self.name, self.function, parameters[1]) if len(parameters) > 1 else None
        if not parameters:
            self._invoke = lambda run: function()
            return
        try:
            signature.bind(*[None] * (2 if read_params else 1))
        except TypeError as error:
            raise Invalid(
                f"handler {self.name!r}: {error}; a handler takes the run, and may take "
                "a second argument annotated with a dataclass or pydantic model"
            ) from None
        if read_params:
            self._invoke = lambda run: function(run, read_params(run.params))

    def call(self, run: Run) -> Ending:
        token = current.set(run._context)
        try:
            if self._close_connections is None:
                return _returned(self._call_through(run))
            self._close_connections()
            try:
                return _returned(self._call_through(run))
            finally:
                self._close_connections()
        except BaseException as error:
            return _raised(run, error, self.retry_on)
        finally:
            current.reset(token)

    def _call_through(self, run: Run) -> object:
        value = self._invoke(run)
        if isinstance(value, types.CoroutineType):  # an async function behind a plain decorator
            import asyncio

            return asyncio.run(value)
        return value

    async def call_async(self, run: Run) -> Ending:
        token = current.set(run._context)
        try:
            if self._close_connections is None:
                return _returned(await self._invoke(run))
            from asgiref.sync import sync_to_async

            close = sync_to_async(self._close_connections)  # in the thread where Django's async queries run
            await close()
            try:
                return _returned(await self._invoke(run))
            finally:
                await close()
        except GeneratorExit:
            raise
        except BaseException as error:  # cancellation too: the task ends here, and the run needs its result
            return _raised(run, error, self.retry_on)
        finally:
            if current.get() is run._context:  # false when the garbage collector closes an abandoned task
                current.reset(token)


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
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    run._context.write("".join(report.format()))
    message = str(error) if isinstance(error, Fail | Retry) else "".join(report.format_exception_only()).strip()
    return Ending(False, clean_message(message), retry=retry)


def _retry_choice(run: Run, error: BaseException, retry_on: RetryOn | None) -> int | Literal["never"] | None:
    if not isinstance(error, Retry):
        is_final = isinstance(error, Fail) or (retry_on is not None and not isinstance(error, retry_on))
        return "never" if is_final else None
    try:
        return None if error.after is None else delay_ms(error.after)
    except Invalid as problem:
        run._context.write(f"Retry: after: {problem}; the job's own delay applies\n")
        return None
