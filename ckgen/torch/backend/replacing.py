"""Puts a node for each call of a formula in the place of the regions that were taken."""

from collections.abc import Sequence
from operator import getitem
from typing import Any

from torch.fx import Graph, Node

from ckgen.torch.backend import inductor
from ckgen.torch.backend.in_place import destination
from ckgen.torch.backend.inductor import Buffer
from ckgen.torch.backend.layouts import Layouts
from ckgen.torch.backend.offers import Offer, recipe_of
from ckgen.torch.fusing.nodes import whole
from ckgen.torch.sites import text_of
from ckgen.torch.translator.translation import FormulaCall


def replace(graph: Graph, offers: Sequence[Offer], layouts: Layouts) -> None:
    """Inductor sorts the graph after this, which moves a node behind any operand that comes later."""
    launches = [_Launch(graph, call, layouts) for offer in offers for call in offer.calls]
    for launch in launches:
        launch.take_over()
    replaced = {node for offer in offers for node in offer.nodes}
    for node in reversed(graph.nodes):
        if not node.users and whole(node) in replaced:
            graph.erase_node(node)


def _ancestors(node: Node) -> set[Node]:
    """It follows numbers too, since one may have been read from a tensor."""
    found, waiting = {node}, [node]
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return found


class _Launch:
    """A node whose results are a call's outputs. An output is among them once for each of its users."""

    def __init__(self, graph: Graph, call: FormulaCall, layouts: Layouts) -> None:
        self.call = call
        self.layouts = layouts
        self.items: list[list[Node]] = [[] for _ in call.outputs]  # the nodes that stand for each output
        self.sources = [source for source, _ in call.inputs if isinstance(source, Node)]

        def ckgen_region(*buffers: Buffer) -> list[Buffer]:
            return self._lowered(buffers)

        with graph.inserting_before(min(user for each in call.outputs for user in each.node.users)):
            self.node = graph.call_function(inductor.as_lowering(ckgen_region), tuple(self.sources))
        self.node.meta["val"] = []

    def take_over(self) -> None:
        """Each user gets a node of its own, since some make Inductor copy it to its fake strides.

        A user that the call itself waits for keeps the node that it has.
        """
        earlier = _ancestors(self.node)
        for place, output in enumerate(self.call.outputs):
            node, fake = output.node, output.node.meta["val"]
            for user in [user for user in node.users if user not in earlier]:
                own = fake
                if node in self.layouts.turned and self.layouts.takes_any_strides(user, node):
                    own = fake.new_empty_strided(fake.shape, self.layouts.dense_strides(node))
                user.replace_input_with(node, self._item(place, own))

    def _item(self, place: int, fake: Any) -> Node:
        fakes = self.node.meta["val"]
        with self.node.graph.inserting_after(self.node):
            item = self.node.graph.call_function(getitem, (self.node, len(fakes)))
        item.meta.update(self.call.outputs[place].node.meta, val=fake)
        fakes.append(fake)
        self.items[place].append(item)
        return item

    def _lowered(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        call, given = self.call, dict(zip(self.sources, buffers, strict=True))
        device = call.outputs[0].node.meta["val"].device
        inputs = [
            self._laid_out(source, given[source])
            if isinstance(source, Node)
            else inductor.counting(source, device)
            for source, _ in call.inputs
        ]
        outputs: list[Buffer] = []
        results: dict[Any, Buffer] = {}
        for output, items in zip(call.outputs, self.items, strict=True):
            if target := destination(self.node, items, output.may_replace):
                outputs.append(inductor.buffer_of(target))
            else:
                outputs.append(
                    inductor.allocated(output.node.meta["val"], self.layouts.dense_strides(output.node))
                )
            results |= {item.args[1]: outputs[-1] for item in items}
            inductor.keep_layouts(items)
        inductor.LaunchNode(text_of(call.site), recipe_of(call), [*inputs, *outputs], outputs)
        return [results[place] for place in range(len(results))]

    def _laid_out(self, source: Node, buffer: Buffer) -> Buffer:
        if source.op != "call_function":
            return buffer
        return inductor.in_order(buffer, self.layouts.dense_strides(source))
