"""From an instance's recipe and a problem to the shape and the argument bytes of each launch."""

import struct
from dataclasses import dataclass

from ckgen.errors import UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.language.rules import evaluate
from ckgen.problems.problem import Problem

GRID_WIDTH = 2**21  # times 1024 threads, this stays under HIP's limit of 2^32 for one dimension
GRID_HEIGHT = 65535


@dataclass(frozen=True)
class Geometry:
    grid: tuple[int, int, int]
    block: int
    shared_bytes: int
    cluster: int
    arguments: bytes  # with room at the start for `Task.head`


@dataclass(frozen=True)
class Task:
    """One instance's share of a plan: its launches. Weight sums may be a second task."""

    instance: Instance
    problem: Problem
    head: struct.Struct  # what changes from call to call: pointers, the workspace, scalars
    launches: tuple[Geometry, ...]
    workspace_bytes: int


def head_of(instance: Instance) -> struct.Struct:
    """With standard sizes, so that a scalar too large for f32 raises rather than turning infinite."""
    count = len(instance.recipe.scalars)
    scalars = f"{count}d" if instance.dtypes["compute"] == "f64" else f"{count}f{count % 2 * 4}x"
    return struct.Struct(f"={len(instance.recipe.pointers) + 1}Q{scalars}")


def task_for(instance: Instance, problem: Problem) -> Task:
    recipe, scope, head = instance.recipe, instance.scope(problem), head_of(instance)
    if not problem.has_work:
        return Task(instance, problem, head, (), 0)
    words: list[int] = []
    for text in recipe.arguments.values():
        value = evaluate(text, scope)
        words += value if isinstance(value, tuple) else (value,)
    launches = []
    for index, step in enumerate(recipe.steps):
        if evaluate(step.when, scope) and (blocks := evaluate(step.blocks, scope)):
            if blocks > GRID_WIDTH * GRID_HEIGHT:
                raise UnsupportedProblem(
                    f"{instance.name} would need {blocks} blocks, more than a launch may have"
                )
            grid = (min(blocks, GRID_WIDTH), -(-blocks // GRID_WIDTH), 1)
            block, shared, cluster = (
                int(evaluate(e, scope)) for e in (step.threads, step.shared, step.cluster)
            )
            arguments = bytes(head.size) + struct.pack(f"{len(words) + 1}q", index, *words)
            launches.append(Geometry(grid, block, shared, cluster, arguments))
    return Task(instance, problem, head, tuple(launches), evaluate(recipe.workspace, scope))
