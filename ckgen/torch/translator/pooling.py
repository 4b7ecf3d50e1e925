"""In Dynamo's graph, PyTorch's pooling becomes a call of ckgen's, whose gradient is a gather.

Later is too late: Inductor's forward and backward graphs have already chosen what to save, in a form that
differs between releases.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from ckgen.calls.sites import site_of
from ckgen.operators.table import bind
from ckgen.tensors.torch_private import FakeTensor, tree_leaves
from ckgen.torch.functional import image_layout
from ckgen.torch.sites import text_of

Arguments = dict[str, Any]
_FIRST = ("input", "kernel_size", "stride", "padding")
_PARAMETERS = {
    "max": (*_FIRST, "dilation", "ceil_mode", "return_indices"),
    "mean": (*_FIRST, "ceil_mode", "count_include_pad", "divisor_override"),
}
_RENAMED = {"input": "x", "kernel_size": "window", "count_include_pad": "count_padding"}
_POOLS = {
    getattr(F, f"{theirs}_pool{rank}d"): (name, rank)
    for name, theirs in (("max", "max"), ("mean", "avg"))
    for rank in (1, 2, 3)
}


def pooling_of(node: Node) -> Arguments | None:
    """The arguments of `ckgen.pool` that give a node's result, if there are any."""
    if node.op != "call_function" or node.target not in _POOLS:
        return None
    name, rank = _POOLS[node.target]
    given = dict(zip(_PARAMETERS[name], node.args, strict=False)) | node.kwargs
    if given.pop("return_indices", False) or given.pop("divisor_override", None):
        return None
    arguments: Arguments = {_RENAMED.get(key, key): value for key, value in given.items()}
    x = arguments["x"].meta["example_value"]
    is_plain = type(x) is FakeTensor and x.is_floating_point() and x.dim() == rank + 2
    if not is_plain or sum(isinstance(each, Node) for each in tree_leaves(arguments)) > 1:
        return None
    return arguments | {"name": name, "stride": arguments.get("stride") or None}


def replace_pooling(node: Node, arguments: Arguments) -> None:
    result = node.meta["example_value"]
    bound = bind("pool", (), arguments | {"x": None})
    site = site_of(bound.operator, bound.arguments, ("x",))
    text = text_of(site.for_training if result.requires_grad else site)
    with node.graph.inserting_before(node):
        tracer = GraphAppendingTracer(node.graph)
        x = Proxy(arguments["x"], tracer).to(result.dtype).contiguous(memory_format=image_layout(result))
        y = tracer.create_proxy("call_function", torch.ops.ckgen.call.default, ([x], text, []), {})[0]
    y.node.meta.update(node.meta)
    node.replace_all_uses_with(y.node)
    node.graph.erase_node(node)
