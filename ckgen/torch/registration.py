"""Makes a kernel and its gradient formula into a PyTorch operator with two ways in.

Tracers, dispatch modes and tensor subclasses go through `torch.ops.ckgen`. A plain eager call goes straight
to the same kernel and formula, because the dispatcher's trips through Python cost more than the launch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from ckgen.errors import InputError

Implementation = Callable[..., Any]
_LIBRARY = torch.library.Library("ckgen", "DEF")
# A fake kernel derives its result's layout from its input's, so the compiler must not change that.
_KEEP_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)


class CallError(InputError, ValueError, RuntimeError):
    """A refused call. Handlers written for PyTorch's own errors catch it too."""


def is_eager(tensor: Any) -> bool:
    """Whether `tensor` is plain memory, and nothing is recording the operators that run on it."""
    return (
        not is_compiling()
        and type(tensor) is Tensor
        and not (
            tensor.is_meta
            or _len_torch_dispatch_stack()
            or _are_functorch_transforms_active()
            or _is_tracing()
        )
    )


def _define(
    schema: str, kernel: Implementation, fake: Implementation, backward: Implementation, setup: Any = None
) -> Any:
    name = _LIBRARY.define(schema, tags=(_KEEP_STRIDES, torch.Tag.pt2_compliant_tag))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"ckgen::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(f"ckgen::{name}", backward, setup_context=setup, lib=_LIBRARY)
    return getattr(torch.ops.ckgen, name).default


def eager_operator(
    name: str, kernel: Implementation, keep: Implementation, gradients: Implementation
) -> Implementation:
    """A differentiable call for plain tensors, which returns y.

    `kernel(*args)` gives y or (y, *statistics), and `kernel(*args, False)` y alone.
    `keep(ctx, args, results)` saves what `gradients(ctx, dy)` needs to give one entry for each argument.
    """

    def forward(ctx: Any, *args: Any) -> Any:
        results = kernel(*args)
        keep(ctx, args, results)
        return results[0] if type(results) is tuple else results

    members = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    node: Any = type(f"ckgen_{name}_", (torch.autograd.Function,), members)
    apply = super(torch.autograd.Function, node).apply  # Function.apply adds only the handling of torch.func

    def call(*args: Any) -> Any:
        refuse_forward_mode()
        return apply(*args) if is_grad_enabled() and _any_requires_grad(*args) else kernel(*args, False)

    return call


def forward_operator(
    schema: str, kernel: Implementation, fake: Implementation, keep: Implementation, gradients: Implementation
) -> Implementation:
    """As `eager_operator`, for any tensor. The first argument decides the way in."""

    def setup(ctx: Any, inputs: Any, output: Any) -> None:
        keep(ctx, inputs, output)
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])

    registered = _define(schema, kernel, fake, lambda ctx, dy, *_: gradients(ctx, dy), setup)
    eager = eager_operator(schema.partition("(")[0], kernel, keep, gradients)

    def call(*args: Any) -> Any:
        if is_eager(args[0]):
            return eager(*args)
        refuse_forward_mode()
        results = registered(*args)
        return results[0] if isinstance(results, tuple) else results

    return call


def backward_operator(schema: str, kernel: Implementation, fake: Implementation) -> Implementation:
    """An operator for gradient formulas to call. Its own gradient is an error."""

    def refuse(ctx: Any, *_: Any) -> None:
        name = schema.partition("_backward")[0]
        raise CallError(f"ckgen.torch has no double backward: {name}'s gradient cannot be differentiated")

    registered = _define(schema, kernel, fake, refuse)
    return lambda *args: kernel(*args) if is_eager(args[0]) and not is_grad_enabled() else registered(*args)


def refuse_forward_mode() -> None:
    """PyTorch would drop the tangents without a word."""
    if forward_ad._current_level >= 0:
        raise CallError("ckgen.torch has no forward-mode derivatives")
