"""Softmax and log-softmax, forward and backward."""

from math import log

from ckgen.language.reductions import Array
from ckgen.ops.gradient_rules import SOFTMAX
from ckgen.ops.normalization import total
from ckgen.ops.operator import Operand, Operator, Values, register_operator
from ckgen.ops.space import Space, axes_of
from ckgen.tensors.aliases import Axes
from ckgen.tensors.specs import TensorSpec

SPELLINGS = {
    "XYSrcVectorDim": "InSrcVectorDim",
    "XSrcVectorSize": "InSrcVectorSize",
    "YDstVectorSize": "OutDstVectorSize",
}


def blend(v: Values, result: Array) -> Array:
    """alpha * result + beta * out, where beta = 0 ignores whatever out holds."""
    return v.alpha * result + (v.beta * v.y if v.beta else 0.0)


def _largest(v: Values, t: Array) -> Array:
    return v.xp.amax(t, v.axes, keepdims=True) if v.count else t


def _log_softmax(v: Values) -> Array:
    shifted = v.x - _largest(v, v.x)
    return shifted - v.xp.log(total(v.xp.exp(shifted), v.axes))


def _softmax(v: Values) -> dict[str, Array]:
    return {"y": blend(v, v.xp.exp(_log_softmax(v)))}


def _magnitudes(v: Values) -> dict[str, Array]:
    """The row's largest value. A blend is a sum, whose terms may cancel, so their magnitudes count."""
    return {"y": _largest(v, abs(v.alpha) * v.xp.exp(_log_softmax(v)) + abs(blend(v, 0.0)))}


def _space(x: TensorSpec, dims: Axes) -> Space:
    return Space(x.shape, axes_of("dims", dims, x), any_order=True)


def _backward_space(dy: TensorSpec, dims: Axes) -> Space:
    return _space(dy, dims)


def _probabilities(t: Array, v: Values) -> Array:
    return (t.clip(-1, 1) + 1) / v.count


def _log_probabilities(t: Array, v: Values) -> Array:
    return t.clip(None, 1) - log(v.count)


register_operator(
    Operator(
        "softmax",
        "ops/softmax.hip",
        (Operand("x"), Operand("y", output=True, prior="beta")),
        _space,
        _softmax,
        state_size=2,
        magnitudes=_magnitudes,
        gradient=SOFTMAX,
        spellings=SPELLINGS,
    )
)
register_operator(
    Operator(
        "log_softmax",
        "ops/log_softmax.hip",
        (Operand("x"), Operand("y", output=True)),
        _space,
        lambda v: {"y": _log_softmax(v)},
        state_size=2,
        gradient=SOFTMAX,
        spellings=SPELLINGS,
    )
)
register_operator(
    Operator(
        "softmax_backward",
        "ops/softmax_backward.hip",
        (Operand("dy"), Operand("y", domain=_probabilities), Operand("dx", output=True)),
        _backward_space,
        lambda v: {"dx": v.y * (v.dy - total(v.dy * v.y, v.axes))},
        state_size=1,
        magnitudes=lambda v: {"dx": abs(v.y) * (abs(v.dy) + abs(v.dy * v.y).sum(v.axes, keepdims=True))},
        backward=True,
    )
)
register_operator(
    Operator(
        "log_softmax_backward",
        "ops/log_softmax_backward.hip",
        (Operand("dy"), Operand("y", domain=_log_probabilities), Operand("dx", output=True)),
        _backward_space,
        lambda v: {"dx": v.dy - v.xp.exp(v.y) * total(v.dy, v.axes)},
        state_size=1,
        magnitudes=lambda v: {"dx": abs(v.dy) + v.xp.exp(v.y) * abs(v.dy).sum(v.axes, keepdims=True)},
        backward=True,
    )
)
