"""Reads instances.yaml: checks and counts every entry, then multiplies the entries out."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, TypeVar

from ckgen.backends import resolve
from ckgen.catalog import document as read
from ckgen.catalog.document import Document
from ckgen.dtypes import BYTES
from ckgen.errors import InputError
from ckgen.expressions import check, names_in
from ckgen.instances import ImpossibleTile, Instance, Value, describe, find_parameter, instance
from ckgen.kernels.kernel import Kernel, Parameter
from ckgen.ops import find_operator, split_name
from ckgen.ops.functors import Functor, functor
from ckgen.ops.operator import Operator
from ckgen.ops.roles import complete_dtypes
from ckgen.plugins import load_folder
from ckgen.rules import ARITIES, evaluate

VERSION = 1
MAX_PRODUCT = 20_000  # combinations in one entry, before `where`
MAX_COMBINATIONS = 50_000  # in the whole file
FILE_KEYS = ("version", "targets", "functors", "operators", "templates", "instances")
ENTRY_KEYS = ("op", "kernel", "dtypes", "functor", "epilogue", "params", "where", "columns", "rows")
FUNCTOR_KEYS = ("inputs", "expr", "params", "derivative")
_LISTS = ("op", "functor", "epilogue", "dtypes")

T = TypeVar("T")


@dataclass(frozen=True)
class Catalog:
    path: Path
    targets: tuple[str, ...]
    instances: tuple[Instance, ...]
    dropped: int  # impossible combinations in products
    functors: tuple[Functor, ...]  # those that the file defines
    plugins: tuple[Path, ...]  # the folders of `operators`


@dataclass(frozen=True)
class _Entry:
    """One operator's share of an entry: checked, but not yet multiplied out."""

    table: read.Table
    op: str
    kernel: str
    functors: Sequence[Any]
    epilogues: Sequence[Any]
    dtypes: Sequence[Any]
    tiles: Sequence[tuple[Any, Mapping[str, Sequence[Value]]]]  # a place in the file; each parameter's values
    spellings: Mapping[str, str]  # the parameter that each name in `where` means

    @property
    def size(self) -> int:
        tiles = sum(prod(map(len, values.values())) for _, values in self.tiles)
        return len(self.functors) * len(self.epilogues) * len(self.dtypes) * tiles


def read_instances(path: str | os.PathLike[str], op: str | None = None) -> Catalog:
    """A file's instances, or only those of one operator. Defines its functors and loads its operators."""
    document = Document(path, VERSION)
    file = Path(path).absolute()
    top: Mapping[str, Any] = {}
    with document.at(document.root):
        top = document.mapping(document.root, "the file", FILE_KEYS, required=["instances"])
    plugins = _each(document, top.get("operators"), lambda node: _plugin(file, node))
    templates = _each(document, top.get("templates"), lambda node: _folder(file, node))
    targets = _each(document, top.get("targets"), _target)
    functors = _functors(document, top.get("functors"))
    wanted = None if op is None else split_name(op)[0]
    found: dict[str, Instance] = {}
    dropped = 0
    for entry in _entries(document, top.get("instances"), wanted):
        dropped += _expand(document, entry, found)
    document.finish()
    instances = tuple(replace(i, templates=templates) if templates else i for i in found.values())
    return Catalog(file, tuple(dict.fromkeys(targets)), instances, dropped, functors, plugins)


def _each(document: Document, value: Any, convert: Callable[[Any], T]) -> tuple[T, ...]:
    """The items of a list, converted. Those that are wrong are recorded and left out."""
    results = []
    for item in () if value is None else read.items(value, "a list"):
        with document.at(value if item is None else item):
            results.append(convert(item))
    return tuple(results)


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


def _entries(document: Document, nodes: Any, wanted: str | None) -> list[_Entry]:
    """Stops at once at a limit."""
    entries: list[_Entry] = []
    total = 0
    for node in () if nodes is None else read.items(nodes, "instances"):
        size = 0
        with document.at(nodes if node is None else node):
            table = document.mapping(node, "an entry", ENTRY_KEYS, required=["op", "kernel", "dtypes"])
            for key in (*_LISTS, "rows"):
                if table.get(key) == []:
                    document.error(table[key], f"{key} is an empty list")
            size = prod(len(read.items(table[key], key)) for key in _LISTS if table.get(key))
            if size <= MAX_PRODUCT:
                ops = _each(document, table["op"], lambda op: split_name(read.text(op, "op").strip()))
                shares = (
                    _entry(document, table, *op) for op in dict.fromkeys(ops) if wanted in (None, op[0])
                )
                entries += (new := list(filter(None, shares)))
                size = max(size, sum(entry.size for entry in new))
        total += size
        for what, count, limit in (("this entry", size, MAX_PRODUCT), ("the file", total, MAX_COMBINATIONS)):
            if count > limit:
                document.error(node, f"{what} multiplies out past the limit of {limit} instances")
                document.finish()
    return entries


