"""The operators that a trace writes in terms of others. Nearly all of those terms are PyTorch's own."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ckgen.tensors.torch_private import Operator, all_decompositions
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.rules import RULES

aten = torch.ops.aten
# PyTorch's decompositions serve for these, for their gradients, and for what it tags as pointwise.
_DECOMPOSED = """
    _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data
    native_layer_norm _fused_rms_norm native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    native_group_norm linalg_vector_norm std std_mean aminmax nansum
    gelu hardswish hardsigmoid hardtanh leaky_relu elu celu mish softplus softshrink hardshrink threshold glu
    log_sigmoid_forward log_sigmoid _prelu_kernel sigmoid tanh silu logit
    mse_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy binary_cross_entropy_with_logits
    stack isnan isinf norm dist count_nonzero dot
""".split()  # noqa: SIM905


@cache
def decompositions() -> dict[Operator, Callable[..., Any]]:
    def is_wanted(op: Operator) -> bool:
        name = op.overloadpacket.__name__
        is_listed = name.removesuffix("_backward") in _DECOMPOSED or name in _DECOMPOSED
        return name not in RULES and (is_listed or torch.Tag.pointwise in op.tags)

    known = all_decompositions().items()
    return {op: own for op, own in known if hasattr(op, "overloadpacket") and is_wanted(op)} | _OWN


def _group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any) -> tuple[Tensor, ...]:
    """PyTorch's own decomposition reads memory by strides."""
    images, channels, _, groups, eps = settings
    rows = x.to(torch.promote_types(x.dtype, torch.float32)).reshape(images, groups, -1)
    y, mean, inv_std = torch.native_layer_norm(rows, rows.shape[2:], None, None, eps)
    shape = (channels, *[1] * (x.dim() - 2))
    y = y.reshape(x.shape)
    y = y if weight is None else y * weight.view(shape)
    y = y if bias is None else y + bias.view(shape)
    return y.to(x.dtype), mean.squeeze(2), inv_std.squeeze(2)


def _slice_backward(seed: Tensor, shape: Sequence[int], dim: int, start: Any, end: Any, step: int) -> Any:
    """Where the slice is one of a few equal parts, its gradient joins it with zeros."""
    dim %= len(shape)
    count, whole = seed.shape[dim], shape[dim]
    parts = hint(whole) // max(1, hint(count))
    first = start + whole if start < 0 else start
    place = hint(first) // (max(1, hint(count)) if step == 1 else 1)
    if not 0 <= place < parts <= 4 or whole != parts * count or step not in (1, parts):
        return NotImplemented
    if first != place * (count if step == 1 else 1):
        return NotImplemented
    pieces = [seed if each == place else torch.zeros_like(seed) for each in range(parts)]
    return torch.stack(pieces, dim + (step > 1)).flatten(dim, dim + 1)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    """The gradient of `max` and `min` along an axis puts one value in each row."""
    if (
        not x.dim()
        or index.shape[dim] != 1
        or source.shape != index.shape
        or index.numel() * x.shape[dim] != x.numel()
    ):
        return NotImplemented
    dtype = torch.int32 if x.shape[dim] < 2**31 else torch.int64  # Every element reads its place.
    places = torch.arange(x.shape[dim], dtype=dtype, device=x.device).view(
        -1, *[1] * (x.dim() - 1 - dim % x.dim())
    )
    return torch.where(places == index.to(dtype), source, x)


_OWN: dict[Operator, Callable[..., Any]] = {
    aten.native_group_norm.default: _group_norm,
    aten.slice_backward.default: _slice_backward,
    aten.scatter.src: _scatter,
}
