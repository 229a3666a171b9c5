"""A user's function as a handler: its arguments, its call, and what its return or exception means."""

import dataclasses
import inspect
import traceback
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

from tickwheel.errors import Invalid, TickwheelError
from tickwheel.executor.run import Run, current
from tickwheel.model.values import clean_message

Isolation = Literal["process", "thread"]
Ending = tuple[bool, str | None]
"""Whether the handler succeeded, and the run's message."""


class Failure(TickwheelError):
    """Fails a run with this message, where a traceback would add nothing."""


class Handler:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        concurrency: int | None = None,
        isolation: Isolation | None = None,
    ) -> None:
        self.name = name
        self.function = function
        self.concurrency = concurrency
        self.isolation = isolation
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._invoke = function
        self._close_connections: Callable[[], None] | None = None
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Invalid(f"handler {name!r} is a generator, so a call would run none of it; remove the yield")
        if concurrency is not None and (not isinstance(concurrency, int) or concurrency < 1):
            raise Invalid(f"handler {name!r}: concurrency is a whole number from 1, not {concurrency!r}")
        if isolation not in (None, *typing.get_args(Isolation)):
            raise Invalid(f"handler {name!r}: isolation is 'process' or 'thread', not {isolation!r}")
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
        read_params = self._params_reader(parameters[1]) if len(parameters) > 1 else None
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

    def _params_reader(self, parameter: inspect.Parameter) -> Callable[[str], object] | None:
        if parameter.annotation is parameter.empty or parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
            return None
        # Resolve only this annotation: the others may name types that are imported under TYPE_CHECKING.
        holder = types.SimpleNamespace(__annotations__={"params": parameter.annotation})
        try:
            model = typing.get_type_hints(holder, getattr(inspect.unwrap(self.function), "__globals__", {}))["params"]
        except NameError as error:
            raise Invalid(f"handler {self.name!r}: cannot read the annotation of {parameter.name}: {error}") from None
        models = [kind for kind in (model, *typing.get_args(model)) if _field_names(kind) is not None]
        if not models and parameter.default is not parameter.empty:
            return None

        from pydantic import TypeAdapter, ValidationError

        from tickwheel.model.fields import describe

        adapter = TypeAdapter(model)
        known = [name for kind in models for name in _field_names(kind) or ()]
        # Refuse unknown fields, which are often misspelt ones, unless the model has its own `extra` setting.
        decided = any("extra" in getattr(kind, "model_config", ()) for kind in models)

        def read(params: str) -> object:
            try:
                return adapter.validate_json(params.strip("\ufeff \t\r\n") or "{}", extra=None if decided else "forbid")
            except ValidationError as error:
                raise Failure(f"bad params: {describe(error.errors(), known)}") from None

        return read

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
            return _raised(run, error)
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
            return _raised(run, error)
        finally:
            if current.get() is run._context:  # false when the garbage collector closes an abandoned task
                current.reset(token)


def _field_names(kind: object) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    fields = getattr(kind, "model_fields", None)
    return None if fields is None else list(fields)


def _returned(value: object) -> Ending:
    return True, None if value is None else clean_message(str(value))


def _raised(run: Run, error: BaseException) -> Ending:
    if isinstance(error, SystemExit) and not error.code:
        return True, None
    if isinstance(error, Failure):
        run._context.write(f"{error}\n")
        return False, clean_message(str(error))
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    run._context.write("".join(report.format()))
    return False, clean_message("".join(report.format_exception_only()).strip())


def params_text(params: object) -> str:
    """Params travel as text. A dict, dataclass or model becomes JSON."""
    if isinstance(params, str):
        return params
    from pydantic_core import to_json

    return to_json(params).decode()
