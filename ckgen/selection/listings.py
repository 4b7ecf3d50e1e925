"""All that a file lists: the instances that it names, and those that its example problems need."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, product
from pathlib import Path

from ckgen.backends.chips import vendor_of
from ckgen.catalog.examples import Example
from ckgen.catalog.instances import InstancesFile
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.kernels.suitability import is_generic, made_for
from ckgen.kernels.tiles import Tile, served
from ckgen.operators.functors import Functor
from ckgen.operators.table import split_name
from ckgen.selection.candidates import Candidates, listing_of
from ckgen.selection.heuristic import ranked
from ckgen.selection.selector import Selector

_TYPICAL_TARGETS = ("gfx942", "sm_90")


@dataclass(frozen=True)
class Catalog:
    """What a file holds, with all that it includes."""

    file: InstancesFile
    op: str | None  # the only operator whose instances are wanted
    path: Path
    targets: tuple[str, ...]
    dropped: int  # impossible combinations in products
    functors: tuple[Functor, ...]  # those that the files define
    plugins: tuple[Path, ...]  # the folders of `operators`
    tiles: tuple[Tile, ...]  # of all the sets
    templates: tuple[Path, ...]

    @cached_property
    def instances(self) -> tuple[Instance, ...]:
        """The listed instances, for either vendor."""
        return tuple(listed(self.file, None, self.op))


def read_instances(path: str | os.PathLike[str], op: str | None = None) -> Catalog:
    """A file's instances, or only those of one operator. Defines what it defines, and loads its operators."""
    file = InstancesFile(path)
    wanted = None if op is None else split_name(op)[0]
    return Catalog(
        file,
        wanted,
        file.path,
        file.targets,
        sum(part.expanded(wanted)[1] for part in file.listers),
        tuple(defined for part in file.parts for defined in part.defined if isinstance(defined, Functor)),
        tuple(dict.fromkeys(folder for part in file.parts for folder in part.plugins)),
        file.tiles,
        file.templates,
    )


def candidates_in(path: Path, target: str) -> Candidates:
    """The instances that a file lists, and those that its tile sets give."""
    file = InstancesFile(path)
    return Candidates(target, partial(listed, file, target), file.tiles, file.templates, True, file.instances)


def listed(file: InstancesFile, target: str | None, op: str | None = None) -> list[Instance]:
    """A target of no vendor, such as the CPU, takes what either vendor needs, so that it can check that."""
    targets = [target] if target and vendor_of(target) else _TYPICAL_TARGETS
    found = file.instances(op)
    for part in file.listers:
        found += _needed(part, [each for each in part.examples if op in (None, each.problem.op)], targets)
    return file.gathered(found)


def _needed(file: InstancesFile, examples: Sequence[Example], targets: Sequence[str]) -> Iterator[Instance]:
    """They keep the order of the tiles, which breaks the heuristic's ties."""
    selectors = [Selector(Candidates(target, listing_of(()), file.tiles), None, False) for target in targets]
    candidates: dict[object, list[Instance]] = {}
    names = set()
    for (whole, is_exact), selector in product(examples, selectors):
        for problem in selector.way(whole).parts:
            variant = (problem.operator, *problem.tile_dtypes.items())
            if variant not in candidates:
                candidates[variant] = served(file.tiles, problem.operator, problem.tile_dtypes)
            placed = (replace(instance, target=selector.target) for instance in candidates[variant])
            able = [each for each in placed if not each.target_refusal() and each.supports(problem)]
            if not able:
                raise InputError(f"{file.path}: no tile of its sets serves {problem} on {selector.target}")
            wanted = ranked(able, problem)[:1] if is_exact else made_for(able, problem)
            names |= {instance.name for instance in (*wanted, *islice(filter(is_generic, able), 1))}
    return (instance for each in candidates.values() for instance in each if instance.name in names)
