"""Reads back what `dataclasses.asdict` and JSON wrote, checking it against the classes' annotations."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"found {value!r:.40} in place of a {kind.__name__}")
    return value


def _first(readers: list[Callable[[Any], Any]], value: Any) -> Any:
    for read in readers[:-1]:
        with suppress(TypeError):
            return read(value)
    return readers[-1](value)


@cache
def reader(hint: Any) -> Callable[[Any], Any]:
    """A function from JSON to a value of that type; it raises TypeError or ValueError.

    Unknown fields are ignored and missing ones take their defaults, so a format can grow.
    """
    if is_dataclass(hint) and isinstance(hint, type):
        fields = {name: reader(inner) for name, inner in get_type_hints(hint).items()}
        return lambda value: hint(**{k: fields[k](v) for k, v in _expect(value, dict).items() if k in fields})
    origin, inner = get_origin(hint), [reader(item) for item in get_args(hint) if item is not ...]
    if origin in (Union, UnionType):
        return lambda value: _first(inner, value)
    if origin in (Mapping, dict):
        return lambda value: {key: inner[1](item) for key, item in _expect(value, dict).items()}
    if origin is tuple and ... in get_args(hint):
        return lambda value: tuple(map(inner[0], _expect(value, list)))
    if origin is tuple:
        return lambda value: tuple(read(item) for read, item in zip(inner, _expect(value, list), strict=True))
    return lambda value: _expect(value, hint)
