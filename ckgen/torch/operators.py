"""The operators in `torch.ops.ckgen`: for each, its kernel, its fake kernel and its gradient formula."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ckgen import functions
from ckgen.torch.registration import Implementation, backward_operator, eager_operator, forward_operator

ROW_MAJOR = torch.contiguous_format
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _layout(x: Tensor) -> Any:
    """The layout of a group or batch norm's result. The other operators' are row-major, as PyTorch's."""
    if x.is_contiguous() or x.stride(1) != 1:
        return ROW_MAJOR
    return _CHANNELS_LAST.get(x.dim(), ROW_MAJOR)


def _empty(like: Tensor, dtype: Any, layout: Any = ROW_MAJOR) -> Tensor:
    return torch.empty_like(like, dtype=dtype, memory_format=layout)


def _out(first: Tensor, dtype: Any, layout: Any = ROW_MAJOR) -> Tensor | None:
    """`out=` for a result in `layout`. None if ckgen, which follows the first input, gives that anyway."""
    return None if first.is_contiguous(memory_format=layout) else _empty(first, dtype, layout)


def _statistic(x: Tensor, shape: Any) -> Tensor:
    return x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _last(axes: int) -> Any:
    return -1 if axes == 1 else tuple(range(-axes, 0))


def _listed(results: Any) -> Any:
    return results if type(results) is tuple else (results,)


def _fake_gradients(x: Tensor, layout: Any, weight: Tensor, count: int) -> list[Tensor]:
    return [_empty(x, x.dtype, layout), *(_empty(weight, weight.dtype) for _ in range(count))]


def _keep_norm(ctx: Any, args: Any, results: Any) -> None:
    """For an operator that starts with (x, weight, bias, setting) and gives (y, mean, inv_std)."""
    ctx.save_for_backward(args[0], args[1], results[1], results[2])
    ctx.setting = args[3]


def _norm_gradients(backward: Implementation, ctx: Any, dy: Tensor) -> Any:
    needs = ctx.needs_input_grad
    found = backward(dy, *ctx.saved_tensors, ctx.setting, needs[1] or needs[2])
    return found[0], found[1] if needs[1] else None, found[2] if needs[2] else None, *[None] * len(needs[3:])


# Layer norm, over the last `axes` axes.


def _layer_norm(x: Any, weight: Any, bias: Any, axes: int, eps: float, dtype: Any, save: bool = True) -> Any:
    return functions.layernorm(
        x, weight, bias, dims=_last(axes), eps=eps, save_stats=save, out=_out(x, dtype), out_dtype=dtype
    )


def _fake_layer_norm(x: Any, weight: Any, bias: Any, axes: int, eps: float, dtype: Any) -> Any:
    return _empty(x, dtype), _statistic(x, x.shape[:-axes]), _statistic(x, x.shape[:-axes])


def _layer_norm_backward(dy: Any, x: Any, weight: Any, mean: Any, inv_std: Any, axes: int, full: bool) -> Any:
    dims, dtype = _last(axes), x.dtype
    found = functions.layernorm_backward(
        dy, x, mean, inv_std, weight, dims=dims, weight_gradients=full, out=_out(dy, dtype), out_dtype=dtype
    )
    return _listed(found)


layer_norm_backward = backward_operator(
    "layer_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor inv_std, int axes,"
    " bool weight_gradients) -> Tensor[]",
    _layer_norm_backward,
    lambda dy, x, weight, mean, inv_std, axes, full: _fake_gradients(x, ROW_MAJOR, weight, 2 * full),
)
layer_norm = forward_operator(
    "layer_norm(Tensor x, Tensor? weight, Tensor? bias, int axes, float eps, ScalarType dtype)"
    " -> (Tensor, Tensor, Tensor)",
    _layer_norm,
    _fake_layer_norm,
    _keep_norm,
    partial(_norm_gradients, layer_norm_backward),
)


# RMS norm, over the last `axes` axes.


def _rms_norm(x: Any, weight: Any, axes: int, eps: float, dtype: Any, save: bool = True) -> Any:
    return functions.rmsnorm(
        x, weight, dims=_last(axes), eps=eps, save_stats=save, out=_out(x, dtype), out_dtype=dtype
    )


