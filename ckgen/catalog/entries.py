"""The entries of instances.yaml: all are checked and counted before any is multiplied out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

from ckgen.catalog.grids import GRID_KEYS, Grid, integer_cell, read_grids, read_where
from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import MappingNode, Yaml, located
from ckgen.catalog.tile_sets import TileSets, narrowed
from ckgen.errors import InputError
from ckgen.kernels.instances import ImpossibleTile, Instance, Value, definitions_of, instance_of
from ckgen.kernels.tiles import Tile
from ckgen.language.integers.rules import evaluate
from ckgen.operators.operator import Operator
from ckgen.operators.roles import with_dtypes
from ckgen.operators.table import find_operator, split_name
from ckgen.tensors.dtypes import BYTES

MAX_PRODUCT = 20_000  # combinations in one entry, before `where`
MAX_COMBINATIONS = 50_000  # in the whole file
LISTS = ("op", "functor", "epilogue", "dtypes")
ENTRY_KEYS = (*LISTS, "tiles", *GRID_KEYS)

Variant = tuple[Operator, Mapping[str, str]]  # an operator with its functor and epilogue, and its dtypes


@dataclass(frozen=True)
class _OwnTiles:
    """The tiles of an entry that gives a kernel and its parameters."""

    table: MappingNode
    kernel: str
    grids: Sequence[Grid]
    spellings: Mapping[str, str]  # the parameter that each name in `where` means

    def __len__(self) -> int:
        return sum(grid.size for grid in self.grids)

    def expand(self, document: Document, variants: Sequence[Variant]) -> tuple[list[Instance], int]:
        """The instances, and the number of impossible combinations that were dropped."""
        in_rows = "rows" in self.table
        found: list[Instance] = []
        dropped: list[str] = []
        filtered = False
        for (operator, dtypes), grid in product(variants, self.grids):
            size = {"bytes": BYTES[dtypes[operator.lead.role]]}
            with document.at(grid.place):
                for params in grid.combinations():
                    try:
                        made = instance_of(operator, self.kernel, dtypes, params)
                    except ImpossibleTile as error:
                        if not self._passes({**size, **(error.params or params)}):
                            filtered = True
                        elif in_rows:
                            document.error(grid.place, error)
                        else:
                            dropped.append(str(error))
                        continue
                    if self._passes({**size, **made.params}):
                        found.append(made)
                    else:
                        filtered = True
        if dropped and not found:
            document.error(self.grids[0].place, f"this entry gives no instance: {dropped[0]}")
        elif filtered and not found and not in_rows:
            where = self.table["where"]
            document.error(where, f"this entry gives no instance: no combination satisfies {str(where)!r}")
        return found, len(dropped)

    def _passes(self, params: Mapping[str, Value]) -> bool:
        """True also for a tile that broke before it had every parameter that `where` reads."""
        where = self.table.get("where")
        if where is None or not all(name in params for name in self.spellings.values()):
            return True
        names = {spelt: params[name] for spelt, name in self.spellings.items()}
        with located(where):
            return bool(evaluate(str(where), names))


@dataclass(frozen=True)
class _SetTiles:
    """The tiles of an entry that names tile sets."""

    place: Yaml
    tiles: Sequence[Tile]

    def __len__(self) -> int:
        return len(self.tiles)

    def expand(self, document: Document, variants: Sequence[Variant]) -> tuple[list[Instance], int]:
        """The instances. A set's tile that does not suit an operator is expected, and is not counted."""
        found: list[Instance] = []
        with document.at(self.place):
            found += filter(None, (tile.serving(*variant) for variant in variants for tile in self.tiles))
            if variants and self.tiles and not found:
                raise InputError(
                    f"this entry gives no instance: no tile of its sets serves {variants[0][0].name}"
                )
        return found, 0


@dataclass(frozen=True)
class Entry:
    """One operator's share of an entry: checked, but not yet multiplied out."""

    op: str
    functors: Sequence[str | None]
    epilogues: Sequence[str | None]
    dtypes: Sequence[Yaml]
    tiles: _OwnTiles | _SetTiles

    @property
    def size(self) -> int:
        return len(self.functors) * len(self.epilogues) * len(self.dtypes) * len(self.tiles)

    def expand(self, document: Document) -> tuple[list[Instance], int]:
        """Its instances, and the number of impossible combinations that were dropped."""
        variants = []
        for functor, epilogue, given in product(self.functors, self.epilogues, self.dtypes):
            with document.at(given):
                variants.append(with_dtypes(find_operator(self.op, functor, epilogue), given))
        return self.tiles.expand(document, variants)


