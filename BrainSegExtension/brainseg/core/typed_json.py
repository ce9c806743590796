"""Dataclasses to JSON values and back, checked against their annotations."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
Converters = Mapping[type, Callable[[Any], Any]]
"""For types that JSON cannot hold, the function that writes or reads each."""


def to_json(value: Any, converters: Converters | None = None) -> Any:
    """A field is left out where both it and its default are None."""
    if converters and type(value) in converters:
        return converters[type(value)](value)
    if dataclasses.is_dataclass(value):
        return {
            each.name: to_json(getattr(value, each.name), converters)
            for each in dataclasses.fields(value)
            if getattr(value, each.name) is not None or each.default is not None
        }
    if isinstance(value, Mapping):
        return {key: to_json(each, converters) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each, converters) for each in value]
    return value


def from_json(kind: type[T], value: Any, converters: Converters | None = None) -> T:
    """Unknown fields are passed over. Anything else that does not fit raises ValueError."""
    return cast(T, _read(kind, value, converters or {}, "the whole"))


_hints_of = cache(get_type_hints)


def _read(kind: Any, value: Any, converters: Converters, name: str) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is None and NoneType in inner:
            return None
        return _read(inner[0], value, converters, name)
    if kind in converters:
        return converters[kind](value)
    if dataclasses.is_dataclass(kind) and isinstance(value, Mapping):
        return _read_fields(kind, value, converters)
    if origin is dict and isinstance(value, Mapping):
        return {key: _read(inner[1], each, converters, key) for key, each in value.items()}
    if origin in (list, tuple) and isinstance(value, list | tuple):
        kinds = inner[:1] * len(value) if origin is list or ... in inner else inner
        if len(kinds) == len(value):
            pairs = zip(kinds, value, strict=True)
            return origin(_read(each, item, converters, name) for each, item in pairs)
    elif origin is Literal:
        if value in inner:
            return value
    elif origin is None and isinstance(value, int | float if kind is float else kind):
        return value
    raise ValueError(f"'{name}' has a value of the wrong kind")


def _read_fields(kind: Any, value: Mapping[str, Any], converters: Converters) -> Any:
    given = {}
    for each in dataclasses.fields(kind):
        if each.name in value:
            hint = _hints_of(kind)[each.name]
            given[each.name] = _read(hint, value[each.name], converters, each.name)
        elif each.default is each.default_factory is dataclasses.MISSING:
            raise ValueError(f"'{each.name}' is missing")
    return kind(**given)
