"""Functors in PyTorch: its own function where it has one, else the formula step by step."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F

from ckgen.language.expressions import Node
from ckgen.language.formulas import to_numpy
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
_STEPS: dict[str, TensorFunction] = {  # those that torch does not know by the formula's name
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "**": operator.pow, "negate": operator.neg},
    "and": lambda a, b: (a != 0) & (b != 0),
    "or": lambda a, b: (a != 0) | (b != 0),
    "not": lambda a: a == 0,
    "where": lambda test, a, b: torch.where(test != 0, a, b),
    "min": _bound(torch.minimum, "max"),
    "max": _bound(torch.maximum, "min"),
}


def formula(functor: Functor, text: str, params: Mapping[str, float]) -> TensorFunction:
    """One of a functor's expressions, as a function of its inputs."""

    def convert(node: Node) -> TensorFunction:
        if not any(part.name in functor.inputs for part in node.walk()):
            number = float(to_numpy(node, params))
            return lambda *inputs: number
        if not node.operands:
            index = functor.inputs.index(node.name)
            return lambda *inputs: inputs[index]
        step = _STEPS.get(node.kind) or getattr(torch, node.kind)
        parts = [convert(operand) for operand in node.operands]
        return lambda *inputs: step(*[part(*inputs) for part in parts])

    return convert(functor.tree(text))


def functions(functor: Functor, params: Mapping[str, float]) -> list[TensorFunction]:
    """A function of the inputs for each output."""
    if functor.name in _OWN and params == dict(functor.params):
        return [_OWN[functor.name]]
    return [formula(functor, text, params) for text in functor.exprs]
