"""The gradients of the normalizations. They use the statistics as given."""

from collections.abc import Callable
from dataclasses import replace

from ckgen.language.reductions import Array
from ckgen.ops.normalization import (
    BETA,
    GAMMA,
    MEANS,
    X,
    average,
    batch_space,
    group_space,
    layer_space,
    total,
)
from ckgen.ops.operator import Operand, Operator, Values, register_operator
from ckgen.ops.space import Space
from ckgen.tensors.aliases import Activation, Axes, Tensor

DY = Operand("dy")
DX = Operand("dx", output=True)
MEAN = Operand("mean", "kept", default="wide", domain=MEANS)
INV_STD = Operand("inv_std", "kept", default="wide", domain=(0.5, 1.0))
EARLY_GAMMA = replace(GAMMA, early=True)
DGAMMA = Operand("dgamma", "weights", output=True, default="gamma", when="weight_gradients", like="gamma")
DBETA = replace(DGAMMA, name="dbeta", role="dbeta", field="dbeta", default="dgamma")


def _terms(v: Values) -> tuple[Array, Array]:
    """The normalized input, and the gradient before the epilogue."""
    normalized = (v.x - getattr(v, "mean", 0.0)) * v.inv_std
    return normalized, v.dy * v.slope(normalized * getattr(v, "gamma", 1.0) + getattr(v, "beta", 0.0))


def _weight_sums(
    v: Values, axes: tuple[int, ...], of: Callable[[Array], Array] = lambda t: t
) -> dict[str, Array]:
    normalized, dy = _terms(v)
    scale, shift = (total(of(t), axes) for t in (dy * normalized, dy))
    return {"dgamma": scale, "dscale": scale, "dbeta": shift, "dbias": shift}


def _reference(v: Values) -> dict[str, Array]:
    normalized, dy = _terms(v)
    g = dy * (v.gamma if hasattr(v, "gamma") else v.scale)
    centre = average(g, v.axes) if hasattr(v, "mean") else 0.0
    dx = v.inv_std * (g - centre - normalized * average(g * normalized, v.axes))
    return {"dx": dx, **_weight_sums(v, v.weight_axes)}


def _weight_gradient(
    dy: Tensor,
    x: Tensor,
    inv_std: Tensor,
    mean: Tensor = None,
    gamma: Tensor = None,
    beta: Tensor = None,
    *,
    dims: Axes = 0,
    epilogue: Activation | None = None,
    with_beta: bool = True,
) -> Space:
    """It has no public function, so this is its signature."""
    return replace(layer_space(x, dims), keepdims=True)


for _name, _space, _operands in (
    ("layernorm", layer_space, (MEAN, INV_STD, EARLY_GAMMA, DX, DGAMMA, DBETA)),
    ("rmsnorm", layer_space, (INV_STD, EARLY_GAMMA, DX, DGAMMA)),
    ("groupnorm", group_space, (MEAN, INV_STD, EARLY_GAMMA, replace(BETA, early=True), DX, DGAMMA, DBETA)),
    (
        "batchnorm",
        batch_space,
        (
            *(MEAN, INV_STD, Operand("scale", "kept", fill=1.0), DX),
            Operand("dscale", "kept", output=True, default="scale"),
            Operand("dbias", "kept", output=True, default="dscale"),
        ),
    ),
):
    register_operator(
        Operator(
            f"{_name}_backward",
            "ops/normalization_backward.hip",
            (DY, X, *_operands),
            _space,
            _reference,
            weight_sums=None if _name == "batchnorm" else "weight_gradient",
            state_size=2,
            magnitudes=lambda v: _weight_sums(v, v.weight_axes, abs),
            backward=True,
        )
    )

# The second reduction: it runs before an operator that has outputs over the weights, and writes those.
register_operator(
    Operator(
        "weight_gradient",
        "ops/weight_gradient.hip",
        (
            *(DY, X),
            replace(INV_STD, spans="weights", early=True),
            replace(MEAN, spans="weights", early=True, fill=0.0),
            Operand("gamma", "kept", fill=1.0, when="epilogue"),
            Operand("beta", "kept", fill=0.0, when="epilogue"),
            Operand("dgamma", "kept", output=True, default="gamma"),
            Operand("dbeta", "kept", output=True, default="dgamma", when="with_beta"),
        ),
        _weight_gradient,
        lambda v: _weight_sums(v, v.axes),
        state_size=2,
        magnitudes=lambda v: _weight_sums(v, v.axes, abs),
        backward=True,
    )
)
