"""The operators as functions. docs/operators.md has their mathematics and the options that they share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import ckgen.library.norms
import ckgen.library.softmax  # noqa: F401
from ckgen.calls.dispatch import call, dispatch
from ckgen.calls.handover import opaque
from ckgen.operators.families import family_of
from ckgen.operators.operator import give_signature
from ckgen.problems.problem import OPTIONS
from ckgen.tensors.aliases import Activation, Axes, DTypeLike, Quantization, Results, StreamLike, Tensor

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
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stats_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Normalizes x (plus `residual`) over `dims`. Gives y, then the sum, mean and inv_std if asked for."""
    if quantize is not None or type(gamma_offset) is not float or gamma_offset:
        return call("layernorm", **locals())
    names = ("dims", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (dims, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch("layernorm", (x, gamma, beta, residual), names, settings, (eps,), epilogue, out, stream)


@_signature_of_operator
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
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stats_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Divides x (plus `residual`) by its root mean square. Gives y, then the sum and inv_std if asked for."""
    if quantize is not None or type(gamma_offset) is not float or gamma_offset:
        return call("rmsnorm", **locals())
    names = ("dims", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (dims, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch("rmsnorm", (x, gamma, residual), names, settings, (eps,), epilogue, out, stream)


@_signature_of_operator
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
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stats_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Normalizes each group of channels of each item along axis 0. Statistics are [N, groups]."""
    names = ("groups", "channel_dim", "save_stats", "out_dtype", "compute_dtype", "stats_dtype")
    settings = (groups, channel_dim, save_stats, out_dtype, compute_dtype, stats_dtype)
    return dispatch("groupnorm", (x, gamma, beta), names, settings, (eps,), epilogue, out, stream)


@_signature_of_operator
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
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Normalizes each channel with the given mean and variance."""
    names = ("channel_dims", "out_dtype", "compute_dtype")
    settings = (channel_dims, out_dtype, compute_dtype)
    return dispatch(
        "batchnorm_infer", (x, mean, variance, scale, bias), names, settings, (eps,), epilogue, out, stream
    )


@_signature_of_operator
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
    epilogue: Activation | None = None,
    save_stats: bool = False,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stats_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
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
    x: Tensor,
    dims: Axes = -1,
    *,
    scale: float = 1.0,
    mask: Tensor = None,
    causal: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """out = alpha * softmax(scale * x + mask) + beta * out. With beta = 0, out is never read."""
    if mask is not None or causal is not False or type(scale) is not float or scale != 1:
        return call("softmax", **locals())
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("softmax", (x,), names, settings, (alpha, beta), None, out, stream)


@_signature_of_operator
def log_softmax(
    x: Tensor,
    dims: Axes = -1,
    *,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """The logarithm of the softmax over `dims`."""
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("log_softmax", (x,), names, settings, (), None, out, stream)


@_signature_of_operator
def reduce(
    name: str,
    x: Tensor,
    dims: Axes | None = None,
    *,
    keepdims: bool = False,
    indices: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """sum, mean, prod, min, max, amax, norm1, norm2 or logsumexp over `dims`."""
    names = ("name", "dims", "keepdims", "indices", "out_dtype", "compute_dtype")
    settings = (name, dims, keepdims, indices, out_dtype, compute_dtype)
    return dispatch("reduce", (x,), names, settings, (alpha, beta), None, out, stream)


@_signature_of_operator
def permute(
    x: Tensor,
    order: tuple[int, ...],
    *,
    scale: float = 1.0,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """scale * x with its axes in `order`, as a dense tensor."""
    names = ("order", "out_dtype", "compute_dtype")
    settings = (order, out_dtype, compute_dtype)
    return dispatch("permute", (x,), names, settings, (scale,), None, out, stream)


@opaque
def elementwise(
    functor: str,
    *inputs: Tensor,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
    **params: float,
) -> Results:
    """Applies a functor to inputs that broadcast as in NumPy."""
    names = ("functor", "out_dtype", "compute_dtype")
    settings = (functor, out_dtype, compute_dtype)
    return dispatch("elementwise", inputs, names, settings, params, None, out, stream)


@_signature_of_operator
def layernorm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    gamma: Tensor = None,
    *,
    dims: Axes = -1,
    weight_gradients: bool = True,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Gives (dx, dgamma, dbeta), or dx alone without `weight_gradients`."""
    names = ("dims", "weight_gradients", "out_dtype", "compute_dtype")
    settings = (dims, weight_gradients, out_dtype, compute_dtype)
    return dispatch(
        "layernorm_backward", (dy, x, mean, inv_std, gamma), names, settings, (), None, out, stream
    )


@_signature_of_operator
def rmsnorm_backward(
    dy: Tensor,
    x: Tensor,
    inv_std: Tensor,
    gamma: Tensor = None,
    *,
    dims: Axes = -1,
    weight_gradients: bool = True,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Gives (dx, dgamma), or dx alone without `weight_gradients`."""
    names = ("dims", "weight_gradients", "out_dtype", "compute_dtype")
    settings = (dims, weight_gradients, out_dtype, compute_dtype)
    return dispatch("rmsnorm_backward", (dy, x, inv_std, gamma), names, settings, (), None, out, stream)


@_signature_of_operator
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
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Gives (dx, dgamma, dbeta), or dx alone. `beta` matters only with an epilogue."""
    names = ("groups", "channel_dim", "weight_gradients", "out_dtype", "compute_dtype")
    settings = (groups, channel_dim, weight_gradients, out_dtype, compute_dtype)
    return dispatch(
        "groupnorm_backward", (dy, x, mean, inv_std, gamma, beta), names, settings, (), epilogue, out, stream
    )


@_signature_of_operator
def batchnorm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    scale: Tensor = None,
    *,
    channel_dims: Axes = 1,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Gives (dx, dscale, dbias)."""
    names = ("channel_dims", "out_dtype", "compute_dtype")
    settings = (channel_dims, out_dtype, compute_dtype)
    return dispatch(
        "batchnorm_backward", (dy, x, mean, inv_std, scale), names, settings, (), None, out, stream
    )


@_signature_of_operator
def softmax_backward(
    dy: Tensor,
    y: Tensor,
    dims: Axes = -1,
    *,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Gives dx, from softmax's result y."""
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("softmax_backward", (dy, y), names, settings, (), None, out, stream)


@_signature_of_operator
def log_softmax_backward(
    dy: Tensor,
    y: Tensor,
    dims: Axes = -1,
    *,
    out: Results = None,
    out_dtype: DTypeLike = None,
    compute_dtype: DTypeLike = None,
    stream: StreamLike = None,
) -> Results:
    """Gives dx, from log_softmax's result y."""
    names = ("dims", "out_dtype", "compute_dtype")
    settings = (dims, out_dtype, compute_dtype)
    return dispatch("log_softmax_backward", (dy, y), names, settings, (), None, out, stream)
