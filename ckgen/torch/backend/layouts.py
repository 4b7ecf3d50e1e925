"""How each stored tensor will lie in memory, which Inductor decides only after the pass.

A tensor has the strides of its fake one, or else it is turned channels-last for the sake of convolutions.
A wrong guess costs a copy, and never a wrong result.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from ckgen.torch.backend import inductor
from ckgen.torch.backend.nodes import (
    CONVOLUTION,
    CONVOLUTION_BACKWARD,
    is_library_call,
    readers_of,
    written_for,
)
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.examples import without_memory

_CHANNELS_LAST = (0, 2, 3, 1)


class Layouts:
    def __init__(self, graph: Graph) -> None:
        self._turns_convolutions = inductor.turns_convolutions(graph)
        self.visible = inductor.visible_outputs(graph)
        self.turned: set[Node] = set()
        for node in graph.nodes:
            if _is_image(node) and not _is_channels_last(node) and self._turns(node):
                self.turned.add(node)

    def _turns(self, node: Node) -> bool:
        if node.target is CONVOLUTION:
            return self._turns_convolutions
        if is_library_call(node) or written_for(node) is not node or node in self.visible:
            return False
        if any(self._wants_channels_last(user, node) for user in node.users):
            return True
        if any(is_library_call(reader) and reader.op != "output" for reader in readers_of(node)):
            return False
        shape = _hints(node.meta["val"].shape)
        alike = (
            each
            for each in node.all_input_nodes
            if _is_image(each) and _hints(each.meta["val"].shape) == shape
        )
        return any(each in self.turned or _is_channels_last(each) for each in alike)

    def _wants_channels_last(self, user: Node, node: Node) -> bool:
        if user.target is CONVOLUTION:
            return self._turns_convolutions or _is_channels_last(user)
        return _is_gradient_of_channels_last(user, node)

    def takes_any_strides(self, user: Node, node: Node) -> bool:
        """Whether a user may be told that a node is turned, which must change no later fake tensor."""
        is_saved = user.op == "output" and not has_free_symbols(node.meta["val"])
        return is_saved or _is_gradient_of_channels_last(user, node)

    def is_saved_awry(self, node: Node) -> bool:
        """Whether Inductor would transpose it to save it, since it takes any axis 1 for the channels."""
        is_saved = node not in self.visible and any(user.op == "output" for user in node.users)
        is_other = _is_image(node) and not _is_channels_last(node) and node not in self.turned
        return self._turns_convolutions and is_saved and is_other

    def dense_strides(self, node: Node) -> list[Any]:
        """The strides with which a kernel writes the node. They may be symbols."""
        tensor = node.meta["val"]
        order = _CHANNELS_LAST if node in self.turned else _order_of(tensor)
        strides, step = [0] * len(order), 1
        for axis in reversed(order):
            strides[axis], step = step, step * tensor.shape[axis]
        return strides

    def example(self, node: Node, is_written: bool = False) -> Tensor:
        """A tensor with no memory that lies as the node will, in the call that is being compiled."""
        tensor = node.meta["val"]
        strides = self.dense_strides(node) if is_written or node in self.turned else tensor.stride()
        return without_memory(tensor, strides)


def _hints(lengths: Sequence[Any]) -> list[int]:
    return [*map(hint, lengths)]


def _is_image(node: Node) -> bool:
    tensor = node.meta.get("val")
    return (
        isinstance(tensor, Tensor)
        and tensor.dim() == 4
        and None not in _hints((*tensor.shape, *tensor.stride()))
    )


def _order_of(tensor: Tensor) -> list[int]:
    """Its axes, from the outermost."""
    return sorted(range(tensor.dim()), key=lambda axis: -hint(tensor.stride(axis)))


def _is_channels_last(node: Node) -> bool:
    return _is_image(node) and _has_channels_last(node.meta["val"])


def _has_channels_last(image: Tensor) -> bool:
    long = [axis for axis in _order_of(image) if hint(image.shape[axis]) > 1]
    return long == sorted(long, key=_CHANNELS_LAST.index)


def _is_gradient_of_channels_last(user: Any, node: Node) -> bool:
    """Whether the node is the seed of a convolution's gradient that is channels-last whatever its seed is."""
    if user.target is not CONVOLUTION_BACKWARD or user.args[0] is not node:
        return False
    x, weight = (each.meta["val"] for each in user.args[1:3])
    return _has_channels_last(x) or (_has_channels_last(weight) and max(_hints(weight.shape[2:])) > 1)
