"""Reads tile parameters as entries and tile sets give them: `params`, `columns` with `rows`, and `where`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import MappingNode, Yaml, located
from ckgen.errors import InputError
from ckgen.kernels.instances import find_parameter, parameter_called
from ckgen.kernels.kernel import Parameter
from ckgen.language.expressions import check, names_in
from ckgen.language.integers.rules import ARITIES

GRID_KEYS = ("kernel", "params", "columns", "rows", "where")

CellReader = Callable[[Parameter, Yaml], int | str]  # reads one number of a parameter's value


@dataclass(frozen=True)
class Grid:
    """Each parameter's values, which multiply out. A row of a table is a grid of one tile."""

    place: Yaml  # its node in the file
    choices: Mapping[str, Sequence[Any]]

    @property
    def size(self) -> int:
        return prod(map(len, self.choices.values()))

    def combinations(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.choices, values, strict=True)) for values in product(*self.choices.values()))


def integer_cell(parameter: Parameter, node: Yaml) -> int:
    return read.integer(node, parameter.name, parameter.least, parameter.most)


def read_where(node: Yaml, parameters: Sequence[Parameter], terms: Collection[str]) -> dict[str, str]:
    """Checks an expression over parameters and other `terms`. Gives the one that each of its names means."""
    if node is None:
        return {}
    spellings = {}
    with located(node):
        for name in names_in(read.text(node, "where")):
            if name.lower() in terms:
                spellings[name] = name.lower()
            elif parameter := parameter_called(parameters, name):
                spellings[name] = parameter.name
        check(node, [*(parameter.name for parameter in parameters), *terms, *spellings], ARITIES)
    return spellings


def read_grids(
    document: Document, table: MappingNode, parameters: Sequence[Parameter], cell: CellReader
) -> list[Grid]:
    """Reads the grids. A grid with a mistake is left out, and its mistake is recorded."""
    common = _params(document, table, parameters, cell)
    if "columns" not in table and "rows" not in table:
        return common
    rows = _rows(document, table, parameters, cell)
    for name in {name for grid in common for name in grid.choices} & {n for row in rows for n in row.choices}:
        raise InputError(f'{name} is given in both "params" and "columns"')
    return [Grid(row.place, {**row.choices, **grid.choices}) for row in rows for grid in common]


def _value(parameter: Parameter, node: Yaml, cell: CellReader) -> Any:
    listed = isinstance(node, list) and (parameter.count or len(node) == 1)
    numbers = tuple(cell(parameter, item) for item in (node if listed else [node]))
    return numbers if parameter.count else numbers[0]


def _choices(document: Document, parameter: Parameter, node: Yaml, cell: CellReader) -> Sequence[Any]:
    """Empty if any is wrong. For a list-valued parameter, a flat list is one value."""
    nodes = read.items(node, parameter.name)
    if not nodes:
        raise InputError(f"{parameter.name} is an empty list")
    if parameter.count and not any(isinstance(item, list) for item in nodes):
        nodes = [node]
    values = document.each(nodes, lambda item: _value(parameter, item, cell))
    return values if len(values) == len(nodes) else ()


def _named(
    document: Document, parameters: Sequence[Parameter], keys: Sequence[Yaml]
) -> list[Parameter | None]:
    """The parameter that each key names; None where that is a mistake."""
    found: list[Parameter | None] = []
    for key in keys:
        found.append(None)
        with document.at(key):
            parameter = find_parameter(parameters, read.text(key, "a parameter").strip())
            if parameter in found:
                raise InputError(f'duplicate parameter "{key}"; {parameter.name} was already given')
            found[-1] = parameter
    return found


def _params(
    document: Document, table: MappingNode, parameters: Sequence[Parameter], cell: CellReader
) -> list[Grid]:
    given = read.mapping({} if table.get("params") is None else table["params"], "params")
    choices = {}
    for key, parameter in zip(given, _named(document, parameters, list(given)), strict=True):
        with document.at(key):
            if parameter:
                choices[parameter.name] = _choices(document, parameter, given[key], cell)
    sound = len(choices) == len(given) and all(choices.values())
    return [Grid(given or table, choices)] if sound else []


def _rows(
    document: Document, table: MappingNode, parameters: Sequence[Parameter], cell: CellReader
) -> list[Grid]:
    if None in (table.get("columns"), table.get("rows")):
        raise InputError('an entry has both "columns" and "rows", or neither')
    columns = _named(document, parameters, read.items(table["columns"], "columns"))
    rows = read.items(table["rows"], "rows")
    if len(columns) > 1 and rows and not isinstance(rows[0], list):  # one row, in place of a list of them
        rows = [rows]

    def grid(row: Yaml) -> Grid:
        nodes = read.items(row, "a row")
        if len(nodes) != len(columns):
            raise InputError(f"this row has {len(nodes)} value(s) for {len(columns)} columns")
        pairs = zip(columns, nodes, strict=True)
        return Grid(row, {column.name: [_value(column, node, cell)] for column, node in pairs if column})

    grids = document.each(rows, grid)
    return list(grids) if all(columns) else []
