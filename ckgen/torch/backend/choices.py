"""Which regions ckgen takes, and why."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ckgen.calls.registries import is_any_in_use
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance
from ckgen.torch.backend import inductor
from ckgen.torch.backend.estimates import cost_of_storing, inductors_time, least_time
from ckgen.torch.backend.layouts import Layouts
from ckgen.torch.backend.nodes import count_of, is_reduced, tensors_of
from ckgen.torch.backend.offers import Offer
from ckgen.torch.backend.partition import Found
from ckgen.torch.backend.races import race
from ckgen.torch.functional import image_layout
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.rules import name_of

TAKES = ("faster", "timed", "all")
_MARGIN = 1.05  # by which an estimate must favour ckgen
_LEAST_TIMED = 1 << 20  # elements, in a region with no reduction
_LEAST_POOLED = 1 << 20  # elements of the result
_LEFT_ALONE = ("cpp_wrapper", "fx_wrapper", "emulate_precision_casts")  # under these options of Inductor's
_EXTREMES = ("amax", "amin", "aminmax", "max", "min", "linalg_vector_norm")


def wants_pooling(takes: str, config: Mapping[str, Any], node: Node, name: str) -> bool:
    """Inductor is slow only at the gradient of a maximum. It may turn an image that is not channels-last."""
    has_tangents = any("dual" in str(each.target) for each in node.graph.nodes)
    if has_tangents or is_any_in_use() or any(inductor.setting(option, config) for option in _LEFT_ALONE):
        return False
    y = node.meta["example_value"]
    is_large = (hint(y.numel()) or 0) >= _LEAST_POOLED
    is_slow = name == "max" and y.requires_grad and image_layout(y) != torch.contiguous_format
    return takes == "all" or (is_large and is_slow)


def objection_to_graph(graph: Graph) -> str | None:
    for option in _LEFT_ALONE:
        if inductor.setting(option, {}):
            return f"Inductor's option {option} is set"
    calls = [node for node in graph.nodes if node.op == "call_function"]
    if any("stream" in node.meta.get("custom", {}) for node in calls):
        return "the graph uses several streams"
    writes = [*map(inductor.writes_in_place, filter(tensors_of, calls))]
    return None if writes == sorted(writes) else "the graph writes in place before its end"


class Chooser:
    def __init__(self, takes: str, devices: Collection[str], is_inference: bool) -> None:
        self.takes = takes
        self.devices = devices
        self.is_inference = is_inference
        self.offers: list[Offer] = []  # those that it has taken
        self.instances: list[Instance] = []  # what they need compiled
        self._written: set[Node] = set()  # their outputs

    def objection(self, nodes: Sequence[Node]) -> str | None:
        """A reason to leave some nodes that shows without translating them."""
        device = tensors_of(nodes[-1])[0].device.type
        if device not in self.devices:
            return f"its tensors are on the {device}, and ckgen takes only regions on a GPU"
        if not self.is_inference and any(map(_is_about_ties, nodes)):
            return "a gradient looks for ties in it, so both passes must round alike"
        is_small = self.takes == "faster" or max(map(count_of, nodes)) < _LEAST_TIMED
        if self.takes != "all" and is_small and not any(map(is_reduced, nodes)):
            return "it has no reduction, so Inductor's one kernel is as fast"
        return None

    def consider(self, found: Found, layouts: Layouts) -> tuple[bool, str]:
        """Whether it takes a translated region, and why."""
        try:
            offer = Offer(found, layouts)
            is_taken, reason = self._verdict(offer)
            self.instances += offer.instances() if is_taken else ()
        except CkgenError as error:
            return False, str(error)
        if is_taken:
            self.offers.append(offer)
            self._written.update(offer.outputs)
        return is_taken, reason

    def _verdict(self, offer: Offer) -> tuple[bool, str]:
        if self.takes == "all":
            return True, 'ckgen_takes is "all"'
        if self.takes == "timed":
            ours, theirs = race(offer)
            ours += cost_of_storing(offer, self._written)
            return ours < theirs, f"ckgen took {ours:.1f} us, and Inductor {theirs:.1f} us"
        theirs, storing = inductors_time(offer), cost_of_storing(offer, self._written)
        least = least_time(offer) + storing
        if least * _MARGIN > theirs:
            return False, f"ckgen would take at least {least:.1f} us, and Inductor about {theirs:.1f} us"
        ours = offer.estimate + storing
        return ours * _MARGIN < theirs, f"ckgen would take about {ours:.1f} us, and Inductor {theirs:.1f} us"


def _is_about_ties(node: Node) -> bool:
    """The gradient of an extreme computes its operand again, and looks for the elements that equal it."""
    if name_of(node) == "eq":
        reals = [
            tensor
            for each in node.all_input_nodes
            for tensor in tensors_of(each)
            if tensor.is_floating_point()
        ]
        return len(reals) == 2
    origin = getattr(node.meta.get("original_aten"), "overloadpacket", None)
    is_extreme = name_of(node) in _EXTREMES and isinstance(node.meta["val"], torch.Tensor)
    return is_extreme and getattr(origin, "__name__", name_of(node)) in _EXTREMES
