"""`fuse` itself. Dynamo captures a function as one graph, and its guards say when that graph is stale.

The shortcuts in those guards are turned off, and guards for methods are added. A repeated call enters
Dynamo's C++ directly, since its Python wrapper costs more than the launch.
"""

import builtins
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import unwrap
from itertools import count
from threading import RLock
from types import FunctionType
from typing import Any

import torch
from torch.fx import GraphModule

from ckgen.tensors.torch_private import (
    are_transforms_active,
    as_leaf,
    dynamo_error,
    guard_methods,
    has_global_hooks,
    may_have_duals,
    run_under_dynamo,
    set_eval_frame,
    tree_map_only,
)
from ckgen.tensors.torch_tensors import is_recorded
from ckgen.torch.calls import NO_FORWARD_MODE, CallError
from ckgen.torch.fusing.refusals import Untraceable, Untranslatable

Function = Callable[..., Any]
Compiler = Callable[[GraphModule], Function]
MOST_GRAPHS = 64  # of one function. Dynamo tries their guards one after another.
_numbers = count()
_tracing = RLock()  # PyTorch keeps some of a trace's state for the whole process.


def _entry(
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    has_hooks: bool,
    is_traced: Callable[[], bool] = torch.compiler.is_dynamo_compiling,
    _bait: type = torch.nn.Module,  # Dynamo skips a frame in which it sees nothing of PyTorch's.
) -> tuple[Any, ...]:
    """It gives nothing where Dynamo has no graph for the call. It reads no globals."""
    if has_hooks:  # Dynamo guards what is tested, and would not see the first hook for all modules.
        pass
    return (function(*args, **kwargs),) if is_traced() else ()


def _globals_for(function: Any) -> dict[str, Any]:
    """Dynamo finds a function's globals by its module's name, unless they are those of the traced frame.

    That name leads elsewhere in a script that `multiprocessing`, `runpy` or a profiler runs.
    """
    inner = unwrap(getattr(function, "forward", None) or getattr(function, "func", function))
    own = getattr(inner, "__globals__", {})
    module = sys.modules.get(own.get("__name__", ""))
    return (
        own
        if "__name__" in own and getattr(module, "__dict__", None) is not own
        else {"__builtins__": builtins}
    )


def compiled(module: GraphModule) -> Function:
    from ckgen.torch.fusing.passes import fused_graph

    return fused_graph(module)


class Guarded:
    """A function, and the graphs that Dynamo has made of it."""

    def __init__(self, function: Function, compiler: Compiler = compiled) -> None:
        self.function = function
        self.graphs = 0  # how many were made
        self._compiler = compiler
        self._name = f"fused_{next(_numbers)}"  # Dynamo remembers by this which lengths have changed.
        self._forget()

    def _forget(self) -> None:
        """Dynamo keeps graphs with the code that it traced, and their functions among that code's globals."""
        code = _entry.__code__.replace(co_name=self._name)
        self._entry = FunctionType(code, _globals_for(self.function), argdefs=_entry.__defaults__)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_recorded():
            return self.function(*args, **kwargs)
        if may_have_duals():
            raise CallError(NO_FORWARD_MODE)
        found = self._by_known_graph(args, kwargs) or self._by_new_graph(args, kwargs)
        return found[0] if found else self.function(*args, **kwargs)  # The user has turned Dynamo off.

    def _by_new_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        with _tracing:
            found = self._by_known_graph(args, kwargs)  # Another thread may just have made it.
            if found or not are_transforms_active():
                return found or self._traced(args, kwargs)
            with suppress(_Rehearsed):  # Dynamo cannot trace a transform's tensor that has a history.
                leaves, named = tree_map_only(torch.Tensor, as_leaf, (args, kwargs))
                self._traced(leaves, named, is_rehearsal=True)
            return self._by_known_graph(args, kwargs) or self._traced(args, kwargs)

    def _by_known_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        before = set_eval_frame(False)
        try:
            return self._entry(self.function, args, kwargs, bool(has_global_hooks()))
        finally:
            set_eval_frame(before)

    def _traced(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_rehearsal: bool = False
    ) -> tuple[Any, ...]:
        def backend(module: GraphModule, _: object) -> Function:
            guard_methods()
            self.graphs += 1
            if self.graphs % MOST_GRAPHS == 0 and not is_rehearsal:
                self._forget()
            try:
                run = self._compiler(module)
            except Untranslatable as error:
                return _raising(*error.args)  # The guards then spare the next such call a trace.
            return _after_a_rehearsal(run) if is_rehearsal else run

        try:
            return run_under_dynamo(
                self._entry, backend, self.function, args, kwargs, bool(has_global_hooks())
            )
        except dynamo_error() as error:
            raise Untraceable.of(error) from error


class _Rehearsed(Exception):
    """It ends a call that was only to be traced, before Dynamo has made any of the function's changes."""


def _after_a_rehearsal(run: Function) -> Function:
    calls = count()

    def rehearsed(*arguments: Any) -> Any:
        if not next(calls):
            raise _Rehearsed
        return run(*arguments)

    return rehearsed


def _raising(message: str) -> Function:
    def refuse(*_: object) -> None:
        raise Untranslatable(message)

    return refuse


def fuse(function: Function) -> Function:
    """Gives a function of pointwise steps, casts and reductions as one kernel, and its gradient as another.

    The results are eager PyTorch's, within rounding. What cannot be translated is an error at the first call.
    """
    if not callable(function):
        raise CallError(f"fuse takes a function; it was given {function!r:.80}")
    guarded = Guarded(function)

    @wraps(function, updated=())
    def fused(*args: Any, **kwargs: Any) -> Any:
        return (
            function(*args, **kwargs) if torch.compiler.is_dynamo_compiling() else guarded.run(args, kwargs)
        )

    return fused
