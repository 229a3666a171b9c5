"""Reads and writes values by their type annotations, on pydantic-core alone.

An application may have pydantic 1, 2 or none, so nothing that it imports from us can need the `pydantic` package.
"""

import dataclasses
import inspect
import typing
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, cast, overload
from uuid import UUID

from pydantic_core import CoreSchema, SchemaSerializer, SchemaValidator, ValidationError
from pydantic_core import core_schema as core
from typing_extensions import get_type_hints, is_typeddict

from tickwheel.errors import Invalid

T = TypeVar("T")

_PLAIN: dict[Any, Callable[..., CoreSchema]] = {
    Any: core.any_schema,
    object: core.any_schema,
    None: core.none_schema,
    NoneType: core.none_schema,
    bool: core.bool_schema,
    int: core.int_schema,
    float: core.float_schema,
    str: core.str_schema,
    bytes: core.bytes_schema,
    date: core.date_schema,
    time: core.time_schema,
    datetime: core.datetime_schema,
    timedelta: core.timedelta_schema,
    Decimal: core.decimal_schema,
    UUID: core.uuid_schema,
    list: core.list_schema,
    abc.Sequence: core.list_schema,
    set: core.set_schema,
    frozenset: core.frozenset_schema,
    dict: core.dict_schema,
    abc.Mapping: core.dict_schema,
}
"""Each takes the schemas of the type's arguments, if it has any."""


class Adapter(Generic[T]):
    """The part of pydantic's `TypeAdapter` that we use. With `forbid`, a field that a class lacks is an error."""

    @overload
    def __init__(self, kind: type[T], *, forbid: bool = False) -> None: ...
    @overload
    def __init__(self, kind: Any, *, forbid: bool = False) -> None: ...
    def __init__(self, kind: Any, *, forbid: bool = False) -> None:
        self._kind = kind
        self._forbid = forbid

    @cached_property
    def schema(self) -> CoreSchema:
        """Raises `Invalid` for a type that it cannot read."""
        builder = _Builder()
        schema = builder.schema(self._kind, {}, self._forbid)
        return core.definitions_schema(schema, builder.definitions) if builder.definitions else schema

    @cached_property
    def validator(self) -> SchemaValidator:
        return SchemaValidator(self.schema)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        return SchemaSerializer(self.schema)

    def validate_python(self, value: object, /) -> T:
        return cast(T, self.validator.validate_python(value))

    def validate_json(self, text: str | bytes, /, **options: Any) -> T:
        return cast(T, self.validator.validate_json(text, **options))

    def dump_json(self, value: T, /, **options: Any) -> bytes:
        return self._serializer.to_json(value, **options)

    def dump_python(self, value: T, /, **options: Any) -> Any:
        return self._serializer.to_python(value, **options)


