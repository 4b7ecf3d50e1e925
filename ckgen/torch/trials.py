"""Tries a module that ckgen does not know, on a copy with small tensors, to find the way to run it."""

import warnings
from collections.abc import Iterator
from inspect import signature
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from ckgen.errors import InputError
from ckgen.tensors.torch_private import tree_leaves, tree_map_only
from ckgen.torch.fusing.guarding import Function, Guarded, compiled
from ckgen.torch.ways import Redirect, Way

_WIDTHS = ("normalized_shape", "num_features", "num_channels", "hidden_size", "dim")

Trials = dict[type, str]  # for each class that was tried, why it cannot be translated, or nothing


class _CallsNorm(BaseException):
    """Ends a trial. The module's own handlers must not catch it."""


def _stop(*_: object) -> None:
    raise _CallsNorm


def way_of(module: nn.Module, trials: Trials) -> Way:
    """Raises InputError, with the reason, if there is none."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        torch.autocast("cpu", enabled=False),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        try:
            other = _stand_in(module)
            inputs = _inputs_for(other)
        except RecursionError:
            raise InputError("it holds itself, through one of its attributes") from None
        except _CallsNorm:
            return "redirected"
        if type(module) not in trials:
            trials[type(module)] = _refusal(other, inputs)
    if refusal := trials[type(module)]:
        raise InputError(refusal)
    return "translated"


def _stand_in(value: Any) -> Any:
    """A tensor or a module on the CPU. A module has neither its hooks nor what a tool has bound to it."""
    if isinstance(value, Tensor):
        dtype = torch.float32 if value.is_floating_point() else value.dtype
        return torch.ones(value.shape, dtype=dtype, device="cpu")
    module = object.__new__(type(value))
    nn.Module.__init__(module)
    dropped = ("forward", "_ckgen_swap", "training")
    own = {name: each for name, each in vars(value).items() if "hook" not in name and name not in dropped}
    vars(module).update(tree_map_only((Tensor, nn.Module), _stand_in, own), training=False)
    return module


def _inputs_for(module: nn.Module) -> list[Tensor]:
    failure: Exception | None = None
    counts = range(1, min(len(signature(module.forward).parameters), 2) + 1)
    for shape, count in product(_shapes(module), counts):
        inputs = [torch.ones(shape, dtype=torch.float32, device="cpu") for _ in range(count)]
        try:
            with Redirect(_stop):
                module.forward(*inputs)
        except Exception as error:  # The module takes other inputs.
            failure = failure or error
        else:
            return inputs
    raise InputError(f"it runs on none of the inputs that were tried ({failure!r:.120})")


def _shapes(module: nn.Module) -> Iterator[tuple[int, ...]]:
    """Shapes of input to try a module on, with the channels last and then first."""
    stated = [tuple(tree_leaves(getattr(module, name, 0))) for name in _WIDTHS]
    widths = [tuple(tensor.squeeze().shape) for tensor in (*module.parameters(), *module.buffers())]
    widths += [width for width in stated if all(type(length) is int and length > 1 for length in width)]
    for width in dict.fromkeys(filter(None, [*widths, (8,)])):
        yield 2, 3, *width
        yield 2, 3, 2, *width
        for pixels in (3, 2), (3,), (3, 2, 2):
            yield 2, *width, *pixels


def _refusal(module: nn.Module, inputs: list[Tensor]) -> str:
    def translated_only(graph: GraphModule) -> Function:
        compiled(graph)
        return graph.forward  # So no kernel is compiled.

    guarded = Guarded(type(module).forward, translated_only)
    calls = 4  # A counter may be the class's, then the instance's, and only then a symbol.
    try:
        for _ in range(calls):
            guarded.run((module, *inputs), {})
    except InputError as error:
        return str(error)
    return "it changes what it reads, so each call would be traced anew" * (guarded.graphs == calls)
