"""Takes from a joint graph what is computed twice, and the gradients that are nothing."""

from collections.abc import Collection
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ckgen.torch.fusing.nodes import ancestors, base_of, has_tensors, reduced_dims
from ckgen.torch.fusing.tracing import Joint
from ckgen.torch.translator import forms
from ckgen.torch.translator.rules import name_of


def simplified(joint: Joint) -> Joint:
    """Equal nodes become one. Each of the function's values stays a tensor of its own."""
    values = [value for value in joint.values if isinstance(value, Node)]
    distinct = {*values, *map(base_of, values), *joint.seeds.values()}
    forward = ancestors(values)
    first: dict[str, Node] = {}
    replaced = {}
    for node in [node for node in joint.graph.nodes if node.op == "call_function"]:
        twin = first.setdefault(f"{node.target} {node.args} {node.kwargs}", node)
        twin = twin if node in forward else _before_a_round_trip(twin)
        if twin is not node and node not in distinct:
            node.replace_all_uses_with(twin)
            joint.graph.erase_node(node)
            replaced[node] = twin
    gradients = {place: replaced.get(node, node) for place, node in joint.gradients.items()}
    return without(joint._replace(gradients=gradients), ())


def _before_a_round_trip(node: Any) -> Node:
    """The gradient of a residual is its seed, though that is cast to f32 and back."""
    if name_of(node) not in forms.CASTS or name_of(node.args[0]) not in forms.CASTS:
        return node
    source = node.args[0].args[0]
    old, middle, new = (each.meta["val"] for each in (source, node.args[0], node))
    is_widened = old.is_floating_point() and middle.dtype == torch.promote_types(old.dtype, torch.float32)
    return source if is_widened and (old.dtype, old.device) == (new.dtype, new.device) else node


def without(joint: Joint, absent: Collection[int]) -> Joint:
    """A copy in which these values have no gradient. Its nodes keep their names.

    As in autograd, what follows from those gradients alone is zero, even beside an infinity.
    """
    graph = Graph()
    copies: dict[Node, Any] = {}
    zeros = _zeros(joint, absent)
    for node in (node for node in joint.graph.nodes if node.op != "output"):
        copy = copies[node] = graph.node_copy(node, copies.__getitem__)
        if node in zeros and isinstance(tensor := node.meta["val"], Tensor):
            copy.target, copy.args = torch.ops.aten.zeros.default, (list(tensor.shape),)
            copy.kwargs = {"dtype": tensor.dtype, "device": tensor.device}
    return Joint(
        graph,
        [copies[node] for node in joint.arguments],
        [copies[value] if isinstance(value, Node) else value for value in joint.values],
        joint.written,
        {place: copies[node] for place, node in joint.seeds.items() if place not in absent},
        {place: copies[node] for place, node in joint.gradients.items() if node not in zeros},
    )


def _zeros(joint: Joint, absent: Collection[int]) -> set[Node]:
    seeded = set(joint.seeds.values())
    zeros = {joint.seeds[place] for place in absent}
    forward = ancestors(joint.values)
    idle = {peak for node in forward if (peak := _idle_peak(node, forward, joint.values))}
    for node in filter(has_tensors, joint.graph.nodes):
        sources = seeded.intersection(node.all_input_nodes)
        if sources:
            seeded.add(node)
        if idle.intersection(node.all_input_nodes) and not _peak_in(node):
            (zeros if sources else idle).add(node)
        if sources and sources <= zeros:
            zeros.add(node)
    return zeros


def _idle_peak(node: Any, forward: set[Node], values: Collection[Any]) -> Node | None:
    """The maximum that only keeps this quotient, a written-out softmax, in range. Its gradient cancels."""
    if name_of(node) != "div" or node.kwargs or not all(isinstance(each, Node) for each in node.args):
        return None
    power, total = node.args
    if (name_of(power), name_of(total)) != ("exp", "sum") or not (peak := _peak_in(shift := power.args[0])):
        return None
    largest = shift.args[1]
    users = {peak: {largest}, largest: {shift}, shift: {power}, power: {total, node}, total: {node}}
    is_alone = all(each not in values and forward & each.users.keys() == own for each, own in users.items())
    keeps_dims = all(each.meta["val"].dim() == shift.meta["val"].dim() for each in (largest, total))
    return peak if is_alone and keeps_dims and reduced_dims(total) == reduced_dims(peak) else None


def _peak_in(node: Any) -> Node | None:
    """The maximum, if the node is `v - max(v)`."""
    if name_of(node) != "sub" or node.kwargs or not isinstance(largest := node.args[1], Node):
        return None
    peak: Any = largest.args[0] if largest.target is getitem and largest.args[1] == 0 else largest
    return peak if name_of(peak) in ("amax", "max") and peak.args[0] is node.args[0] else None
