"""Questions about the nodes of a graph of ATen operators."""

from collections.abc import Callable, Iterable
from operator import getitem
from typing import Any

import torch
from torch.fx import Node

from ckgen.tensors.torch_private import tree_leaves
from ckgen.torch.translator import forms
from ckgen.torch.translator.rules import name_of, seen_of


def has_tensors(node: Node) -> bool:
    return not isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def ancestors(nodes: Iterable[Any], is_known: Callable[[Node], bool] = lambda node: False) -> set[Node]:
    """These nodes and all that they need, up to the known ones. A number needs nothing but its symbols."""
    found: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Node) and node not in found:
            found.add(node)
            waiting += node.all_input_nodes if not is_known(node) and has_tensors(node) else ()
    return found


def whole(node: Any) -> Node:
    """The node that this one is an item of, or else itself."""
    return node.args[0] if node.target is getitem else node


def is_own_call(node: Node) -> bool:
    return node.target is torch.ops.ckgen.call.default


def is_view(node: Node) -> bool:
    return name_of(whole(node)) in forms.VIEWS


def base_of(node: Any) -> Node:
    """The node that this one is a view of, or else itself."""
    return base_of(node.args[0]) if is_view(node) else node


def reduced_dims(node: Node) -> frozenset[int]:
    arguments = seen_of(node).arguments
    rank = max(1, arguments["self"].dim())
    dims = frozenset(dim % rank for dim in tree_leaves(arguments.get("dim")) if dim is not None)
    return dims or frozenset(range(rank))
