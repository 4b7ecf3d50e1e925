"""Follows which axes of a graph's tensors are the same axis, through views and broadcasting.

A length may be a symbol. Testing one adds a guard, so a choice that any length allows goes by `hint`.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

from ckgen.errors import InputError

Length = Any  # an int or a SymInt
View = tuple[str, tuple[Any, ...]]  # "reshape", "permute", "expand" or "slice", and its arguments


class Axis:
    """It is a leaf until it is found to consist of others, outermost first."""

    def __init__(self, length: Length) -> None:
        self.length = length
        self.parts: list[Axis] | None = [] if length == 1 else None


def hint(length: Length) -> int:
    """What a length is in the call that is being traced."""
    return length if isinstance(length, int) else length.node.hint


def leaves(axes: Iterable[Axis]) -> list[Axis]:
    return [leaf for axis in axes for leaf in ([axis] if axis.parts is None else leaves(axis.parts))]


def lengths(axes: Iterable[Axis]) -> tuple[Length, ...]:
    return tuple(axis.length for axis in axes)


def size(axes: Iterable[Axis]) -> Length:
    return prod(lengths(axes))


def merged(axes: Sequence[Axis]) -> Axis:
    whole = Axis(size(axes))
    whole.parts = list(axes)
    return whole


def join(left: Sequence[Axis], right: Sequence[Axis]) -> None:
    """Notes that two runs of axes count the same elements in the same order."""
    while leaves(left) and leaves(right):
        runs = sorted(map(leaves, (left, right)), key=lambda run: -hint(run[0].length))
        (longer, *left), (shorter, *right) = runs
        times, remainder = divmod(hint(longer.length), hint(shorter.length))
        rest = Axis(1 if times == 1 else longer.length // shorter.length)
        if remainder or rest.length * shorter.length != longer.length:
            raise InputError(f"it mixes an axis of {hint(longer.length)} with one of {hint(shorter.length)}")
        if longer is not shorter:
            longer.parts = [shorter, rest]
            left = [rest, *left]


def broadcast(operands: Iterable[Sequence[Axis]], shape: Sequence[Length]) -> tuple[Axis, ...]:
    found: dict[int, Axis] = {}
    for axes in operands:
        for place, own in enumerate(axes, len(shape) - len(axes)):
            if leaves([own]):
                join([found.setdefault(place, own)], [own])
    return tuple(found.get(place) or Axis(length) for place, length in enumerate(shape))


def views_between(old: Sequence[Axis], new: Sequence[Axis]) -> list[View]:
    """They take a tensor from the old axes to new ones, which have the same leaves."""
    if [leaves([axis]) for axis in old] == [leaves([axis]) for axis in new]:
        return []
    own = leaves(old)
    order = [own.index(leaf) for leaf in leaves(new)]
    if order == sorted(order):
        return [("reshape", (lengths(new),))]
    moved = [own[place] for place in order]
    return [*views_between(old, own), ("permute", (order,)), *views_between(moved, new)]
