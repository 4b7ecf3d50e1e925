"""Which instance is likely fastest. Every threshold of the choice is here, and none is in a kernel.

An instance's cost is a product of penalties, each 1 at best and each with a name, so a choice explains itself.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

from ckgen.instances import Instance
from ckgen.problems import Problem

Scope = Mapping[str, Any]
Penalties = dict[str, float]


def _access(s: Scope, lead: str, group: str, width: int, across: float) -> float:
    """For `across` neighbouring threads that each move `width` elements along a group."""
    stride, size = abs(s[f"{lead}.{group}.stride"]), s["bytes"]
    run = s[f"{lead}.{group}.run"] if stride == 1 else 1
    touching = min(across * width, max(run, width)) * size
    return (1 + 0.05 * (16 / min(16, width * size) - 1)) * max(1, 64 / touching) ** 0.5


def _fill(s: Scope, threads: float) -> float:
    return max(1, s["compute_units"] * 512 / threads) ** 0.3


def _row(s: Scope, lead: str) -> Penalties:
    return {
        "narrow or scattered accesses": _access(s, lead, "reduced", s["VectorSize"], 64),
        "second reads": 1.5 if s["parts"] > s["cluster"] else 1,
        "too few threads": _fill(s, s["rows"] * s["parts"] * s["lanes"]),
        "extra work": 1 + 0.03 * (bool(s["EdgeElements"]) + bool(s["SharedKB"]) + (not s["Contiguous"])),
    }


def _column(s: Scope, lead: str) -> Penalties:
    return {
        "narrow or scattered accesses": _access(s, lead, "line", s["VectorSize"], s["width"]),
        "second reads": 1.5 if s["parts"] > s["cluster"] else 1,
        "extra work": 1.2 if s["depth.size"] > 1 else 3,
    }


def _sweep(s: Scope, lead: str) -> Penalties:
    return {"second reads": 2}


def _map(s: Scope, lead: str) -> Penalties:
    return {"narrow or scattered accesses": _access(s, lead, "kept", s["ScalarPerVector"], 64)}


def _tile(s: Scope, lead: str) -> Penalties:
    return {"extra work": 1.3}


MODELS: dict[str, Callable[[Scope, str], Penalties]] = {
    "row": _row,
    "packed": _sweep,
    "band": _sweep,
    "column": _column,
    "sweep": _sweep,
    "split": _sweep,
    "map": _map,
    "tile": _tile,
}


def penalties(instance: Instance, problem: Problem) -> Penalties:
    """For an instance that supports the problem. A user's kernel has none, so the first one listed wins."""
    model, terms = MODELS.get(instance.kernel), problem.terms
    return model(instance.scope(problem), terms.operands[terms.lead].field) if model else {}


def cost(instance: Instance, problem: Problem) -> float:
    return prod(penalties(instance, problem).values())


def justify(winner: Instance, runner_up: Instance | None, problem: Problem) -> str:
    """Why the heuristic prefers `winner`."""
    if runner_up is None:
        return "it is the only instance that supports the problem"
    own, other = penalties(winner, problem), penalties(runner_up, problem)
    ratio = prod(other.values()) / prod(own.values())
    if ratio < 1.001:
        return f"it ties with {runner_up.name}, and is listed first"
    cause = max(other, key=lambda name: other[name] / own.get(name, 1))
    return f"it has the lowest estimated cost; the next, {runner_up.name}, costs {ratio:.2f} times as much, mostly for {cause}"