def _rms_norm_backward(dy: Any, x: Any, weight: Any, inv_std: Any, axes: int, full: bool) -> Any:
    dims, dtype = _last(axes), x.dtype
    found = functions.rmsnorm_backward(
        dy, x, inv_std, weight, dims=dims, weight_gradients=full, out=_out(dy, dtype), out_dtype=dtype
    )
    return _listed(found)


def _keep_rms_norm(ctx: Any, args: Any, results: Any) -> None:
    ctx.save_for_backward(args[0], args[1], results[1])
    ctx.axes = args[2]


def _rms_norm_gradients(ctx: Any, dy: Tensor) -> Any:
    full = ctx.needs_input_grad[1]
    found = rms_norm_backward(dy, *ctx.saved_tensors, ctx.axes, full)
    return found[0], found[1] if full else None, None, None, None


rms_norm_backward = backward_operator(
    "rms_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor inv_std, int axes, bool weight_gradients)"
    " -> Tensor[]",
    _rms_norm_backward,
    lambda dy, x, weight, inv_std, axes, full: _fake_gradients(x, ROW_MAJOR, weight, int(full)),
)
rms_norm = forward_operator(
    "rms_norm(Tensor x, Tensor? weight, int axes, float eps, ScalarType dtype) -> (Tensor, Tensor)",
    _rms_norm,
    lambda x, weight, axes, eps, dtype: (_empty(x, dtype), _statistic(x, x.shape[:-axes])),
    _keep_rms_norm,
    _rms_norm_gradients,
)


# Group norm.


def _group_norm(
    x: Any, weight: Any, bias: Any, groups: int, eps: float, dtype: Any, save: bool = True
) -> Any:
    out = _out(x, dtype, _layout(x))
    return functions.groupnorm(x, groups, weight, bias, eps=eps, save_stats=save, out=out, out_dtype=dtype)


def _fake_group_norm(x: Any, weight: Any, bias: Any, groups: int, eps: float, dtype: Any) -> Any:
    shape = (x.shape[0], groups)
    return _empty(x, dtype, _layout(x)), _statistic(x, shape), _statistic(x, shape)


def _group_norm_backward(
    dy: Any, x: Any, weight: Any, mean: Any, inv_std: Any, groups: int, full: bool
) -> Any:
    out = _out(dy, x.dtype, _layout(x))
    found = functions.groupnorm_backward(
        dy, x, groups, mean, inv_std, weight, weight_gradients=full, out=out, out_dtype=x.dtype
    )
    return _listed(found)


group_norm_backward = backward_operator(
    "group_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor inv_std, int groups,"
    " bool weight_gradients) -> Tensor[]",
    _group_norm_backward,
    lambda dy, x, weight, mean, inv_std, groups, full: _fake_gradients(x, _layout(x), weight, 2 * full),
)
group_norm = forward_operator(
    "group_norm(Tensor x, Tensor? weight, Tensor? bias, int groups, float eps, ScalarType dtype)"
    " -> (Tensor, Tensor, Tensor)",
    _group_norm,
    _fake_group_norm,
    _keep_norm,
    partial(_norm_gradients, group_norm_backward),
)


# Batch norm with the batch's statistics. An operator that has a gradient may not write its inputs, so the
# registered one returns the unbiased variance, and only the eager one updates the running statistics.


def _batch_norm_updating(
    x: Any, weight: Any, bias: Any, eps: float, mean: Any, variance: Any, momentum: float, save: bool = True
) -> Any:
    return functions.batchnorm_train(
        x,
        weight,
        bias,
        eps=eps,
        running_mean=mean,
        running_variance=variance,
        momentum=momentum,
        save_stats=save,
        out=_out(x, x.dtype, _layout(x)),
    )