def read_entries(
    document: Document, nodes: Sequence[Yaml], sets: TileSets, wanted: str | None
) -> list[Entry]:
    """The entries of one operator, or of all. Stops at once at a limit."""
    entries: list[Entry] = []
    total = 0
    for node in nodes:
        size = 0
        with document.at(nodes if node is None else node):
            table = _table(document, node)
            size = prod(len(read.items(table[key], key)) for key in LISTS if table.get(key))
            if size <= MAX_PRODUCT:
                ops = document.each(table["op"], lambda op: split_name(read.text(op, "op").strip()))
                shares = (
                    _entry(document, table, sets, *op) for op in dict.fromkeys(ops) if wanted in (None, op[0])
                )
                new = list(filter(None, shares))
                entries += new
                size = max(size, sum(entry.size for entry in new))
        total += size
        for what, count, limit in (("this entry", size, MAX_PRODUCT), ("the file", total, MAX_COMBINATIONS)):
            if count > limit:
                document.error(node, f"{what} multiplies out past the limit of {limit} instances")
                document.finish()
    return entries


def _table(document: Document, node: Yaml) -> MappingNode:
    names_sets = isinstance(node, Mapping) and "tiles" in map(str.lower, node)
    required = ["op", "tiles" if names_sets else "kernel", "dtypes"]
    table = document.mapping(node, "an entry", ENTRY_KEYS, required=required)
    for key in (*LISTS, "tiles", "rows"):
        if table.get(key) == []:
            document.error(table[key], f"{key} is an empty list")
    if names_sets and table.keys() & {"kernel", "params", "columns", "rows"}:
        raise InputError('an entry has either "tiles", or a "kernel" with its parameters')
    return table


def _entry(
    document: Document, table: MappingNode, sets: TileSets, op: str, implied: str | None
) -> Entry | None:
    """None if a mistake, which is recorded, leaves nothing to multiply out."""
    if implied and table.get("functor"):
        raise InputError(f'op "{implied}" is a functor already; write "op: elementwise" beside "functor"')
    dtypes = document.each(table["dtypes"], _dtypes)
    operators = document.each(
        table.get("functor") or [implied], lambda node: find_operator(op, _name(node, "functor"))
    )
    if not operators:
        return None
    epilogues = document.each(table.get("epilogue") or [None], partial(_epilogue, operators[0]))
    tiles = (
        _set_tiles(document, table, sets) if "tiles" in table else _own_tiles(document, table, operators[0])
    )
    return Entry(op, [operator.functor for operator in operators], epilogues, dtypes, tiles)


def _set_tiles(document: Document, table: MappingNode, sets: TileSets) -> _SetTiles:
    names = document.each(table["tiles"], lambda node: read.name(node, "tile set", sets))
    tiles = [tile for name in names for tile in sets[name]]
    return _SetTiles(table["tiles"], narrowed(tiles, table.get("where")))


def _own_tiles(document: Document, table: MappingNode, operator: Operator) -> _OwnTiles:
    with located(table["kernel"]):
        kernel = read.name(table["kernel"], "kernel").lower()
        parameters = definitions_of(operator, kernel, "f32")[1].parameters
    grids = read_grids(document, table, parameters, integer_cell)
    with document.at(table.get("where")):
        return _OwnTiles(table, kernel, grids, read_where(table.get("where"), parameters, ["bytes"]))
    return _OwnTiles(table, kernel, [], {})  # its `where` is wrong, so nothing is multiplied out


def _name(node: Yaml, what: str) -> str | None:
    return None if node is None else read.name(node, what)


def _epilogue(operator: Operator, node: Yaml) -> str | None:
    epilogue = find_operator(operator.name, operator.functor, _name(node, "epilogue")).epilogue
    return epilogue.name if epilogue else None


def _dtypes(node: Yaml) -> Any:
    """The node itself, for its line, once its names are known to be dtypes."""
    for value in read.mapping(node, "dtypes").values() if isinstance(node, Mapping) else [node]:
        read.dtype(value)
    return node
