"""Workload lists: a row describes a problem as plain data, and a problem can be written as a row."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.rewrite import rewrite
from ckgen.catalog.workload_rows import problem_of, row_of, typed_row
from ckgen.errors import CkgenError, InputError
from ckgen.problems.problem import Problem

__all__ = ["Workload", "problem_of", "read_workloads", "record", "row_of"]

VERSION = 1
_EMPTY = f"# Problems recorded through CKGEN_RECORD.\nversion: {VERSION}\nworkloads:\n"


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
        row = {key: value for key, value in self.row.items() if key not in ("set", "open_rows")}
        first = [row.pop(key) for key in ("op", "functor", "name", "dtype", "shape") if key in row]
        rest = (
            key if value is True else value if key in ("layout", "epilogue") else f"{key}={_brief(value)}"
            for key, value in row.items()
        )
        return " ".join([*(_brief(value, "x") for value in first), *rest])


def _brief(value: Any, comma: str = ",") -> str:
    if isinstance(value, Mapping):
        return "{" + " ".join(f"{key}:{_brief(item)}" for key, item in value.items()) + "}"
    return comma.join(map(_brief, value)) or "[]" if isinstance(value, list) else str(value)


def read_workloads(path: str | os.PathLike[str]) -> list[Workload]:
    document = Document(path, VERSION)
    workloads = []
    for node in _rows(document):
        with document.at(node):
            row = typed_row(node)
            workloads.append(Workload(row, problem_of(row)))
    document.finish()
    return workloads


def _rows(document: Document) -> list[Any]:
    with document.at(document.root):
        top = document.mapping(document.root, "a workload list", ("version", "workloads"))
        if "workloads" not in top:
            raise InputError('a workload list needs "workloads"')
        return [] if top["workloads"] is None else read.items(top["workloads"], "workloads")
    return []


def record(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Adds a problem to a workload list, unless it is there with any scalars. Warns if it cannot."""

    def extended(document: Document | None) -> str | None:
        document = document or Document(path, source=_EMPTY)
        rows = _rows(document)
        document.finish()
        if any(_identity(json.dumps(old)) == identity for old in rows):
            return None
        text = _inserted(document.source, line)
        if len(_rows(Document(path, source=text))) != len(rows) + 1:
            raise InputError(f'{os.fspath(path)}: write its "workloads" as a plain list')
        return text

    try:
        row = row_of(problem)
        line = yaml.safe_dump(row, default_flow_style=True, sort_keys=False, width=10_000).strip()
        problem_of(Document("its row", source=line).root)  # a NaN, for one, would spoil the list
        identity = _identity(json.dumps(row))
        rewrite(path, extended)
    except (CkgenError, yaml.YAMLError) as error:
        warnings.warn(f"ckgen did not record {problem}: {error}", RuntimeWarning, stacklevel=2)


@lru_cache(maxsize=8192)
def _identity(row: str) -> dict[str, Any] | None:
    """What is left of a row when its spelling and scalars are set aside. None if it means nothing here."""
    with suppress(InputError):  # it may name a functor that only another program defines
        problem = problem_of(json.loads(row))
        return {key: value for key, value in row_of(problem).items() if key not in problem.scalars}
    return None


def _inserted(source: str, line: str) -> str:
    """A workload list's text with one more row. Comments and layout stay as they are."""
    lines = re.findall(
        "[^\n\x85\u2028\u2029]*[\n\x85\u2028\u2029]", source.rstrip("\n") + "\n"
    )  # YAML's breaks
    root: Any = yaml.compose("".join(lines), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    for key, rows in root.value:
        if key.value.lower() != "workloads":
            continue
        start, end = rows.start_mark, rows.end_mark
        if isinstance(rows, yaml.ScalarNode):
            lines.insert(key.end_mark.line + 1, f"{' ' * key.start_mark.column}  - {line}\n")
        elif rows.flow_style:
            before, after = lines[start.line][: start.column], lines[start.line][start.column :]
            lines[start.line] = before + after.replace("[", f"[{line},\n    ", 1)
        else:
            lines.insert(end.line, f"{' ' * start.column}- {line}\n")
    return "".join(lines)
