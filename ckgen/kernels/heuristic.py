"""Which instance is likely fastest. Every threshold of that choice is here, and none is in a kernel.

The estimate is a time: the latency of one block, plus the time of a copy multiplied by named penalties,
so that a choice can explain itself. It reads the launch that the instance would make and the target's
properties. The constants were fitted to timings on an H100; docs/performance.md says how well they do.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from math import log2, prod
from typing import Any

from ckgen.kernels.instances import Instance
from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import BYTES

Scope = Mapping[str, Any]

BYTES_PER_US = 23_000  # that a compute unit gets when all of them stream
INSTRUCTIONS_PER_US = 225_000  # that a compute unit issues, counted for each thread
LAUNCH_US = 1.2
CLUSTER_US = 0.45


@dataclass(frozen=True)
class Work:
    """What a problem asks of any kernel."""

    lead: str  # the field of the operand whose layout decides
    rows: int
    length: int
    fields: tuple[str, ...]  # of the full-size operands
    full: int  # how many those are
    weights: int
    moved: int  # bytes for each element
    reread: float  # the traffic of two passes over that of one
    merge: float  # instructions to merge two states across lanes
    arithmetic: float  # instructions for each element
    second_reduction: bool


@dataclass(frozen=True)
class Estimate:
    blocks: float
    instructions: float  # of one thread
    threads: int  # of one block
    latency: float  # microseconds, beyond one launch
    penalties: dict[str, float] = field(default_factory=dict)


def _work(problem: Problem) -> Work:
    terms, operator = problem.terms, problem.operator
    present = [(o, BYTES[spec.dtype]) for o, spec in zip(terms.operands, terms.specs, strict=True) if spec]
    full = [(operand, size) for operand, size in present if operand.spans == "all"]
    weights = sum(operand.spans == "weights" and not operand.output for operand in terms.operands)
    moved, read = sum(size for _, size in full), sum(size for operand, size in full if not operand.output)
    indexed = any(operand.kind == "index" for operand in terms.operands)
    return Work(
        lead=terms.operands[terms.lead].field,
        rows=terms["rows"],
        length=max(1, terms["reduced.size"]),
        fields=tuple(operand.field for operand, _ in full),
        full=len(full),
        weights=weights,
        moved=moved,
        reread=1 + operator.applies * read / moved,
        merge=5.5 * (operator.state_size + 3 * indexed),
        arithmetic=3.75 * len(full) + 1.5 * weights + 0.75 * operator.state_size * operator.applies
        + 6 * (indexed + bool(operator.epilogue)) + 1.5 * operator.applies,
        second_reduction=any(operand.spans == "weights" and operand.output for operand, _ in present),
    )  # fmt: skip


def _scatter(s: Scope, work: Work, group: str, width: int, across: float) -> float:
    """For `across` neighbouring threads that each move `width` elements, in sectors of 32 bytes."""
    run = s[f"{work.lead}.{group}.run"] or s[f"{group}.size"]
    if abs(s[f"{work.lead}.{group}.stride"]) <= 1 and run == 1:  # reversed or broadcast
        run = s[f"{group}.size"]
    touched = max(1, min(across * width, run)) * s["bytes"]
    if group == "line" and touched == s[f"{work.lead}.depth.stride"] * s["bytes"]:  # the next line follows on
        return 1
    return max(1, 32 / touched) ** 0.8 * max(1, 128 / max(32, touched)) ** 0.12


def _residency(s: Scope, threads: int, weight: float, most_threads: int = 1024) -> float:
    """Blocks on one compute unit overlap each other's pauses, so a lone one is slow."""
    blocks = min(s["shared_per_unit"] // (s["shared"] + 1024), most_threads // threads)
    return 1 + weight / max(1, blocks) ** 1.5


def _parts(s: Scope, work: Work) -> tuple[float, dict[str, float]]:
    """The latency and the penalties of a row that several blocks share."""
    if s["parts"] > s["cluster"]:
        cached = work.rows * work.length * work.moved < 16 << 20
        return LAUNCH_US, {"a second read": work.reread ** (0.5 if cached else 1) * 1.04}
    return CLUSTER_US * (s["cluster"] > 1), {"waiting for the cluster": 1 + 0.001 * log2(s["cluster"]) ** 3}


def _row(s: Scope, work: Work) -> Estimate:
    lanes, width, staged, edges = s["lanes"], s["VectorSize"], bool(s["SharedKB"]), s["EdgeElements"]
    wave, operands = min(lanes, s["wave_size"]), work.full + work.weights
    each = -(-s["chunk"] // wave) * wave / lanes
    vector = width * (work.arithmetic + 2 * bool(edges) * work.weights) + 12 * staged
    vector += operands * (1 + 3 * (not s["Contiguous"]) + 3 * (s["IndexBits"] > 32) + 3 * (width == 1))
    vector += work.weights * {0: 40, 2: 16}.get(s.get("WeightsPerVector", 1), 0) * (width > 2)
    fixed = 100 + work.merge * (1 + log2(lanes * s["parts"])) + 40 * (lanes > wave) + 12 * edges * operands
    fixed += 40 * (s["MaxSplits"] > 1) + 80 * (s["parts"] > 1) + 60 * staged + 150 * (s["IndexBits"] > 32)
    latency, penalties = _parts(s, work)
    waits = not staged and (s["parts"] == 1 or (edges > 0 and s["parts"] > 2))  # vector by vector
    serial = each * ((width * s["bytes"] / 16) ** 0.5 + 0.3 * (work.weights + 0.5) * (width == 1))
    penalties |= {
        "scattered accesses": _scatter(s, work, "reduced", width, wave if lanes < wave else 64)
        if s["depth.size"] > 1 or s["interleave"] == 1
        else 1 + 0.2 * max(0, each - 1.5) / lanes**2,
        "few resident blocks": _residency(s, s["threads"], 0.2 if staged else 0.05),
        "staging": 1.03 if staged else 1 + 0.02 * bool(edges),
        "registers": 1 + s["VectorsPerThread"] * (0.01 if s["parts"] > s["cluster"] else 0.001),
        "a cluster where one block would do": 1 + 0.02 * work.weights * (s["cluster"] == 2),
        "waiting for weights": 1 + 0.004 * work.weights * waits * (each + 2 * bool(edges) * max(0, each - 4)),
        "wide vectors": max(1, width * s["bytes"] / 16),
    }
    latency += (0.12 if staged else 0.19) * serial + 0.1 * edges + 0.35 * staged + 0.03 * (s["MaxSplits"] > 1)
    blocks = work.rows / s["rows_per_block"] * s["parts"]
    return Estimate(blocks, fixed + each * vector, s["threads"], latency, penalties)


@cache
def _bank_conflicts(length: int, lanes: int, chunk: int, size: int) -> int:
    words = {(thread // lanes * length + thread % lanes * chunk) * size // 4 for thread in range(32)}
    return max(Counter(word % 32 for word in words).values())


def _packed(s: Scope, work: Work) -> Estimate:
    each = min(s["chunk"], work.length)
    conflicts = _bank_conflicts(work.length, s["lanes"], s["chunk"], s["bytes"])
    instructions = (
        200 + work.merge * log2(s["lanes"]) + each * (work.arithmetic + 3 * work.full + 2 * work.weights)
    )
    penalties = {
        "staging": 1.04 + 0.015 * log2(s["lanes"]),
        "bank conflicts": max(1, conflicts * 2 / s["bytes"] / 2.2) ** 0.8,
    }
    return Estimate(
        work.rows / s["rows_per_block"], instructions, s["BlockSize"], 0.6 + 0.04 * each, penalties
    )


def _band(s: Scope, work: Work) -> Estimate:
    each, teams = -(-work.length // (s["VectorSize"] * s["lanes"])), s["teams"]
    resident = teams * max(1, s["MinBlocks"])
    in_flight = resident * work.length * work.moved
    instructions = 60 + work.merge * log2(s["lanes"]) + each * s["VectorSize"] * work.arithmetic
    penalties = {
        "little in flight": 1
        + 9_000 / in_flight
        + 20 / (resident * s["lanes"])
        + 0.05 / max(1, s["MinBlocks"])
    }
    return Estimate(work.rows / teams, instructions, teams * s["lanes"], LAUNCH_US + 2.5, penalties)


def _column(s: Scope, work: Work) -> Estimate:
    width, threads, each = s["VectorSize"], s["BlockSize"], -(-s["chunk"] // s["layers"])
    vector = width * (work.arithmetic - work.weights) + 12
    vector += (work.full + work.weights) * (4 * (s["DepthAxes"] > 1) + 4 * (s["IndexBits"] > 32))
    vector += work.weights * {0: 40, 1: 4, 2: 16}.get(s.get("WeightsPerVector", width), 0) * (width > 2)
    instructions = 500 + work.merge * (2 * width + 6) + each * vector * 1.15
    latency, penalties = _parts(s, work)
    latency += s["parts"] / s["BlockSize"] / 2  # to merge a row's partial states
    strip = s["width"] * width * s["bytes"]
    penalties |= {
        "scattered accesses": _scatter(s, work, "line", width, s["width"])
        * (1.1 if strip % 32 and s["strip_rows"] < work.rows else 1),
        "few resident blocks": _residency(
            s, threads, 0.45 if s["parts"] == s["cluster"] else 0.1, 768 if width * work.merge > 150 else 1024
        ),
        "staging": (1 + 0.6 / each) * {2: 2, 4: 1.2, 8: 1.04}.get(width * s["bytes"], 1),
        "wide vectors": max(1, width * s["bytes"] / 16),
    }
    if s["cluster"] > 1:  # its gather takes longer than a row's, and counts for more where nothing is written
        penalties["waiting for the cluster"] **= 3 if work.reread > 1 else 5
    blocks = -(-work.rows // s["strip_rows"]) * s["parts"]
    return Estimate(blocks, instructions, threads, 0.9 + 1.5 * latency + 0.12 * each, penalties)


def _sweep(s: Scope, work: Work) -> Estimate:
    along_k, slices = s["along_k"], s["MThreadSliceSize"] * s["KThreadSliceSize"]
    group, axis = ("reduced", "K") if along_k else ("kept", "M")
    width, threads = s["cell_k" if along_k else "cell_m"], s["BlockSize"]
    split = "MaxSplits" in s
    passes = 2 if split or (s["tiles"] > 1 and work.reread > 1) else 1
    tile = slices * (work.arithmetic + (work.full + work.weights) * 10 * passes / width) + work.merge
    fixed = passes * (150 + work.merge * s["MThreadSliceSize"] * log2(2 * s["KThreadClusterSize"]))
    in_flight = slices * s["bytes"]
    penalties = {
        "scattered accesses": _scatter(s, work, group, width, s[f"{axis}ThreadClusterSize"]),
        "a second read": work.reread if passes > 1 else 1,
        "little in flight": 1 + 8 / in_flight,
    }
    blocks = -(-work.rows // (s["MThreadClusterSize"] * s["MThreadSliceSize"])) * s["parts"]
    latency = LAUNCH_US * split + s["chunk"] * passes * (0.4 + 0.02 * slices)
    return Estimate(blocks, fixed + s["chunk"] * tile, threads, latency, penalties)


def _map(s: Scope, work: Work) -> Estimate:
    width, weights = s["ScalarPerVector"], s.get("WeightsPerVector", 0)
    # An operand that is neither contiguous nor broadcast goes lane by lane.
    strided = sum(abs(s[f"{field}.kept.stride"]) > 1 for field in work.fields)
    vector = width * (work.arithmetic + 12 * strided) + (work.full + work.weights) * (
        (8 if weights else 30) + 10 * (s["IndexBits"] > 32)
    )
    penalties = {
        "scattered accesses": 1 + 2 * strided * min(1, s["fast.size"] / 32),
        "wide vectors": max(1, width * s["bytes"] / 16) * (1 + 0.001 * (s["IndexBits"] > 32)),
    }
    each = s["MPerThread"] // width
    blocks = work.rows / (s["BlockSize"] * s["MPerThread"])
    return Estimate(blocks, 30 + each * vector, s["BlockSize"], 0.1 * each, penalties)


def _tile(s: Scope, work: Work) -> Estimate:
    cell, elements = s["cell"], s["MPerThread"] * s["NPerThread"]
    narrowest = min(*s["InScalarPerVector"], *s["OutScalarPerVector"])
    instructions = 150 + elements * (work.arithmetic + (work.full + work.weights) * 8 / narrowest)
    penalties = {
        "scattered accesses": 1.05 + 0.5 / min(16, cell * s["bytes"]) + 2 / (narrowest * s["bytes"]) ** 1.5,
        "wide vectors": max(1, cell * s["bytes"] / 16) ** 0.3,
    }
    return Estimate(s["blocks"], instructions, s["BlockSize"], 0.5 + 0.01 * elements, penalties)


MODELS: dict[str, Callable[[Scope, Work], Estimate]] = {
    "row": _row,
    "packed": _packed,
    "band": _band,
    "column": _column,
    "sweep": _sweep,
    "split": _sweep,
    "map": _map,
    "tile": _tile,
}


def penalties(instance: Instance, problem: Problem) -> dict[str, float]:
    """How many times a copy's time an instance should take, as named factors. A user's kernel has none."""
    model, s = MODELS.get(instance.kernel), instance.scope(problem)
    if model is None:
        return {}
    work = problem.shared.get(Work) or problem.shared.setdefault(Work, _work(problem))
    try:
        estimate, units = model(s, work), s["compute_units"]
    except KeyError:  # a build from another release, whose recipe has other values
        return {"an unknown recipe": 1000}
    factors = dict(estimate.penalties)
    copy = work.rows * work.length * work.moved / (units * BYTES_PER_US)
    factors["idle compute units"] = max(1, units / (2.5 * max(1, estimate.blocks)))
    memory = copy * prod(factors.values())
    issue = max(1, estimate.blocks / units) * estimate.threads * estimate.instructions / INSTRUCTIONS_PER_US
    factors["instructions"] = (1 + (issue / memory) ** 4) ** 0.25
    factors["latency"] = 1 + (LAUNCH_US + estimate.latency) / (memory * factors["instructions"])
    if work.second_reduction and not instance.recipe.sums_weights:
        factors["a second reduction"] = 1 + (2 * LAUNCH_US + 1.4 * copy * (work.reread - 1)) / (
            copy * prod(factors.values())
        )
    return factors


def cost(instance: Instance, problem: Problem) -> float:
    """For an instance that supports the problem. Among equals, the first one listed wins."""
    return prod(penalties(instance, problem).values())


def justify(winner: Instance, runner_up: Instance | None, problem: Problem) -> str:
    """Why the heuristic prefers `winner`."""
    if runner_up is None:
        return "it is the only instance that supports the problem"
    own, other = penalties(winner, problem), penalties(runner_up, problem)
    ratio = prod(other.values()) / prod(own.values())
    if ratio < 1.0001:
        return f"it ties with {runner_up.name}, and is listed first"
    cause = max(other, key=lambda name: other[name] / own.get(name, 1))
    return (
        f"it has the lowest estimated time; the next, {runner_up.name}, "
        f"should take {ratio:.2f} times as long, mostly for: {cause}"
    )
