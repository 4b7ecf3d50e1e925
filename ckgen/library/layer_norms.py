"""Layernorm and RMSnorm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.library.functions import X, Y, defaults_of, function
from ckgen.library.norms import (
    BETA,
    GAMMA,
    INV_STD,
    MEAN,
    STANDARDIZED,
    backward_maths,
    layer_space,
    norm_rule,
)
from ckgen.library.quantize import quantizing
from ckgen.library.scales import Scale, finished
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, optional, present
from ckgen.operators.options import Options
from ckgen.operators.space import Space
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import Activation, Axes, Quantization, Tensor
from ckgen.tensors.specs import TensorSpec

_SUM = Operand("sum", output=True, role="residual", default="residual")


@dataclass(frozen=True)
class Norm(Options):
    add: bool = False  # There is a residual.
    offset: bool = False  # There is a gamma_offset.
    activated: bool = False  # There is an epilogue.
    scale: Scale | None = None

    @property
    def is_plain(self) -> bool:
        """Whether an instance's dtypes and epilogue say all the options."""
        return not (self.offset or self.scale)

    @property
    def word(self) -> str:
        return super().word or "plain"

    @property
    def label(self) -> str | None:
        return None if self.is_plain else self.word

    def fitted(self, given: Mapping[str, Any]) -> "Norm":
        return self if given.get("residual") is None else replace(self, add=True)


def _maths(is_centred: bool, options: Norm) -> Maths:
    takes_epilogue = options.is_plain or options.activated
    lines = ["h = rounded(x + residual, residual); sum = h" if options.add else "h = x"]
    if options.offset:
        lines.append("gamma = gamma + gamma_offset")
    largest = "max(abs(v))"
    if is_centred:
        lines += [STANDARDIZED, "v = normalized * gamma + beta"]
    else:
        lines.append("inv_std = rsqrt(mean(h * h) + eps)")
        lines.append("v = h * inv_std * gamma" if options.is_plain else "v = h * gamma * inv_std")
        if not takes_epilogue:
            largest = "inv_std * max(abs(h * gamma))"  # Both reductions then share a pass.
    names = ["dims", "eps", "save_stats"]
    if options.offset:
        names.append("gamma_offset")
    if takes_epilogue:
        names.append("epilogue")
        lines.append("v = epilogue(v)")
    x = replace(X, added_into="sum") if options.add else X
    residual = optional(Operand("residual", variant=options.is_plain, added_into=x.added_into), options.add)
    operands = present(
        x, GAMMA, is_centred and BETA, residual, Y, options.add and _SUM, is_centred and MEAN, INV_STD
    )
    keywords = defaults_of(layernorm if is_centred else rmsnorm, *names)
    rule = norm_rule("layernorm_backward" if is_centred else "rmsnorm_backward")
    rule = rule._replace(is_roundabout=options.add or options.offset)
    maths = Maths(operands, "\n".join(lines), _fused_space, keywords, rule)
    if options.is_plain:
        maths = replace(maths, space=layer_space, declared={})
    return finished(maths, options.scale, largest)


def _fused_space(usual: Callable[..., Space], x: TensorSpec, dims: Axes, **others: Any) -> Space:
    if (residual := others.get("residual")) and residual.shape != x.shape:
        raise InputError(f"residual must have shape {x.shape}; it has {residual.shape}")
    return usual(x=x, dims=dims)


def _choose(
    gamma: Tensor, gamma_offset: float, epilogue: object, quantize: Quantization, shared: Mapping[str, Any]
) -> Choice:
    offset = number("gamma_offset", gamma_offset)
    if offset and gamma is None:
        raise InputError("gamma_offset is added to gamma, which is missing")
    scale, arguments = quantizing(quantize, shared)
    options = Norm(offset=bool(offset), activated=epilogue is not None, scale=scale)
    return Choice(options, gamma_offset=offset, **arguments)


@function(partial(_maths, True), Norm())
def layernorm(
    x: Tensor,
    gamma: Tensor = None,
    beta: Tensor = None,
    *,
    dims: Axes = -1,
    eps: float = 1e-5,
    residual: Tensor = None,
    gamma_offset: float = 0.0,
    epilogue: Activation | None = None,
    quantize: Quantization = None,
    save_stats: bool = False,
    **shared: Any,
) -> Choice:
    """Normalizes x (plus `residual`) over `dims`. Gives y, then the sum, mean and inv_std if asked for."""
    return _choose(gamma, gamma_offset, epilogue, quantize, shared)


@function(partial(_maths, False), Norm())
def rmsnorm(
    x: Tensor,
    gamma: Tensor = None,
    *,
    dims: Axes = -1,
    eps: float = 1e-6,
    residual: Tensor = None,
    gamma_offset: float = 0.0,
    epilogue: Activation | None = None,
    quantize: Quantization = None,
    save_stats: bool = False,
    **shared: Any,
) -> Choice:
    """Divides x (plus `residual`) by its root mean square. Gives y, then the sum and inv_std if asked for."""
    return _choose(gamma, gamma_offset, epilogue, quantize, shared)


@function(backward_maths(layer_space))
def layernorm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    gamma: Tensor = None,
    *,
    dims: Axes = -1,
    weight_gradients: bool = True,
    **shared: Any,
) -> None:
    """Gives (dx, dgamma, dbeta), or dx alone without `weight_gradients`."""


@function(backward_maths(layer_space, is_centred=False))
def rmsnorm_backward(
    dy: Tensor,
    x: Tensor,
    inv_std: Tensor,
    gamma: Tensor = None,
    *,
    dims: Axes = -1,
    weight_gradients: bool = True,
    **shared: Any,
) -> None:
    """Gives (dx, dgamma), or dx alone without `weight_gradients`."""
