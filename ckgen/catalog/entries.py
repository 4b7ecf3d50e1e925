"""Checks and counts the entries of instances.yaml, before any is multiplied out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Table, located
from ckgen.errors import InputError
from ckgen.kernels.instances import Value, find_parameter, kernel_for
from ckgen.kernels.kernel import Kernel, Parameter
from ckgen.language.expressions import check, names_in
from ckgen.language.rules import ARITIES
from ckgen.ops import find_operator, split_name
from ckgen.ops.operator import Operator
from ckgen.ops.roles import complete_dtypes

MAX_PRODUCT = 20_000  # combinations in one entry, before `where`
MAX_COMBINATIONS = 50_000  # in the whole file
ENTRY_KEYS = ("op", "kernel", "dtypes", "functor", "epilogue", "params", "where", "columns", "rows")
_LISTS = ("op", "functor", "epilogue", "dtypes")


@dataclass(frozen=True)
class Entry:
    """One operator's share of an entry: checked, but not yet multiplied out."""

    table: Table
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


def read_entries(document: Document, nodes: Any, wanted: str | None) -> list[Entry]:
    """Stops at once at a limit."""
    entries: list[Entry] = []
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
                ops = document.each(table["op"], lambda op: split_name(read.text(op, "op").strip()))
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


def _entry(document: Document, table: Table, op: str, implied: str | None) -> Entry | None:
    """None if a mistake, which is recorded, leaves nothing to multiply out."""
    if implied and table.get("functor"):
        raise InputError(f'op "{implied}" is a functor already; write "op: elementwise" beside "functor"')
    dtypes = document.each(table["dtypes"], _dtypes)
    functors = document.each(
        table.get("functor") or [implied], lambda node: find_operator(op, _name(node, "functor"))
    )
    if not functors:
        return None
    epilogues = document.each(table.get("epilogue") or [None], lambda node: _epilogue(functors[0], node))
    with located(table["kernel"]):
        name = read.name(table["kernel"], "kernel").lower()
        roles = complete_dtypes(functors[0], "f32")
        kernel = kernel_for(op, name, tuple(roles.items()), functors[0].functor, None)[1]
    spellings = None
    with document.at(table.get("where")):
        spellings = _spellings(kernel, table.get("where"))
    tabular = "columns" in table or "rows" in table
    tiles = _rows(document, kernel, table) if tabular else _params(document, kernel, table)
    if spellings is None:
        return None
    return Entry(table, op, name, [o.functor for o in functors], epilogues, dtypes, tiles, spellings)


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
    values = document.each(nodes, lambda item: _value(parameter, item))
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


def _params(document: Document, kernel: Kernel, table: Table) -> list[tuple[Any, dict[str, Any]]]:
    given = read.mapping({} if table.get("params") is None else table["params"], "params")
    values: dict[str, Any] = {}
    for key, parameter in zip(given, _parameters(document, kernel, list(given)), strict=True):
        with document.at(key):
            if parameter:
                values[parameter.name] = _choices(document, parameter, given[key])
    return [(given or table, values)] if len(values) == len(given) and all(values.values()) else []


def _rows(document: Document, kernel: Kernel, table: Table) -> list[tuple[Any, dict[str, Any]]]:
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

    tiles = document.each(rows, tile)
    return list(tiles) if all(columns) else []
