"""All that ckgen knows of Inductor's insides. Importing this loads Inductor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch import Tensor
from torch._guards import tracing
from torch._inductor import async_compile, config, custom_graph_pass, ir, lowering
from torch._inductor.codegen.wrapper import pexpr
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.graph import GraphLowering, get_user_visible_output_strides
from torch._inductor.pattern_matcher import stable_topological_sort
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._ordered_set import OrderedSet

from ckgen import paths
from ckgen.errors import InputError
from ckgen.tensors.torch_private import Function, Operator, on_plain_tensors
from ckgen.torch.backend.kernels import SiteLauncher
from ckgen.torch.translator.axes import hint

Buffer = Any  # a tensor of Inductor's, as a lowering is given it
GraphPass = CustomGraphPass
JOINT_PASS, LAST_PASS = "joint_custom_post_pass", "post_grad_custom_post_pass"  # Inductor's options
_SYMBOLS = (torch.SymInt, torch.SymFloat)


def configured(mode: str | None, options: Mapping[str, Any]) -> Any:
    """The back end that `torch.compile` itself would make. Its `config` has the options that it will set."""
    if hasattr(async_compile, "maybe_warm_pool"):  # PyTorch 2.8 starts its workers on import.
        async_compile.maybe_warm_pool()
    return torch._TorchCompileInductorWrapper(mode, dict(options), None)


def setting(name: str, options: Mapping[str, Any]) -> Any:
    """It is None where this release of PyTorch has no such option."""
    return options.get(name, getattr(config, name, None))


def reset_cuda_graphs() -> None:
    if torch.cuda.is_initialized():
        configured("reduce-overhead", {}).reset()


@cache
def digest_of_ckgen() -> bytes:
    """It changes with any file that decides what a compiled graph holds."""
    files = (*paths.PACKAGE.rglob("*.py"), *paths.PACKAGE.rglob("*.json"), paths.INSTANCES)
    return get_hash_for_files(tuple(sorted(map(str, files))))


def key_caches_by_ckgen() -> None:
    """Plain Inductor has no pass of ours to tell one ckgen from another, but this table is in its keys."""
    own = {"ckgen": digest_of_ckgen().hex()}
    config.unsafe_marked_cacheable_functions = config.unsafe_marked_cacheable_functions | own


def run_pass(own: Function, graph: Graph) -> None:
    """Runs a user's pass as Inductor would, and restores the order of the nodes."""
    asks = isinstance(own, getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", ()))
    own(graph, is_inference(graph)) if asks else own(graph)
    stable_topological_sort(graph)


def is_library_call(node: Node) -> bool:
    """Whether Inductor must store the node's operands, since it makes no kernel of its own for it."""
    target = node.target
    return (
        target not in lowering.lowerings
        or target in lowering.fallbacks
        or target in lowering.needs_realized_inputs
        or lowering.lowerings[target].__module__.startswith("torch._inductor.kernel.")  # as addmm's is
    )


def is_inference(graph: Graph) -> bool:
    return not any("partitioner_tag" in node.meta for node in graph.nodes)


def is_backward(graph: Graph) -> bool:
    return any(node.name.startswith("tangents") for node in graph.find_nodes(op="placeholder"))


def writes_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def turns_convolutions(graph: Graph) -> bool:
    """Whether Inductor will run this graph's convolutions channels-last, whatever their tensors' strides."""
    return GraphLowering.decide_layout_opt(graph.owning_module, is_inference=is_inference(graph))


def visible_outputs(graph: Graph) -> set[Node]:
    """The outputs that must keep their strides. The others are only saved for the backward pass."""
    return set(get_user_visible_output_strides(graph))


@contextmanager
def assuming_nothing() -> Iterator[None]:
    """A test of lengths that would add a guard, and so could cause a recompile, raises an InputError."""
    shapes = V.fake_mode.shape_env

    def evaluate(test: Any, *args: Any, **kwargs: Any) -> Any:
        if (result := shapes._maybe_evaluate_static(test.expr)) is None:
            raise InputError(f"it would have to assume whether {test.expr}")
        return result

    with ExitStack() as stack:
        if shapes:
            stack.enter_context(patch.object(shapes, "evaluate_sym_node", evaluate))
        yield


def as_lowering(function: Function) -> Function:
    """As a node's target, it is called with Inductor's buffers."""
    function._inductor_lowering_function = True  # type: ignore[attr-defined]
    return function


def lower_with(op: Operator, function: Function) -> None:
    """A wrapper that is not Python's goes on calling the operator."""

    def lower(*arguments: Any) -> Any:
        is_python = not (V.graph.cpp_wrapper or getattr(V.graph, "fx_wrapper", False))
        return (function if is_python else lowering.fallback_handler(op))(*arguments)

    lowering.lowerings[op] = lower


def current_node() -> Node:
    return V.graph.current_node


def buffer_of(node: Any) -> Buffer:
    """The buffer of one of the graph's inputs."""
    return V.graph.graph_inputs[node.target]


def keep_layouts(nodes: Sequence[Node]) -> None:
    """Inductor would move axis 1 of these innermost, even where it does not hold the channels."""
    V.graph.nodes_prefer_channels_last -= OrderedSet(nodes)


def _expression(number: Any) -> Any:
    return V.graph.sizevars.simplify(number.node.expr) if isinstance(number, _SYMBOLS) else number


def allocated(like: Tensor, strides: Sequence[Any]) -> Buffer:
    shape, strides = ([*map(_expression, numbers)] for numbers in (like.shape, strides))
    return lowering.empty_strided(shape, strides, dtype=like.dtype, device=like.device)


def copied(buffer: Buffer, like: Tensor) -> Buffer:
    return ir.ExternKernel.require_exact_strides(lowering.clone(buffer), like.stride())


def counting(count: int, device: torch.device) -> Buffer:
    return lowering.iota(count, start=0, step=1, dtype=torch.uint8, device=device, requires_grad=False)


def in_order(buffer: Buffer, strides: Sequence[Any]) -> Buffer:
    """Its axes lie in memory in the order that these strides have. Inductor copies it if it must."""
    wanted = [*map(_expression, strides)]
    if not any(getattr(stride, "free_symbols", ()) for stride in wanted):
        return ir.ExternKernel.require_stride_order(buffer, ir.get_stride_order(wanted))
    # To compare the order of symbols, Inductor would add guards, and it fails on some quotients.
    is_fixed = ir.is_storage_and_layout(buffer) and isinstance(buffer.get_layout(), ir.FixedLayout)
    if is_fixed and _long_axes(buffer, buffer.get_stride()) == _long_axes(buffer, wanted):
        return buffer
    return ir.ExternKernel.require_exact_strides(buffer, wanted)


def _long_axes(buffer: Buffer, strides: Sequence[Any]) -> list[int]:
    """The axes that are longer than 1 in the call that is being compiled, from the innermost."""

    def now(number: Any) -> int:
        return hint(V.graph.sizevars.shape_env.create_symintnode(sympy.sympify(number), hint=None))

    long = (axis for axis, length in enumerate(buffer.get_size()) if now(length) > 1)
    return sorted(long, key=lambda axis: now(strides[axis]))


class _Printed(str):
    __repr__ = str.__str__


class LaunchNode(ir.ExternKernel):
    """A call of a SiteLauncher. `recipe` is what its Recipe gives, in terms of the graph's symbols."""

    def __init__(self, text: str, recipe: Any, buffers: Sequence[Buffer], written: Sequence[Buffer]) -> None:
        stored = [self.realize_input(buffer) for buffer in buffers]
        nothing = ir.NoneLayout(device=stored[0].get_device())
        super().__init__(None, nothing, self.unwrap_storage(stored))
        numbers = []

        def printed(number: Any) -> Any:
            numbers.append(expression := _expression(number))
            return _Printed(pexpr(expression)) if isinstance(expression, sympy.Basic) else expression

        self.text = text
        self.recipe = repr(map_aggregate(recipe, printed))
        for each in stored:
            numbers += (*ir.as_storage_and_layout(each, freeze=True)[1].stride, *each.get_size())
        symbolic = (_simplified(number) for number in numbers if isinstance(number, sympy.Basic))
        self.symbols = sorted({symbol for each in symbolic for symbol in each.free_symbols}, key=str)
        self.mutation_outputs = [ir.MutationOutput(nothing, buffer, self) for buffer in written]
        V.graph.register_operation(self)

    def get_outputs(self) -> list[Any]:
        return list(self.mutation_outputs)

    def get_free_symbol_uses(self, unbacked_only: bool = False) -> Any:
        return OrderedSet(
            each for symbol in self.symbols for each in ir.get_free_symbols(symbol, unbacked_only)
        )

    def codegen(self, wrapper: Any) -> None:
        module = wrapper
        while hasattr(module, "parent_wrapper"):
            module = module.parent_wrapper
        name, symbols = f"ckgen_{wrapper.next_kernel_suffix()}", "".join(f"{each}, " for each in self.symbols)
        module.add_import_once(f"from {SiteLauncher.__module__} import SiteLauncher")
        module.header.writeline(f"{name} = SiteLauncher({self.text!r}, lambda {symbols}: {self.recipe})")
        wrapper.writeline(
            f"{name}.run(({symbols}), {', '.join(each.codegen_reference() for each in self.inputs)})"
        )


def _simplified(expression: Any) -> Any:
    return V.graph.sizevars.simplify(expression)


@contextmanager
def outside_the_compilation() -> Iterator[None]:
    """Tensors are then real, and another graph can be compiled."""
    with on_plain_tensors(), tracing(None), torch.no_grad():
        yield


def compiled_alone(module: GraphModule, inputs: Sequence[Tensor]) -> Function:
    """Plain Inductor's code for a graph, with the options that are now set."""
    return compile_fx(
        module, inputs, config_patches={JOINT_PASS: None, LAST_PASS: None, "triton.cudagraphs": False}
    )


def microseconds(work: Callable[[], object], device: torch.device) -> float:
    """Times some work as Inductor times its own choices."""
    return 1e3 * (benchmarker.benchmark_cpu if device.type == "cpu" else benchmarker.benchmark_gpu)(work)
