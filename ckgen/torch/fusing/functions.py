"""The autograd Function of a fused function, and the derivatives of its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ckgen.torch.gradients import Context
from ckgen.torch.transforms import Runnable, Seeds, Transformed


class ckgen_fused(torch.autograd.Function):  # its name shows in a result's grad_fn
    @staticmethod
    def forward(ctx: Context, step: Runnable, *arguments: Any) -> Any:
        values = step.forward(*arguments)
        ctx.step = step
        step.keep(ctx, arguments, values)
        return values

    backward = Transformed.backward


# Function.apply adds only the handling of torch.func.
run_eagerly = super(torch.autograd.Function, ckgen_fused).apply


class Differentiable:
    """A backward pass that has a gradient: that of a function which gives the same in PyTorch's steps."""

    def __init__(self, fused: Callable[..., Any], by_pytorch: Callable[..., Any]) -> None:
        self.forward = lambda *tensors: tuple(gradient.detach() for gradient in fused(*tensors))
        self._by_pytorch = by_pytorch

    def keep(self, ctx: Context, arguments: Sequence[Any], values: Sequence[Any]) -> None:
        ctx.save_for_backward(*arguments)

    def pull_back(self, ctx: Context, seeds: Seeds) -> Seeds:
        tensors = dict(enumerate(ctx.saved_tensors))
        varying = {place: each for place, each in tensors.items() if ctx.needs_input_grad[1 + place]}
        _, pull_back = torch.func.vjp(lambda own: self._by_pytorch(*(tensors | own).values()), varying)
        (found,) = pull_back(tuple(seeds))
        return [found.get(place) for place in tensors]
