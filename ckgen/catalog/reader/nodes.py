"""Values that know their line in a file, and errors that carry it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from ckgen.errors import InputError

MAX_ERRORS = 200

# From a file it is a Text, Items, MappingNode or None. A program gives a plain value in its place.
Yaml = Any


class Text(str):
    line: int


class Items(list[Yaml]):
    line: int


class MappingNode(dict[str, Yaml]):
    """A mapping. In a file, its keys are Text."""

    line: int


def placed(node: Yaml, line: int) -> Yaml:
    node.line = line
    return node


def line_of(node: Yaml) -> int:
    """0 for null, and for a value that is not from a file."""
    return getattr(node, "line", 0)


class Mistakes(InputError):
    """Errors that know their own lines."""

    found: list[tuple[int, str]]


def mistakes(found: list[tuple[int, str]], message: str = "") -> Mistakes:
    error = Mistakes(message or "\n".join(cause for _, cause in found))
    error.found = found
    return error


def fail(line: int, cause: object) -> NoReturn:
    raise mistakes([(line, str(cause))])


@contextmanager
def located(node: Yaml) -> Iterator[None]:
    """Gives `node`'s line to an InputError raised inside that has none."""
    try:
        yield
    except Mistakes:
        raise
    except InputError as error:
        fail(line_of(node), error)


def show(value: Yaml) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        return "empty" if value is None else "a mapping" if isinstance(value, Mapping) else "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    shown = str(value)
    return f'"{shown[:60]}{"..." if len(shown) > 60 else ""}"'


def duplicate_key(key: str, first: str) -> str:
    spelling = "" if key == first else f" as {show(first)}"
    where = f" on line {line_of(first)}" if line_of(first) else ""
    return f"duplicate key {show(key)}; it was already given{spelling}{where}"
