"""A problem's form in PyTorch, which in float64 is its reference on the device."""

import torch

from ckgen.problems.problem import Problem
from ckgen.problems.references import evaluator_of, into_space
from ckgen.tensors.dtypes import stored
from ckgen.timing.peers import backward as torch_backward
from ckgen.timing.peers import forward as torch_forward
from ckgen.timing.peers.forms import Form, Tensors, torch_dtype
from ckgen.timing.peers.functors import arithmetic

_FORMS = torch_forward.FORMS | torch_backward.FORMS


def form_of(problem: Problem, device: torch.device | None = None) -> Form | None:
    """None if PyTorch has no form of the problem."""
    if problem.op in _FORMS:
        return _FORMS[problem.op](problem)
    return _formula(problem, device) if problem.operator.program else None


def _formula(problem: Problem, device: torch.device | None) -> Form:
    """The steps one by one in the compute type, as a careful user would write them."""
    program = problem.operator.program
    assert program
    scalars = dict(problem.scalars)
    dtypes = {operand.name: problem.tensors[operand.name].dtype for operand in problem.outputs}
    shapes = {name: problem.views[name][0] for name in dtypes}

    compute = torch_dtype(problem.dtypes["compute"])
    evaluators = {
        dtype: evaluator_of(problem, arithmetic(device, dtype)) for dtype in (compute, torch.float64)
    }

    def prepare(tensors: Tensors) -> Tensors:
        return {o.name: into_space(problem, o, tensors[o.name], torch) for o in problem.operator.inputs}

    def results(tensors: Tensors, dtype: torch.dtype = torch.float64) -> Tensors:
        values = evaluators[dtype].results(
            program, scalars | {name: t.to(dtype) for name, t in tensors.items()}
        )
        arrays = map(evaluators[dtype].filled, values)
        return {name: array.expand(shapes[name]) for name, array in zip(dtypes, arrays, strict=True)}

    def run(tensors: Tensors) -> Tensors:
        return {name: stored(value, dtypes[name], torch) for name, value in results(tensors, compute).items()}

    return Form(run, prepare, unrounded=results)
