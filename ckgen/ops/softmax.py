"""Softmax and log-softmax, forward and backward."""

from typing import Any

import numpy as np

from ckgen.ops.operator import Operand, Operator, register_operator
from ckgen.ops.space import Space, axes_of

SPELLINGS = {
    "XYSrcVectorDim": "InSrcVectorDim",
    "XSrcVectorSize": "InSrcVectorSize",
    "YDstVectorSize": "OutDstVectorSize",
}


def blend(v: Any, result: Any) -> Any:
    """alpha * result + beta * out, where beta = 0 ignores whatever out holds."""
    return v.alpha * result + (v.beta * v.y if v.beta else 0.0)


def _log_softmax(v: Any) -> np.ndarray:
    shifted = v.x - v.x.max(v.axes, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(v.axes, keepdims=True))


def _softmax(v: Any) -> dict[str, Any]:
    return {"y": blend(v, np.exp(_log_softmax(v)))}


def _magnitudes(v: Any) -> dict[str, Any]:
    """The row's largest value. A blend is a sum, whose terms may cancel, so their magnitudes count."""
    terms = abs(v.alpha) * np.exp(_log_softmax(v)) + abs(blend(v, 0.0))
    return {"y": terms.max(v.axes, keepdims=True, initial=0.0)}


def _forward(x: Any, dims: Any = -1, *, alpha: float = 1.0, beta: float = 0.0) -> Space:
    return Space(x.shape, axes_of("dims", dims, x))


def _log_forward(x: Any, dims: Any = -1) -> Space:
    return _forward(x, dims)


def _backward(dy: Any, y: Any, dims: Any = -1) -> Space:
    return _forward(dy, dims)


register_operator(
    Operator(
        "softmax",
        "ops/softmax.hip",
        (Operand("x"), Operand("y", output=True, prior="beta")),
        _forward,
        _softmax,
        state_size=2,
        magnitudes=_magnitudes,
        spellings=SPELLINGS,
    )
)
register_operator(
    Operator(
        "log_softmax",
        "ops/softmax.hip",
        (Operand("x"), Operand("y", output=True)),
        _log_forward,
        lambda v: {"y": _log_softmax(v)},
        state_size=2,
        spellings=SPELLINGS,
    )
)
_GRADIENT = (Operand("dy"), Operand("y"), Operand("dx", output=True))
register_operator(
    Operator(
        "softmax_backward",
        "ops/softmax_backward.hip",
        _GRADIENT,
        _backward,
        lambda v: {"dx": v.y * (v.dy - (v.dy * v.y).sum(v.axes, keepdims=True))},
        state_size=1,
        magnitudes=lambda v: {"dx": abs(v.y) * (abs(v.dy) + abs(v.dy * v.y).sum(v.axes, keepdims=True))},
    )
)
register_operator(
    Operator(
        "log_softmax_backward",
        "ops/softmax_backward.hip",
        _GRADIENT,
        _backward,
        lambda v: {"dx": v.dy - np.exp(v.y) * v.dy.sum(v.axes, keepdims=True)},
        state_size=1,
        magnitudes=lambda v: {"dx": abs(v.dy) + np.exp(v.y) * abs(v.dy).sum(v.axes, keepdims=True)},
    )
)
