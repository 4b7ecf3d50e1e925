"""Tries a module that ckgen does not know, on a copy with small random tensors, to find the way to run it."""

import warnings
from collections.abc import Iterator
from inspect import signature
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ckgen.errors import InputError
from ckgen.torch.fusing import translate
from ckgen.torch.translator.arguments import key_of, rebuilt
from ckgen.torch.translator.tracing import Untranslatable
from ckgen.torch.ways import Redirect, Way

_TOLERANCE = 1e-3  # of the largest value
_WIDTHS = ("normalized_shape", "num_features", "num_channels", "hidden_size", "dim")


class _CallsNorm(BaseException):
    """Ends a trial. The module's own handlers must not catch it."""


def _stop(*_: object) -> None:
    raise _CallsNorm


def way_of(module: nn.Module) -> Way:
    """Raises InputError, with the reason, if there is none."""
    generator = torch.Generator().manual_seed(0)

    def drawn(tensor: Tensor) -> Tensor:
        """Positive, since it may be a variance."""
        if not tensor.is_floating_point():
            return torch.ones(tensor.shape, dtype=tensor.dtype)
        return _random(tensor.shape, generator).abs().add(0.5).requires_grad_(tensor.requires_grad)

    failure: Exception | None = None
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
    ):
        warnings.simplefilter("ignore")
        other = rebuilt(module, drawn)
        for each in other.modules():
            each.training = False
        for shape, count in product(
            _shapes(other), range(1, min(len(signature(other.forward).parameters), 2) + 1)
        ):
            inputs = [_random(shape, generator).requires_grad_() for _ in range(count)]
            try:
                return _tried(other, inputs, generator)
            except Untranslatable:
                raise
            except Exception as error:  # The module takes other inputs.
                failure = failure or error
    raise InputError(f"it runs on none of the inputs that were tried ({failure!r:.120})")


def _random(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32)


def _shapes(module: nn.Module) -> Iterator[tuple[int, ...]]:
    """Channels last, and then first."""
    stated = [tuple(tree_leaves(getattr(module, name, 0))) for name in _WIDTHS]
    widths = [tuple(tensor.squeeze().shape) for tensor in (*module.parameters(), *module.buffers())]
    widths += [width for width in stated if all(type(length) is int and length > 1 for length in width)]
    for width in dict.fromkeys(filter(None, [*widths, (8,)])):
        yield 2, 3, *width
        yield 2, 3, 2, *width
        for pixels in (3, 2), (3,), (3, 2, 2):
            yield 2, *width, *pixels


def _tried(module: nn.Module, inputs: list[Tensor], generator: torch.Generator) -> Way:
    forward = type(module).forward

    def watched(*arguments: Any) -> Any:
        with Redirect(_stop):
            return forward(*arguments)

    try:
        translation = translate(watched, (module, *inputs), {})
    except _CallsNorm:
        return "redirected"
    if next(module.children(), None) is not None:
        raise Untranslatable("a module that holds others", "their hooks would not run")
    tensors: list[Tensor] = []
    key_of((module, *inputs), tensors)
    own = _with_gradients(forward(module, *inputs), tensors, generator.clone_state())
    found = _with_gradients(translation(tensors, translation.by_reference), tensors, generator)
    for right, value in zip(own, found, strict=True):
        allowed = _TOLERANCE * right.detach().nan_to_num().abs().max().item()
        if not torch.allclose(value.double(), right.double(), 0, allowed, equal_nan=True):
            raise Untranslatable("its forward", "in a trial, the translation gave other values or gradients")
    return "translated"


def _with_gradients(returned: Any, tensors: list[Tensor], generator: torch.Generator) -> list[Tensor]:
    results = [each for each in tree_leaves(returned) if isinstance(each, Tensor)]
    loss = sum((result * _random(result.shape, generator)).sum() for result in results)
    varying = [tensor for tensor in tensors if tensor.requires_grad]
    return [*results, *torch.autograd.grad(loss, varying, materialize_grads=True)]  # type: ignore[arg-type]
