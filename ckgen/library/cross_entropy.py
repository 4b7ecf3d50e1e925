"""Cross-entropy with class indices, and its gradient from the same read."""

from math import inf
from typing import Any

from ckgen.errors import InputError
from ckgen.library.definition import function_of, switch
from ckgen.operators.families import Arguments, Variant, word_of
from ckgen.operators.operator import Operand
from ckgen.operators.space import integer
from ckgen.problems.problem import number
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS

_PATTERN = r"_loss(?P<smoothed>_smoothed)?(?P<capped>_capped)?(?P<gradient>_gradient)?"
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


def _variant(smoothed: str | None, capped: str | None, gradient: str | None) -> Variant:
    keywords = {"ignore_index": -100.0, "z_loss": 0.0}
    lines = [_LOGITS]
    if capped:
        keywords["soft_cap"] = 30.0
        lines.append("ratio = tanh(z * (1 / soft_cap)); z = soft_cap * ratio")
    if smoothed:
        keywords["label_smoothing"] = 0.1
    lines += [_LOSS, _SMOOTHED if smoothed else "label_smoothing = 0"]
    lines.append("loss = where(is_used, weight * (surprise + z_loss * lse * lse), 0)")
    if gradient:
        lines += [_GRADIENT, "d_logits = g * (1 - ratio * ratio)" if capped else "d_logits = g"]
    return Variant((*_OPERANDS, *[_D_LOGITS] * bool(gradient)), "\n".join(lines), keywords)


@function_of(_PATTERN, _variant, "loss")
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    soft_cap: float | None = None,
    gradient: bool = False,
    **options: Any,
) -> Arguments:
    """A loss for each row of logits [..., classes]; with `gradient`, also that loss's gradient."""
    own = {"logits": logits, "target": target, "z_loss": z_loss}
    own["ignore_index"] = float(integer("ignore_index", ignore_index))
    if smoothing := number("label_smoothing", label_smoothing):
        if not 0 < smoothing <= 1:
            raise InputError(f"label_smoothing must be from 0 to 1; it is {smoothing}")
        own["label_smoothing"] = smoothing
    if soft_cap is not None:
        own["soft_cap"] = number("soft_cap", soft_cap)
        if not 0 < own["soft_cap"] < inf:
            raise InputError(f"soft_cap must be positive and finite, or None; it is {soft_cap}")
    word = word_of(loss=True, smoothed=smoothing, capped=soft_cap, gradient=switch("gradient", gradient))
    return options | own | {"functor": word}
