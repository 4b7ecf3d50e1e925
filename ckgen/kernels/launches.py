"""From an instance's recipe and a problem to the shape and the argument bytes of each launch."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckgen.errors import UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.kernels.kernel import Step
from ckgen.language.integers.partial import PartialScope
from ckgen.language.integers.symbols import Number, Symbol, apply
from ckgen.problems.problem import Problem
from ckgen.problems.ways import Way
from ckgen.tensors.dtypes import BYTES

GRID_WIDTH = 2**21  # times 1024 threads, this stays under HIP's limit of 2^32 for one dimension
GRID_HEIGHT = 65535
_SPACING = 128  # Tensors in a workspace lie a multiple of this many bytes apart.


@dataclass(frozen=True)
class Geometry:
    """With open rows, its numbers may be symbols, and the launch is made unless the grid is empty."""

    grid: tuple[int, int, int]
    block: int
    shared_bytes: int
    cluster: int
    arguments: bytes  # with room at the start for `Task.head`
    open_words: tuple[tuple[int, Symbol], ...] = ()  # those that `arguments` lacks, by their offset
    phases: int = 0


class Sources(NamedTuple):
    """Where a part of a plan finds its arguments. A text names one of the whole problem's."""

    pointers: tuple[str | Number | None, ...]  # A number is an offset in the workspace, and None is absent.
    scalars: tuple[str | float, ...]
    workspace: Number  # The part's own starts here, after the tensors that the parts pass to each other.


@dataclass(frozen=True)
class Task:
    """The launches of one part of a plan."""

    instance: Instance
    problem: Problem
    head: struct.Struct  # what changes from call to call: pointers, the workspace, scalars
    launches: tuple[Geometry, ...]
    workspace_bytes: int  # of the whole plan, as far as this part needs it
    sources: Sources


def head_of(instance: Instance) -> struct.Struct:
    """With standard sizes, so that a scalar too large for f32 raises rather than turning infinite."""
    count = len(instance.recipe.scalars)
    scalars = f"{count}d" if instance.scalar_dtype == "f64" else f"{count}f{count % 2 * 4}x"
    return struct.Struct(f"={len(instance.recipe.pointers) + 1}Q{scalars}")


def scope_of(instance: Instance, problem: Problem) -> PartialScope:
    """The recipe's names for a problem, whose count of rows may be a symbol."""
    key = PartialScope, instance
    if key not in problem.shared:
        problem.shared[key] = PartialScope(instance.constants, instance.recipe.values, problem.terms)
    return problem.shared[key]


def support_of(instance: Instance, problem: Problem) -> Number:
    """`instance.supports`, as a condition on the count."""
    scope = scope_of(instance, problem)
    support = not instance.lacks_weight_sums(problem)
    for rule in instance.recipe.rules:
        if not (isinstance(support, Symbol) or support):
            break
        support = apply("min", support, scope.evaluate(rule.holds) != 0)
    return support


def parts_with(main: Instance, way: Way) -> tuple[Problem, ...]:
    """A second reduction goes first, if this instance leaves the weight gradients to one."""
    problem = way.main
    second = problem.second_reduction  # checked in any case, so that no call's validity depends on the tile
    is_unwritten = problem.sums_weights and not (second or problem.has_work)
    if is_unwritten and any(problem.tensors[operand.name].size for operand in problem.outputs):
        raise UnsupportedProblem(f"{problem} launches no kernel, so its weight sums need weight_sums")
    is_needed = second and not (main.recipe.sums_weights and problem.has_work)
    return (second, *way.parts) if second and is_needed else way.parts


def sources_for(whole: Problem, parts: Sequence[Problem], instances: Sequence[Instance]) -> Iterator[Sources]:
    places: dict[str, str | Number] = {name: name for name in whole.tensors}
    end: Number = 0
    for part in parts:
        for operand in part.outputs:
            if (name := part.sources.get(operand.name, operand.name)) not in places:
                places[name] = end
                spec = part.tensors[operand.name]
                end += apply("cdiv", spec.size * BYTES[spec.dtype], _SPACING) * _SPACING
    for part, instance in zip(parts, instances, strict=True):
        recipe = instance.recipe
        pointers = (
            places.get(part.sources.get(name, name)) if name in part.tensors else None
            for name in recipe.pointers
        )
        scalars = (part.sources.get(name, name) or part.scalars[name] for name in recipe.scalars)
        yield Sources(tuple(pointers), tuple(scalars), end)


def tasks_for(whole: Problem, parts: Sequence[Problem], instances: Sequence[Instance]) -> list[Task]:
    tasks = []
    for part, instance, sources in zip(parts, instances, sources_for(whole, parts, instances), strict=True):
        launches, own_bytes = launches_of(instance, part) if part.has_work else ((), 0)
        tasks.append(
            Task(instance, part, head_of(instance), launches, sources.workspace + own_bytes, sources)
        )
    return tasks


def launches_of(instance: Instance, problem: Problem) -> tuple[tuple[Geometry, ...], int]:
    """An instance's launches for a problem, and the size of their workspace."""
    recipe = instance.recipe
    scope = scope_of(instance, problem)
    head = head_of(instance)
    words: list[Number] = []
    for text in recipe.arguments.values():
        value = scope.evaluate(text)
        words += value if isinstance(value, tuple) else (value,)
    offsets = itertools.count(head.size + 8, 8)  # the step's index comes first
    open_words = tuple((at, word) for at, word in zip(offsets, words, strict=False) if type(word) is Symbol)
    known = struct.pack(f"{len(words)}q", *(0 if type(word) is Symbol else word for word in words))
    launches = []
    for index, step in enumerate(recipe.steps):
        blocks = blocks_of(step, scope)
        if not (isinstance(blocks, Symbol) or blocks):
            continue
        if blocks > GRID_WIDTH * GRID_HEIGHT:
            raise UnsupportedProblem(
                f"{instance.name} would need {blocks} blocks, more than a launch may have"
            )
        geometry = Geometry(
            grid=(apply("min", blocks, GRID_WIDTH), apply("cdiv", blocks, GRID_WIDTH), 1),
            block=_whole(scope.evaluate(step.threads)),
            shared_bytes=_whole(scope.evaluate(step.shared)),
            cluster=_whole(scope.evaluate(step.cluster)),
            arguments=bytes(head.size) + struct.pack("q", index) + known,
            open_words=open_words,
            phases=int(scope.evaluate(step.phases)),
        )
        launches.append(geometry)
    return tuple(launches), scope.evaluate(recipe.workspace)


def blocks_of(step: Step, scope: PartialScope) -> Number:
    """None are launched unless the step's `when` holds."""
    return scope.evaluate(f"where({step.when}, {step.blocks}, 0)")


def _whole(number: Number) -> Number:
    return number if isinstance(number, Symbol) else int(number)
