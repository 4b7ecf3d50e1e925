"""Which instances a build must hold to serve some problems, or some operators."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ckgen.catalog.instances import read_instances
from ckgen.catalog.workloads import Workload
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance, Scope
from ckgen.language.integers.rules import evaluate
from ckgen.paths import INSTANCES
from ckgen.problems.openings import FixedRows
from ckgen.problems.terms import MAX_RANK
from ckgen.selection.registry import Registry

_HUGE_PRIME = 2**61 - 1
_AWKWARD = {"run": 1, "repeat": 1, "stride": 3, "rank": MAX_RANK, "batch_invariant": True}


class _AwkwardTerms(dict[str, Any]):
    """The terms of the worst problem: huge, odd in every length, of many axes, gapped and misaligned."""

    def __init__(self, instance: Instance) -> None:
        self.element_bytes = instance.definitions()[0].bytes

    def __missing__(self, name: str) -> int:
        words = name.split(".")
        return self.element_bytes[words[0]] if words[-1] == "align" else _AWKWARD.get(words[-1], _HUGE_PRIME)


def is_generic(instance: Instance) -> bool:
    """Whether its rules let it take any shape, strides and alignment."""
    scope = Scope(instance.scope().recipe, _AwkwardTerms(instance))
    with suppress(InputError):  # a user's rule may read a term that has no worst value, such as a shape
        return all(evaluate(rule.holds, scope) for rule in instance.recipe.rules)
    return False


def instances_for(
    registry: Registry, workloads: Iterable[Workload], open_rows: bool = False
) -> list[Instance]:
    """Those that the workloads select, at any count if they are open, and for each a generic one, if any."""
    needed: set[Instance] = set()
    order = dict.fromkeys(registry.instances())  # the candidates' order breaks the heuristic's ties
    for workload in workloads:
        problem = workload.problem
        chosen = [task.instance for task in registry.plan(problem).tasks]
        if workload.row.get("open_rows"):
            chosen += registry.plan(problem, open_rows=True).instances()
        elif open_rows and "open_rows" not in workload.row:
            with suppress(FixedRows):
                chosen += registry.plan(problem, open_rows=True).instances()
        needed.update(chosen)
        for part in filter(None, (problem, problem.second_reduction)):
            source = registry if part is problem else registry.source_of_second(part)
            candidates = source.candidates(part)
            needed.update(islice(filter(is_generic, candidates), 1))
            order |= dict.fromkeys(candidates)
        order |= dict.fromkeys(chosen)
    return [instance for instance in order if instance in needed]


def with_second_reductions(
    chosen: Sequence[Instance], listed: Sequence[Instance], held: Sequence[Instance] = ()
) -> list[Instance]:
    """Adds those that give the chosen ones' weight sums, unless `held` has some: listed, else shipped."""
    kinds: dict[str, set[tuple[str, str | None]]] = {}
    for instance in chosen:
        if op := instance.definitions()[0].operator.weight_sums:
            kinds.setdefault(op, set()).add(_kind(instance))
    found = list(chosen)
    for op, wanted in kinds.items():
        wanted -= {_kind(instance) for instance in held if instance.op == op}
        seconds = [instance for instance in listed if instance.op == op]
        found += (i for i in seconds or read_instances(INSTANCES, op).instances if _kind(i) in wanted)
    return list(dict.fromkeys(found))


def _kind(instance: Instance) -> tuple[str, str | None]:
    return next(iter(instance.dtypes.values())), instance.epilogue
