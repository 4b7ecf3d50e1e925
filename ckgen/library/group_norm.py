"""Groupnorm."""

from typing import Any

from ckgen.errors import InputError
from ckgen.library.functions import X, Y, function
from ckgen.library.norms import BETA, GAMMA, INV_STD, MEAN, STANDARDIZED, backward_maths, norm_rule
from ckgen.operators.maths import Maths
from ckgen.operators.space import Space, axis_of, integer
from ckgen.tensors.aliases import Activation, Tensor
from ckgen.tensors.specs import TensorSpec


def _space(x: TensorSpec, groups: int, channel_dim: int) -> Space:
    axis = axis_of("channel_dim", channel_dim, x)
    if axis == 0:
        raise InputError("channel_dim cannot be axis 0, which is the batch")
    if integer("groups", groups) < 1 or x.shape[axis] % groups:
        raise InputError(f"groups ({groups}) must be positive and divide the {x.shape[axis]} channels")
    reduced = tuple(other for other in range(1, len(x.shape) + 1) if other != axis)
    return Space(x.shape, reduced, weights=(axis, axis + 1), split=(axis, int(groups)), any_order=True)


@function(backward_maths(_space, has_epilogue=True))
def groupnorm_backward(
    dy: Tensor,
    x: Tensor,
    groups: int,
    mean: Tensor,
    inv_std: Tensor,
    gamma: Tensor = None,
    beta: Tensor = None,
    *,
    channel_dim: int = 1,
    epilogue: Activation | None = None,
    weight_gradients: bool = True,
    **shared: Any,
) -> None:
    """Gives (dx, dgamma, dbeta), or dx alone. `beta` matters only with an epilogue."""


_GROUPNORM = Maths(
    (X, GAMMA, BETA, Y, MEAN, INV_STD),
    f"h = x; {STANDARDIZED}; y = epilogue(normalized * gamma + beta)",
    _space,
    gradient=norm_rule("groupnorm_backward")._replace(takes_epilogue=True),
    declared={},
)


@function(_GROUPNORM)
def groupnorm(
    x: Tensor,
    groups: int,
    gamma: Tensor = None,
    beta: Tensor = None,
    *,
    channel_dim: int = 1,
    eps: float = 1e-5,
    epilogue: Activation | None = None,
    save_stats: bool = False,
    **shared: Any,
) -> None:
    """Normalizes each group of channels of each item along axis 0. Statistics are [N, groups]."""