def _entry(document: Document, table: read.Table, op: str, implied: str | None) -> _Entry | None:
    """None if a mistake, which is recorded, leaves nothing to multiply out."""
    if implied and table.get("functor"):
        raise InputError(f'op "{implied}" is a functor already; write "op: elementwise" beside "functor"')
    dtypes = _each(document, table["dtypes"], _dtypes)
    functors = _each(
        document, table.get("functor") or [implied], lambda node: find_operator(op, _name(node, "functor"))
    )
    if not functors:
        return None
    epilogues = _each(document, table.get("epilogue") or [None], lambda node: _epilogue(functors[0], node))
    with read.located(table["kernel"]):
        name = read.name(table["kernel"], "kernel").lower()
        roles = complete_dtypes(functors[0], "f32")
        kernel = describe(op, name, tuple(roles.items()), functors[0].functor, None)[1]
    spellings = None
    with document.at(table.get("where")):
        spellings = _spellings(kernel, table.get("where"))
    tabular = "columns" in table or "rows" in table
    tiles = _rows(document, kernel, table) if tabular else _params(document, kernel, table)
    if spellings is None:
        return None
    return _Entry(table, op, name, [o.functor for o in functors], epilogues, dtypes, tiles, spellings)


def _name(node: Any, what: str) -> str | None:
    return None if node is None else read.name(node, what)


def _epilogue(operator: Operator, node: Any) -> str | None:
    epilogue = None if node is None else operator.with_epilogue(read.name(node, "epilogue")).epilogue
    return epilogue.name if epilogue else None


def _dtypes(node: Any) -> Any:
    """The node itself, for its line, once its names are known to be dtypes."""
    for value in read.mapping(node, "dtypes").values() if isinstance(node, Mapping) else [node]:
        read.dtype(value)
    return node


def _spellings(kernel: Kernel, where: Any) -> dict[str, str]:
    if where is None:
        return {}
    spellings = {}
    for name in names_in(read.text(where, "where")):
        with suppress(InputError):
            spellings[name] = "bytes" if name.lower() == "bytes" else find_parameter(kernel, name).name
    check(where, [*(parameter.name for parameter in kernel.parameters), "bytes", *spellings], ARITIES)
    return spellings


def _value(parameter: Parameter, node: Any) -> Value:
    name, least, most = parameter.name, parameter.least, parameter.most
    listed = isinstance(node, list) and (parameter.count or len(node) == 1)
    numbers = tuple(read.integer(item, name, least, most) for item in (node if listed else [node]))
    return numbers if parameter.count else numbers[0]


def _choices(document: Document, parameter: Parameter, node: Any) -> tuple[Value, ...]:
    """Empty if any is wrong. For a list-valued parameter, a flat list is one value."""
    nodes = read.items(node, parameter.name)
    if not nodes:
        raise InputError(f"{parameter.name} is an empty list")
    if parameter.count and not any(isinstance(item, list) for item in nodes):
        nodes = [node]
    values = _each(document, nodes, lambda item: _value(parameter, item))
    return values if len(values) == len(nodes) else ()


def _parameters(document: Document, kernel: Kernel, keys: Sequence[Any]) -> list[Parameter | None]:
    """The parameter that each key names; None where that is a mistake."""
    found: list[Parameter | None] = []
    for key in keys:
        found.append(None)
        with document.at(key):
            parameter = find_parameter(kernel, read.text(key, "a parameter").strip())
            if parameter in found:
                raise InputError(f'duplicate parameter "{key}"; {parameter.name} was already given')
            found[-1] = parameter
    return found


def _params(document: Document, kernel: Kernel, table: read.Table) -> list[tuple[Any, dict[str, Any]]]:
    given = read.mapping({} if table.get("params") is None else table["params"], "params")
    values: dict[str, Any] = {}
    for key, parameter in zip(given, _parameters(document, kernel, list(given)), strict=True):
        with document.at(key):
            if parameter:
                values[parameter.name] = _choices(document, parameter, given[key])
    return [(given or table, values)] if len(values) == len(given) and all(values.values()) else []


def _rows(document: Document, kernel: Kernel, table: read.Table) -> list[tuple[Any, dict[str, Any]]]:
    if table.get("params") is not None or None in (table.get("columns"), table.get("rows")):
        raise InputError('an entry has either "params", or both "columns" and "rows"')
    columns = _parameters(document, kernel, read.items(table["columns"], "columns"))
    rows = read.items(table["rows"], "rows")
    if len(columns) > 1 and rows and not isinstance(rows[0], list):  # one row, in place of a list of them
        rows = [rows]

    def tile(row: Any) -> tuple[Any, dict[str, Any]]:
        cells = read.items(row, "a row")
        if len(cells) != len(columns):
            raise InputError(f"this row has {len(cells)} value(s) for {len(columns)} columns")
        return row, {p.name: (_value(p, cell),) for p, cell in zip(columns, cells, strict=True) if p}

    tiles = _each(document, rows, tile)
    return list(tiles) if all(columns) else []


def _expand(document: Document, entry: _Entry, found: dict[str, Instance]) -> int:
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
    with read.located(where):
        return bool(evaluate(str(where), {spelt: params[name] for spelt, name in spellings.items()}))
