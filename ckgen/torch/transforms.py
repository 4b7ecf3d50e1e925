"""The autograd Function that `torch.func` can transform, for a call and for a fused function alike."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ckgen.torch.gradients import Context

Seeds = Sequence[Tensor | None]


class Runnable(Protocol):
    """What a Function runs."""

    def forward(self, *arguments: Any) -> Any: ...
    def keep(self, ctx: Context, arguments: Sequence[Any], values: Sequence[Any]) -> None: ...
    def pull_back(self, ctx: Context, seeds: Seeds) -> Seeds: ...


class Transformed(torch.autograd.Function):
    """torch.func takes only a Function of this form."""

    generate_vmap_rule = True

    @staticmethod
    def forward(step: Runnable, *arguments: Any) -> Any:
        return step.forward(*arguments)

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.step, *arguments = inputs
        ctx.step.keep(ctx, arguments, output)

    @staticmethod
    def backward(ctx: Context, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.step.pull_back(ctx, seeds)
