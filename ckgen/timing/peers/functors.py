"""Functors and formulas in PyTorch: its own function where it has one, else the program step by step."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ckgen.language.evaluation import Arithmetic, Evaluator
from ckgen.language.formulas import FUNCTIONS
from ckgen.language.programs import Program
from ckgen.ops.functors import Functor

TensorFunction = Callable[..., Any]


def _bound(both: TensorFunction, side: str) -> TensorFunction:
    """min or max, either of whose operands may be a number."""

    def bound(a: Any, b: Any) -> Any:
        a, b = (b, a) if isinstance(a, float) else (a, b)
        return a.clamp(**{side: b}) if isinstance(b, float) else both(a, b)

    return bound


_OWN: dict[str, TensorFunction] = {  # with their default parameters
    "pass_through": torch.clone,
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
    "gelu": F.gelu,
    "fast_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "add_silu": lambda a, b: F.silu(a + b),
    "add_fast_gelu": lambda a, b: F.gelu(a + b, approximate="tanh"),
    "multiply_fast_gelu": lambda a, b: F.gelu(a * b, approximate="tanh"),
}


def _test(test: TensorFunction) -> TensorFunction:
    """It gives 1 or 0 in its operands' type, since PyTorch cannot subtract booleans."""
    return lambda *given: test(*given).to(next(t.dtype for t in given if not isinstance(t, float)))


def _where(test: Any, a: Any, b: Any) -> Any:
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
_STEPS: dict[str, TensorFunction] = {  # those that torch does not know by the formula's name
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"**": operator.pow, "negate": operator.neg, "rint": torch.round},
    **{"where": _where, "min": _min, "max": _max},
    **{kind: _test(test) for kind, test in _TESTS.items()},
    "clamp": lambda x, low, high: _min(max(x, low) if type(x) is type(low) is float else _max(x, low), high),
}
_FUNCTIONS = {kind: _STEPS.get(kind) or getattr(torch, kind) for kind in FUNCTIONS}


def arithmetic(device: Any = None, dtype: Any = torch.float64) -> Arithmetic:
    return Arithmetic(torch, _FUNCTIONS, {"device": device, "dtype": dtype})


def function(
    program: Program, inputs: Sequence[str], params: Mapping[str, float], output: int = 0
) -> TensorFunction:
    """One output of a functor's program, as a function of its inputs. It holds PyTorch's operations alone."""
    evaluator = Evaluator(arithmetic())

    def run(tensors: Any) -> Any:
        named = {name: tensors[index] for index, name in enumerate(inputs)}
        return evaluator.results(program, {**params, **named})[output]

    graph = torch.fx.symbolic_trace(run)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return lambda *tensors: graph(tensors)


def functions(functor: Functor, params: Mapping[str, float]) -> list[TensorFunction]:
    """A function of the inputs for each output."""
    if functor.name in _OWN and params == dict(functor.params):
        return [_OWN[functor.name]]
    return [function(functor.program, functor.inputs, params, output) for output in range(len(functor.exprs))]
