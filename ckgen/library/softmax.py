"""Softmax and log-softmax."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import log
from typing import Any

from ckgen.calls.gradients import Forward, Tensors
from ckgen.errors import InputError
from ckgen.library.functions import X, Y, defaults_of, function, switch
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Domain, Operand, present
from ckgen.operators.operator import GradientRule
from ckgen.operators.options import Options
from ckgen.operators.space import Space, axes_of
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import Axes, Results, Tensor
from ckgen.tensors.dtypes import FLOATS
from ckgen.tensors.specs import TensorSpec

SPELLINGS = {
    "XYSrcVectorDim": "InSrcVectorDim",
    "XSrcVectorSize": "InSrcVectorSize",
    "YDstVectorSize": "OutDstVectorSize",
}
_MASK = Operand("mask", accepts=("bool", *FLOATS))


@dataclass(frozen=True)
class Softmax(Options):
    """The plain softmax has none of these, and takes alpha and beta at no cost."""

    scaled: bool = False  # Every other variant has this.
    masked: bool = False
    causal: bool = False
    blended: bool = False  # There is an alpha or a beta.

    def __post_init__(self) -> None:
        if not self.scaled and (self.masked or self.causal or self.blended):
            raise ValueError("only a scaled softmax has other options")

    def differentiated(self, scalars: Mapping[str, float]) -> "Softmax":
        return self if self.scaled else Softmax(scaled=True, blended=_blends(scalars))


def _blends(scalars: Mapping[str, float]) -> bool:
    return scalars.get("alpha", 1) != 1 or scalars.get("beta", 0) != 0


def _space(x: TensorSpec, dims: Axes) -> Space:
    return Space(x.shape, axes_of("dims", dims, x), any_order=True)


def _backward_maths(domain: Domain, text: str) -> Maths:
    operands = (Operand("dy"), Operand("y", domain=domain), Operand("dx", output=True))
    return Maths(operands, text, lambda dy, dims: _space(dy, dims), declared={"backward": True})


_BACKWARD = _backward_maths(
    lambda t, v: (t.clip(-1, 1) + 1) / v.count,
    "dx = y * (dy - sum(dy * y)); dx_magnitude = abs(y) * (abs(dy) + sum(abs(dy * y)))",
)
_LOG_BACKWARD = _backward_maths(
    lambda t, v: t.clip(None, 1) - log(v.count),
    "dx = dy - exp(y) * sum(dy); dx_magnitude = abs(dy) + exp(y) * sum(abs(dy))",
)


@function(_BACKWARD)
def softmax_backward(dy: Tensor, y: Tensor, dims: Axes = -1, **shared: Any) -> None:
    """Gives dx, from softmax's result y."""


@function(_LOG_BACKWARD)
def log_softmax_backward(dy: Tensor, y: Tensor, dims: Axes = -1, **shared: Any) -> None:
    """Gives dx, from log_softmax's result y."""


def _rule(backward: Callable[..., Results]) -> GradientRule:
    def reads(forward: Forward) -> tuple[str, ...] | None:
        return None if _blends(forward.passed("alpha", "beta")) else ("y",)

    def gradients(forward: Forward, seeds: Tensors) -> Tensors:
        return {
            "x": backward(seeds["y"], **forward.passed("y", "dims", "compute_dtype"), stream=forward.stream)
        }

    return GradientRule(reads, gradients)


def _maths(options: Softmax) -> Maths:
    is_blended = options.blended or not options.scaled
    lines = ["z = scale * x" if options.scaled else "z = x"]
    if options.masked:
        lines.append("is_bool = largest(mask) == 1")
        lines.append("z = where(is_bool, where(mask, z, -inf), z + mask)")
    if options.causal:
        lines.append("z = where(index <= index_along(-2) + count_along(-1) - count_along(-2), z, -inf)")
    operands = present(X, options.masked and _MASK, replace(Y, prior="beta") if is_blended else Y)
    if options.scaled:
        lines.append("y = alpha * softmax(z) + beta * y" if is_blended else "y = softmax(z)")
        keywords = defaults_of(softmax, "dims", "scale", *(("alpha", "beta") if is_blended else ()))
        return Maths(operands, "\n".join(lines), partial(_scaled_space, options.causal), keywords)
    lines.append("y_magnitude = max(abs(alpha) * softmax(z) + abs(beta * y))")  # The two terms may cancel.
    lines.append("y = exp(z - _peak(z)) * (alpha / _total(z)) + beta * y")
    keywords = defaults_of(softmax, "dims", "alpha", "beta")
    return Maths(
        operands, "\n".join(lines), _space, keywords, _rule(softmax_backward), {"spellings": SPELLINGS}
    )


def _scaled_space(is_causal: bool, usual: Callable[..., Space], x: TensorSpec, dims: Axes) -> Space:
    """The mask broadcasts to x, and never the other way."""
    if is_causal and (len(x.shape) < 2 or axes_of("dims", dims, x) != (len(x.shape) - 1,)):
        raise InputError(f"causal needs x of two axes or more, and dims=-1; x has shape {x.shape}")
    return usual(x=x, dims=dims)


@function(_maths, Softmax())
def softmax(
    x: Tensor,
    dims: Axes = -1,
    *,
    scale: float = 1.0,
    mask: Tensor = None,
    causal: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    **shared: Any,
) -> Choice:
    """out = alpha * softmax(scale * x + mask) + beta * out. With beta = 0, out is never read."""
    numbers = {"scale": number("scale", scale), "alpha": number("alpha", alpha), "beta": number("beta", beta)}
    if switch("causal", causal) or mask is not None or numbers["scale"] != 1:
        return Choice(Softmax(True, mask is not None, bool(causal), _blends(numbers)), **numbers)
    return Choice(Softmax(), **numbers)


_LOG_SOFTMAX = Maths(
    (X, Y),
    "y = log_softmax(x)",
    _space,
    gradient=_rule(log_softmax_backward),
    declared={"spellings": SPELLINGS},
)


@function(_LOG_SOFTMAX)
def log_softmax(x: Tensor, dims: Axes = -1, **shared: Any) -> None:
    """The logarithm of the softmax over `dims`."""
