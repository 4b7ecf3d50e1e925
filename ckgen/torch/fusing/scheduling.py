"""Cuts a graph into regions that the translator takes whole. Most graphs are one region."""

from collections.abc import Collection, Iterator, Sequence
from operator import getitem
from typing import Any

from torch.fx import Node

from ckgen.torch.fusing.nodes import ancestors, base_of, has_tensors, is_own_call, is_view, whole
from ckgen.torch.fusing.refusals import Untranslatable
from ckgen.torch.translator import forms
from ckgen.torch.translator.rules import name_of
from ckgen.torch.translator.translation import FormulaCall, Refusal, translate

# These only move or make values. PyTorch runs them where no formula can. In a gradient, it may run anything.
_MOVES = (*forms.VIEWS, *forms.COPIES, *forms.CASTS, *forms.FILLS)
_MOVES += ("cat", "arange", "repeat", "slice_scatter", "select_scatter")
# A formula could not raise PyTorch's error for a wrong index.
_MOVES += ("embedding", "index", "index_select", "gather", "index_put", "index_copy", "scatter")


def regions_of(
    nodes: Sequence[Node], inputs: Collection[Node], outputs: Sequence[Any], is_gradient: bool
) -> Iterator[list[FormulaCall]]:
    """The calls of each region in turn. Any node that they or the outputs then lack is for PyTorch to run."""
    known = {*inputs, *(node for node in nodes if node.op != "call_function" or not has_tensors(node))}
    later: set[Node] = set()  # These wait for the next region.
    while True:
        needed = ancestors(outputs, known.__contains__) - known
        pending = [node for node in nodes if node in needed]
        for node in pending:
            if later.intersection(node.all_input_nodes):
                later.add(node)
        read = [*outputs, *(operand for node in later for operand in node.all_input_nodes)]
        wanted = {_written_for(node, is_gradient) for node in read if node in needed}
        results = [node for node in pending if node in wanted and node not in later]
        region = ancestors(results, known.__contains__)
        try:
            yield translate([node for node in pending if node in region], results, is_gradient)
        except Refusal as refusal:
            node = whole(refusal.node)
            by_pytorch = _for_pytorch(node, pending, is_gradient)
            known.update(by_pytorch)
            later.update(() if by_pytorch else [node])
            continue
        if not later:
            return
        known.update(results)
        later.clear()


def _written_for(node: Node, is_gradient: bool) -> Node:
    """A view is taken of its base. A gradient's sum gets its last shape at once, to spare the host."""
    base = base_of(node)
    is_reshaped = name_of(node) in forms.RESHAPES and [*base.users] == [node]
    return node if is_gradient and is_reshaped and name_of(base) == "sum" else base


def _for_pytorch(node: Node, pending: Sequence[Node], is_gradient: bool) -> Collection[Node]:
    """What PyTorch must run before a refused node can go on. With nothing, that node waits for the others."""
    items = [user for user in pending if user.target is getitem and whole(user) is node]
    is_refused_alone = node is pending[0]
    try:
        translate([node, *items], items or [node], is_gradient)
    except Refusal as refusal:
        if not is_gradient and name_of(node) not in _MOVES and not is_own_call(node):
            raise Untranslatable.at(node, refusal.reason) from None
        is_refused_alone = True
    waiting = set(pending)
    earlier = ancestors(node.all_input_nodes, lambda each: each not in waiting) & waiting
    if not all(map(is_view, earlier)):
        return ()
    return earlier or ([node, *items] if is_refused_alone else ())
