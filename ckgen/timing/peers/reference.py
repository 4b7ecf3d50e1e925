"""A problem's form in PyTorch, which in float64 is its reference on the device."""

from collections.abc import Mapping

import torch

from ckgen.language.formula.evaluation import Evaluator, Value
from ckgen.operators.families import family_of
from ckgen.problems.problem import Problem
from ckgen.problems.references import evaluator_of, into_space, out_of_space, values_of
from ckgen.tensors.dtypes import stored
from ckgen.timing.peers import backward as torch_backward
from ckgen.timing.peers import forward as torch_forward
from ckgen.timing.peers.forms import Form, Tensors, torch_dtype
from ckgen.timing.peers.fused import Run, own_run
from ckgen.torch.references import arithmetic

_FORMS = torch_forward.FORMS | torch_backward.FORMS


def form_of(problem: Problem, device: torch.device | None = None) -> Form | None:
    """None if PyTorch has no form of the problem."""
    operator = problem.operator
    if operator.formula or not operator.program:
        if problem.op in _FORMS:
            return _FORMS[problem.op](problem)
        if not family_of(problem.op):
            return None

    def prepare(tensors: Tensors) -> Tensors:
        return {
            o.name: into_space(problem, o, tensors[o.name], torch)
            for o in problem.operands
            if o.name in tensors
        }

    def unrounded(tensors: Tensors) -> Tensors:
        values = values_of(problem, {}, arithmetic(device))
        vars(values).update(tensors)
        return _shaped(problem, operator.reference(values), values._evaluator)

    run = own_run(problem) or _steps(problem, device)
    return Form(run, prepare, unrounded)


def _steps(problem: Problem, device: torch.device | None) -> Run:
    """A formula's steps one by one in the compute type, as a careful user would write them."""
    operator = problem.operator
    program = operator.program
    assert program
    compute = torch_dtype(problem.dtypes["compute"])
    evaluator = evaluator_of(problem, arithmetic(device, compute))
    constants = vars(values_of(problem, {}))

    def run(tensors: Tensors) -> Tensors:
        results = evaluator.results(program, constants | {name: t.to(compute) for name, t in tensors.items()})
        shaped = _shaped(problem, evaluator.assembled(program, operator.result_keys, results), evaluator)
        return {name: stored(value, problem.tensors[name].dtype, torch) for name, value in shaped.items()}

    return run


def _shaped(problem: Problem, results: Mapping[str, Value], evaluator: Evaluator) -> Tensors:
    return {
        o.name: out_of_space(problem, o, evaluator.filled(results[o.name]), torch) for o in problem.outputs
    }