def _batch_norm_train(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    variance = _statistic(x, x.shape[1]).zero_()
    return *_batch_norm_updating(x, weight, bias, eps, None, variance, 1.0), variance


def _fake_batch_norm_train(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return _empty(x, x.dtype, _layout(x)), *(_statistic(x, (x.shape[1],)) for _ in range(3))


def _batch_norm_backward(
    dy: Any, x: Any, weight: Any, mean: Any, inv_std: Any, eps: float, full: bool
) -> Any:
    out = _out(dy, x.dtype, _layout(x))
    found = functions.batchnorm_backward(dy, x, mean, inv_std, weight, out=out, out_dtype=x.dtype)
    return found if full else found[:1]  # dx is made from the weight gradients, so they cost nothing


batch_norm_train_backward = backward_operator(
    "batch_norm_train_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor inv_std, float eps,"
    " bool weight_gradients) -> Tensor[]",
    _batch_norm_backward,
    lambda dy, x, weight, mean, inv_std, eps, full: _fake_gradients(x, _layout(x), weight, 2 * full),
)
_batch_norm_gradients = partial(_norm_gradients, batch_norm_train_backward)
batch_norm_updating = eager_operator("batch_norm", _batch_norm_updating, _keep_norm, _batch_norm_gradients)
forward_operator(
    "batch_norm_train(Tensor x, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor, Tensor, Tensor)",
    _batch_norm_train,
    _fake_batch_norm_train,
    _keep_norm,
    _batch_norm_gradients,
)


# Batch norm with given statistics, which are constants.


def _batch_norm_eval(
    x: Any, weight: Any, bias: Any, eps: float, mean: Any, variance: Any, save: bool = True
) -> Any:
    out = _out(x, x.dtype, _layout(x))
    return functions.batchnorm_infer(x, mean, variance, weight, bias, eps=eps, out=out)


def _batch_norm_eval_backward(
    dy: Any, x: Any, weight: Any, mean: Any, variance: Any, eps: float, full: bool
) -> Any:
    out, sums = _out(dy, x.dtype, _layout(x)), ()
    if full:  # the same sums as in training; that dx is then overwritten
        inv_std = (variance.to(torch.promote_types(variance.dtype, torch.float32)) + eps).rsqrt()
        out, *sums = _batch_norm_backward(dy, x, weight, mean, inv_std, eps, True)
    zero = torch.zeros_like(mean)
    return functions.batchnorm_infer(dy, zero, variance, weight, eps=eps, out=out, out_dtype=x.dtype), *sums


def _keep_batch_norm_eval(ctx: Any, args: Any, y: Tensor) -> None:
    x, weight, _, ctx.setting, mean, variance = args
    ctx.save_for_backward(x, weight, mean, variance)


batch_norm_eval_backward = backward_operator(
    "batch_norm_eval_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor variance, float eps,"
    " bool weight_gradients) -> Tensor[]",
    _batch_norm_eval_backward,
    lambda dy, x, weight, mean, variance, eps, full: _fake_gradients(x, _layout(x), weight, 2 * full),
)
batch_norm_eval = forward_operator(
    "batch_norm_eval(Tensor x, Tensor? weight, Tensor? bias, float eps, Tensor mean, Tensor variance)"
    " -> Tensor",
    _batch_norm_eval,
    lambda x, *_: _empty(x, x.dtype, _layout(x)),
    _keep_batch_norm_eval,
    partial(_norm_gradients, batch_norm_eval_backward),
)


# Softmax and log-softmax. `dtype` is the result's.


def _softmax_operator(
    name: str, function: Implementation, backward_function: Implementation
) -> Implementation:
    def kernel(x: Any, dim: int, dtype: Any, save: bool = True) -> Any:
        return function(x, dim, out=_out(x, dtype), out_dtype=dtype)

    def keep(ctx: Any, args: Any, y: Tensor) -> None:
        ctx.save_for_backward(y)
        ctx.settings = args[1], args[0].dtype

    backward = backward_operator(
        f"{name}_backward(Tensor dy, Tensor y, int dim, ScalarType dtype) -> Tensor",
        lambda dy, y, dim, dtype: backward_function(dy, y, dim, out=_out(dy, dtype), out_dtype=dtype),
        lambda dy, y, dim, dtype: _empty(dy, dtype),
    )
    return forward_operator(
        f"{name}(Tensor x, int dim, ScalarType dtype) -> Tensor",
        kernel,
        lambda x, dim, dtype: _empty(x, dtype),
        keep,
        lambda ctx, dy: (backward(dy, *ctx.saved_tensors, *ctx.settings), None, None),
    )


softmax = _softmax_operator("softmax", functions.softmax, functions.softmax_backward)
log_softmax = _softmax_operator("log_softmax", functions.log_softmax, functions.log_softmax_backward)
