"""Operators with no reduction: a functor over broadcast inputs, and permute."""

from dataclasses import replace
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ckgen.errors import InputError
from ckgen.language.formulas import to_numpy
from ckgen.ops.functors import Functor, find_functor
from ckgen.ops.operator import Operand, Operator, register_operator
from ckgen.ops.space import Space, order_of
from ckgen.tensors.specs import TensorSpec


@lru_cache(maxsize=256)
def elementwise_operator(functor: Functor) -> Operator:
    """The operator `elementwise` for one functor, whose inputs and parameters are its arguments."""
    first = "y" if "y" not in functor.inputs else "out"
    outputs = [first, *(f"out.{index}" for index in range(1, len(functor.exprs)))]

    def space(*inputs: Any, **params: float) -> Space:
        rank = max(len(x.shape) for x in inputs)
        columns = zip(*((1,) * (rank - len(x.shape)) + x.shape for x in inputs), strict=True)
        lengths = [set(column) - {1} for column in columns]
        if any(len(distinct) > 1 for distinct in lengths):
            shapes = ", ".join(f"{name} {x.shape}" for name, x in zip(functor.inputs, inputs, strict=True))
            raise InputError(f"the shapes of {shapes} do not broadcast")
        return Space(tuple(max(distinct, default=1) for distinct in lengths), broadcast=True)

    def reference(v: Any) -> dict[str, Any]:
        results = (to_numpy(functor.tree(text), vars(v)) for text in functor.exprs)
        return dict(zip(outputs, results, strict=True))

    space.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in functor.inputs]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in functor.params]
    )
    operands = (
        *(Operand(name, field=f"in{index}", leads=True) for index, name in enumerate(functor.inputs)),
        *(Operand(name, output=True, role=first, field=f"out{index}") for index, name in enumerate(outputs)),
    )
    operator = Operator("elementwise", "ops/elementwise.hip", operands, space, reference, ("map", "tile"))
    return replace(operator, functor=functor.name, formula=functor, backward=False)


def _permute(x: TensorSpec, order: Any) -> Space:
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
    )
)
