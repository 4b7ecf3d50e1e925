"""A problem's form in PyTorch."""

import torch

from ckgen.operators.options import Named
from ckgen.problems.problem import Problem
from ckgen.problems.references import into_space, out_of_space, values_of
from ckgen.tensors.dtypes import stored
from ckgen.timing.peers import backward, forward
from ckgen.timing.peers.forms import Form, Tensors, torch_dtype
from ckgen.timing.peers.fused import Run, own_run
from ckgen.torch.references import arithmetic

_FORMS = forward.FORMS | backward.FORMS


def form_of(problem: Problem, device: torch.device | None = None) -> Form | None:
    """None if PyTorch has no form of the problem."""
    operator = problem.operator
    is_plain = type(operator.options) is Named if operator.name == "elementwise" else not operator.is_derived
    if is_plain and problem.op in _FORMS:
        return _FORMS[problem.op](problem)

    def prepare(tensors: Tensors) -> Tensors:
        return {
            o.name: into_space(problem, o, tensors[o.name], torch)
            for o in problem.operands
            if o.name in tensors
        }

    run = own_run(problem) or (operator.program and _steps(problem, device))
    return Form(run, prepare, is_traced=True) if run else None


def _steps(problem: Problem, device: torch.device | None) -> Run:
    """A formula's steps one by one in the compute type, as a careful user would write them."""
    compute = torch_dtype(problem.dtypes["compute"])

    def run(tensors: Tensors) -> Tensors:
        values = values_of(problem, {}, arithmetic(device, compute))
        vars(values).update({name: tensor.to(compute) for name, tensor in tensors.items()})
        results = problem.operator.reference(values)
        shaped = {
            o.name: out_of_space(problem, o, values._evaluator.filled(results[o.name]), torch)
            for o in problem.outputs
        }
        return {name: stored(value, problem.tensors[name].dtype, torch) for name, value in shaped.items()}

    return run
