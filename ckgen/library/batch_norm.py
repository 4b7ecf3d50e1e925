"""Batchnorm, with the batch's statistics or with given ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import sub
from typing import Any

from ckgen.calls.gradients import Forward, Tensors, derived_gradients
from ckgen.library.elementwise import elementwise
from ckgen.library.functions import X, Y, defaults_of, function
from ckgen.library.norms import (
    AXES,
    DX,
    DY,
    GIVEN_INV_STD,
    GIVEN_MEAN,
    INV_STD,
    MEAN,
    MEANS,
    STANDARDIZED,
    VARIANCES,
    norm_rule,
    pointwise,
)
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, present
from ckgen.operators.operator import GradientRule
from ckgen.operators.options import Options
from ckgen.operators.space import Space, axes_of
from ckgen.tensors.aliases import Activation, Axes, Tensor
from ckgen.tensors.arguments import dtype_of, shape_of
from ckgen.tensors.specs import TensorSpec

_WEIGHTS = ("scale", "bias")
_SCALE = Operand("scale", "kept", fill=1.0)
_BIAS = Operand("bias", "kept", fill=0.0)


def _space(x: TensorSpec, channel_dims: Axes) -> Space:
    channels = axes_of("channel_dims", channel_dims, x)
    return Space(x.shape, tuple(axis for axis in range(len(x.shape)) if axis not in channels), any_order=True)


# A row has one weight. So that stays out of the sums, which are then its weight gradients.
_BACKWARD = Maths(
    (
        *(DY, X, GIVEN_MEAN, GIVEN_INV_STD, _SCALE, DX),
        Operand("dscale", "kept", output=True, default="scale"),
        Operand("dbias", "kept", output=True, default="dscale"),
    ),
    """
        normalized = (x - mean) * inv_std
        dscale = sum(dy * normalized)
        dbias = sum(dy)
        dx = (dy - dbias / count - normalized * (dscale / count)) * (inv_std * scale)
        dscale_magnitude = sum(abs(dy * normalized))
        dbias_magnitude = sum(abs(dy))
    """,
    _space,
    declared={"backward": True},
)


@function(_BACKWARD)
def batchnorm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    scale: Tensor = None,
    *,
    channel_dims: Axes = 1,
    **shared: Any,
) -> None:
    """Gives (dx, dscale, dbias)."""


@dataclass(frozen=True)
class Batch(Options):
    add: bool = False  # There is a residual.

    def fitted(self, given: Mapping[str, Any]) -> "Batch":
        return self if given.get("residual") is None else Batch(add=True)


def _train_maths(options: Batch) -> Maths:
    operands = present(
        *(X, _SCALE, _BIAS),
        Operand("running_mean", "kept", default="wide", fill=0.0, updated=True, domain=MEANS),
        Operand("running_variance", "kept", default="wide", fill=0.0, updated=True, domain=VARIANCES),
        options.add and Operand("residual"),
        *(Y, MEAN, INV_STD),
    )
    text = f"""
        h = x; {STANDARDIZED}
        y = epilogue(normalized * scale + bias{" + residual" * options.add})
        unbiased = var(h) * count / max(count - 1, 1)
        stays = 1 - momentum
        running_mean = where(count, stays * running_mean + momentum * mean, running_mean)
        running_variance = where(count, stays * running_variance + momentum * unbiased, running_variance)
    """
    keywords = defaults_of(batchnorm_train, "channel_dims", "eps", "momentum", "epilogue", "save_stats")
    if options.add:
        return Maths(operands, text, _space, keywords)
    rule = norm_rule("batchnorm_backward", _WEIGHTS)
    return Maths(operands, text, _space, keywords, rule, declared={})


@function(_train_maths, Batch())
def batchnorm_train(
    x: Tensor,
    scale: Tensor = None,
    bias: Tensor = None,
    *,
    channel_dims: Axes = 1,
    eps: float = 1e-5,
    running_mean: Tensor = None,
    running_variance: Tensor = None,
    momentum: float = 0.1,
    residual: Tensor = None,
    epilogue: Activation | None = None,
    save_stats: bool = False,
    **shared: Any,
) -> None:
    """Normalizes each channel with the batch's statistics, and updates the running ones in place.

    A `residual` is added after the bias, and before the epilogue.
    """


def _infer_reads(forward: Forward) -> tuple[str, ...] | None:
    return None if "mean" in forward.needed or "variance" in forward.needed else forward.site.given


def _infer_gradients(forward: Forward, seeds: Tensors) -> Tensors:
    """The gradients of inference. Those of the weights are the same sums as in training."""
    shapes = {shape_of(tensor) for name, tensor in forward.tensors.items() if name != "x"}
    if len(shapes) > 1 or (len(*shapes) > 1 and any(name in forward.needed for name in _WEIGHTS)):
        return derived_gradients(forward, seeds)
    stream = forward.stream
    shared = forward.passed(*AXES, "scale") | {"stream": stream}
    mean, variance, eps = forward.passed("mean", "variance", "eps").values()
    sums = ()
    if any(name in forward.needed for name in _WEIGHTS):
        wide = "f64" if dtype_of(variance) == "f64" else "f32"
        inv_std = elementwise("power", variance, alpha=eps, gamma=-0.5, out_dtype=wide, stream=stream)
        sums = batchnorm_backward(seeds["y"], forward.tensors["x"], mean, inv_std, **shared)[1:]
    zeros = pointwise(sub, "subtract", mean, mean, stream)
    dx = batchnorm_infer(seeds["y"], zeros, variance, eps=eps, **shared)
    return dict(zip(("x", *_WEIGHTS), (dx, *sums), strict=False))


_INFER = Maths(
    (
        X,
        Operand("mean", "weights", default="wide", domain=MEANS),
        Operand("variance", "weights", default="wide", domain=VARIANCES),
        *(replace(_SCALE, spans="weights"), replace(_BIAS, spans="weights"), Y),
    ),
    "y = epilogue((x - mean) * (rsqrt(variance + eps) * scale) + bias)",
    lambda x, channel_dims: Space(x.shape, weights=axes_of("channel_dims", channel_dims, x)),
    gradient=GradientRule(_infer_reads, _infer_gradients, is_roundabout=True),
    declared={"kernels": ("map", "tile"), "has_rows": False},
)


@function(_INFER)
def batchnorm_infer(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor = None,
    bias: Tensor = None,
    *,
    channel_dims: Axes = 1,
    eps: float = 1e-5,
    epilogue: Activation | None = None,
    **shared: Any,
) -> None:
    """Normalizes each channel with the given mean and variance."""
