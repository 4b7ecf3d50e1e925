"""Layernorm, RMSnorm, groupnorm and batchnorm, forward."""

from collections.abc import Collection
from math import prod

from ckgen.errors import InputError
from ckgen.language.formula.reductions import Array
from ckgen.operators.declared import declare
from ckgen.operators.gradient_rules import GIVEN_STATISTICS, NORM
from ckgen.operators.operator import Operand, Operator, Values, register_operator
from ckgen.operators.space import Space, axes_of, axis_of, integer
from ckgen.tensors.aliases import Axes
from ckgen.tensors.specs import TensorSpec

MEANS = (-0.5, 0.5)  # the domains of given statistics
VARIANCES = (0.5, 2.0)

X = Operand("x", leads=True)
Y = Operand("y", output=True)
GAMMA = Operand("gamma", "weights", fill=1.0)
BETA = Operand("beta", "weights", fill=0.0)
RESIDUAL = Operand("residual", fill=0.0, variant=True)
SUM = Operand("sum", output=True, role="residual", when="residual", variant=True)
MEAN = Operand("mean", "kept", output=True, role="stats", default="wide", when="save_stats")
INV_STD = Operand("inv_std", "kept", output=True, role="stats", default="wide", when="save_stats")

# The fused variants share these lines.
ADDED = "h = rounded(x + residual, residual); sum = h"
INVERSE_RMS = "inv_std = rsqrt(mean(h * h) + eps)"


def layer_space(x: TensorSpec, dims: Axes) -> Space:
    axes = axes_of("dims", dims, x)
    return Space(x.shape, reduced=axes, weights=axes, any_order=True)


def group_space(x: TensorSpec, groups: int, channel_dim: int) -> Space:
    axis = axis_of("channel_dim", channel_dim, x)
    if axis == 0:
        raise InputError("channel_dim cannot be axis 0, which is the batch")
    if integer("groups", groups) < 1 or x.shape[axis] % groups:
        raise InputError(f"groups ({groups}) must be positive and divide the {x.shape[axis]} channels")
    reduced = tuple(other for other in range(1, len(x.shape) + 1) if other != axis)
    return Space(x.shape, reduced, weights=(axis, axis + 1), split=(axis, int(groups)), any_order=True)


def batch_space(x: TensorSpec, channel_dims: Axes) -> Space:
    channels = axes_of("channel_dims", channel_dims, x)
    return Space(x.shape, tuple(axis for axis in range(len(x.shape)) if axis not in channels), any_order=True)


def _rmsnorm(functor: str | None, operands: Collection[str]) -> str:
    first = ADDED if "residual" in operands else "h = x"
    return "\n".join([first, INVERSE_RMS, "y = epilogue(h * inv_std * gamma)"])


def _average(t: Array, axes: tuple[int, ...]) -> Array:
    """PyTorch would take no axes for all of them."""
    return t.sum(axes, keepdims=True) / prod([t.shape[axis] for axis in axes]) if axes else t


def _normalize(v: Values, gamma: Array, beta: Array) -> dict[str, Array]:
    x = v.stored("sum", v.x + v.residual) if "residual" in v.given else v.x
    mean = _average(x, v.axes)
    mean = mean + _average(x - mean, v.axes)  # undoes the first sum's rounding
    variance = _average((x - mean) ** 2, v.axes)
    inv_std = 1 / v.xp.sqrt(variance + v.eps)
    y = v.epilogue((x - mean) * inv_std * gamma + beta)
    return {"y": y, "sum": x, "mean": mean, "inv_std": inv_std, "variance": variance}


def _batchnorm_train_reference(v: Values) -> dict[str, Array]:
    results = _normalize(v, v.scale, v.bias)
    batch = {
        "running_mean": results["mean"],
        "running_variance": results["variance"] * v.count / max(v.count - 1, 1),
    }
    for name, new in batch.items():
        old = getattr(v, name)
        results[name] = (1 - v.momentum) * old + v.momentum * new if v.count else old
    return results


def _infer_space(x: TensorSpec, channel_dims: Axes) -> Space:
    return Space(x.shape, weights=axes_of("channel_dims", channel_dims, x))


register_operator(
    Operator(
        "layernorm",
        "ops/layernorm.hip",
        (X, GAMMA, BETA, RESIDUAL, Y, SUM, MEAN, INV_STD),
        layer_space,
        lambda v: _normalize(v, v.gamma, v.beta),
        gradient=NORM,
    )
)
declare(
    "rmsnorm",
    (X, GAMMA, RESIDUAL, Y, SUM, INV_STD),
    layer_space,
    _rmsnorm,
    scalars=("eps",),
    state_size=1,
    gradient=NORM,
)
register_operator(
    Operator(
        "groupnorm",
        "ops/layernorm.hip",
        (X, GAMMA, BETA, Y, MEAN, INV_STD),
        group_space,
        lambda v: _normalize(v, v.gamma, v.beta),
        gradient=NORM,
    )
)
register_operator(
    Operator(
        "batchnorm_train",
        "ops/batchnorm_train.hip",
        (
            X,
            Operand("scale", "kept", fill=1.0),
            Operand("bias", "kept", fill=0.0),
            Operand("running_mean", "kept", default="wide", fill=0.0, updated=True, domain=MEANS),
            Operand("running_variance", "kept", default="wide", fill=0.0, updated=True, domain=VARIANCES),
            *(Y, MEAN, INV_STD),
        ),
        batch_space,
        _batchnorm_train_reference,
        gradient=NORM,
    )
)
declare(
    "batchnorm_infer",
    (
        X,
        Operand("mean", "weights", default="wide", domain=MEANS),
        Operand("variance", "weights", default="wide", domain=VARIANCES),
        Operand("scale", "weights", fill=1.0),
        Operand("bias", "weights", fill=0.0),
        Y,
    ),
    _infer_space,
    "y = epilogue((x - mean) * (rsqrt(variance + eps) * scale) + bias)",
    scalars=("eps",),
    kernels=("map", "tile"),
    gradient=GIVEN_STATISTICS,
)
