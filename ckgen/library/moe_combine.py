"""Adds up what a token's experts have made of it."""

from typing import Any

from ckgen.errors import InputError
from ckgen.library.functions import function
from ckgen.operators.addressing import Gathered
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_OPERANDS = (
    Operand("y", leads=True, addressing=Gathered(), accepts=REALS),
    Operand(
        "rows",
        default="i32",
        accepts=WIDE_INTEGERS,
        domain=lambda t, v: t.reshape(-1).argsort().reshape(t.shape) % (v._space.entries + 1) - 1.0,
    ),
    Operand("weights", default="wide", accepts=REALS),
    Operand("combined", "kept", output=True, default="y"),
)
# A skipped choice hides both of its factors, so that neither gradient meets a NaN.
_TEXT = "combined = sum(where(rows < 0, 0, weights) * where(rows < 0, 0, y[rows]))"


def _space(y: TensorSpec, rows: TensorSpec | None = None) -> Space:
    """A workload row that does not give `rows` has a token for each of y's, with two choices."""
    choices = rows.shape if rows else (*y.shape[:1], 2)
    if len(y.shape) != 2 or not choices:
        raise InputError(f"y must be [rows, hidden], and rows [tokens, K]; they are {y.shape} and {choices}")
    axes = dict.fromkeys(("rows", "weights"), tuple(range(len(choices))))
    shape = (*choices, y.shape[1])
    return Space(
        shape, (len(choices) - 1,), axes=axes | {"y": (len(choices),)}, any_order=True, entries=y.shape[0]
    )


@function(Maths(_OPERANDS, _TEXT, _space))
def moe_combine(y: Tensor, rows: Tensor, weights: Tensor, **shared: Any) -> None:
    """Gives the sum over k of `weights[t, k] * y[rows[t, k]]`. A negative row adds nothing."""
