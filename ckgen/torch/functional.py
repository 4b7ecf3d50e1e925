"""torch.nn.functional's signatures, defaults, checks and result dtypes, on ckgen's operators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ckgen.calls.dispatch import call
from ckgen.library import softmax as softmaxes
from ckgen.library.batch_norm import batchnorm_infer, batchnorm_train
from ckgen.library.cross_entropy import cross_entropy as row_losses
from ckgen.library.group_norm import groupnorm
from ckgen.library.layer_norms import layernorm, rmsnorm
from ckgen.operators.formulas import Formula
from ckgen.tensors.torch_private import (
    are_transforms_active,
    has_kernel_for_key,
    implicit_softmax_dim,
    legacy_reduction,
)
from ckgen.torch.calls import CallError

_HALVES = (torch.float16, torch.bfloat16)
# Autocast on a GPU gives these an f32 result. The list varies with PyTorch's release; the CPU's has none.
_WIDENED = {
    name: has_kernel_for_key(f"aten::{name}", "AutocastCUDA")
    for name in ("layer_norm", "rms_norm", "group_norm", "softmax.int", "log_softmax.int")
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def last(axes: int) -> int | tuple[int, ...]:
    return -1 if axes == 1 else tuple(range(-axes, 0))


def image_layout(x: Tensor) -> torch.memory_format:
    """The layout of a group or batch norm's result. Other results are row-major, as PyTorch's are."""
    if x.is_contiguous() or x.stride(1) != 1:
        return torch.contiguous_format
    return _CHANNELS_LAST.get(x.dim(), torch.contiguous_format)


def _out(
    x: Tensor, dtype: torch.dtype, layout: torch.memory_format = torch.contiguous_format
) -> Tensor | None:
    """`out=` for a result in `layout`. None if ckgen, which follows the input, gives that anyway."""
    if are_transforms_active():  # vmap knows no other layout, and hides the true one
        return None
    return (
        None
        if x.is_contiguous(memory_format=layout)
        else torch.empty_like(x, dtype=dtype, memory_format=layout)
    )


def _result_dtype(name: str, x: Tensor) -> torch.dtype:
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
    dims = last(_count_axes(input, normalized_shape))
    dtype = _result_dtype("layer_norm", input)
    weight = _weight(weight, bias)
    return layernorm(input, weight, bias, dims=dims, eps=eps, out=_out(input, dtype), out_dtype=dtype)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """As torch.nn.functional.rms_norm. `eps` defaults to the machine epsilon of the arithmetic."""
    if eps is None:
        eps = 2.0**-52 if input.dtype == torch.float64 else 2.0**-23
    dims = last(_count_axes(input, normalized_shape))
    dtype = _result_dtype("rms_norm", input)
    return rmsnorm(input, weight, dims=dims, eps=eps, out=_out(input, dtype), out_dtype=dtype)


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
    out = _out(input, dtype, image_layout(input))
    return groupnorm(input, num_groups, _weight(weight, bias), bias, eps=eps, out=out, out_dtype=dtype)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.instance_norm."""
    channels = _channels(input)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps).contiguous()
    count = input.shape[2:].numel()
    if count == 1:
        raise CallError(f"Expected more than 1 spatial element when training, got input size {input.shape}")
    weight = _weight(weight, bias)
    y, mean, inv_std = groupnorm(input.contiguous(), channels, weight, bias, eps=eps, save_stats=True)
    if running_mean is not None and input.numel():
        _update(running_mean, mean.detach().mean(0), momentum)
    if running_var is not None and input.numel():
        variance = (inv_std.detach() ** -2 - eps).clamp(min=0)
        _update(running_var, variance.mean(0) * (count / (count - 1)), momentum)
    return y


def _update(running: Tensor, batch: Tensor, momentum: float | Tensor) -> None:
    running.detach().copy_((1 - momentum) * running.detach().to(batch.dtype) + momentum * batch)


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
    _check_plain(input)
    if input.dim() == 1 and not input.numel():
        return input.clone()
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
    options: dict[str, Any] = {"eps": eps, "out": _out(input, input.dtype, image_layout(input))}
    if not training:
        return batchnorm_infer(input, running_mean, running_var, weight, bias, **options)
    if not isinstance(momentum, Tensor) or running_mean is None or running_var is None:
        options |= {"running_mean": running_mean, "running_variance": running_var}
        options |= {} if isinstance(momentum, Tensor) else {"momentum": momentum}
        return batchnorm_train(input, weight, bias, **options)
    mean, variance = (
        input.new_zeros(channels, dtype=torch.promote_types(input.dtype, torch.float32)) for _ in "mv"
    )
    y = batchnorm_train(
        input, weight, bias, running_mean=mean, running_variance=variance, momentum=1.0, **options
    )
    if input.numel():
        _update(running_mean, mean, momentum)
        _update(running_var, variance, momentum)
    return y


