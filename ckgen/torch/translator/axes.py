"""Follows which axes of a trace's tensors are the same axis, through views and broadcasting."""

from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from ckgen.errors import InputError

View = tuple[Callable[..., Tensor], tuple[int, ...]]  # a method, and its argument


class Axis:
    """It is a leaf until it is found to consist of others, outermost first."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.parts: list[Axis] | None = [] if length == 1 else None


def leaves(axes: Iterable[Axis]) -> list[Axis]:
    return [leaf for axis in axes for leaf in ([axis] if axis.parts is None else leaves(axis.parts))]


def join(left: Sequence[Axis], right: Sequence[Axis]) -> None:
    """Notes that two runs of axes count the same elements in the same order."""
    while leaves(left):
        (longer, *left), (shorter, *right) = sorted(
            map(leaves, (left, right)), key=lambda run: -run[0].length
        )
        times, remainder = divmod(longer.length, shorter.length)
        if remainder:
            raise InputError(f"it mixes an axis of {longer.length} with one of {shorter.length}")
        if longer is not shorter:
            rest = Axis(times)
            longer.parts = [shorter, rest]
            left = [rest, *left]


def broadcast(operands: Iterable[Sequence[Axis]], shape: Sequence[int]) -> list[Axis]:
    result = [Axis(length) for length in shape]
    for axes in operands:
        for own, shared in zip(reversed(axes), reversed(result), strict=False):
            if own.length == shared.length:
                join([shared], [own])
    return result


def views_between(old: Sequence[Axis], new: Sequence[Axis], expands: bool) -> list[View]:
    """They take a tensor from the old axes to the new. One that it lacks has length 1, unless it expands."""
    own = leaves(old)
    order = tuple(own.index(leaf) for leaf in leaves(new) if leaf in own)
    views: list[View] = []
    if list(order) != sorted(order):
        views += [(Tensor.reshape, lengths(own)), (Tensor.permute, order)]
    shape = lengths(new)
    if len(own) < len(leaves(new)):
        shape = tuple(leaf.length if leaf in own else 1 for leaf in leaves(new))
        if expands:
            views += [(Tensor.reshape, shape), (Tensor.expand, lengths(leaves(new)))]
            shape = lengths(new)
    return [*views, (Tensor.reshape, shape)] if views or shape != lengths(old) else []


def lengths(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple(axis.length for axis in axes)
