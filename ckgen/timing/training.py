"""The calls that a problem makes under autograd, when each of its inputs needs a gradient."""

from ckgen.calls.derived import Wanted, derived
from ckgen.calls.gradients import varying_inputs
from ckgen.calls.sites import Site, site_of
from ckgen.problems.problem import Problem


def site_for(problem: Problem) -> Site:
    given = tuple(operand.name for operand in problem.operands if not operand.output)
    return site_of(problem.operator, problem.keywords, given)


def training_problems(problem: Problem) -> list[Problem]:
    """The forward pass of a formula, which saves its rows' values, and then its gradient."""
    site = site_for(problem).for_training
    forward = site.problem(problem.tensors)
    seeds = {operand.name: problem.tensors[operand.name] for operand in problem.outputs}
    wanted = Wanted(site, site.operator.options, tuple(seeds), varying_inputs(site, forward.tensors))
    _, rest = derived(wanted, forward.tensors).shared(forward.tensors, seeds)
    if not rest.needed:
        return [forward]
    gradient = derived(rest, forward.tensors)
    inputs = zip(gradient.site.given, gradient.inputs(forward.tensors, seeds), strict=True)
    return [forward, gradient.site.problem(dict(inputs))]
