"""Which instance is likely fastest.

An estimate is a time, made of named terms. A kernel's model says how its threads walk the problem; the terms
follow from that, from the launch and from the target's rates. Each kernel has a factor for each term, which
`ckgen refit` fits to timings.

A kernel with no model never beats one that has one.
"""

import json
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import cache
from math import inf, log2
from pathlib import Path
from typing import NamedTuple

from ckgen.backends import as_found
from ckgen.errors import InputError
from ckgen.kernels.costs import Walk
from ckgen.kernels.instances import Instance
from ckgen.kernels.suitability import is_non_temporal, spilt_registers, walk_of, work_of
from ckgen.kernels.walks.resident import RESERVED_SHARED
from ckgen.language.formula.reductions import Array
from ckgen.language.integers.rules import evaluate
from ckgen.problems.openings import representative
from ckgen.problems.problem import Problem
from ckgen.problems.ways import Way, least_bytes

FACTORS = Path(__file__).with_name("factors.json")
VERSION = 1
LAST_RESORT = 4  # for each drawback, so that a tile without it, which a plain build holds, wins if it can run
OVERLAP = 2  # memory, instructions and waiting overlap: together they take this norm of their times
_LAUNCH_US = 1.0  # the least that a launch adds
_FIRST_CACHE = 64 << 10  # Larger weights come from the last cache each time that they are read.
_LAST_CACHE = 8 << 20  # A larger operand that is read by lane wastes most of each sector that it moves.
_MOST_SPILT = 32  # More registers than these in memory take about as long as the tensors do.
_UNITS_IN_CLUSTER_REACH = 16

Factors = Mapping[str, Mapping[str, float]]  # by kernel and term


class Times(NamedTuple):
    """Microseconds by name, for each of the three things that can limit a kernel; then for its launches."""

    memory: Mapping[str, float]
    instructions: Mapping[str, float]
    waiting: Mapping[str, float]
    launches: Mapping[str, float]


def combined(memory: Array, instructions: Array, waiting: Array, launches: Array) -> Array:
    """The time that the four groups of terms take together. They are numbers or arrays."""
    return (memory**OVERLAP + instructions**OVERLAP + waiting**OVERLAP) ** (1 / OVERLAP) + launches


def family_of(instance: Instance) -> str:
    """The name of its factors. Resident and non-temporal tiles use memory otherwise, and have their own."""
    if instance.params.get("Resident"):
        return f"resident {instance.kernel}"
    return f"non-temporal {instance.kernel}" if is_non_temporal(instance) else instance.kernel


def drawbacks(instance: Instance, problem: Problem, walk: Walk) -> int:
    """Being made for a harder layout is one. Leaving the weight sums to a second reduction is another."""
    return walk.is_overkill + _needs_second(instance, problem)


def _needs_second(instance: Instance, problem: Problem) -> bool:
    return problem.sums_weights and not instance.recipe.sums_weights


