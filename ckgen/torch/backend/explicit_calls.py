"""Under any Inductor, `torch.ops.ckgen.call` becomes a direct launch on Inductor's own buffers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from ckgen.calls.sites import Scalars, Site
from ckgen.errors import InputError
from ckgen.launch.hazards import is_same_view
from ckgen.operators.operand import Operand
from ckgen.tensors.specs import TensorSpec
from ckgen.torch.backend import inductor
from ckgen.torch.backend.in_place import destination
from ckgen.torch.backend.inductor import Buffer
from ckgen.torch.sites import read_site, results_in_graph
from ckgen.torch.translator.axes import hint


def teach_inductor() -> None:
    inductor.key_caches_by_ckgen()
    inductor.lower_with(torch.ops.ckgen.call.default, _lowered)


def _lowered(tensors: Sequence[Buffer], text: str, scalars: Scalars) -> list[Buffer]:
    call: Any = inductor.current_node()
    site = read_site(text)
    nodes = dict(zip(site.given, call.args[0], strict=True))
    buffers = dict(zip(site.given, tensors, strict=True))
    results = []
    for place, (operand, fake) in enumerate(zip(results_in_graph(site), call.meta["val"], strict=True)):
        items = [item for item in call.users if item.args[1] == place]
        target = destination(call, items, _replaceable(site, nodes, operand))
        if operand.name in nodes:  # The kernel reads its old value.
            is_in_place = target is nodes[operand.name]
            results.append(
                inductor.buffer_of(target) if is_in_place else inductor.copied(buffers[operand.name], fake)
            )
        else:
            results.append(inductor.buffer_of(target) if target else inductor.allocated(fake, fake.stride()))
        buffers[operand.name] = results[-1]
    operands = [buffers[operand.name] for operand in (*site.inputs, *site.outputs)]
    inductor.LaunchNode(text, ([()] * len(operands), tuple(scalars)), operands, results)
    return results


def _replaceable(site: Site, nodes: dict[str, Node], result: Operand) -> list[Node]:
    """The operands that a result may be written over: its own old value, or else as in an eager call."""
    once = {name: node for name, node in nodes.items() if [*nodes.values()].count(node) == 1}
    if result.name in nodes:
        return [once[result.name]] if result.name in once else []
    found = []
    for operand in (
        each for each in site.inputs if each.name in once and each.spans == result.spans == "all"
    ):
        out = [_spec(nodes[operand.name]) if each == result else None for each in site.outputs]
        try:
            problem = site.problem({name: _spec(node) for name, node in nodes.items()}, out)
        except InputError:  # The result has another shape or type.
            continue
        is_read_again = problem.summed_axes or any(
            each.spans == "weights" or each.is_summed for each in site.outputs
        )
        found += [nodes[operand.name]] if is_same_view(problem, result, operand) and not is_read_again else []
    return found


def _spec(node: Node) -> TensorSpec:
    tensor = node.meta["val"]
    return TensorSpec([*map(hint, tensor.shape)], tensor.dtype, [*map(hint, tensor.stride())])
