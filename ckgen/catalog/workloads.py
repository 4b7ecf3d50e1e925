"""Workload lists: a row describes a problem as plain data, and a problem can be written as a row."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from ckgen.catalog.definitions import (
    KEYS,
    Definitions,
    define_all,
    definitions_of,
    read_definitions,
    users_in,
)
from ckgen.catalog.editing import one_line, with_item, with_items_restored, with_value, without_last_items
from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Yaml
from ckgen.catalog.reader.parsing import MAX_BYTES, MAX_VALUES, count_values
from ckgen.catalog.rewrite import rewrite
from ckgen.catalog.workload_rows import problem_of, row_of, row_scalars, typed_row
from ckgen.errors import CkgenError, InputError
from ckgen.migrations.functor_gradients import current_row
from ckgen.migrations.lists import keys_too_new
from ckgen.problems.problem import Problem

__all__ = ["Workload", "problem_of", "read_workloads", "record", "row_of"]

VERSION = 2  # it adds `functors` and `formulas`; a list with neither is recorded as version 1
_EMPTY = "# Problems recorded through CKGEN_RECORD.\nversion: 1\nworkloads:\n"
_MOST_ROWS = MAX_VALUES // 7  # A row is at least a mapping, and three keys with their values.


@dataclass(frozen=True, eq=False)
class Workload:
    row: Mapping[str, Any]  # plain data, with its keys in their proper spelling
    problem: Problem

    @property
    def set(self) -> str | None:
        return self.row.get("set")

    @property
    def label(self) -> str:
        """Such as `groupnorm f16 16x320x64x64 swish groups=32 nhwc`."""
        row = {key: value for key, value in self.row.items() if key not in ("set", "open_rows", "export_as")}
        first = [row.pop(key) for key in ("op", "functor", "name", "dtype", "shape") if key in row]
        rest = (
            key if value is True else value if key in ("layout", "epilogue") else f"{key}={_brief(value)}"
            for key, value in row.items()
        )
        return " ".join([*(_brief(value, "x") for value in first), *rest])


def _brief(value: Yaml, comma: str = ",") -> str:
    if isinstance(value, Mapping):
        return "{" + " ".join(f"{key}:{_brief(item)}" for key, item in value.items()) + "}"
    return comma.join(map(_brief, value)) or "[]" if isinstance(value, list) else str(value)


def read_workloads(path: str | os.PathLike[str]) -> list[Workload]:
    """Also defines the list's functors and formulas."""
    document = Document(path, VERSION)
    top, nodes = _contents(document)
    define_all(document, top)
    workloads = []
    for node in nodes:
        with document.at(node):
            row = typed_row(current_row(node))
            workloads.append(Workload(row, problem_of(row)))
    document.finish()
    return workloads


def _contents(document: Document) -> tuple[Mapping[str, Any], list[Any]]:
    """A workload list's top mapping, and the nodes of its rows."""
    with document.at(document.root):
        top = document.mapping(document.root, "a workload list", ("version", *KEYS, "workloads"))
        if "workloads" not in top:
            raise InputError('a workload list needs "workloads"')
        for key, error in keys_too_new("workloads", document.version, top):
            document.error(top[key], error)
        return top, [] if top["workloads"] is None else read.items(top["workloads"], "workloads")
    return {}, []


def record(problem: Problem, path: str | os.PathLike[str], open_rows: bool = False) -> None:
    """Adds a problem to a workload list, unless it is there with any scalars. Warns if it cannot."""
    try:
        row = row_of(problem) | ({"open_rows": True} if open_rows else {})
        problem_of(Document("its row", source=one_line(row)).root)  # a NaN, for one, would spoil the list
        needed = definitions_of(users_in(problem))
        rewrite(path, lambda source: _with_row(path, source or _EMPTY, row, needed))
    except (CkgenError, yaml.YAMLError) as error:
        warnings.warn(f"ckgen did not record {problem}: {error}", RuntimeWarning, stacklevel=2)


def _with_row(
    path: str | os.PathLike[str], source: str, row: Mapping[str, Any], needed: Definitions
) -> str | None:
    """The list's text with a row and the definitions that it needs. None if it has them all.

    The rows at its end are set aside, so that each is parsed once however long the list grows.
    """
    shortened, lines = without_last_items(source)
    aside = [_parsed(line) for line in lines]
    text = _extended(Document(path, VERSION, source=shortened), row, needed, [old.json for old in aside])
    if text is None:
        return None
    values = count_values(Document(path, VERSION, source=text).root) + sum(old.values for old in aside)
    text = with_items_restored(text, shortened, lines)
    if values > MAX_VALUES or len(text.encode()) > MAX_BYTES:
        raise InputError(f"{os.fspath(path)} would be over the limit of a file's size")
    return text


class _ParsedRow(NamedTuple):
    json: str
    values: int


@lru_cache(maxsize=_MOST_ROWS)
def _parsed(line: str) -> _ParsedRow:
    document = Document(f"the row {line.strip()!r}", source=line)
    document.finish()
    return _ParsedRow(json.dumps(document.root[0]), count_values(document.root[0]))


def _extended(
    document: Document, row: Mapping[str, Any], needed: Definitions, other_rows: list[str]
) -> str | None:
    definitions, rows = _plain_contents(document)
    text = document.source
    for (key, name), definition in needed.items():
        if (key, name) not in definitions:
            definitions[key, name] = definition
            text = with_item(text, key, one_line({name: definition})[1:-1], bullet="")
            text = with_value(text, "version", str(VERSION))
        elif definitions[key, name] != definition:
            raise InputError(f"{document.path} has another definition of {name}")
    identity = _identity(json.dumps(row))
    is_new = not any(_has_identity(old, identity) for old in (*map(json.dumps, rows), *other_rows))
    if is_new:
        text = with_item(text, "workloads", one_line(row))
    if text == document.source:
        return None
    definitions_after, rows_after = _plain_contents(Document(document.path, VERSION, source=text))
    if definitions_after != definitions or len(rows_after) != len(rows) + is_new:
        raise InputError(
            f'{document.path}: write its "workloads" and its definitions plainly, with no aliases'
        )
    return text


def _plain_contents(document: Document) -> tuple[Definitions, list[Any]]:
    """A workload list's definitions and rows, as plain data. This defines nothing."""
    top, rows = _contents(document)
    definitions = {
        (key, name.lower()): given for (key, name), given in read_definitions(document, top).items()
    }
    document.finish()
    return definitions, rows


def _has_identity(row: str, identity: Mapping[str, Any]) -> bool:
    try:
        return _identity(row) == identity
    except InputError:  # it may name a functor that only another program defines
        return False


@lru_cache(maxsize=_MOST_ROWS)
def _identity(row: str) -> dict[str, Any]:
    """What is left of a row when its spelling, scalars and defaults are set aside."""
    given = json.loads(row)
    problem = problem_of(given)
    usual = problem.operator.settings.items()
    scalars = row_scalars(problem.operator)
    own = {k: v for k, v in row_of(problem).items() if k not in scalars and (k, v) not in usual}
    return own | {"open_rows": bool(given.get("open_rows"))}
