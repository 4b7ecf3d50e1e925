"""Walks a call's arguments: through containers and modules, down to tensors and other values."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.Size)
_MEMBERS = ("_parameters", "_buffers", "_modules")
# A module's hooks, and what `patch` and Hugging Face add to it, are no part of what its forward computes.
_BOOKKEEPING = {*vars(nn.Module())} - {"training", *_MEMBERS}
_BOOKKEEPING |= {"forward", "_old_forward", "_hf_hook", "_is_hf_initialized", "_ckgen_swap"}
_BOOKKEEPING |= {"__reduce_ex__", "__prepare_scriptable__", "_replicate_for_data_parallel"}


class _Same:
    """Equal only for the same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Same and other.value is self.value


def key_of(value: Any, tensors: list[Tensor]) -> Hashable:
    """It is equal for values that trace alike. Their tensors are added to the list."""
    kind = type(value)
    if kind in PLAIN:
        return kind.__name__, value
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.device
    if isinstance(value, tuple | list):
        return kind, *[key_of(each, tensors) for each in value]
    if isinstance(value, dict):
        return kind, *[(name, key_of(each, tensors)) for name, each in value.items()]
    if isinstance(value, nn.Module):
        state = vars(value)
        return kind, *[(name, key_of(state[name], tensors)) for name in state if name not in _BOOKKEEPING]
    return _Same(value)


def rebuilt(value: Any, replace: Callable[[Tensor], Tensor]) -> Any:
    """A copy with other tensors. It meets them in the order of `key_of`."""
    if isinstance(value, Tensor):
        return replace(value)
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))([rebuilt(each, replace) for each in value])
    if isinstance(value, dict):
        other = copy.copy(value)
        other.update({name: rebuilt(each, replace) for name, each in value.items()})
        return other
    if isinstance(value, nn.Module):
        module = object.__new__(type(value))
        nn.Module.__init__(module)
        own = {name: each for name, each in vars(value).items() if name not in _BOOKKEEPING}
        vars(module).update(rebuilt(own, replace))
        return module
    return value
