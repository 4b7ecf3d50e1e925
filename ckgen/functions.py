"""The operators as functions. docs/operators.md has their mathematics and the options that they share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import ckgen.fused.norms
import ckgen.fused.softmax  # noqa: F401
from ckgen.ops.families import family_of
from ckgen.ops.operator import give_signature
from ckgen.problems.problem import OPTIONS
from ckgen.runtime.dispatch import call, dispatch
from ckgen.runtime.handover import opaque

Axes = int | tuple[int, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _signature_of_operator(function: _Function) -> _Function:
    """Gives the operator of the same name this function's parameters, less the shared and fused ones."""
    family = family_of(function.__name__)
    others = (*OPTIONS, *(family.extras if family else ()))
    parameters = inspect.signature(function).parameters.values()
    give_signature(function.__name__, [p for p in parameters if p.name not in others])
    return opaque(function)


@_signature_of_operator
def layernorm(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    *,
    dims: Axes = -1,
    eps: float = 1e-5,
    residual: Any = None,
    gamma_offset: float = 0.0,
    epilogue: Any = None,
    quantize: Any = None,
    save_stats: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stats_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Normalizes x (plus `residual`) over `dims`. Gives y, then the sum, mean and inv_std if asked for."""
    if quantize is not None or type(gamma_offset) is not float or gamma_offset:
        return call("layernorm", **locals())
    names = ("dims", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (dims, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch("layernorm", (x, gamma, beta, residual), names, settings, (eps,), epilogue, out, stream)


@_signature_of_operator
def rmsnorm(
    x: Any,
    gamma: Any = None,
    *,
    dims: Axes = -1,
    eps: float = 1e-6,
    residual: Any = None,
    gamma_offset: float = 0.0,
    epilogue: Any = None,
    quantize: Any = None,
    save_stats: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stats_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Divides x (plus `residual`) by its root mean square. Gives y, then the sum and inv_std if asked for."""
    if quantize is not None or type(gamma_offset) is not float or gamma_offset:
        return call("rmsnorm", **locals())
    names = ("dims", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (dims, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch("rmsnorm", (x, gamma, residual), names, settings, (eps,), epilogue, out, stream)


@_signature_of_operator
def groupnorm(
    x: Any,
    groups: int,
    gamma: Any = None,
    beta: Any = None,
    *,
    channel_dim: int = 1,
    eps: float = 1e-5,
    epilogue: Any = None,
    save_stats: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stats_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Normalizes each group of channels of each item along axis 0. Statistics are [N, groups]."""
    names = ("groups", "channel_dim", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (groups, channel_dim, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch("groupnorm", (x, gamma, beta), names, settings, (eps,), epilogue, out, stream)


@_signature_of_operator
def batchnorm_infer(
    x: Any,
    mean: Any,
    variance: Any,
    scale: Any = None,
    bias: Any = None,
    *,
    channel_dims: Axes = 1,
    eps: float = 1e-5,
    epilogue: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Normalizes each channel with the given mean and variance."""
    names = ("channel_dims", "out_dtype", "compute_dtype")
    settings = (channel_dims, out_dtype, compute_dtype)
    return dispatch(
        "batchnorm_infer", (x, mean, variance, scale, bias), names, settings, (eps,), epilogue, out, stream
    )


@_signature_of_operator
def batchnorm_train(
    x: Any,
    scale: Any = None,
    bias: Any = None,
    *,
    channel_dims: Axes = 1,
    eps: float = 1e-5,
    running_mean: Any = None,
    running_variance: Any = None,
    momentum: float = 0.1,
    epilogue: Any = None,
    save_stats: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stats_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Normalizes each channel with the batch's statistics, and updates the running ones in place."""
    names = ("channel_dims", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (channel_dims, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch(
        "batchnorm_train",
        (x, scale, bias, running_mean, running_variance),
        names,
        settings,
        (eps, momentum),
        epilogue,
        out,
        stream,
    )


@_signature_of_operator
def softmax(
    x: Any,
    dims: Axes = -1,
    *,
    scale: float = 1.0,
    mask: Any = None,
    causal: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """out = alpha * softmax(scale * x + mask) + beta * out. With beta = 0, out is never read."""
    if mask is not None or causal is not False or type(scale) is not float or scale != 1:
        return call("softmax", **locals())
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("softmax", (x,), names, settings, (alpha, beta), None, out, stream)


@_signature_of_operator
def log_softmax(
    x: Any,
    dims: Axes = -1,
    *,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """The logarithm of the softmax over `dims`."""
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("log_softmax", (x,), names, settings, (), None, out, stream)


@_signature_of_operator
def reduce(
    name: str,
    x: Any,
    dims: Axes | None = None,
    *,
    keepdims: bool = False,
    indices: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """sum, mean, prod, min, max, amax, norm1, norm2 or logsumexp over `dims`."""
    names = ("name", "dims", "keepdims", "indices", "out_dtype", "compute_dtype")
    settings = (name, dims, keepdims, indices, out_dtype, compute_dtype)
    return dispatch("reduce", (x,), names, settings, (alpha, beta), None, out, stream)


@_signature_of_operator
def permute(
    x: Any,
    order: tuple[int, ...],
    *,
    scale: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """scale * x with its axes in `order`, as a dense tensor."""
    names = ("order", "out_dtype", "compute_dtype")
    settings = (order, out_dtype, compute_dtype)
    return dispatch("permute", (x,), names, settings, (scale,), None, out, stream)


@opaque
def elementwise(
    functor: str,
    *inputs: Any,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
    **params: float,
) -> Any:
    """Applies a functor to inputs that broadcast as in NumPy."""
    names = ("functor", "out_dtype", "compute_dtype")
    settings = (functor, out_dtype, compute_dtype)
    return dispatch("elementwise", inputs, names, settings, params, None, out, stream)


@_signature_of_operator
def layernorm_backward(
    dy: Any,
    x: Any,
    mean: Any,
    inv_std: Any,
    gamma: Any = None,
    *,
    dims: Axes = -1,
    weight_gradients: bool = True,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Gives (dx, dgamma, dbeta), or dx alone without `weight_gradients`."""
    names = ("dims", "weight_gradients", "out_dtype", "compute_dtype")
    settings = (dims, weight_gradients, out_dtype, compute_dtype)
    return dispatch(
        "layernorm_backward", (dy, x, mean, inv_std, gamma), names, settings, (), None, out, stream
    )


@_signature_of_operator
def rmsnorm_backward(
    dy: Any,
    x: Any,
    inv_std: Any,
    gamma: Any = None,
    *,
    dims: Axes = -1,
    weight_gradients: bool = True,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Gives (dx, dgamma), or dx alone without `weight_gradients`."""
    names = ("dims", "weight_gradients", "out_dtype", "compute_dtype")
    settings = (dims, weight_gradients, out_dtype, compute_dtype)
    return dispatch("rmsnorm_backward", (dy, x, inv_std, gamma), names, settings, (), None, out, stream)


@_signature_of_operator
def groupnorm_backward(
    dy: Any,
    x: Any,
    groups: int,
    mean: Any,
    inv_std: Any,
    gamma: Any = None,
    beta: Any = None,
    *,
    channel_dim: int = 1,
    epilogue: Any = None,
    weight_gradients: bool = True,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Gives (dx, dgamma, dbeta), or dx alone. `beta` matters only with an epilogue."""
    names = ("groups", "channel_dim", "weight_gradients", "out_dtype", "compute_dtype")
    settings = (groups, channel_dim, weight_gradients, out_dtype, compute_dtype)
    return dispatch(
        "groupnorm_backward", (dy, x, mean, inv_std, gamma, beta), names, settings, (), epilogue, out, stream
    )


@_signature_of_operator
def batchnorm_backward(
    dy: Any,
    x: Any,
    mean: Any,
    inv_std: Any,
    scale: Any = None,
    *,
    channel_dims: Axes = 1,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Gives (dx, dscale, dbias)."""
    names = ("channel_dims", "out_dtype", "compute_dtype")
    settings = (channel_dims, out_dtype, compute_dtype)
    return dispatch(
        "batchnorm_backward", (dy, x, mean, inv_std, scale), names, settings, (), None, out, stream
    )


@_signature_of_operator
def softmax_backward(
    dy: Any,
    y: Any,
    dims: Axes = -1,
    *,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Gives dx, from softmax's result y."""
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("softmax_backward", (dy, y), names, settings, (), None, out, stream)


@_signature_of_operator
def log_softmax_backward(
    dy: Any,
    y: Any,
    dims: Axes = -1,
    *,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    stream: Any = None,
) -> Any:
    """Gives dx, from log_softmax's result y."""
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("log_softmax_backward", (dy, y), names, settings, (), None, out, stream)
