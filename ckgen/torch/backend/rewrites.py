"""Spells some of PyTorch's work in other ways, so that regions can take it or read less."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node, Proxy
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.proxy import GraphAppendingTracer

from ckgen.tensors.torch_private import FakeTensor
from ckgen.torch.backend.nodes import CONVOLUTION, count_of, is_reduced
from ckgen.torch.fusing.nodes import ancestors
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.rules import RULES, name_of

_MOST_REPEATS = 8  # Up to here, PyTorch's own arithmetic in f32 finds the same source for each pixel.


def repeat_for_upsampling(node: Node) -> None:
    """In Dynamo's graph, nearest upsampling by whole factors becomes views, whose gradient is a sum."""
    if node.target is not F.interpolate:
        return
    given = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs).arguments
    if given.get("mode", "nearest") not in ("nearest", "nearest-exact"):
        return
    old, new = given["input"].meta["example_value"], node.meta["example_value"]
    factors = _whole_factors(old, new, given.get("scale_factor"))
    if factors is None or type(old) is not FakeTensor:
        return
    with node.graph.inserting_before(node):
        x: Any = Proxy(given["input"], GraphAppendingTracer(node.graph)).to(new.dtype)
        for axis, factor in enumerate(factors, 2):
            x = x.repeat_interleave(factor, axis)
        is_channels_last = new.dim() > 3 and hint(new.stride(1)) < hint(new.stride(-1))
        formats = {4: torch.channels_last, 5: torch.channels_last_3d}
        x = x.contiguous(memory_format=formats[new.dim()]) if is_channels_last else x.contiguous()
    x.node.meta.update(node.meta)
    node.replace_all_uses_with(x.node)
    node.graph.erase_node(node)


def _whole_factors(old: Tensor, new: Tensor, scales: Any) -> list[int] | None:
    lengths = list(zip(old.shape[2:], new.shape[2:], strict=True))
    if not all(hint(length) for pair in lengths for length in pair):
        return None
    factors = [hint(after) // hint(before) for before, after in lengths]
    if scales is None:
        pairs = zip(lengths, factors, strict=True)
        are_whole = all(statically_known_true(before * factor == after) for (before, after), factor in pairs)
    else:
        are_whole = factors == (list(scales) if isinstance(scales, list | tuple) else [scales] * len(factors))
    return factors if are_whole and 0 < min(factors) <= max(factors) <= _MOST_REPEATS else None


def add_bias_apart(node: Node) -> None:
    """On a GPU, Inductor adds a convolution's bias in a kernel of its own, which its graph does not show."""
    if node.target is not CONVOLUTION or not isinstance(bias := node.args[2], Node):
        return
    result, graph = node.meta["val"], node.graph
    shape = [-1] + [1] * len(node.args[3])  # type: ignore[arg-type]
    with graph.inserting_before(node.next), result.fake_mode:
        spread = graph.call_function(torch.ops.aten.reshape.default, (bias, shape))
        spread.meta["val"] = bias.meta["val"].reshape(shape)
        total = graph.call_function(torch.ops.aten.add.Tensor, (node, spread))
        total.meta.update(node.meta)
        node.meta["val"] = result.new_empty_strided(result.shape, result.stride())
    node.replace_all_uses_with(total, lambda user: user is not total)
    node.update_arg(2, None)


def mask_from_the_norm(node: Node) -> None:
    """In the joint graph, the gradient of a ReLU after a norm tests the ReLU's operand, and not its result.

    The norm's gradient reads its input anyway. The operand can be computed from that, which spares a read.
    """
    if node.target is not torch.ops.aten.le.Scalar or node.args[1] != 0:
        return
    relu: Any = node.args[0]
    while name_of(relu) in ("alias", "detach"):
        relu = relu.args[0]
    if name_of(relu) == "relu":
        needed = ancestors([relu], lambda each: is_reduced(each) or name_of(each) not in RULES)
        large = [
            each for each in needed if name_of(each) not in RULES and 2 * count_of(each) > count_of(relu)
        ]
        if len(large) == 1 and any(map(is_reduced, needed)):
            node.update_arg(0, relu.args[0])
