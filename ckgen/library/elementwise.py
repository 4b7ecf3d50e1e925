"""Operators with no reduction: a functor over broadcast inputs, and permute."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ckgen.calls.handover import opaque
from ckgen.calls.routes import route
from ckgen.errors import InputError
from ckgen.library.functions import function
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand
from ckgen.operators.space import Space, order_of
from ckgen.tensors.aliases import DTypeLike, Results, StreamLike, Tensor
from ckgen.tensors.specs import TensorSpec


@opaque
def elementwise(
    functor: str,
    *inputs: Tensor,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
    **params: Any,
) -> Results:
    """Applies a functor to inputs that broadcast as in NumPy."""
    if out_dtype is not None or compute_dtype is not None:
        params |= {"out_dtype": out_dtype, "compute_dtype": compute_dtype}
    site, tensors, scalars = route("elementwise", (functor, *inputs), params)
    return site.run(tensors, scalars, out, stream)


def _permuted(x: TensorSpec, order: Sequence[int]) -> Space:
    axes = order_of("order", order, x)
    if sorted(axes) != list(range(len(x.shape))):
        raise InputError(f"order must name each of x's {len(x.shape)} axes once; it is {order}")
    shape = tuple(x.shape[axis] for axis in axes)
    return Space(shape, dense=True, axes={"x": tuple(np.argsort(axes).tolist())})


# Its template keeps an i64 exact if the scale is 1 and makes it a real otherwise, which no formula can.
_PERMUTE = Maths(
    (Operand("x"), Operand("y", output=True)),
    "y = scale * x",
    _permuted,
    declared={
        "template": "ops/permute.hip",
        "kernels": ("map", "tile"),
        "has_rows": False,
        "takes_integers": True,
        "copies_if": "e.scale == 1",
    },
)


@function(_PERMUTE)
def permute(x: Tensor, order: tuple[int, ...], *, scale: float = 1.0, **shared: Any) -> None:
    """scale * x with its axes in `order`, as a dense tensor."""
