"""Splits a joint graph in two. The forward pass saves its rows' values, and the backward pass recomputes the rest."""

from collections.abc import Collection, Iterable
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ckgen.tensors.torch_private import tree_leaves
from ckgen.torch.fusing.tracing import Joint, has_tensors
from ckgen.torch.translator import forms
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.rules import name_of, seen_of

_REDUCTIONS = (*forms.SUMS, *forms.OVER_A_ROW)
_EXTREMES = ("amax", "amin", "max", "min")
_EXACT = (*forms.VIEWS, *forms.COPIES, *forms.CASTS, "abs", "neg", "relu")


def ancestors(nodes: Iterable[Any], known: Collection[Node] = ()) -> set[Node]:
    """These nodes and all that they need, up to the `known` ones. A number needs nothing but its symbols."""
    found: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Node) and node not in found:
            found.add(node)
            waiting += node.all_input_nodes if node not in known and has_tensors(node) else ()
    return found


def base_of(node: Node) -> Node:
    """The node that this one is a view of, or else itself."""
    parent = node.args[0] if node.args and isinstance(node.args[0], Node) else node
    is_view = name_of(parent if node.target is getitem else node) in forms.VIEWS
    return base_of(parent) if is_view else node


def simplified(joint: Joint) -> Joint:
    """Equal nodes become one, and a cast that is undone goes. Each of the function's values stays its own."""
    values = {base_of(value) for value in joint.values if isinstance(value, Node)}
    forward = ancestors(joint.values)
    first: dict[str, Node] = {}
    replaced = {}
    for node in list(joint.graph.nodes):
        if node.op != "call_function" or node in joint.seeds.values() or node.is_impure():
            continue
        twin = first.setdefault(_key(node), node)
        if (
            node not in forward
            and name_of(node) in forms.CASTS
            and name_of(inner := node.args[0]) in forms.CASTS
        ):
            old, middle, new = (each.meta["val"] for each in (inner.args[0], inner, node))
            is_undone = (
                old.dtype == new.dtype != middle.dtype == torch.promote_types(old.dtype, torch.float32)
            )
            twin = inner.args[0] if is_undone and old.device == new.device else twin
        if twin is not node and node not in values and node not in joint.values:
            node.replace_all_uses_with(twin)
            joint.graph.erase_node(node)
            replaced[node] = twin
    return joint._replace(
        gradients={place: replaced.get(node, node) for place, node in joint.gradients.items()}
    )


def _key(node: Node) -> str:
    return f"{node.target} {node.args} {node.kwargs}"


def saved_nodes(joint: Joint) -> list[Node]:
    """The forward pass's values that the gradients read in place of the steps which gave them."""
    forward = ancestors(joint.values)
    backward = ancestors(joint.gradients.values()) - forward
    rows = {_row_key(node) for node in forward if name_of(node) in _REDUCTIONS}
    of_rows: dict[Node, int] = {}  # each with how many rows there are
    stored = set()
    for node in joint.graph.nodes:
        counts = [of_rows[operand] for operand in node.all_input_nodes if operand in of_rows]
        if name_of(node) in _REDUCTIONS and _row_key(node) in rows:
            if node in forward and _is_compared(node, backward) and not _is_exact(node.args[0]):
                stored.add(node.args[0])  # Another kernel's last bit may differ, and then nothing would tie.
            else:
                of_rows[node] = _count(node)
        elif node in forward and counts and has_tensors(node) and _count(node) <= max(counts):
            of_rows[node] = max(counts)
    known = stored | {
        node for node in of_rows if isinstance(node.meta["val"], Tensor) and base_of(node) is node
    }
    read = ancestors(joint.gradients.values(), known)
    return [node for node in joint.graph.nodes if node in known and node in read]


def _count(node: Node) -> int:
    return hint(tree_leaves(node.meta["val"])[0].numel())


def _row_key(node: Node) -> object:
    """A gradient may take a reduction of its own over a row of the forward pass, as that of `var` does."""
    seen = seen_of(node)
    rank = max(1, seen.arguments["self"].dim())
    dims = {dim % rank for dim in tree_leaves(seen.arguments.get("dim")) if dim is not None}
    return node.args[0], frozenset(dims or range(rank))


def _is_compared(node: Node, backward: Collection[Node]) -> bool:
    """Whether it is an extreme whose gradient looks for the elements that equal it."""
    tests = (user for user in node.args[0].users if name_of(user) == "eq" and user in backward)  # type: ignore[union-attr]
    return name_of(node) in _EXTREMES and any(node in ancestors([test]) for test in tests)


def _is_exact(node: Any) -> bool:
    return node.op != "call_function" or (name_of(node) in _EXACT and _is_exact(node.args[0]))


def without(joint: Joint, absent: Collection[int]) -> Joint:
    """A copy in which these values have no gradient. What follows from those alone is left out, as in autograd."""
    graph = torch.fx.Graph()
    copies: dict[Node, Any] = {}
    linear = set(joint.seeds.values())
    zeros = {joint.seeds[place] for place in absent}
    idle = _idle_peaks(joint)
    for node in joint.graph.nodes:
        operands = node.all_input_nodes if has_tensors(node) and node.op != "output" else []
        seeded = linear.intersection(operands)
        if seeded:
            linear.add(node)
        if idle.intersection(operands) and not _is_shift(node):
            (zeros if seeded else idle).add(node)
        if seeded and seeded <= zeros:
            zeros.add(node)
        value = node.meta.get("val")
        if node in zeros and isinstance(value, Tensor):
            placement = {"dtype": value.dtype, "device": value.device}
            copies[node] = graph.call_function(torch.ops.aten.zeros.default, (list(value.shape),), placement)
            copies[node].meta = node.meta
        elif node.op != "output":
            copies[node] = graph.node_copy(node, copies.get)  # type: ignore[arg-type]
        copies.get(node, node).meta["original"] = node.meta.get("original", node)
    return Joint(
        graph,
        [copies[node] for node in joint.arguments],
        [copies[value] if isinstance(value, Node) else value for value in joint.values],
        joint.written,
        {place: copies[node] for place, node in joint.seeds.items() if place not in absent},
        {place: copies[node] for place, node in joint.gradients.items() if node not in zeros},
    )


def _idle_peaks(joint: Joint) -> set[Node]:
    """The maxima that only keep a written-out softmax in range. Their gradients cancel."""
    forward = ancestors(joint.values)

    def users(node: Node) -> list[Node]:
        return [user for user in node.users if user in forward] + [node] * (node in joint.values)

    found = set()
    for node in (node for node in forward if name_of(node) == "div"):
        power, total = node.args[:2]
        if not all(isinstance(each, Node) for each in (power, total)) or node.kwargs:
            continue
        shift = power.args[0] if name_of(power) == "exp" and name_of(total) == "sum" else node
        if not _is_shift(shift):
            continue
        value = shift.args[1]
        peak = value.args[0] if value.target is getitem else value
        is_alone = [users(each) for each in (value, shift, total)] == [[shift], [power], [node]]
        is_over_row = (
            _row_key(total) == (power, _row_key(peak)[1])
            and total.meta["val"].shape == value.meta["val"].shape
        )
        if is_alone and is_over_row and set(users(power)) == {total, node} and len(users(peak)) == 1:
            found.add(peak)
    return found


def _is_shift(node: Any) -> bool:
    """Whether it is `v - max(v)`."""
    if name_of(node) != "sub" or node.kwargs or not isinstance(node.args[1], Node):
        return False
    peak = node.args[1].args[0] if node.args[1].target is getitem else node.args[1]
    return name_of(peak) in ("amax", "max") and peak.args[0] is node.args[0]
