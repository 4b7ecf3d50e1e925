"""Cross-entropy with class indices, and its gradient from the same read."""

from dataclasses import dataclass
from math import inf
from typing import Any, Literal

from ckgen.errors import InputError
from ckgen.library.functions import function, switch
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, present
from ckgen.operators.options import Options
from ckgen.operators.space import integer
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS

_OPERANDS = (
    Operand("logits", leads=True, accepts=REALS),
    Operand(
        "target",
        "kept",
        default="i64",
        kind="real",
        accepts=WIDE_INTEGERS,
        domain=lambda t, v: v.xp.where(t < -0.9, v.ignore_index, v.xp.floor(abs(t) % 1 * v.count)),
    ),
    Operand("loss", "kept", output=True, default="wide"),
)
_D_LOGITS = Operand("d_logits", output=True, default="logits")

# An ignored row counts as zeros, so that a NaN in it reaches neither the loss nor a gradient.
_LOGITS = """
    is_used = target != ignore_index
    weight = where(is_used, where(0 <= target < count_along(-1), 1, nan), 0)
    z = where(is_used, logits, 0)
"""
# The peak is subtracted before the logarithm is added, which would otherwise be lost beside large logits.
_LOSS = """
    spread = log(_total(z))
    lse = _peak(z) + spread
    surprise = _peak(z) - sum(where(index == target, z, 0)) + spread
"""
_SMOOTHED = "surprise = (1 - label_smoothing) * surprise + label_smoothing * (_peak(z) - mean(z) + spread)"
_GRADIENT = """
    share = weight * (1 + 2 * z_loss * lse) / _total(z)
    floor = weight * label_smoothing / count
    g = exp(z - _peak(z)) * share - where(index == target, weight * (1 - label_smoothing) + floor, floor)
"""


@dataclass(frozen=True)
class Loss(Options):
    result: Literal["loss"] = "loss"
    smoothed: bool = False
    capped: bool = False
    gradient: bool = False


def _maths(options: Loss) -> Maths:
    keywords = {"ignore_index": -100.0, "z_loss": 0.0}
    lines = [_LOGITS]
    if options.capped:
        keywords["soft_cap"] = 30.0
        lines.append("ratio = tanh(z * (1 / soft_cap)); z = soft_cap * ratio")
    if options.smoothed:
        keywords["label_smoothing"] = 0.1
    lines += [_LOSS, _SMOOTHED if options.smoothed else "label_smoothing = 0"]
    lines.append("loss = where(is_used, weight * (surprise + z_loss * lse * lse), 0)")
    if options.gradient:
        lines += [_GRADIENT, "d_logits = g * (1 - ratio * ratio)" if options.capped else "d_logits = g"]
    return Maths(present(*_OPERANDS, options.gradient and _D_LOGITS), "\n".join(lines), keywords=keywords)


@function(_maths, Loss())
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    soft_cap: float | None = None,
    gradient: bool = False,
    **shared: Any,
) -> Choice:
    """A loss for each row of logits [..., classes]; with `gradient`, also that loss's gradient."""
    ignored = float(integer("ignore_index", ignore_index))
    smoothing = number("label_smoothing", label_smoothing)
    if not 0 <= smoothing <= 1:
        raise InputError(f"label_smoothing must be from 0 to 1; it is {smoothing}")
    cap = None if soft_cap is None else number("soft_cap", soft_cap)
    if cap is not None and not 0 < cap < inf:
        raise InputError(f"soft_cap must be positive and finite, or None; it is {soft_cap}")
    options = Loss(smoothed=smoothing > 0, capped=cap is not None, gradient=switch("gradient", gradient))
    return Choice(options, ignore_index=ignored, label_smoothing=smoothing, soft_cap=cap)
