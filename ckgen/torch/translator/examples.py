"""Applies a translation's views to tensors, as they are in the call that is being compiled."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from ckgen.torch.translator.axes import View, hint


def in_this_call(numbers: Any) -> Any:
    """A copy in which each symbol has its value in the call that is being compiled."""
    return map_aggregate(
        numbers, lambda each: hint(each) if isinstance(each, torch.SymInt | torch.SymFloat) else each
    )


def without_memory(tensor: Tensor, strides: Sequence[Any]) -> Tensor:
    """A tensor with this one's shape and dtype, and these strides."""
    layout = in_this_call((tuple(tensor.shape), tuple(strides)))
    return torch.empty_strided(*layout, dtype=tensor.dtype, device="meta")


def viewed(tensor: Tensor, views: Sequence[View]) -> Tensor:
    """It raises a RuntimeError where a reshape would have to copy."""
    methods = {"reshape": Tensor.view, "slice": torch.ops.aten.slice.Tensor}
    for name, arguments in views:
        tensor = (methods.get(name) or getattr(Tensor, name))(tensor, *arguments)
    return tensor
