"""Asks the heuristic about a problem's representative, so that a class of counts has one order."""

from collections.abc import Sequence
from math import inf

from ckgen.kernels.instances import Instance
from ckgen.problems.openings import representative
from ckgen.problems.problem import Problem
from ckgen.selection import heuristic


def ranked(instances: Sequence[Instance], problem: Problem) -> list[Instance]:
    """Best first, whether or not they support the problem. Those that refuse its representative come last."""
    judged = representative(problem)

    def cost(instance: Instance) -> float:
        return heuristic.cost(instance, judged) if instance.supports(judged) else inf

    return sorted(instances, key=cost)


def compared_on(instances: Sequence[Instance], problem: Problem) -> Problem:
    """Where to compare the estimates of instances that support a problem."""
    judged = representative(problem)
    return judged if all(instance.supports(judged) for instance in instances) else problem
