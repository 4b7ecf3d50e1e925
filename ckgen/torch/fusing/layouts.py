"""Gives a fused function's results PyTorch's layouts, on which a caller's `view` may depend."""

from collections.abc import Sequence

from torch import Tensor
from torch.fx import Node

from ckgen.library.elementwise import permute
from ckgen.problems.terms import MAX_RANK
from ckgen.tensors.torch_private import on_plain_tensors
from ckgen.torch.translator.axes import View
from ckgen.torch.translator.examples import in_this_call, viewed, without_memory
from ckgen.torch.translator.translation import FormulaCall, Output

_SHORTEST_RUN = 16  # elements


def should_write_layout(call: FormulaCall, output: Output) -> bool:
    """Whether the layout differs from the formula's own, and the formula writes it faster than a copy would.

    A kernel that reduces cannot transpose, but it can put long runs anywhere.
    """
    try:
        result = _example(output.node, output.as_result)
        inputs = [_example(source, views) for source, views in call.inputs if isinstance(source, Node)]
    except RuntimeError:  # An input is copied, so its layout is not known.
        return False
    lead = next((each for each in inputs if each.shape == result.shape), result)
    own, wanted = _order(lead), _order(result)
    if own == wanted or len(own) > len(wanted):
        return False
    return not call.dims or (own[:1] == wanted[:1] and result.shape[wanted[0]] >= _SHORTEST_RUN)


def _example(node: Node, views: Sequence[View]) -> Tensor:
    fake = node.meta["val"]
    with on_plain_tensors():
        return viewed(without_memory(fake, fake.stride()), in_this_call(views))


def _order(tensor: Tensor) -> list[int]:
    """The axes along which it changes, from the innermost."""
    moving = (axis for axis, length in enumerate(tensor.shape) if length > 1 and tensor.stride(axis))
    return sorted(moving, key=tensor.stride)


def laid_out(result: Tensor, strides: tuple[int, ...]) -> Tensor:
    """The result, or a copy of it, with these strides."""
    if result.stride() == strides:
        return result
    places = zip(result.shape, result.stride(), strides, strict=True)
    if all(length == 1 or own == wanted for length, own, wanted in places):
        return result
    if result.dim() > MAX_RANK:
        return result.new_empty_strided(result.shape, strides).copy_(result)
    order = sorted(range(result.dim()), key=strides.__getitem__, reverse=True)
    return permute(result, tuple(order)).movedim(tuple(range(result.dim())), order).detach()
