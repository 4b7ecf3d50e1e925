"""Lets a kernel write a result straight into the graph's input that it would be copied to."""

from collections.abc import Collection

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ckgen.torch.backend.nodes import readers_of


def destination(call: Node, items: Collection[Node], may_replace: Collection[object]) -> Node | None:
    """The input that a result is copied to, unless its old value is still needed.

    `items` are the nodes that stand for that result of the call. It may be written over those of the call's
    operands that are in `may_replace`.
    """
    readers = [reader for item in items for reader in readers_of(item)]
    copies = [
        each for each in readers if each.target is torch.ops.aten.copy_.default and each.args[1] in items
    ]
    if len(copies) != 1 or any(reader.op == "output" for reader in readers):
        return None
    target, result = copies[0].args[:2]
    if not (isinstance(target, Node) and isinstance(result, Node) and target.op == "placeholder"):
        return None
    old, new = target.meta["val"], result.meta["val"]
    if (old.dtype, old.device) != (new.dtype, new.device) or not statically_known_true(
        sym_eq(old.shape, new.shape)
    ):
        return None
    others = [*readers_of(target)]
    others.remove(copies[0])
    if target in may_replace and call in target.users:
        others.remove(call)
    return target if all(reader < call for reader in others) else None
