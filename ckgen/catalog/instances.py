"""Reads instances.yaml, and multiplies its entries out."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ckgen.backends import resolve
from ckgen.catalog.entries import Entry, read_entries
from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import located
from ckgen.errors import InputError
from ckgen.kernels.instances import ImpossibleTile, Instance, Value, instance
from ckgen.language.rules import evaluate
from ckgen.ops import find_operator, split_name
from ckgen.ops.functors import Functor, functor
from ckgen.ops.roles import complete_dtypes
from ckgen.plugins import load_folder
from ckgen.tensors.dtypes import BYTES

VERSION = 1
FILE_KEYS = ("version", "targets", "functors", "operators", "templates", "instances")
FUNCTOR_KEYS = ("inputs", "expr", "params", "derivative")


@dataclass(frozen=True)
class Catalog:
    path: Path
    targets: tuple[str, ...]
    instances: tuple[Instance, ...]
    dropped: int  # impossible combinations in products
    functors: tuple[Functor, ...]  # those that the file defines
    plugins: tuple[Path, ...]  # the folders of `operators`


def read_instances(path: str | os.PathLike[str], op: str | None = None) -> Catalog:
    """A file's instances, or only those of one operator. Defines its functors and loads its operators."""
    document = Document(path, VERSION)
    file = Path(path).absolute()
    top: Mapping[str, Any] = {}
    with document.at(document.root):
        top = document.mapping(document.root, "the file", FILE_KEYS, required=["instances"])
    plugins = document.each(top.get("operators"), lambda node: _plugin(file, node))
    templates = document.each(top.get("templates"), lambda node: _folder(file, node))
    targets = document.each(top.get("targets"), _target)
    functors = _functors(document, top.get("functors"))
    wanted = None if op is None else split_name(op)[0]
    found: dict[str, Instance] = {}
    dropped = 0
    for entry in read_entries(document, top.get("instances"), wanted):
        dropped += _expand(document, entry, found)
    document.finish()
    instances = tuple(replace(i, templates=templates) if templates else i for i in found.values())
    return Catalog(file, tuple(dict.fromkeys(targets)), instances, dropped, functors, plugins)


def _folder(file: Path, node: Any) -> Path:
    folder = file.parent / os.path.expanduser(read.text(node, "a folder"))
    if not os.path.isdir(folder):
        raise InputError(f"{folder} is not a folder")
    return folder.resolve()


def _plugin(file: Path, node: Any) -> Path:
    load_folder(folder := _folder(file, node))
    return folder


def _target(node: Any) -> str:
    name = read.text(node, "a target").strip()
    with suppress(InputError):
        return resolve(name)[1].name
    return resolve(name.lower())[1].name


def _functors(document: Document, value: Any) -> tuple[Functor, ...]:
    defined = []
    with document.at(value):
        for name, body in document.mapping({} if value is None else value, "functors").items():
            with document.at(name):
                table = document.mapping(body, f"functor {name}", FUNCTOR_KEYS, required=["inputs", "expr"])
                inputs = [read.name(item, "an input") for item in read.items(table["inputs"], "inputs")]
                exprs = [read.text(item, "expr") for item in read.items(table["expr"], "expr")]
                given = read.mapping(table.get("params") or {}, "params")
                params = {str(key): read.number(number, key) for key, number in given.items()}
                slope = read.text(table["derivative"], "derivative") if table.get("derivative") else None
                defined.append(functor(str(name), inputs, exprs, params, derivative=slope))
    return tuple(defined)


def _expand(document: Document, entry: Entry, found: dict[str, Instance]) -> int:
    """Adds an entry's instances to `found`. Returns the number of combinations that were dropped."""
    where, in_rows = entry.table.get("where"), "rows" in entry.table
    dropped: list[str] = []
    filtered = kept = 0
    for name, epilogue, given in product(entry.functors, entry.epilogues, entry.dtypes):
        with document.at(given):
            operator = find_operator(entry.op, name)
            dtypes = complete_dtypes(operator, given)
            size = {"bytes": BYTES[dtypes[operator.lead.role]]}
            make = partial(instance, entry.op, entry.kernel, dtypes, functor=name, epilogue=epilogue)
            for place, choices in entry.tiles:
                with document.at(place):
                    for params, made in _combinations(make, choices):
                        if not _passes(where, entry.spellings, {**size, **params}):
                            filtered += 1
                        elif isinstance(made, Instance):
                            found.setdefault(made.name, made)
                            kept += 1
                        elif in_rows:
                            document.error(place, made)
                        else:
                            dropped.append(made)
    if dropped and not kept:
        document.error(entry.tiles[0][0], f"this entry gives no instance: {dropped[0]}")
    elif filtered and not kept and not in_rows:
        document.error(where, f"this entry gives no instance: no combination satisfies {str(where)!r}")
    return len(dropped)


def _combinations(
    make: Callable[..., Instance], choices: Mapping[str, Sequence[Value]]
) -> Iterator[tuple[Mapping[str, Value], Instance | str]]:
    """Each combination's complete parameters, with its instance or the rule that it breaks."""
    for values in product(*choices.values()):
        params = dict(zip(choices, values, strict=True))
        try:
            made = make(**params)
        except ImpossibleTile as error:
            yield error.params or params, str(error)
        else:
            yield made.params, made


def _passes(where: Any, spellings: Mapping[str, str], params: Mapping[str, Value]) -> bool:
    """True also for a tile that broke before it had every parameter that `where` reads."""
    if where is None or not all(name in params for name in spellings.values()):
        return True
    with located(where):
        return bool(evaluate(str(where), {spelt: params[name] for spelt, name in spellings.items()}))
