"""Which instances a build must hold to serve some problems, or some operators."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from ckgen.catalog.workloads import Workload
from ckgen.kernels.instances import Instance
from ckgen.kernels.suitability import is_generic
from ckgen.paths import INSTANCES
from ckgen.problems.openings import FixedRows
from ckgen.selection.candidates import Listing
from ckgen.selection.listings import read_instances
from ckgen.selection.registry import Registry


def instances_for(
    registry: Registry, workloads: Iterable[Workload], open_rows: bool = False
) -> list[Instance]:
    """The instances that the workloads select, at any count if they are open, and a generic one for each."""
    needed: set[Instance] = set()
    order: dict[Instance, None] = {}  # the candidates' order breaks the heuristic's ties
    for workload in workloads:
        problem = workload.problem
        tasks = registry.plan(problem).tasks
        chosen = [task.instance for task in tasks]
        if workload.row.get("open_rows"):
            chosen += registry.plan(problem, open_rows=True).instances()
        elif open_rows and "open_rows" not in workload.row:
            with suppress(FixedRows):
                chosen += registry.plan(problem, open_rows=True).instances()
        needed.update(chosen)
        for part in filter(None, (problem, problem.second_reduction, *(task.problem for task in tasks))):
            candidates = registry.source_of(part, problem).pool.matching(part)
            needed.update(islice(filter(is_generic, candidates), 1))
            order |= dict.fromkeys(candidates)
        order |= dict.fromkeys(chosen)
    return [instance for instance in order if instance in needed]


def with_second_reductions(
    chosen: Sequence[Instance], listing: Listing, held: Sequence[Instance] = ()
) -> list[Instance]:
    """Adds those that give the chosen ones' weight sums, unless `held` has some: listed, else shipped."""
    kinds: dict[str, set[tuple[str, str | None]]] = {}
    for instance in chosen:
        if op := instance.definitions()[0].operator.weight_sums:
            kinds.setdefault(op, set()).add(_kind(instance))
    found = list(chosen)
    for op, wanted in kinds.items():
        wanted -= {_kind(instance) for instance in held if instance.op == op}
        seconds = list(listing(op))
        found += (i for i in seconds or read_instances(INSTANCES, op).instances if _kind(i) in wanted)
    return list(dict.fromkeys(found))


def _kind(instance: Instance) -> tuple[str, str | None]:
    return next(iter(instance.dtypes.values())), instance.epilogue
