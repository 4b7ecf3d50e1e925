"""Hands to `ckgen.torch` the calls that autograd, a compiler or a transform must see.

This is the one place that imports upwards, and it does so only once PyTorch is at work.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

OPAQUE: list[Callable[..., Any]] = []


@cache
def to_pytorch() -> ModuleType:
    """The module that has `run` and `through_reference`. An import at every call would cost a microsecond."""
    from ckgen.torch import calls

    return calls


def traced_as(stand_in: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Makes torch.compile read another function in place of this one. A plain call pays nothing for it."""

    def mark(function: _Function) -> _Function:
        function._torchdynamo_inline = stand_in  # type: ignore[attr-defined]
        return function

    return mark


def opaque(function: _Function) -> _Function:
    """Makes torch.compile run a function on its fake tensors, where it would read its code."""
    number = len(OPAQUE)
    OPAQUE.append(function)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        from ckgen.torch.compiling import in_graph

        return in_graph(number, args, kwargs)

    return traced_as(stand_in)(function)