def terms(instance: Instance, problem: Problem, walk: Walk) -> Times:
    """The terms of an estimate. Each is a rough guess at a time, which its factor corrects."""
    work = work_of(problem)
    scope = instance.scope(problem)
    launch = instance.recipe.steps[0]
    blocks = max(1, evaluate(launch.blocks, scope)) * walk.turns
    threads = evaluate(launch.threads, scope)
    cluster = evaluate(launch.cluster, scope)
    resident = _resident_blocks(instance, threads, evaluate(launch.shared, scope), cluster, walk.registers)
    on_each_unit = -(-blocks // scope["compute_units"])
    waves = max(1, on_each_unit / resident)

    moved = sum(work.full.values())
    elements = max(1, work.terms["rows"] * work.terms["reduced.size"])
    copy = elements * moved / (scope["compute_units"] * scope["bytes_per_us"])
    reading = copy * work.read_bytes / moved
    rereads = walk.reads_twice and work.rereads
    passes = 1 + rereads
    instruction = on_each_unit * threads / scope["instructions_per_us"]  # one in every thread
    formula = walk.accesses * walk.width * work.formula_steps(walk.room_for_terms)
    uncached = sum(work.broadcast_bytes[field] > _FIRST_CACHE for field in work.accesses) * (
        not walk.holds_weights
    )
    by_lane = (field for field, (access, _) in work.accesses.items() if access.stride is None)
    scattered = sum(size for field in by_lane if (size := work.broadcast_bytes[field]) > _LAST_CACHE)
    spilt = spilt_registers(instance, walk)
    return Times(
        memory={
            "traffic": copy,
            "a second read": reading * rereads,
            "broadcast operands": copy * sum(work.broadcast_bytes.values()) / (elements * moved),
            "weights from the last cache": reading / max(1, work.inputs) * uncached * passes / 4,
            "large operands by lane": 8 * copy * scattered / (elements * moved),
            "the workspace": 2 * copy * evaluate(instance.recipe.workspace, scope) / (elements * moved),
            "heavy spills": copy * (spilt > _MOST_SPILT),
            "idle compute units": copy * (on_each_unit * scope["compute_units"] / blocks - 1) / 4,
            "few resident blocks": copy / resident / 10,
            "the last wave": copy / waves / 10,
            **{name: copy * share for name, share in walk.traffic.items()},
        },
        instructions={
            "setting up": instruction * 200 * passes,
            "arithmetic": instruction * 3 * walk.accesses * walk.width * work.steps,
            "accesses": instruction
            * 4
            * walk.accesses
            * (len(work.full) + work.weights - len(work.accesses))
            * passes,
            "merges": instruction * 8 * walk.merges * work.state_size,
            "spills": instruction * 2 * walk.accesses * spilt,
            "a formula's start": instruction * 10 * (work.row_inputs + len(work.accesses)),
            "a formula's arithmetic": instruction * formula,
            "a formula's weights": instruction
            * 4
            * walk.accesses
            * work.weight_loads(walk.width)
            * passes
            * (not walk.holds_weights),
            "a formula's steps for the row": instruction * 10 * work.row_steps,
            **{name: instruction * count for name, count in walk.instructions.items()},
        },
        waiting={
            "trips to memory": waves * walk.trips * passes,
            "a thread's own work": waves * walk.accesses * (walk.width + 4) * work.steps / 200,
            "a formula's steps": waves * formula / 200,
            "starting blocks": on_each_unit / 7,
            "waiting for the cluster": waves * log2(cluster) / 2,
        },
        launches={
            "launches": sum(evaluate(step.when, scope) > 0 for step in instance.recipe.steps),
            "one thread's arithmetic": walk.accesses * walk.width * work.steps / 400,
            "one thread's merges": walk.merges * work.state_size / 100,
            "a cluster": (cluster > 1) / 2,
            "meetings": 2 * walk.meetings * walk.turns * problem.operator.stages,
            "a second reduction": _needs_second(instance, problem) * (2 * reading + 4),
        },
    )


def _resident_blocks(instance: Instance, threads: int, shared: int, cluster: int, registers: int) -> float:
    """How many blocks a compute unit holds at once."""
    target = instance.constants
    by_registers = max(target["MinBlocks"] * target["BlockSize"], target["registers_per_unit"] // registers)
    by_threads = min(target["threads_per_unit"], by_registers) // threads
    by_shared = target["shared_per_unit"] // (shared + RESERVED_SHARED)
    places = max(1, min(by_threads, by_shared)) * _UNITS_IN_CLUSTER_REACH
    return max(cluster, places // cluster * cluster) / _UNITS_IN_CLUSTER_REACH


def times(instance: Instance, problem: Problem, factors: Factors | None = None) -> Times | None:
    """The terms with their factors. None without a model."""
    walk = walk_of(instance, problem)
    if walk is None:
        return None
    factors = factors or factors_in_use()
    own = factors.get(family_of(instance), factors.get(instance.kernel, {}))
    scale = LAST_RESORT ** drawbacks(instance, problem, walk)
    groups = terms(instance, problem, walk)
    return Times(
        *({name: scale * own.get(name, 1) * time for name, time in group.items()} for group in groups)
    )


def cost(instance: Instance, problem: Problem, factors: Factors | None = None) -> float:
    """Microseconds, for an instance that supports the problem. One with no model loses to all others."""
    groups = times(instance, problem, factors)
    return combined(*(sum(group.values()) for group in groups)) if groups else inf


def duration(instance: Instance, problem: Problem) -> float:
    """As `cost`, with no penalty for drawbacks.

    The factors are fitted to rank the tiles of one part. They can make a part seem faster than a copy.
    """
    walk = walk_of(instance, problem)
    if walk is None:
        return inf
    copy = copy_time(least_bytes(Way((problem,), problem)), str(instance.target))
    return max(cost(instance, problem) / LAST_RESORT ** drawbacks(instance, problem, walk), copy + _LAUNCH_US)


def least_time(way: Way, target: str) -> float:
    """No estimate of a way is lower."""
    return copy_time(least_bytes(way), target) + _LAUNCH_US * len(way.parts)


def copy_time(count: float, target: str) -> float:
    """The microseconds in which a copy moves so many bytes."""
    chip = as_found(target)
    return count / (chip.compute_units * chip.bytes_per_us)


def justify(winner: Instance, runner_up: Instance | None, problem: Problem) -> str:
    """Why the heuristic prefers `winner`."""
    if runner_up is None:
        return "it is the only instance that supports the problem"
    own = times(winner, problem)
    other = times(runner_up, problem)
    if own is None:
        return "it is listed first, and no instance that supports the problem has a cost model"
    if other is None:
        return f"the next, {runner_up.name}, has no cost model; `ckgen tune` would time it"
    ratio = cost(runner_up, problem) / cost(winner, problem)
    if ratio < 1.0001:
        return f"it ties with {runner_up.name}, and is listed first"
    if (walk := walk_of(runner_up, problem)) and walk.is_overkill:
        return f"it has the lowest estimated time; the next, {runner_up.name}, is made for a harder layout"
    own_times = ChainMap(*map(dict, own))
    excess = {name: time - own_times.get(name, 0) for group in other for name, time in group.items()}
    cause = max(excess, key=excess.__getitem__)
    return (
        f"it has the lowest estimated time; the next, {runner_up.name}, "
        f"should take {ratio:.2f} times as long, mostly for: {cause}"
    )


def factors_in_use() -> Factors:
    return read_factors(os.environ.get("CKGEN_HEURISTIC") or FACTORS)


@cache
def read_factors(path: str | Path) -> Factors:
    try:
        document = json.loads(Path(path).read_bytes())
        if document["version"] != VERSION:
            raise ValueError(f"it has version {document['version']!r:.20}; this ckgen reads {VERSION}")
        factors = {
            kernel: {term: float(factor) for term, factor in own.items()}
            for kernel, own in document["factors"].items()
        }
        if not all(0 <= factor < inf for own in factors.values() for factor in own.values()):
            raise ValueError("a factor is negative or not finite")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a file of factors that `ckgen refit` wrote: {error}") from None
    return factors


def ranked(instances: Sequence[Instance], problem: Problem) -> list[Instance]:
    """Best first, whether or not they support the problem. Those that refuse its representative come last."""
    judged = representative(problem)  # so that a class of counts has one order
    return sorted(instances, key=lambda each: cost(each, judged) if each.supports(judged) else inf)


def compared_on(instances: Sequence[Instance], problem: Problem) -> Problem:
    """Where to compare the estimates of instances that support a problem."""
    judged = representative(problem)
    return judged if all(instance.supports(judged) for instance in instances) else problem
