"""The private names of PyTorch that ckgen uses, but for Inductor's, which are in torch/backend/inductor.py.

A new release of PyTorch may need changes in these two files alone.
The names of its compiler are imported inside functions, since they take seconds to load.
Only calls/handover.py has one more, the name of an attribute, since it must not import PyTorch.
"""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame, guards
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses import FakeTensor as FakeTensor
from torch.autograd import forward_ad
from torch.nn import _reduction
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

Function = Callable[..., Any]
Operator = Any  # one overload of a registered operator
_Marked = TypeVar("_Marked", bound=Function)

TensorGuards = guards.TensorGuards
any_requires_grad = torch._C._any_requires_grad
is_jit_tracing = torch._C._is_tracing
count_dispatch_modes = torch._C._len_torch_dispatch_stack
is_view = Tensor._is_view
share_storage = torch._C._is_alias_of
current_device: Any = getattr(torch._C, "_cuda_getDevice", None)
current_raw_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)

are_transforms_active = torch._C._are_functorch_transforms_active
is_wrapped_by_transform = torch._C._functorch.is_functorch_wrapped_tensor
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
add_legacy_batch = torch._add_batch_dim
remove_legacy_batch = torch._remove_batch_dim

KEYS_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
below_autograd = torch._C._AutoDispatchBelowAutograd
has_kernel_for_key = torch._C._dispatch_has_kernel_for_dispatch_key
has_global_hooks = torch.nn.modules.module._has_any_global_hook
implicit_softmax_dim = torch.nn.functional._get_softmax_dim
legacy_reduction = _reduction.legacy_get_string

tree_leaves = _pytree.tree_leaves
tree_map_only = _pytree.tree_map_only
set_eval_frame = (
    eval_frame.set_eval_frame
)  # With False, Dynamo runs what it has compiled and compiles nothing.

_DYNAMO_SETTINGS = {
    "recompile_limit": 1 << 30,
    "accumulated_recompile_limit": 1 << 30,
    "allow_unspec_int_on_nn_module": True,
    "suppress_errors": False,
    "error_on_nested_fx_trace": False,
    # Each of these would let a change go unseen. Not every release has them all.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_no_tensor_aliasing_guards_on_parameters": False,
    "skip_guards_on_constant_func_defaults": False,
    "use_recursive_dict_tags_for_guards": False,
    "assume_dunder_attributes_remain_unchanged": False,
}


def may_have_duals() -> bool:
    return forward_ad._current_level >= 0


def direct_allocator(device: torch.device) -> Any:
    """Inductor's call, which skips the dispatcher but knows only the current device. It may be None."""
    return getattr(guards, f"_empty_strided_{device.type}", None)


def constant_to_dynamo(function: _Marked) -> _Marked:
    """Dynamo then runs the function while it traces, and takes the result as a constant."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def parameters_of(op: Operator) -> list[Any]:
    """An operator's parameters. Each has a `name` and a `default_value`."""
    return op._schema.arguments


def as_function(expression: Any, symbols: Sequence[Any]) -> Function:
    """The function of these symbols that a SymInt's or a SymFloat's sympy expression is."""
    from torch.utils._sympy.printers import PythonPrinter

    text = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expression)}"
    function = eval(text, {"math": math, "torch": torch})  # PyTorch has named every symbol.
    function.__name__, function.__module__ = "number", __name__  # A graph names what it calls.
    return function


@contextmanager
def on_plain_tensors() -> Iterator[None]:
    """Sets aside every dispatch mode and transform, so that new tensors are real and can be kept."""
    with _disable_current_modes(), temporarily_clear_interpreter_stack(), torch.inference_mode(False):
        yield


@contextmanager
def on_fake_tensors() -> Iterator[None]:
    """In a back end of Dynamo, new tensors are then fake. What is assumed of their lengths is guarded."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
    from torch._guards import detect_fake_mode

    with ExitStack() as stack:
        stack.enter_context(temporarily_clear_interpreter_stack())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(detect_fake_mode())  # type: ignore[arg-type]
        stack.enter_context(enable_python_dispatcher())
        stack.enter_context(_disable_saved_tensors_hooks_during_tracing())
        yield


def as_leaf(tensor: Tensor) -> Tensor:
    """It is like a tensor of a transform in all that Dynamo guards, but has no history."""
    from torch._functorch.eager_transforms import enable_inplace_requires_grad

    with enable_inplace_requires_grad(True):
        return tensor if tensor.is_leaf else tensor.detach().requires_grad_()


def functionalized(function: Function) -> Function:
    """Its operators write nothing in place. Autograd inside it still sees them as they were written."""
    from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize

    return dispatch_functionalize(function, FunctionalTensorMode())


def all_decompositions() -> Mapping[Operator, Function]:
    from torch._decomp import decomposition_table

    return decomposition_table


def run_under_dynamo(function: Function, backend: Function, *arguments: Any) -> Any:
    """Traces the function as one graph, unless Dynamo holds a graph for such arguments, and runs it."""
    from torch import _dynamo

    # Dynamo keeps transformed tensors from every back end but its eager one, since most cannot take them.
    backend.compiler_fn = _dynamo.lookup_backend("eager")  # type: ignore[attr-defined]
    settings = {name: value for name, value in _DYNAMO_SETTINGS.items() if hasattr(_dynamo.config, name)}
    with _dynamo.config.patch(settings):
        return _dynamo.optimize(backend, nopython=True)(function)(*arguments)


def guard_methods() -> None:
    """In a back end of Dynamo, guards the code of each traced method, which Dynamo takes as fixed."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables import UserDefinedObjectVariable
    from torch._dynamo.variables.base import AttributeMutationExisting

    output = InstructionTranslator.current_tx().output
    traced = set(output.tracing_context.traced_code)
    for owner in list(output.side_effects.id_to_variable.values()):
        is_given = owner.source and isinstance(owner.mutation_type, AttributeMutationExisting)
        if is_given and isinstance(owner, UserDefinedObjectVariable):
            for function, source in _functions_of(owner.value, owner.source):
                if getattr(function, "__code__", None) in traced:
                    install_guard(AttrSource(source, "__code__").make_guard(GuardBuilder.ID_MATCH))


def _functions_of(owner: Any, source: Any) -> Iterator[tuple[Any, Any]]:
    """An object's properties and methods, and the methods in its lists and dicts, with Dynamo's paths."""
    from torch._dynamo.source import AttrSource, DictGetItemSource, GetItemSource, TypeSource

    for name in dir(owner):
        member, path = inspect.getattr_static(owner, name, None), AttrSource(source, name)
        if isinstance(member, property):
            yield member.fget, AttrSource(AttrSource(TypeSource(source), name), "fget")
        elif isinstance(member, FunctionType | MethodType | staticmethod):
            found = getattr(owner, name)
            yield found, AttrSource(path, "__func__") if isinstance(found, MethodType) else path
        elif type(member) in (list, tuple, dict):
            is_dict = type(member) is dict
            item_at = DictGetItemSource if is_dict else GetItemSource
            for key, item in member.items() if is_dict else enumerate(member):
                if isinstance(item, MethodType) and isinstance(key, int | str):
                    yield item, AttrSource(item_at(path, key), "__func__")


def dynamo_error() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException


def inductor_counters() -> Counter[str]:
    """Inductor's caches store what a compilation added to these, and add it again on a hit."""
    from torch._dynamo.utils import counters

    return counters["inductor"]


def is_being_compiled() -> bool:
    """Unlike `is_compiling`, it holds in the compiler's own calls of an operator on fake tensors."""
    return torch._guards.TracingContext.try_get() is not None
