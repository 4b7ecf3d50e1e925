"""Questions about the nodes of Inductor's graphs."""

from collections.abc import Iterator
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ckgen.tensors.torch_private import tree_leaves
from ckgen.torch.backend import inductor
from ckgen.torch.fusing.nodes import has_tensors, is_view, whole
from ckgen.torch.translator import forms
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.rules import RULES, name_of

CONVOLUTION = torch.ops.aten.convolution.default
CONVOLUTION_BACKWARD = torch.ops.aten.convolution_backward.default


def tensors_of(node: Node) -> list[Tensor]:
    return [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, Tensor)]


def count_of(node: Node) -> int:
    """The elements of its first result, in the call that is being compiled. An unknown number counts as 0."""
    return next((hint(tensor.numel()) or 0 for tensor in tensors_of(node)), 0)


def bytes_of(node: Node) -> int:
    return sum((hint(tensor.numel()) or 0) * tensor.itemsize for tensor in tensors_of(node))


def is_reduced(node: Node) -> bool:
    """Whether it is one result of a reduction."""
    return name_of(whole(node)) in forms.REDUCTIONS and isinstance(node.meta.get("val"), Tensor)


def is_library_call(node: Node) -> bool:
    """Whether its operands and results are in memory, whoever runs the nodes around it."""
    node = whole(node)
    if node.op != "call_function" or inductor.writes_in_place(node):
        return True
    return name_of(node) not in RULES and inductor.is_library_call(node)


def written_for(node: Any) -> Node:
    """What to store for a node: its base, or an image that can be laid out for a convolution."""
    if name_of(node) in forms.RESHAPES and any(
        user.target in (CONVOLUTION, CONVOLUTION_BACKWARD) for user in node.users
    ):
        parent = node.args[0]
        if name_of(parent) in RULES and not is_view(parent) and len(parent.users) == 1:
            return node
    return written_for(node.args[0]) if is_view(node) else node


def readers_of(node: Node) -> Iterator[Node]:
    """Its users, with those of its views in the place of each view."""
    for user in filter(has_tensors, node.users):
        is_alias = is_view(user) or user.target is getitem or getattr(user.target, "is_view", False)
        yield from readers_of(user) if is_alias else [user]
