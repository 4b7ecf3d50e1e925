"""What a forward pass saves: its rows' values. The backward pass computes all else again.

A gradient that looks for ties reads stored values. Another kernel may round a last bit otherwise, and then no
element would equal the maximum.
"""

from operator import getitem
from typing import Any

from torch import Tensor
from torch.fx import Node

from ckgen.tensors.torch_private import tree_leaves
from ckgen.torch.fusing.nodes import ancestors, base_of, has_tensors, is_own_call, reduced_dims, whole
from ckgen.torch.fusing.tracing import Joint
from ckgen.torch.translator import forms
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.rules import name_of

_EXACT = (*forms.VIEWS, *forms.COPIES, *forms.CASTS, "abs", "neg", "relu")


def saved_nodes(joint: Joint) -> list[Node]:
    forward = ancestors(joint.values)
    backward = ancestors(joint.gradients.values()) - forward
    compared = [{*map(_exact_source, node.all_input_nodes)} for node in backward if name_of(node) == "eq"]
    # A gradient may take a reduction of its own over one of these, as that of `var` takes the mean.
    rows = {_row_of(node) for node in forward if name_of(node) in forms.REDUCTIONS}
    of_rows: dict[Node, int] = {}  # each with how many rows there are
    tied = set()
    for node in joint.graph.nodes:
        counts = [of_rows[operand] for operand in node.all_input_nodes if operand in of_rows]
        if name_of(node) in forms.REDUCTIONS and _row_of(node) in rows:
            source = _exact_source(node.args[0])
            if {node, source} in compared and source.op == "call_function":
                tied.add(
                    source
                )  # Computed again, its last bit may differ, and nothing would equal its extreme.
            else:
                of_rows[node] = _count(node)
        elif (node in forward or node.target is getitem) and counts and has_tensors(node):
            of_rows |= {node: max(counts)} if _count(node) <= max(counts) else {}
    known = tied | {
        node for node in of_rows if isinstance(node.meta["val"], Tensor) and base_of(node) is node
    }
    known |= {node for node in forward if node.target is getitem and is_own_call(whole(node))}
    read = ancestors(joint.gradients.values(), known.__contains__)
    return [node for node in joint.graph.nodes if node in known and node in read]


def _count(node: Node) -> int:
    return hint(tree_leaves(node.meta["val"])[0].numel())


def _row_of(reduction: Node) -> object:
    return reduction.args[0], reduced_dims(reduction)


def _exact_source(node: Any) -> Node:
    """This node, or else the last one before it whose arithmetic can be rounded in several ways."""
    is_exact = name_of(node) in _EXACT or (node.target is getitem and base_of(node) is not node)
    return _exact_source(node.args[0]) if is_exact else node
