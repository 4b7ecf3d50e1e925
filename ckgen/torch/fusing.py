"""`fuse`: a function of PyTorch's tensors as one kernel."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, wraps
from inspect import isroutine
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._python_dispatch import _disable_current_modes

from ckgen.torch.calls import CallError
from ckgen.torch.translator.arguments import key_of, rebuilt
from ckgen.torch.translator.tracing import Naming, Trace, Untranslatable
from ckgen.torch.translator.translation import Translation

Function = Callable[..., Any]
MOST_TRANSLATIONS = 1024  # of one function


def translate(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], surroundings: Sequence[Any] = ()
) -> Translation:
    """Runs the function on uninitialised tensors. It reads its surroundings by itself."""
    with (
        _disable_current_modes(),
        temporarily_clear_interpreter_stack(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        args, kwargs = rebuilt((args, kwargs), _stand_in)
        tensors: list[Tensor] = []
        before = key_of((args, kwargs, surroundings), tensors)
        with Naming(), Trace(tensors) as trace:
            returned = function(*args, **kwargs)
        now: list[Tensor] = []
        if key_of((args, kwargs, surroundings), now) != before or [*map(id, now)] != [*map(id, tensors)]:
            raise Untranslatable("an assignment", "the function changes its module, or a list or a dict")
        return Translation(trace, returned)


def _stand_in(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


class Translations:
    """Those of one function, each made when it is first needed."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._known: dict[Hashable, Translation | Untranslatable] = {}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], surroundings: Sequence[Any] = ()) -> Any:
        tensors: list[Tensor] = []
        arguments = key_of((args, kwargs), tensors)
        count = len(tensors)
        others = key_of(surroundings, tensors)
        distinct = len({*map(id, tensors[count:])})  # A trace cannot tell two names of one tensor apart.
        key = arguments, others, distinct, _is_any_autocast_enabled() and _casts()
        translation = self._known.get(key)
        if translation is None:
            if not all(tensor.numel() for tensor in tensors[:count]):
                return self._function(*args, **kwargs)  # There is nothing to compute.
            if len(self._known) >= MOST_TRANSLATIONS:
                self._known.clear()
            try:
                translation = translate(self._function, args, kwargs, surroundings)
            except Untranslatable as error:
                translation = Untranslatable(*error.args)  # A traceback would keep the tensors alive.
            self._known[key] = translation
        if isinstance(translation, Untranslatable):
            raise Untranslatable(*translation.args)
        return translation(tensors)


def _casts() -> tuple[Any, ...]:
    return tuple(torch.is_autocast_enabled(on) and torch.get_autocast_dtype(on) for on in ("cpu", "cuda"))


def _surroundings(function: Function) -> list[Any]:
    """What a function can read by name, apart from its arguments."""
    if isinstance(function, partial):
        return [function.args, function.keywords, *_surroundings(function.func)]
    found = [getattr(function, "__self__", None) if isroutine(function) else function]
    if code := getattr(function, "__code__", None):
        found += [function.__defaults__, function.__kwdefaults__]
        found += [function.__globals__.get(name) for name in code.co_names]
        found += [cell.cell_contents for cell in function.__closure__ or ()]
    return found


def fuse(function: Function) -> Function:
    """Gives a function of pointwise steps, casts and row reductions as one kernel, with its gradient.

    It is traced once for each shape of its arguments. What cannot be translated is an error at that time.
    """
    if not callable(function):
        raise CallError(f"fuse takes a function; it was given {function!r:.80}")
    translations = Translations(function)

    @wraps(function, updated=())
    def fused(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return function(*args, **kwargs)
        try:
            return translations.run(args, kwargs, _surroundings(function))
        except RecursionError:
            raise Untranslatable(
                "the function", "it reads a list, a dict or a module that holds itself"
            ) from None

    return fused
