"""Operators with no reduction: a functor over broadcast inputs, and permute."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ckgen.errors import InputError
from ckgen.operators.derived import operator_of
from ckgen.operators.functors import Functor, find_functor
from ckgen.operators.operator import Operand, Operator, register_operator
from ckgen.operators.space import Space, broadcast_shape, order_of
from ckgen.tensors.specs import TensorSpec


@lru_cache(maxsize=256)
def elementwise_operator(functor: Functor) -> Operator:
    """The operator `elementwise` for one functor, whose inputs and parameters are its arguments."""
    first = "y" if "y" not in functor.inputs else "out"
    outputs = [first, *(f"out.{index}" for index in range(1, len(functor.exprs)))]

    def space(*inputs: Any, **params: float) -> Space:
        return Space(broadcast_shape(dict(zip(functor.inputs, inputs, strict=True))), broadcast=True)

    space.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in functor.inputs]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in functor.params]
    )
    operands = (
        *(Operand(name, field=f"in{index}", leads=True) for index, name in enumerate(functor.inputs)),
        *(Operand(name, output=True, role=first, field=f"out{index}") for index, name in enumerate(outputs)),
    )
    operator = operator_of("elementwise", functor.program, operands, space, has_rows=False)
    return replace(operator, functor=functor.name, formula=functor, magnitudes=None)


def _permute(x: TensorSpec, order: Sequence[int]) -> Space:
    axes = order_of("order", order, x)
    if sorted(axes) != list(range(len(x.shape))):
        raise InputError(f"order must name each of x's {len(x.shape)} axes once; it is {order}")
    shape = tuple(x.shape[axis] for axis in axes)
    return Space(shape, dense=True, axes={"x": tuple(np.argsort(axes).tolist())})


register_operator(elementwise_operator(find_functor("pass_through")))
register_operator(
    Operator(
        "permute",
        "ops/permute.hip",
        (Operand("x"), Operand("y", output=True)),
        _permute,
        lambda v: {"y": v.scale * v.x},
        kernels=("map", "tile"),
        takes_integers=True,
        copies_if="e.scale == 1",
    )
)
