"""Reads the tile sets of instances.yaml."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ckgen.backends.chips import VENDORS
from ckgen.catalog.grids import GRID_KEYS, Grid, integer_cell, read_grids, read_where
from ckgen.catalog.named_values import Names, with_values
from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Yaml, located
from ckgen.errors import InputError
from ckgen.kernels.instances import definitions_of, find_parameter
from ckgen.kernels.kernel import KERNELS, Parameter
from ckgen.kernels.tiles import CLASS_TERMS, Tile
from ckgen.language.expressions import names_in
from ckgen.operators.operator import Operator
from ckgen.operators.table import usual_operators
from ckgen.plugins import load_entry_points
from ckgen.tensors.dtypes import FLOATS

MAX_TILES = 1000  # in the sets of one file; an operator's first call tries them all
SET_KEYS = (*GRID_KEYS, "vendor")

TileSets = Mapping[str, tuple[Tile, ...]]


def read_tile_sets(
    document: Document, top: Mapping[str, Yaml], names: Names, thorough: bool
) -> dict[str, tuple[Tile, ...]]:
    """If `thorough`, it is also a mistake that a row, or all of a product, is impossible for any operator."""
    sets: dict[str, tuple[Tile, ...]] = {}
    defaults = {}
    with document.at(top.get("defaults")):
        given = read.mapping(top.get("defaults") or {}, "defaults")
        known = parameters_of(KERNELS, set(given))
        for key, node in given.items():
            with document.at(key):
                parameter = find_parameter(known, key)
                defaults[parameter.name] = read.integer(node, key)
    with document.at(value := top.get("tiles")):
        for name, groups in document.mapping({} if value is None else value, "tiles").items():
            with document.at(name):
                read.name(name, "a tile set's name")
                sets[name] = ()
                if not groups:
                    raise InputError(f"tile set {name} is empty")
                for group in read.items(groups, name):
                    with document.at(group):
                        room = MAX_TILES - sum(map(len, sets.values()))
                        sets[name] += _group(document, with_values(group, names), defaults, room, thorough)
    return sets


def narrowed(tiles: Sequence[Tile], where: Yaml) -> tuple[Tile, ...]:
    """The tiles with one more condition, which may read the parameters of any of their kernels."""
    if where is None or not tiles:
        return tuple(tiles)
    _check_expression(where, dict.fromkeys(tile.kernel for tile in tiles))
    return tuple(replace(tile, where=(*tile.where, str(where))) for tile in tiles)


def parameters_of(kernels: Iterable[str], sought: set[str] | None = None) -> list[Parameter]:
    """The parameters that these kernels have for any operator. It stops once it has the `sought` names."""
    found: dict[Parameter, None] = {}
    for kernel in kernels:
        for operator in _operators(kernel):
            if sought is not None and sought <= {parameter.name for parameter in found}:
                return list(found)
            with suppress(InputError):  # a kernel may refuse an operator
                found |= dict.fromkeys(definitions_of(operator, kernel, _dtypes(operator)[-1])[1].parameters)
    return list(found)


def _check_expression(node: Yaml, kernels: Iterable[str]) -> None:
    with located(node):
        names = names_in(read.text(node, "where")) - CLASS_TERMS.keys()
    read_where(node, parameters_of(kernels, names), CLASS_TERMS)


def _operators(kernel: str) -> list[Operator]:
    return [operator for operator in usual_operators() if kernel in operator.all_kernels]


def _dtypes(operator: Operator) -> Sequence[str]:
    """Some dtypes that the operator's lead input may have."""
    accepts = operator.lead.accepts or FLOATS
    return FLOATS if "f32" in accepts else accepts


def _group(
    document: Document, node: Yaml, defaults: Mapping[str, int], room: int, thorough: bool
) -> tuple[Tile, ...]:
    table = document.mapping(node, "a set's tiles", SET_KEYS, required=["kernel"])
    if read.name(table["kernel"], "kernel").lower() not in KERNELS:
        load_entry_points()
    kernel = read.name(table["kernel"], "kernel", KERNELS)
    if table.get("rows") == []:
        document.error(table["rows"], "rows is an empty list")
    keys = [*(table.get("params") or ()), *(table.get("columns") or ())]
    parameters = parameters_of([kernel], {str(key) for key in keys})
    grids = read_grids(document, table, parameters, partial(_cell, kernel))
    if sum(grid.size for grid in grids) > room:
        raise InputError(f"the tile sets multiply out past the limit of {MAX_TILES} tiles")
    for grid in grids if thorough else ():
        with document.at(grid.place):
            _check_possible(kernel, grid)
    vendor = None if table.get("vendor") is None else read.name(table["vendor"], "vendor", VENDORS)
    tiles = [
        Tile(kernel, {**defaults, **params}, vendor=vendor)
        for grid in grids
        for params in grid.combinations()
    ]
    return narrowed(tiles, table.get("where"))


def _cell(kernel: str, parameter: Parameter, node: Yaml) -> int | str:
    """A number, or an expression."""
    if not isinstance(node, str) or not re.search("[A-Za-z]", node):
        return integer_cell(parameter, node)
    _check_expression(node, [kernel])
    return str(node)


def _check_possible(kernel: str, grid: Grid) -> None:
    causes = []
    for operator in _operators(kernel):
        for dtype in _dtypes(operator):
            for params in grid.combinations():
                try:
                    Tile(kernel, params).instance(operator, dtype)
                    return
                except InputError as error:
                    causes.append(error)
    raise InputError(
        f"this gives no instance of any operator: {causes[0] if causes else 'none has the kernel'}"
    )
