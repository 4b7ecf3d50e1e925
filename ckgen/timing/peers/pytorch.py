"""A problem's form in PyTorch."""

import torch

from ckgen.operators.options import Gradient, Named, Saving
from ckgen.problems.problem import Problem
from ckgen.problems.references import into_space, out_of_space, values_of
from ckgen.tensors.dtypes import F4, stored
from ckgen.timing.peers import backward, forward, indexed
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
    is_variant = isinstance(operator.options, Saving | Gradient)
    if problem.op in indexed.FORMS and not is_variant and (form := indexed.FORMS[problem.op](problem)):
        return form

    def prepare(tensors: Tensors) -> Tensors:
        return _in_space(problem, tensors, of_images=False)

    run = own_run(problem) or (operator.program and _steps(problem, device))
    return Form(run, prepare, is_traced=True) if run else None


def _in_space(problem: Problem, tensors: Tensors, of_images: bool) -> Tensors:
    """Images are unfolded, which is work that must be timed. The others are only viewed."""
    chosen = (o for o in problem.operands if o.name in tensors and o.is_image == of_images)
    return tensors | {o.name: into_space(problem, o, tensors[o.name], torch) for o in chosen}


def _steps(problem: Problem, device: torch.device | None) -> Run:
    """A formula's steps one by one in the compute type, as a careful user would write them."""
    compute = torch_dtype(problem.dtypes["compute"])

    def run(tensors: Tensors) -> Tensors:
        values = values_of(problem, {}, arithmetic(device, compute))
        seeds = problem.operator.program.seeds if problem.operator.program else ()
        for name, tensor in _in_space(problem, tensors, of_images=True).items():
            setattr(values, name, tensor if name in seeds else tensor.to(compute))
        results = problem.operator.reference(values)
        shaped = {
            o.name: out_of_space(problem, o, values._evaluator.filled(results[o.name]), torch)
            for o in problem.outputs
        }
        return {
            o.name: _stored(shaped[o.name], o.value_type(problem.tensors[o.name].dtype))
            for o in problem.outputs
        }

    return run


def _stored(value: torch.Tensor, dtype: str) -> torch.Tensor:
    if dtype != F4:
        return stored(value, dtype, torch)
    size = value.abs()
    codes = (
        torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4).round().clamp(max=7) + 8 * (value < 0)
    ).byte()
    return codes[..., ::2] + 16 * codes[..., 1::2]
