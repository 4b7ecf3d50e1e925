"""Softmax and log-softmax, forward and backward."""

from math import log

from ckgen.language.formula.reductions import Array
from ckgen.operators.declared import declare
from ckgen.operators.gradient_rules import SOFTMAX
from ckgen.operators.operator import Operand, Values
from ckgen.operators.space import Space, axes_of
from ckgen.tensors.aliases import Axes
from ckgen.tensors.specs import TensorSpec

SPELLINGS = {
    "XYSrcVectorDim": "InSrcVectorDim",
    "XSrcVectorSize": "InSrcVectorSize",
    "YDstVectorSize": "OutDstVectorSize",
}

_SOFTMAX = """
    blend = exp(x - _peak(x)) * (alpha / _total(x)) + beta * y
    y_magnitude = max(abs(alpha) * softmax(x) + abs(beta * y))  # The two terms of a blend may cancel.
    y = blend
"""
_SOFTMAX_BACKWARD = """
    dx = y * (dy - sum(dy * y))
    dx_magnitude = abs(y) * (abs(dy) + sum(abs(dy * y)))
"""
_LOG_SOFTMAX_BACKWARD = """
    dx = dy - exp(y) * sum(dy)
    dx_magnitude = abs(dy) + exp(y) * sum(abs(dy))
"""


def _space(x: TensorSpec, dims: Axes) -> Space:
    return Space(x.shape, axes_of("dims", dims, x), any_order=True)


def _backward_space(dy: TensorSpec, dims: Axes) -> Space:
    return _space(dy, dims)


def _probabilities(t: Array, v: Values) -> Array:
    return (t.clip(-1, 1) + 1) / v.count


def _log_probabilities(t: Array, v: Values) -> Array:
    return t.clip(None, 1) - log(v.count)


declare(
    "softmax",
    (Operand("x"), Operand("y", output=True, prior="beta")),
    _space,
    _SOFTMAX,
    scalars=("alpha", "beta"),
    state_size=2,
    gradient=SOFTMAX,
    spellings=SPELLINGS,
)
declare(
    "log_softmax",
    (Operand("x"), Operand("y", output=True)),
    _space,
    "y = log_softmax(x)",
    state_size=2,
    gradient=SOFTMAX,
    spellings=SPELLINGS,
)
declare(
    "softmax_backward",
    (Operand("dy"), Operand("y", domain=_probabilities), Operand("dx", output=True)),
    _backward_space,
    _SOFTMAX_BACKWARD,
    state_size=1,
)
declare(
    "log_softmax_backward",
    (Operand("dy"), Operand("y", domain=_log_probabilities), Operand("dx", output=True)),
    _backward_space,
    _LOG_SOFTMAX_BACKWARD,
    state_size=1,
)
