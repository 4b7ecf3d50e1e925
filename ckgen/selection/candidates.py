"""Which instances a registry may choose among: those listed, and those that its tile sets give."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.kernels.names import parse_name
from ckgen.kernels.tiles import Tile, served
from ckgen.operators.operator import Operator
from ckgen.operators.table import find_operator, split_name
from ckgen.problems.problem import Problem
from ckgen.problems.ways import ways_of

Listing = Callable[[str | None], Iterable[Instance]]  # those of one operator, or of all
USUAL_DTYPES = ("f16", "bf16", "f32")


def listing_of(instances: Sequence[Instance]) -> Listing:
    return lambda op: (instance for instance in instances if op in (None, instance.op))


def operator_meant(op: str | None, patterns: Iterable[str]) -> str | None:
    """The only operator that the command line's filters can match, if any. Listing all takes seconds."""
    if op:
        return split_name(op)[0]
    ops = {instance.op if instance else None for instance in map(parse_name, patterns)}
    return ops.pop() if len(ops) == 1 else None


def _served(
    tiles: Sequence[Tile], templates: tuple[Path, ...], operator: Operator, dtypes: Mapping[str, str] | str
) -> list[Instance]:
    return [replace(instance, templates=templates) for instance in served(tiles, operator, dtypes)]


def requested(
    listing: Listing, tiles: Sequence[Tile], templates: tuple[Path, ...], op: str | None, names: Sequence[str]
) -> list[Instance]:
    """The instances that `names` spell out, or else all tiles of an operator that has none listed."""
    spelt = [replace(instance, templates=templates) for instance in map(parse_name, names) if instance]
    if spelt or op is None:
        return spelt
    name, functor = split_name(op)
    if not any(functor in (None, instance.functor) for instance in listing(name)):
        with suppress(InputError):  # the operator needs a functor, and `op` gives none
            return [i for dtype in USUAL_DTYPES for i in _served(tiles, templates, find_operator(op), dtype)]
    return []


class Candidates:
    """One target's candidates. The listed come before the sets', so a build breaks ties as its file does."""

    def __init__(
        self,
        target: str,
        listing: Listing,
        tiles: Sequence[Tile] = (),
        templates: tuple[Path, ...] = (),
        retypes: bool = False,
        named: Listing | None = None,
    ) -> None:
        """With `retypes`, an operator's listed tiles serve the dtypes and functors that nothing else does.

        `named` is a quicker listing, which may leave out instances that the tiles give.
        """
        self.target = target
        self.tiles = tiles
        self._templates = templates
        self._retypes = retypes
        self.derives = bool(tiles) or retypes  # whether it has instances that are not listed
        self._listing = cache(lambda op: list(listing(op)))
        self._named = cache(lambda op: list(named(op))) if named else self._listing
        self._requested: list[Instance] = []
        self._by_variant: dict[object, list[Instance]] = {}
        self.listed = cache(lambda op: self._placed(self._unplaced(op)))

    def _unplaced(self, op: str | None) -> list[Instance]:
        return [*self._listing(op), *listing_of(self._requested)(op)]

    def enlist(self, op: str | None, name: str | None) -> None:
        """Also lists what the command line's filters ask of the sets. No other thread may have it yet."""
        if self.tiles and (op or name):
            self._requested += requested(
                self._listing, self.tiles, self._templates, op, [name] if name else []
            )
            self.listed.cache_clear()
            self._by_variant.clear()

    def matching(self, problem: Problem) -> list[Instance]:
        """The instances that compute what the problem asks, whatever its shapes."""
        operator = problem.operator
        key = (operator, *problem.dtypes.items(), *problem.needed_dtypes)
        if key not in self._by_variant:
            dtypes = problem.tile_dtypes
            named = (*self._named(problem.op), *listing_of(self._requested)(problem.op))
            listed = [instance for instance in named if not instance.variant_refusal(problem)]
            found = self._placed([*listed, *_served(self.tiles, self._templates, operator, dtypes)])
            self._by_variant[key] = found or self._retyped(problem, dtypes)
        return self._by_variant[key]

    def nearest(self, problem: Problem) -> list[Instance]:
        """The instances whose refusals say most about a problem."""

        def distance(instance: Instance) -> tuple[bool, bool, int]:
            dtypes = len(instance.dtypes.items() ^ problem.dtypes.items())
            return instance.functor != problem.functor, instance.epilogue != problem.epilogue, dtypes

        return self.matching(problem) or sorted(self.listed(problem.op), key=distance)

    def named(self, name: str, problem: Problem) -> Instance:
        known = {instance.name: instance for way in ways_of(problem) for instance in self.matching(way.main)}
        if found := known.get(name) or next(
            (i for i in self.listed(problem.op) if i.name == name), self.spelt(name)
        ):
            return found
        known |= {instance.name: instance for instance in self.listed(None)}
        if name in known:
            return known[name]
        hint = "".join(f'; did you mean "{near}"?' for near in get_close_matches(name, known, n=1))
        raise InputError(f'this registry has no instance "{name}"{hint}')

    def spelt(self, name: str) -> Instance | None:
        """Where there are tile sets, any instance may be had by its name."""
        instance = parse_name(name) if self.tiles else None
        return instance and replace(instance, target=self.target, templates=self._templates)

    def _retyped(self, problem: Problem, dtypes: Mapping[str, str]) -> list[Instance]:
        lenders = {instance.tile: instance for instance in self.listed(problem.op) if self._retypes}
        retyped = []
        for instance in lenders.values():
            with suppress(InputError):  # such as a list of vector sizes for another number of inputs
                retyped.append(instance.retyped(problem.operator, dtypes))
        return self._placed(sorted(retyped, key=lambda instance: instance.name))

    def _placed(self, instances: Iterable[Instance]) -> list[Instance]:
        """The instances that the target can hold, each once."""
        placed = (i if i.target == self.target else replace(i, target=self.target) for i in instances)
        return list(dict.fromkeys(instance for instance in placed if not instance.target_refusal()))