def _softmax(
    name: str, function: Callable[..., Tensor], x: Tensor, dim: int, dtype: torch.dtype | None
) -> Tensor:
    _check_plain(x)
    if dtype is None:
        dtype = _result_dtype(name, x)
    elif dtype != torch.float32 or x.dtype not in _HALVES:  # the kernel itself widens halves
        x = x.to(dtype)
    if not x.dim():
        return function(x.unsqueeze(0), dim, out_dtype=dtype).squeeze(0)
    return function(x, dim, out=_out(x, dtype), out_dtype=dtype)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.softmax."""
    if dim is None:
        dim = implicit_softmax_dim("softmax", input.dim(), _stacklevel)
    return _softmax("softmax.int", softmaxes.softmax, input, dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.log_softmax."""
    if dim is None:
        dim = implicit_softmax_dim("log_softmax", input.dim(), _stacklevel)
    return _softmax("log_softmax.int", softmaxes.log_softmax, input, dim, dtype)


_SOFT_LOSS = Formula(
    "soft_cross_entropy",
    (("x", "all"), ("p", "all"), ("w", "weights")),
    (("loss", "f32"),),
    "q = w * (p * (1 - smoothing) + smoothing / count); loss = -sum(q * log_softmax(x))",
    (("smoothing", 0.0),),
)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As torch.nn.functional.cross_entropy. A class index out of range gives NaN."""
    _check_plain(input)
    if size_average is not None or reduce is not None:
        reduction = legacy_reduction(size_average, reduce)
    if reduction not in ("none", "mean", "sum"):
        raise CallError(f'reduction must be "none", "mean" or "sum"; it is {reduction!r:.80}')
    if weight is not None and weight.shape != (classes := input.shape[min(1, input.dim() - 1)],):
        raise CallError(f"weight must have one value for each of {classes} classes; it has {weight.shape}")
    if target.is_floating_point():
        losses = _soft_losses(input, target, weight, label_smoothing)
        total: Tensor | int = losses.numel()
    else:
        losses, shares = _hard_losses(input, target.long(), weight, ignore_index, label_smoothing)
        total = shares.sum() if reduction == "mean" else 1
    if reduction != "none":
        losses = losses.sum() / total if reduction == "mean" else losses.sum()
    is_widened = input.dtype in _HALVES and not input.is_meta and torch.is_autocast_enabled(input.device.type)
    return losses if is_widened else losses.to(input.dtype)


def _hard_losses(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, label_smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its share of the mean's divisor."""
    logits = input.movedim(1, -1) if input.dim() > 2 else input
    shares = target != ignore_index
    if weight is None:
        return row_losses(logits, target, ignore_index=ignore_index, label_smoothing=label_smoothing), shares
    losses = row_losses(logits, target, ignore_index=ignore_index)
    spread = (
        (softmaxes.log_softmax(logits, out_dtype=losses.dtype) * weight).mean(-1) if label_smoothing else 0
    )
    smoothing = label_smoothing * torch.where(shares, spread, 0)
    shares = weight[target.clamp(0, len(weight) - 1)].to(losses.dtype) * shares
    return (1 - label_smoothing) * losses * shares - smoothing, shares


def _soft_losses(input: Tensor, target: Tensor, weight: Tensor | None, label_smoothing: float) -> Tensor:
    if target.shape != input.shape:
        raise CallError(f"probabilities must have the input's shape {input.shape}; they have {target.shape}")
    axis = min(1, input.dim() - 1)
    weight = input.new_ones(input.shape[axis]) if weight is None else weight
    wide = torch.promote_types(input.dtype, torch.float32)
    return call(
        _SOFT_LOSS, input, target, weight, dims=axis, smoothing=float(label_smoothing), out_dtype=wide
    )
