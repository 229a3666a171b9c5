"""A program's own objects as JSON, and back."""

import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from tickwheel.errors import Invalid

_MASK = b'"**********"'


def to_json(value: object) -> str:
    """Raises `Invalid` for what would not arrive as it is."""
    import pydantic_core

    try:
        if isinstance(value, Iterator):
            raise ValueError(f"a {type(value).__name__} can be read only once; make it a list")
        text = pydantic_core.to_json(value)
        if b"NaN" in text or b"Infinity" in text or text.count(b"[") + text.count(b"{") > 100:
            pydantic_core.from_json(text, allow_inf_nan=False)  # which also bounds the nesting
    except ValueError as error:
        raise Invalid(f"it cannot be written as JSON: {error}") from None
    if _MASK in text and "Secret" in repr(value):
        raise Invalid("it holds a secret, which would arrive as asterisks; keep secrets in the executor's environment")
    return text.decode()


def params_text(params: object) -> str:
    """Params travel as text. A dict, dataclass or model becomes JSON."""
    return params if isinstance(params, str) else to_json(params)


def annotation_of(function: Callable[..., Any], annotation: object) -> Any:
    """Resolves only this one: the others may name types that are imported under TYPE_CHECKING. Raises `NameError`."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["it"]


def result_reader(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Turns a result, as plain JSON data, into the type that the function says it returns."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    annotation = inspect.signature(function).return_annotation
    try:
        adapter = TypeAdapter(Any if annotation is inspect.Signature.empty else annotation_of(function, annotation))
    except (NameError, PydanticUserError):
        adapter = TypeAdapter(Any)

    def read(value: Any) -> Any:
        try:
            return None if value is None else adapter.validate_json(to_json(value))
        except ValidationError as error:
            raise Invalid(f"the result does not fit the handler's return type: {error}") from None

    return read
