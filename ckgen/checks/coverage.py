"""Which instances a build must hold to serve some problems, or some operators."""

from collections.abc import Iterable, Sequence

from ckgen.catalog.instances import read_instances
from ckgen.checks.samples import is_generic
from ckgen.kernels.instances import Instance
from ckgen.paths import INSTANCES
from ckgen.problems.problem import Problem
from ckgen.runtime.registry import Registry, shipped_registry

_SECOND = "weight_gradient"


def instances_for(registry: Registry, problems: Iterable[Problem]) -> list[Instance]:
    """Those that the problems select, and for each of those a generic one, if the registry has any."""
    needed: dict[Instance, None] = {}
    for problem in problems:
        chosen = [task.instance for task in registry.plan(problem).tasks]
        for part in filter(None, (problem, problem.second_reduction)):
            listing = registry if registry.instances(part.op) else shipped_registry(registry.target)
            candidates = listing.candidates(part)
            generic = next(filter(is_generic, candidates), None)
            # In the candidates' order, which breaks the heuristic's ties.
            needed |= dict.fromkeys(i for i in candidates if i in (*chosen, generic))
    order = {instance: index for index, instance in enumerate(registry.instances())}
    return sorted(needed, key=lambda instance: order.get(instance, len(order)))


def with_second_reductions(chosen: Sequence[Instance], listed: Sequence[Instance]) -> list[Instance]:
    """Adds the instances for weight gradients if any chosen needs them: those listed, else the shipped."""
    needy = [i for i in chosen if any(o.spans == "weights" for o in i.definitions()[0].operator.outputs)]
    if not needy:
        return list(chosen)
    if not (seconds := [instance for instance in listed if instance.op == _SECOND]):
        kinds = {(instance.dtypes.get("x"), instance.epilogue) for instance in needy}
        seconds = [
            i for i in read_instances(INSTANCES, _SECOND).instances if (i.dtypes["x"], i.epilogue) in kinds
        ]
    return list(dict.fromkeys([*chosen, *seconds]))
