"""What `patch` puts on a module: a forward, and the methods that its copies and scripts then need.

All of it goes on the instance. The class stays, since fusers, sharding plans and quantisers look it up.
"""

from collections.abc import Mapping, Sequence
from functools import cache, wraps
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from ckgen.torch.fusing.guarding import Function
from ckgen.torch.policies import Policy, Swap, is_left_to_the_compiler
from ckgen.torch.ways import KNOWN


def _choose(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A wrapper's closure may still call this after `unpatch`."""
    own = type(module).forward
    if is_left_to_the_compiler() or "_ckgen_swap" not in module.__dict__:
        return own(module, *args, **kwargs)
    return module._ckgen_swap.run(module, args, kwargs)


def _without_globals(choose: Function) -> Function:
    def run(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return choose(self, args, kwargs)

    return run


_run = _without_globals(_choose)


@cache
def _forward(own: Function) -> Function:
    """TorchScript compiles the source of the function that this wraps, but with this one's globals."""
    return wraps(own)(FunctionType(_run.__code__, getattr(own, "__globals__", {}), closure=_run.__closure__))


def __reduce_ex__(self: nn.Module, protocol: int) -> Any:
    state = {name: each for name, each in self.__getstate__().items() if not _is_added(name, each)}
    return _blank, (type(self),), state


def __prepare_scriptable__(self: nn.Module) -> nn.Module:
    self._ckgen_swap.policy.decline("it is being scripted, and the program should not need ckgen")
    return getattr(type(self), "__prepare_scriptable__", lambda same: same)(self)


def _replicate_for_data_parallel(self: nn.Module) -> nn.Module:
    replica = type(self)._replicate_for_data_parallel(self)
    for name, each in vars(self).items():
        if _is_added(name, each):
            vars(replica)[name] = MethodType(each.__func__, replica)
    return replica


_METHODS = (__reduce_ex__, __prepare_scriptable__, _replicate_for_data_parallel)


def _is_forward(value: object) -> bool:
    return type(value) is MethodType and getattr(value, "__code__", None) is _run.__code__


def _is_added(name: str, value: object) -> bool:
    return (
        _is_forward(value) if name == "forward" else type(value) is MethodType and value.__func__ in _METHODS
    )


def _blank(original: type[nn.Module]) -> nn.Module:
    """Pickles name this function. Those of ckgen 0.1 hold no swap of their own."""
    module = object.__new__(original)
    install(module, Swap("known" if original.forward in KNOWN else "translated", Policy()))
    return module


def is_swapped(module: nn.Module) -> bool:
    return "_ckgen_swap" in vars(module)


def places_of_forward(module: nn.Module) -> list[str]:
    """A tool that wraps a forward, as accelerate does, may keep the module's own under another name."""
    own = MethodType(type(module).forward, module)
    held = [name for name, each in vars(module).items() if type(each) is MethodType and each == own]
    return held if "forward" in vars(module) else ["forward"]


def install(module: nn.Module, swap: Swap) -> None:
    state = vars(module)
    state |= dict.fromkeys(places_of_forward(module), MethodType(_forward(type(module).forward), module))
    state |= {method.__name__: MethodType(method, module) for method in _METHODS}
    state["_ckgen_swap"] = swap


def remove(module: nn.Module) -> None:
    state = vars(module)
    for name, each in list(state.items()):
        if name == "_ckgen_swap" or _is_added(name, each):
            del state[name]
        elif _is_forward(each):
            state[name] = MethodType(type(module).forward, module)
