"""Reads a run's params as the type of a handler's second argument."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any

from tickwheel.errors import Invalid, TickwheelError
from tickwheel.executor.values import annotation_of, json_reader


class Failure(TickwheelError):
    """Fails a run with this message, where a traceback would add nothing."""


def params_reader(
    name: str, function: Callable[..., Any], parameter: inspect.Parameter
) -> Callable[[str], object] | None:
    if parameter.annotation is parameter.empty or parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
        return None
    try:
        model = annotation_of(function, parameter.annotation)
    except NameError as error:
        raise Invalid(f"handler {name!r}: cannot read the annotation of {parameter.name}: {error}") from None
    models = [kind for kind in (model, *typing.get_args(model)) if _field_names(kind) is not None]
    if not models and parameter.default is not parameter.empty:
        return None

    from pydantic_core import ValidationError

    from tickwheel.model.fields import describe

    known = [field for kind in models for field in _field_names(kind) or ()]
    # Refuse unknown fields, which are often misspelt ones, unless the model has its own `extra` setting.
    forbid = not any(map(_has_extra_setting, models))
    try:
        read_json = json_reader(model, forbid=forbid)
    except (Invalid, NameError) as error:
        raise Invalid(f"handler {name!r}: {parameter.name}: {error}") from None

    def read(params: str) -> object:
        try:
            return read_json(params.strip("\ufeff \t\r\n") or "{}")
        except ValidationError as error:
            raise Failure(f"bad params: {describe(error.errors(), known)}") from None

    return read


def _has_extra_setting(model: type) -> bool:
    of_pydantic_1 = [vars(each).get("Config") for each in model.__mro__ if each.__name__ != "BaseModel"]
    return "extra" in getattr(model, "model_config", ()) or any(hasattr(each, "extra") for each in of_pydantic_1)


def _field_names(kind: object) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    fields = getattr(kind, "model_fields" if hasattr(kind, "model_validate") else "__fields__", None)
    return None if fields is None else list(fields)
