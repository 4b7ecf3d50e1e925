"""torch.nn.functional's signatures, defaults, checks and result dtypes, on ckgen's operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import _get_softmax_dim

from ckgen.torch import operators
from ckgen.torch.registration import CallError, Implementation, is_eager, refuse_forward_mode

_HALVES = (torch.float16, torch.bfloat16)
# Autocast on a GPU gives these an f32 result. The list varies with PyTorch's release; the CPU's has none.
_WIDENED = {
    name: torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA")
    for name in ("layer_norm", "rms_norm", "group_norm", "softmax.int", "log_softmax.int")
}


def _result_dtype(name: str, x: Tensor) -> Any:
    dtype = x.dtype
    if dtype in _HALVES and x.is_cuda and _WIDENED[name] and torch.is_autocast_enabled("cuda"):
        return torch.float32
    return dtype


def _check_plain(x: Tensor) -> None:
    if not isinstance(x, Tensor) or x.is_nested or x.layout != torch.strided:
        raise CallError("input must be a strided torch.Tensor, neither nested nor sparse")


def _count_axes(x: Tensor, normalized_shape: Sequence[int]) -> int:
    _check_plain(x)
    shape = tuple(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else (normalized_shape,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise CallError(f"normalized_shape {list(shape)} must be the last axes of the input {list(x.shape)}")
    return len(shape)


def _weight(weight: Tensor | None, bias: Tensor | None) -> Tensor | None:
    """The weight gradients take their shape and dtype from the weight, so a lone bias is given one."""
    return torch.ones_like(bias) if weight is None and bias is not None else weight


def _channels(x: Tensor) -> int:
    _check_plain(x)
    if x.dim() < 2:
        raise CallError(f"Expected at least 2 dimensions for input tensor but received {x.dim()}")
    return x.shape[1]


def _check_several_values(x: Tensor, groups: int) -> None:
    if groups and x.numel() == groups:
        raise CallError(f"Expected more than 1 value per channel when training, got input size {x.shape}")


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    axes, dtype = _count_axes(input, normalized_shape), _result_dtype("layer_norm", input)
    return operators.layer_norm(input, _weight(weight, bias), bias, axes, eps, dtype)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """As torch.nn.functional.rms_norm. `eps` defaults to the machine epsilon of the arithmetic."""
    if eps is None:
        eps = 2.0**-52 if input.dtype == torch.float64 else 2.0**-23
    axes, dtype = _count_axes(input, normalized_shape), _result_dtype("rms_norm", input)
    return operators.rms_norm(input, weight, axes, eps, dtype)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.group_norm. A channels-last input gives a channels-last result."""
    _channels(input)
    _check_several_values(input, num_groups)
    dtype = _result_dtype("group_norm", input)
    return operators.group_norm(input, _weight(weight, bias), bias, num_groups, eps, dtype)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.batch_norm. `momentum` may also be a tensor, which stays on its device."""
    channels = _channels(input)
    if training:
        _check_several_values(input, channels)
    if eps < 0 or (training and eps == 0):
        raise CallError(f"batch_norm eps must be {'positive' if training else 'non-negative'}; it is {eps}")
    if running_mean is None or running_var is None:
        if not training or running_mean is not None or running_var is not None:
            raise CallError("running_mean and running_var must both be given, or in training both be None")
    elif (running_mean.requires_grad or running_var.requires_grad) and torch.is_grad_enabled():
        raise CallError("batch_norm is not differentiable with respect to running_mean and running_var")
    weight = _weight(weight, bias)
    if not training:
        return operators.batch_norm_eval(input, weight, bias, eps, running_mean, running_var)
    if is_eager(input) and not isinstance(momentum, Tensor):
        return operators.batch_norm_updating(input, weight, bias, eps, running_mean, running_var, momentum)
    refuse_forward_mode()
    y, mean, _, variance = torch.ops.ckgen.batch_norm_train(input, weight, bias, eps)
    for running, batch in ((running_mean, mean), (running_var, variance)):
        if running is not None and input.numel():
            running.detach().copy_((1 - momentum) * running.detach().to(batch.dtype) + momentum * batch)
    return y


def _softmax(name: str, operator: Implementation, x: Tensor, dim: int, dtype: Any) -> Tensor:
    _check_plain(x)
    if dtype is None:
        dtype = _result_dtype(name, x)
    elif dtype != torch.float32 or x.dtype not in _HALVES:  # the kernel itself widens halves
        x = x.to(dtype)
    return operator(x, dim, dtype) if x.dim() else operator(x.unsqueeze(0), dim, dtype).squeeze(0)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """As torch.nn.functional.softmax."""
    if dim is None:
        dim = _get_softmax_dim("softmax", input.dim(), _stacklevel)
    return _softmax("softmax.int", operators.softmax, input, dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """As torch.nn.functional.log_softmax."""
    if dim is None:
        dim = _get_softmax_dim("log_softmax", input.dim(), _stacklevel)
    return _softmax("log_softmax.int", operators.log_softmax, input, dim, dtype)
