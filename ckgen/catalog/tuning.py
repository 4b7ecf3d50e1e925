"""The tuning file: the instance that was fastest for each canonical problem on each device."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

import yaml

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.rewrite import rewrite
from ckgen.problems.problem import Problem

VERSION = 1
_HEADER = (
    "# Written by `ckgen tune`. A problem has kept/reduced lengths and tensor:dtype[strides]@alignment.\n"
)


class Key(NamedTuple):
    device: str
    target: str
    problem: str


class Winner(NamedTuple):
    time_us: float
    instance: str


def problem_key(problem: Problem) -> str:
    """Problems share this key if every instance runs them alike. Scalars are no part of it."""
    words = (
        problem.op,
        problem.functor,
        problem.epilogue and f"+{problem.epilogue}",
        f"compute:{problem.dtypes['compute']}",
        "batch_invariant" if problem.batch_invariant else None,
        problem.terms.key,
    )
    return " ".join(filter(None, words))


@dataclass(frozen=True)
class Tuning:
    entries: Mapping[Key, Winner] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Tuning":
        return cls(_entries(Document(path, VERSION)))

    def choice(self, device: str | None, target: str, problem: Problem) -> str | None:
        """The tuned instance's name. With no device at hand, that of any device of the target serves."""
        key = problem_key(problem)
        if device is None:
            return self._on_any_device.get((target, key))
        winner = self.entries.get(Key(_spaced(device), target, key))
        return winner.instance if winner else None

    def sizes(self) -> set[int]:
        """The number of elements of each entry's problem: the product of the lengths in its key."""
        lengths = (re.search(r" ([\dx]*/[\dx]*) ", key.problem) for key in self.entries)
        return {prod(map(int, re.findall(r"\d+", found[1]))) for found in lengths if found}

    @cached_property
    def _on_any_device(self) -> dict[tuple[str, str], str]:
        ordered = sorted(self.entries.items(), reverse=True)  # the first device by name wins
        return {(key.target, key.problem): winner.instance for key, winner in ordered}


def save_entry(
    path: str | os.PathLike[str],
    device: str,
    target: str,
    problem: Problem,
    instance_name: str,
    time_us: float,
) -> None:
    """Adds a result to a file, in place of an earlier one for the same device and problem."""
    winner = Winner(round(read.number(time_us, "time_us"), 3), instance_name)
    new = {Key(_spaced(device), target, problem_key(problem)): winner}
    _change_entries(path, lambda entries: entries | new)


def merge(paths: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]) -> None:
    """Adds the entries of several files to `out`. Of two for one device and problem, the faster stays."""
    found = [entry for path in paths for entry in Tuning.read(path).entries.items()]
    _change_entries(out, lambda entries: _fastest([*found, *entries.items()]))


def _change_entries(
    path: str | os.PathLike[str], change: Callable[[dict[Key, Winner]], dict[Key, Winner]]
) -> None:
    def changed(source: str) -> str:
        text = _text(change(_entries(Document(path, source=source)) if source else {}))
        Document(path, source=text).finish()  # What is past the limits of reading is never written.
        return text

    rewrite(path, changed)


def _spaced(text: str) -> str:
    """With single plain spaces, whatever a web page or an editor has put in their place."""
    return " ".join(text.split())


def _fastest(entries: Iterable[tuple[Key, Winner]]) -> dict[Key, Winner]:
    return dict(sorted(entries, reverse=True))


def _entries(document: Document) -> dict[Key, Winner]:
    found = []
    fields = (*Key._fields, *Winner._fields)
    with document.at(document.root):
        top = document.mapping(document.root, "a tuning file", ("version", "entries"), required=["entries"])
        for node in read.items(top["entries"], "entries"):
            with document.at(node):
                entry = document.mapping(node, "an entry", fields, required=fields)
                key = Key(*(_spaced(read.text(entry[name], name)) for name in Key._fields))
                time_us = read.number(entry["time_us"], "time_us")
                found.append((key, Winner(time_us, _spaced(read.text(entry["instance"], "instance")))))
    document.finish()
    return _fastest(found)


def _text(entries: Mapping[Key, Winner]) -> str:
    rows = [
        {**key._asdict(), "instance": winner.instance, "time_us": winner.time_us}
        for key, winner in sorted(entries.items())
    ]
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return _HEADER + yaml.dump(
        {"version": VERSION, "entries": rows}, None, dumper, sort_keys=False, width=10_000
    )
