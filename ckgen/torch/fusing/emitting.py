"""Makes a Python function of a graph, in which formulas stand for all that the translator takes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.node import map_aggregate
from torch.fx.proxy import GraphAppendingTracer

from ckgen.operators.table import name_formula
from ckgen.tensors.torch_private import as_function, on_plain_tensors
from ckgen.torch.calls import are_plain
from ckgen.torch.fusing.layouts import laid_out, should_write_layout
from ckgen.torch.fusing.nodes import base_of, has_tensors, is_view
from ckgen.torch.fusing.scheduling import regions_of
from ckgen.torch.translator.axes import View
from ckgen.torch.translator.translation import FormulaCall, Output

_SYMBOLS = (torch.SymInt, torch.SymFloat)
_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


def emitted(
    graph: Graph,
    inputs: Sequence[Node],
    outputs: Sequence[Any],
    is_gradient: bool,
    results: Sequence[Any],
    targets: Mapping[Node, Node],
) -> Callable[..., Any]:
    """`results` are the outputs that the user sees, which must lie as PyTorch's do.

    `targets` has, for some of those, the input that they replace. A kernel may write them there.
    """
    seen = [node for node in results if isinstance(node, Node)]
    emitter = _Emitter(inputs, {*map(base_of, seen)} - {*targets})
    regions = list(regions_of([*graph.nodes], inputs, outputs, is_gradient))
    for calls in regions:
        for call in calls:
            emitter.launch(call, _targets_of(call, calls, targets) if len(regions) == 1 else {})
    for node in _lone_views(seen, inputs):
        emitter.known[node] = emitter.value(node).detach()
    emitter.graph.output(tuple(emitter.tracer.create_arg(emitter.value(each)) for each in outputs))
    return GraphModule({}, emitter.graph).forward


def _lone_views(nodes: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The views whose memory nothing else has. Each can pass for a plain tensor, which may be written."""
    owners = Counter(map(base_of, (*nodes, *inputs)))
    return [node for node in nodes if is_view(node) and owners[base_of(node)] == 1]


class _Emitter:
    def __init__(self, inputs: Sequence[Node], visible: Collection[Node]) -> None:
        self.visible = visible
        self.graph = Graph()
        self.tracer = GraphAppendingTracer(self.graph)
        proxies = (Proxy(self.graph.placeholder(f"x{place}"), self.tracer) for place in range(len(inputs)))
        self.known: dict[Node, Any] = dict(zip(inputs, proxies, strict=True))
        self.numbers = [node for node in inputs if isinstance(node.meta.get("val"), _SYMBOLS)]

    def value(self, node: Any) -> Any:
        """A node's proxy. PyTorch runs it if no formula has given it."""
        if isinstance(node, Node) and not has_tensors(node):
            node = node.meta["val"]
        if isinstance(node, _SYMBOLS):
            return self._number(node.node.expr)
        if not isinstance(node, Node):
            return node
        if node not in self.known and node.op == "get_attr":
            self.known[node] = self._constant(node.meta["constant"])
        elif node not in self.known:
            function = (
                torch.reshape if node.target in _VIEWS else node.target
            )  # A formula's layout may differ.
            args, kwargs = map_aggregate((node.args, node.kwargs), self.value)
            self._note(node, self._call(function, *args, **kwargs))
        return self.known[node]

    def _note(self, node: Node, result: Proxy) -> None:
        if node in self.visible:
            result = self._call(laid_out, result, map_aggregate(node.meta["val"].stride(), self.value))
        self.known[node] = result

    def _number(self, expression: Any) -> Any:
        """A guard may have made two symbols one since the last time, so this looks them up anew."""
        given = {node.meta["val"].node.expr: self.known[node] for node in self.numbers}
        if expression in given:
            return given[expression]
        symbols = sorted(expression.free_symbols, key=str)
        function = as_function(expression, symbols)
        return self._call(function, *(given[symbol] for symbol in symbols)) if symbols else function()

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", function, args, kwargs)

    def _constant(self, tensor: Tensor) -> Proxy:
        def constant() -> Tensor:
            return tensor

        return self._call(constant)

    def _viewed(self, tensor: Any, views: Iterable[View]) -> Any:
        for method, arguments in views:
            given = map_aggregate(arguments, self.value)
            if method == "slice":
                tensor = self._call(torch.ops.aten.slice.Tensor, tensor, *given)
            else:
                tensor = getattr(tensor, method)(*given)
        return tensor

    def _operand(self, source: Node | int, views: Sequence[View], device: torch.device) -> Any:
        if isinstance(source, int):
            return self._viewed(self._constant(_places(source, device)), views)
        tensor = self.value(source)
        is_on_host = source.meta["val"].device != device  # PyTorch lets a tensor with no axes stay there.
        return self._viewed(tensor.to(device) if is_on_host else tensor, views)

    def _buffer(self, call: FormulaCall, output: Output, targets: Mapping[Node, Node]) -> Any:
        """Where an output is written. With None, the formula allocates it."""
        if output.node not in self.visible or not should_write_layout(call, output):
            return self.value(targets.get(output.node))
        fake = output.node.meta["val"]
        layout = map_aggregate((tuple(fake.shape), fake.stride()), self.value)
        buffer = self._call(torch.empty_strided, *layout, dtype=fake.dtype, device=fake.device)
        return self._viewed(buffer, output.as_result)

    def launch(self, call: FormulaCall, targets: Mapping[Node, Node]) -> None:
        name_formula(call.formula)  # A recording finds it by its name.
        site = call.site

        def formula(tensors: tuple[Tensor, ...], scalars: tuple[float, ...], out: Any) -> Any:
            # A buffer would lack the batch of `vmap`, or the shards of a DTensor.
            return site.run(tensors, scalars, out if out and are_plain(tensors) else None, None)

        device = call.outputs[0].node.meta["val"].device
        tensors = tuple(self._operand(source, views, device) for source, views in call.inputs)
        scalars = tuple(self.value(number) * 1.0 for number in call.scalars)
        out = tuple(self._buffer(call, each, targets) for each in call.outputs)
        results = self._call(formula, tensors, scalars, None if all(each is None for each in out) else out)
        for place, (node, views, *_) in enumerate(call.outputs):
            result = self._viewed(results[place] if len(call.outputs) > 1 else results, views)
            is_seen_view = views and node in self.visible  # Nobody may write to a Function's view.
            self._note(node, result.detach() if is_seen_view else result)


def _targets_of(
    call: FormulaCall, calls: Sequence[FormulaCall], targets: Mapping[Node, Node]
) -> dict[Node, Node]:
    """An output may replace an input of full size that needs no view, and that no other call reads."""
    reads = Counter(source for each in calls for source, _ in each.inputs)
    inputs = zip(call.inputs, call.formula.inputs, strict=True)
    free = {
        source for (source, views), (_, kind) in inputs if kind == "all" and not views and reads[source] == 1
    }
    plain = (each for each in call.outputs if not each.views)
    return {
        each.node: targets[each.node]
        for each in plain
        if targets.get(each.node) in free & {*each.may_replace}
    }


@cache
def _places(count: int, device: torch.device) -> Tensor:
    with on_plain_tensors():
        return torch.arange(count, dtype=torch.uint8, device=device)
