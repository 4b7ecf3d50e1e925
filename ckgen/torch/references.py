"""An operator's reference in PyTorch's operations, which autograd can follow."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ckgen.calls.gradients import Forward
from ckgen.errors import CkgenError, InputError
from ckgen.language.formula.evaluation import Arithmetic
from ckgen.language.formula.primitives import PRIMITIVES
from ckgen.language.formula.reductions import Array
from ckgen.problems.problem import Problem
from ckgen.problems.references import into_space, out_of_space, values_of
from ckgen.torch.sites import Tensors, problem_of, torch_dtype

TensorFunction = Callable[..., Any]


def _bound(both: TensorFunction, side: str) -> TensorFunction:
    """min or max, either of whose operands may be a number."""

    def bound(a: Array, b: Array) -> Array:
        a, b = (b, a) if isinstance(a, float) else (a, b)
        if side == "min" and isinstance(b, float) and b == 0:
            return a.relu()  # Its slope at 0 is that of a derived gradient.
        return a.clamp(**{side: b}) if isinstance(b, float) else both(a, b)

    return bound


def _test(test: TensorFunction) -> TensorFunction:
    """It gives 1 or 0 in its operands' type, since PyTorch cannot subtract booleans."""
    return lambda *given: test(*given).to(next(t.dtype for t in given if not isinstance(t, float)))


def _of_bits(function: TensorFunction) -> TensorFunction:
    def on_reals(*given: Array) -> Array:
        tensor = next(t for t in given if not isinstance(t, float))
        integers = (
            torch.full_like(tensor, t, dtype=torch.int64) if isinstance(t, float) else t.long() for t in given
        )
        return function(*integers).to(tensor.dtype)

    return on_reals


def _where(test: Array, a: Array, b: Array) -> Array:
    both_numbers = isinstance(a, float) and isinstance(b, float)
    return torch.where(test != 0, torch.full_like(test, a) if both_numbers else a, b)


_min = _bound(torch.minimum, "max")
_max = _bound(torch.maximum, "min")
_TESTS: dict[str, TensorFunction] = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
    "and": lambda a, b: (a != 0) & (b != 0),
    "or": lambda a, b: (a != 0) | (b != 0),
    "not": lambda a: a == 0,
}
_BITS: dict[str, TensorFunction] = {
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"<<": operator.lshift, ">>": operator.rshift},
    "~": operator.invert,
}
_STEPS: dict[str, TensorFunction] = {  # those that torch does not know by the formula's name
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"**": operator.pow, "negate": operator.neg, "rint": torch.round, "detached": torch.detach},
    **{"%": operator.mod, "_integer": torch.trunc},
    **dict.fromkeys(("//", "_short_quotient"), operator.floordiv),
    **dict.fromkeys(("_normal", "_each"), torch.positive),
    "_root": lambda v: (v != 0) * (v + (v == 0)).sqrt(),
    "_masked": lambda test, value: _where(test, value, -torch.inf),
    "_fmod": lambda a, b: torch.fmod(a + 0 * b if isinstance(a, float) else a, b),
    **{"where": _where, "min": _min, "max": _max},
    **{kind: _test(test) for kind, test in _TESTS.items()},
    **{kind: _of_bits(function) for kind, function in _BITS.items()},
    "clamp": lambda x, low, high: _min(max(x, low) if type(x) is type(low) is float else _max(x, low), high),
}
_FUNCTIONS = {kind: _STEPS.get(kind) or getattr(torch, kind.lstrip("_")) for kind in PRIMITIVES}


def arithmetic(device: torch.device | None = None, dtype: torch.dtype = torch.float64) -> Arithmetic:
    return Arithmetic(torch, _FUNCTIONS, {"device": device, "dtype": dtype})


def reference_of(described: Problem, tensors: Tensors, dtype: torch.dtype) -> Tensors:
    """Each tensor that a call writes, in its own shape, computed in `dtype` and not rounded."""
    device = tensors[described.operator.lead.name].device
    values = values_of(described, {}, arithmetic(device, dtype))
    for operand in described.operands:
        if operand.name in tensors:
            tensor = tensors[operand.name] if operand.is_seed else tensors[operand.name].to(dtype)
            setattr(values, operand.name, into_space(described, operand, tensor, torch))
    results = described.operator.reference(values)
    filled = values._evaluator.filled
    written = (operand for operand in described.operands if operand.written)
    return {o.name: out_of_space(described, o, filled(results[o.name]), torch) for o in written}


def through_reference(forward: Forward, seeds: Mapping[str, Tensor]) -> Tensors:
    """The gradients that no kernel gives."""
    described = problem_of(forward.site, dict(forward.tensors))
    described = replace(described, scalars=dict(zip(described.scalars, forward.scalars, strict=True)))
    compute = torch_dtype(described.dtypes["compute"])

    def results(varying: Tensors) -> Tensors:
        found = reference_of(described, {**forward.tensors, **varying}, compute)
        return {name: found[name].to(seed.dtype) for name, seed in seeds.items()}

    try:
        pull_back = torch.func.vjp(results, {name: forward.tensors[name] for name in forward.needed})[1]
    except CkgenError:
        raise
    except (RuntimeError, TypeError, AttributeError) as error:
        raise InputError(
            f"{described.op} has no gradient: "
            f"its reference must run on PyTorch's tensors, through v.xp ({error})"
        ) from error
    return pull_back(dict(seeds))[0]