class _Builder:
    def __init__(self) -> None:
        self.definitions: list[CoreSchema] = []
        self._open: dict[Any, bool] = {}
        """The classes whose fields are being read, and whether one of those has named the class again."""

    def schema(self, kind: Any, bound: dict[Any, CoreSchema], forbid: bool) -> CoreSchema:
        """`bound` has the arguments of the generic class that `kind` is a field of."""
        origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)

        def inner(each: Any) -> CoreSchema:
            return self.schema(each, bound, forbid)

        if origin is Annotated:
            schema = inner(arguments[0])
            for rule in arguments[1:]:
                schema = rule.apply(schema) if isinstance(rule, Rule) else schema
            return schema
        if isinstance(kind, TypeVar):
            return bound.get(kind) or core.any_schema()
        if isinstance(kind, typing.NewType):
            return inner(kind.__supertype__)
        if origin is Literal:
            return core.literal_schema(list(arguments))
        if origin in (Union, UnionType):
            choices: list[Any] = [inner(each) for each in arguments if each is not NoneType]
            schema = choices[0] if len(choices) == 1 else core.union_schema(choices)
            return core.nullable_schema(schema) if NoneType in arguments else schema
        if origin is tuple:
            items = [inner(each) for each in arguments or (Any,) if each is not ...]
            return core.tuple_schema(items, variadic_item_index=0 if ... in arguments or not arguments else None)
        if origin in _PLAIN:
            return _PLAIN[origin](*map(inner, arguments))
        if dataclasses.is_dataclass(origin) or is_typeddict(origin):
            given = dict(zip(getattr(origin, "__parameters__", ()), map(inner, arguments), strict=False))
            return self._class(kind, origin, given, forbid)
        if isinstance(kind, type) and issubclass(kind, Enum):
            schema = core.enum_schema(kind, list(kind))
            takes_others = inspect.getattr_static(kind, "_missing_") is not vars(Enum)["_missing_"]
            return core.no_info_before_validator_function(kind, schema) if takes_others else schema
        if isinstance(kind, type) and issubclass(kind, PurePath):
            return core.no_info_after_validator_function(kind, core.str_schema())
        if is_pydantic_1(kind):
            return core.no_info_plain_validator_function(partial(_read_with_pydantic_1, kind, forbid))
        raise Invalid(f"{kind!r} cannot be read from JSON without pydantic 2")

    def _class(self, kind: Any, origin: Any, bound: dict[Any, CoreSchema], forbid: bool) -> CoreSchema:
        name = f"{kind!r}:{id(origin)}"
        if kind in self._open:
            self._open[kind] = True
            return core.definition_reference_schema(name)
        self._open[kind] = False
        if (config := getattr(origin, "__pydantic_config__", None)) is not None:
            forbid = config.get("extra") == "forbid"
        schema = self._fields(origin, bound, forbid)
        if not self._open.pop(kind):
            return schema
        if all(known.get("ref") != name for known in self.definitions):
            self.definitions.append(cast(CoreSchema, {**schema, "ref": name}))
        return core.definition_reference_schema(name)

    def _fields(self, kind: Any, bound: dict[Any, CoreSchema], forbid: bool) -> CoreSchema:
        extra: core.ExtraBehavior = "forbid" if forbid else "ignore"
        if is_typeddict(kind):
            keys = {
                name: core.typed_dict_field(self.schema(hint, bound, forbid), required=name in kind.__required_keys__)
                for name, hint in get_type_hints(kind).items()
            }
            return core.typed_dict_schema(keys, extra_behavior=extra)
        hints, fields = get_type_hints(kind, include_extras=True), []
        for field in sorted(dataclasses.fields(kind), key=lambda field: bool(field.kw_only)):
            schema = self.schema(hints[field.name], bound, forbid)
            if field.default is not dataclasses.MISSING:
                schema = core.with_default_schema(schema, default=field.default)
            elif field.default_factory is not dataclasses.MISSING:
                schema = core.with_default_schema(schema, default_factory=field.default_factory)
            fields.append(core.dataclass_field(field.name, schema, kw_only=bool(field.kw_only), init=field.init))
        return core.dataclass_schema(
            kind,
            core.dataclass_args_schema(kind.__name__, fields, extra_behavior=extra),
            [field.name for field in dataclasses.fields(kind)],
            post_init=hasattr(kind, "__post_init__"),
            slots="__slots__" in vars(kind),
        )


class Rule(ABC):
    """Stands in an `Annotated` type. pydantic obeys it too, which the server's routes and their description need."""

    @abstractmethod
    def apply(self, schema: CoreSchema) -> CoreSchema: ...

    def __get_pydantic_core_schema__(self, kind: Any, schema_of: Callable[[Any], CoreSchema]) -> CoreSchema:
        return self.apply(schema_of(kind))


def is_pydantic_1(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "parse_obj") and not hasattr(kind, "model_validate")


def _read_with_pydantic_1(kind: Any, forbid: bool, given: object) -> object:
    if forbid:
        refuse_unknown(kind, given)
    return kind.parse_obj(given)


def refuse_unknown(kind: Any, given: object) -> None:
    """Checks the outermost fields, where the application's pydantic is too old to be asked for that."""
    fields = getattr(kind, "model_fields", None) or getattr(
        kind, "__fields__", getattr(kind, "__dataclass_fields__", {})
    )
    aliases = [getattr(field, "validation_alias", None) or getattr(field, "alias", None) for field in fields.values()]
    if not fields or not isinstance(given, dict) or not all(isinstance(alias, str | None) for alias in aliases):
        return
    if unknown := [name for name in given if name not in fields and name not in aliases]:
        raise ValidationError.from_exception_data(
            kind.__name__, [{"type": "extra_forbidden", "loc": (name,), "input": given[name]} for name in unknown]
        )
