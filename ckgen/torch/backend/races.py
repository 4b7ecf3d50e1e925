"""Times a region both ways: on Inductor's own kernels, and on ckgen's."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from ckgen.torch.backend import inductor
from ckgen.torch.backend.kernels import SiteLauncher
from ckgen.torch.backend.offers import Offer, recipe_of
from ckgen.torch.fusing.nodes import has_tensors
from ckgen.torch.sites import text_of
from ckgen.torch.translator.examples import in_this_call
from ckgen.torch.translator.translation import FormulaCall

_results: dict[object, tuple[float, float]] = {}


def race(offer: Offer) -> tuple[float, float]:
    """The microseconds of ckgen and of Inductor. A model repeats its layers, and each kind is timed once."""
    key = offer.device, *((problem.operator, *problem.tensors.values()) for problem in offer.problems)
    if key not in _results:
        with inductor.outside_the_compilation():
            _results[key] = _ours(offer), _theirs(offer)
    return _results[key]


def _filled(example: Tensor, device: torch.device) -> Tensor:
    """Its values come from a generator of its own, so that the user's random numbers stay as they were."""
    count = example.untyped_storage().nbytes() // example.itemsize
    values = torch.rand(count, device=device, generator=torch.Generator(device))
    return values.to(example.dtype).as_strided(example.shape, example.stride())


def _ours(offer: Offer) -> float:
    def time_of(call: FormulaCall) -> float:
        kernel = SiteLauncher(text_of(call.site), lambda: in_this_call(recipe_of(call)))
        buffers = [_filled(example, offer.device) for example in offer.examples(call)]
        return inductor.microseconds(lambda: kernel.run((), *buffers), offer.device)

    return sum(map(time_of, offer.calls))


def _theirs(offer: Offer) -> float:
    graph = Graph()
    operands = {each for node in offer.nodes for each in node.all_input_nodes if has_tensors(each)}
    given = sorted(operands.difference(offer.nodes))
    copies: dict[Node, Any] = {node: graph.placeholder(node.name) for node in given}
    inputs = [_filled(offer.layouts.example(node), offer.device) for node in given]

    def copy_of(node: Node) -> Any:
        return copies[node] if has_tensors(node) else in_this_call(node.meta["val"])

    for node in offer.nodes:
        copies[node] = graph.call_function(node.target, *torch.fx.map_arg((node.args, node.kwargs), copy_of))
    for node in offer.layouts.turned.intersection(offer.outputs):
        copies[node] = graph.call_method(
            "contiguous", (copies[node],), {"memory_format": torch.channels_last}
        )
    graph.output([copies[node] for node in offer.outputs])
    compiled = inductor.compiled_alone(GraphModule({}, graph), inputs)
    return inductor.microseconds(lambda: compiled(*inputs), offer.device)
