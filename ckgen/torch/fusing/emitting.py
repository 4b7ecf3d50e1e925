"""Makes a Python function of a graph, in which formulas stand for all that the translator takes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.node import map_aggregate
from torch.fx.proxy import GraphAppendingTracer

from ckgen.calls.sites import site_of
from ckgen.operators.users import definition_of
from ckgen.tensors.torch_private import as_function, on_plain_tensors
from ckgen.torch.fusing.refusals import Untranslatable
from ckgen.torch.fusing.splitting import ancestors, base_of
from ckgen.torch.fusing.tracing import has_tensors
from ckgen.torch.translator import forms
from ckgen.torch.translator.axes import View
from ckgen.torch.translator.rules import name_of
from ckgen.torch.translator.translation import Call, Refusal, translate

# These only move or make values. PyTorch runs them where no formula can; in a gradient, it runs anything.
_MOVES = (
    *forms.VIEWS,
    *forms.COPIES,
    *forms.CASTS,
    *forms.FILLS,
    "cat",
    "arange",
    "repeat",
    "slice_scatter",
    "select_scatter",
)
_SYMBOLS = (torch.SymInt, torch.SymFloat)


def emitted(
    inputs: Sequence[Node],
    outputs: Sequence[Any],
    is_gradient: bool,
    targets: Mapping[Node, Node] | None = None,
) -> Callable[..., Any]:
    """`targets` has, for some outputs, an input that they may be written into."""
    nodes = ancestors(outputs, set(inputs))
    graph = next((node.graph for node in (*inputs, *nodes)), Graph())
    effects = (
        []
        if is_gradient
        else [node for node in graph.nodes if name_of(node) and node not in inputs and node.is_impure()]
    )
    nodes |= ancestors(effects, set(inputs))
    emitter = _Emitter(graph, inputs, is_gradient)
    pending = [
        node
        for node in graph.nodes
        if node in nodes and node.op == "call_function" and node not in inputs and has_tensors(node)
    ]
    while pending:
        pending = emitter.run_region(pending, outputs, targets or {})
        targets = None
    emitter.graph.output(tuple(emitter.tracer.create_arg(emitter.value(each)) for each in outputs))
    return GraphModule({}, emitter.graph).forward


class _Emitter:
    def __init__(self, source: Graph, inputs: Sequence[Node], is_gradient: bool) -> None:
        self.source = source
        self.is_gradient = is_gradient
        self.graph = Graph()
        self.tracer = GraphAppendingTracer(self.graph)
        self.known: dict[Node, Any] = {
            node: Proxy(self.graph.placeholder(f"x{place}"), self.tracer) for place, node in enumerate(inputs)
        }
        self.numbers = [node for node in inputs if isinstance(node.meta.get("val"), _SYMBOLS)]

    def run_region(
        self, pending: list[Node], outputs: Sequence[Any], targets: Mapping[Node, Node]
    ) -> list[Node]:
        """Translates all that can be translated together, and gives the nodes that must wait for that."""
        later: set[Node] = set()
        while True:
            pending = [node for node in pending if node not in self.known]
            for node in pending:
                later |= {node} if later.intersection(node.all_input_nodes) else set()
            wanted = {
                self._written_for(node)
                for node in (*outputs, *(n for user in later for n in user.all_input_nodes))
                if isinstance(node, Node)
            }
            results = [node for node in pending if node in wanted and node not in later]
            needed = ancestors(
                results + [node for node in pending if node.is_impure() and node not in later], self.known
            )
            region = [node for node in pending if node in needed]
            try:
                calls = translate(region, results, self.is_gradient)
                break
            except Refusal as refusal:
                self._set_aside(refusal, pending, later)
        for call in calls:
            self._launch(call, {} if later else _targets_of(call, calls, targets))
        rest = ancestors([*later, *outputs], self.known)
        return [node for node in pending if node in rest and node not in self.known and later]

    def _written_for(self, node: Node) -> Node:
        """A view is taken of its base. A gradient's sum gets its last shape at once, which costs the host less."""
        base = base_of(node)
        is_sum = (
            self.is_gradient
            and name_of(node) in forms.RESHAPES
            and node.args[0] is base
            and name_of(base) == "sum"
        )
        return node if is_sum and len(base.users) == 1 and base not in self.known else base

    def _set_aside(self, refusal: Refusal, pending: Sequence[Node], later: set[Node]) -> None:
        """The node waits for a later region. If it would be refused there too, PyTorch runs it."""
        node = refusal.node
        node = node.args[0] if node.target is getitem and node.args[0] not in self.known else node  # type: ignore[assignment]
        is_ready = not any(
            base_of(operand) in pending for operand in node.all_input_nodes if has_tensors(operand)
        )
        alone = [node, *(user for user in node.users if user.target is getitem and user in pending)]
        try:
            translate(alone, alone[len(alone) > 1 :], self.is_gradient)
        except Refusal as own:
            if not self.is_gradient and name_of(node) not in _MOVES:
                raise Untranslatable.at(node, own.reason) from None
        else:
            if not is_ready or any(
                other not in later and other not in alone and base_of(other) is other
                for other in pending[: pending.index(node)]
            ):
                later.add(node)
                return
        if is_ready:
            for each in alone:
                self.value(each)
        else:
            later.add(node)

    def value(self, node: Any) -> Any:
        """A node's proxy. PyTorch runs it if no formula has given it."""
        if isinstance(node, Node) and not has_tensors(node):
            node = node.meta["val"]
        if isinstance(node, _SYMBOLS):
            return self._number(node.node.expr)
        if isinstance(node, Node) and node not in self.known:
            if node.op == "get_attr":
                self.known[node] = self._constant(node.meta["constant"])
            else:
                target = (
                    torch.reshape
                    if name_of(node) in ("view", "_unsafe_view") and not isinstance(node.args[1], torch.dtype)
                    else node.target
                )
                self.known[node] = self._call(
                    target, *map_aggregate(node.args, self.value), **map_aggregate(node.kwargs, self.value)
                )
        return self.known[node] if isinstance(node, Node) else node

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
            tensor = (
                self._call(torch.ops.aten.slice.Tensor, tensor, *given)
                if method == "slice"
                else getattr(tensor, method)(*given)
            )
        return tensor

    def _launch(self, call: Call, targets: Mapping[Node, Node]) -> None:
        operator = definition_of(call.formula).operator()
        settings = {"dims": call.dims or -1, "compute_dtype": call.compute_dtype}
        run = site_of(operator, settings, tuple(operand.name for operand in operator.inputs)).run
        device = call.outputs[0][0].meta["val"].device
        tensors = []
        for source, views in call.inputs:
            tensor = (
                self.value(source) if isinstance(source, Node) else self._constant(_places(source, device))
            )
            is_on_host = isinstance(source, Node) and source.meta["val"].device != device
            tensors.append(self._viewed(tensor.to(device) if is_on_host else tensor, views))
        scalars = tuple(self.value(number) * 1.0 for number in call.scalars)
        out = tuple(self.known.get(targets.get(node)) for node, _ in call.outputs) if targets else None  # type: ignore[arg-type]

        def formula(*arguments: Any) -> Any:
            return run(*arguments, None)

        results = self._call(formula, tuple(tensors), scalars, out)
        for place, (node, views) in enumerate(call.outputs):
            result = self._viewed(results[place] if len(call.outputs) > 1 else results, views)
            if not self.is_gradient and node not in targets:
                # Autograd lets nobody write to a view that a Function gave.
                result = self._call(
                    _laid_out,
                    result.detach() if views else result,
                    map_aggregate(node.meta["val"].stride(), self.value),
                )
            self.known[node] = result


def _targets_of(call: Call, calls: Sequence[Call], targets: Mapping[Node, Node]) -> dict[Node, Node]:
    """A kernel may overwrite an input of full size that only the element which replaces it reads."""
    reads = Counter(source for each in calls for source, _ in each.inputs)
    inputs = zip(call.inputs, call.formula.inputs, strict=True)
    free = [
        source for (source, views), (_, kind) in inputs if kind == "all" and not views and reads[source] == 1
    ]
    return {
        node: targets[node]
        for node, views in call.outputs
        if targets.get(node) in free and not views and not call.has_sums
    }


@cache
def _places(count: int, device: torch.device) -> Tensor:
    with on_plain_tensors():
        return torch.arange(count, dtype=torch.uint8, device=device)


def _laid_out(result: Tensor, strides: tuple[int, ...]) -> Tensor:
    """The caller's `view` may depend on the layout that PyTorch would give."""
    if result.stride() == strides:
        return result
    places = zip(result.shape, result.stride(), strides, strict=True)
    if all(length == 1 or own == wanted for length, own, wanted in places):
        return result
    return result.new_empty_strided(result.shape, strides).copy_(result)
