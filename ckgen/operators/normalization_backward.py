"""The gradients of the normalizations. They use the statistics as given."""

from collections.abc import Collection
from dataclasses import replace

from ckgen.operators.declared import declare
from ckgen.operators.normalization import BETA, GAMMA, MEANS, X, batch_space, group_space, layer_space
from ckgen.operators.operator import Operand
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Activation, Axes, Tensor

DY = Operand("dy")
DX = Operand("dx", output=True)
MEAN = Operand("mean", "kept", default="wide", domain=MEANS)
INV_STD = Operand("inv_std", "kept", default="wide", domain=(0.5, 1.0))
EARLY_GAMMA = replace(GAMMA, early=True)
DGAMMA = Operand("dgamma", "weights", output=True, default="gamma", when="weight_gradients", like="gamma")
DBETA = replace(DGAMMA, name="dbeta", role="dbeta", field="dbeta", default="dgamma")

# A row of batchnorm has one weight. So it stays out of the sums, which are then its weight gradients.
_BATCHNORM = """
    normalized = (x - mean) * inv_std
    dscale = sum(dy * normalized)
    dbias = sum(dy)
    dx = (dy - dbias / count - normalized * (dscale / count)) * (inv_std * scale)
    dscale_magnitude = sum(abs(dy * normalized))
    dbias_magnitude = sum(abs(dy))
"""
_WEIGHT_SUMS = """
    dgamma = sum(g * normalized)
    dbeta = sum(g)
    dgamma_magnitude = sum(abs(g * normalized))
    dbeta_magnitude = sum(abs(g))
"""


def _terms(operands: Collection[str]) -> str:
    """The normalized input, and the gradient g before the epilogue."""
    return f"""
        normalized = {"(x - mean)" if "mean" in operands else "x"} * inv_std
        g = {"dy * slope(normalized * gamma + beta)" if "beta" in operands else "dy"}
    """


def _gradients(functor: str | None, operands: Collection[str]) -> str:
    return f"""
        {_terms(operands)}
        weighted = g * gamma
        centred = {"weighted - mean(weighted)" if "mean" in operands else "weighted"}
        dx = (centred - normalized * mean(weighted * normalized)) * inv_std
        dgamma = g * normalized
        dbeta = g
        dgamma_magnitude = abs(dgamma)
        dbeta_magnitude = abs(dbeta)
    """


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
):
    declare(
        f"{_name}_backward",
        (DY, X, *_operands),
        _space,
        _gradients,
        weight_sums="weight_gradient",
        state_size=2,
    )

declare(
    "batchnorm_backward",
    (
        *(DY, X, MEAN, INV_STD, Operand("scale", "kept", fill=1.0), DX),
        Operand("dscale", "kept", output=True, default="scale"),
        Operand("dbias", "kept", output=True, default="dscale"),
    ),
    batch_space,
    _BATCHNORM,
    state_size=2,
)

# The second reduction: it runs before an operator that has outputs over the weights, and writes those.
declare(
    "weight_gradient",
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
    lambda functor, operands: _terms(operands) + _WEIGHT_SUMS,
    state_size=2,
)
