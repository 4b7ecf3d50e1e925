"""The index space that an operator iterates over, and how each tensor lies in it."""

import operator
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ckgen.errors import InputError
from ckgen.language.formula.windows import Slide
from ckgen.operators.addressing import USUAL_ENTRIES
from ckgen.operators.operand import Operand
from ckgen.tensors.specs import TensorSpec

Placement = tuple[tuple[int, ...], ...]  # for each axis of a tensor, the axes of the space that it covers


def integer(name: str, value: Any) -> int:
    if not isinstance(value, bool):
        with suppress(TypeError):
            return operator.index(value)
    raise InputError(f"{name} must be an integer; it is {value!r:.80}")


def axis_of(name: str, axis: Any, x: TensorSpec) -> int:
    rank = len(x.shape)
    if not -rank <= integer(name, axis) < rank:
        raise InputError(f"{name} names axis {axis}, but the tensor has {rank} axes")
    return int(axis) % rank


def order_of(name: str, axes: Any, x: TensorSpec) -> list[int]:
    """An int or a sequence of them, in the order given."""
    axes = axes.tolist() if isinstance(axes, np.ndarray) else axes
    return [axis_of(name, axis, x) for axis in (axes if isinstance(axes, tuple | list | range) else (axes,))]


def axes_of(name: str, axes: Any, x: TensorSpec) -> tuple[int, ...]:
    """An int or a sequence of them, taken as a set."""
    return tuple(sorted(set(order_of(name, tuple(axes) if isinstance(axes, set | frozenset) else axes, x))))


def broadcast_shape(tensors: Mapping[str, TensorSpec]) -> tuple[int, ...]:
    rank = max(len(x.shape) for x in tensors.values())
    columns = zip(*((1,) * (rank - len(x.shape)) + x.shape for x in tensors.values()), strict=True)
    lengths = [[length for length in column if length != 1] or [1] for column in columns]
    if any(length != column[0] for column in lengths for length in column):
        shapes = ", ".join(f"{name} {x.shape}" for name, x in tensors.items())
        raise InputError(f"the shapes of {shapes} do not broadcast")
    return tuple(column[0] for column in lengths)


def _shrinks_to(widest: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(shape) == len(widest) and all(
        own in (most, 1) for own, most in zip(shape, widest, strict=True)
    )


@dataclass(frozen=True)
class Space:
    """`shape` is that of a full-size tensor. Axes are numbered after `split` has cut one of them in two."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...] = ()
    weights: tuple[int, ...] = ()
    split: tuple[int, int] | None = None  # an axis, and the number of groups that it is cut into
    keepdims: bool = False  # outputs for each row keep the reduced axes, at length 1
    broadcast: bool | Literal["all"] = False  # inputs broadcast as in NumPy, or only those that span "all"
    dense: bool = False  # outputs are row-major, whatever the input's order
    axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of operands that span others
    any_order: bool = False  # no step reads an element's index, so a row may be walked in memory order
    # Where rows have parts, the last axis is as long as the longest: a half, or the rest.
    cut: int = 0
    rest: int = 0
    listed: int = 0  # the length of a listed operand's last axis
    entries: int = USUAL_ENTRIES
    most_entries: int | None = None  # of any table
    whole_count: int = 1  # in a part of a plan, the length of the whole operator's rows
    window: tuple[Slide, ...] = ()  # see operators/windows.py
    most_rows: int = 2**62  # The operator takes no longer first axis.

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        if self.split is None:
            return self.shape
        axis, groups = self.split
        return (*self.shape[:axis], groups, self.shape[axis] // groups, *self.shape[axis + 1 :])

    @cached_property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.lengths)) if axis not in self.reduced)

    @cached_property
    def _full(self) -> Placement:
        cut = self.split[0] if self.split else len(self.shape)
        return tuple((a,) if a < cut else (a + 1,) if a > cut else (a, a + 1) for a in range(len(self.shape)))

    def full_axes(self, axes: Collection[int]) -> list[int]:
        """The axes of a full-size tensor that lie wholly among these axes of the space."""
        return [axis for axis, covered in enumerate(self._full) if set(covered) <= set(axes)]

    def _placement(self, operand: Operand, full_rank: bool) -> Placement:
        if operand.name in self.axes:
            return tuple((axis,) for axis in self.axes[operand.name])
        if operand.is_table and operand.spans != "weights" and not operand.is_gathered:
            return tuple((axis,) for axis in self.weights if operand.spans == "all")
        if operand.spans == "all" or (full_rank and operand.spans == "weights"):
            return self._full
        own = self.kept if operand.spans == "kept" else self.weights
        parts = tuple(tuple(axis for axis in covered if axis in own) for covered in self._full)
        return parts if full_rank else tuple(covered for covered in parts if covered)

    def _shape(self, placement: Placement) -> tuple[int, ...]:
        lengths = self.lengths
        return tuple(
            (lengths[c[0]] * lengths[c[1]] if c[1:] else lengths[c[0]]) if c else 1 for c in placement
        )

    def shape_of(self, operand: Operand) -> tuple[int, ...]:
        spanned = self._shape(self._placement(operand, self.keepdims and operand.output))
        return operand.addressing.shape(spanned, self)

    def shape_onto(self, operand: Operand) -> tuple[int, ...]:
        """The shape of a sum. One of elements leaves out leading axes, as a broadcast input may."""
        onto = operand.onto or ()
        first = min(onto, default=0) if operand.spans == "all" else -len(self.shape)
        lengths = enumerate(self.shape, -len(self.shape))
        return tuple(length if axis in onto else 1 for axis, length in lengths if axis >= first)

    def view(self, operand: Operand, spec: TensorSpec) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tensor's lengths and strides along the space's axes: 1 and 0 where it does not vary."""
        placement = self._placement(operand, False)
        given = spec.shape[operand.addressing.indexed :]
        name, spec = operand.addressing.spanning(operand.name, spec, self.shape_of(operand), self)

        def whole(shape: tuple[int, ...]) -> tuple[int, ...]:
            """The shape with its last axis as long as the operand's tensor has it."""
            return operand.addressing.shape(shape, self)[operand.addressing.indexed :]

        if self.broadcast and (
            self.broadcast != "all" or operand.spans == "all" or operand.name in self.axes
        ):
            widest = self._shape(placement)
            if not _shrinks_to(widest[max(0, len(widest) - len(spec.shape)) :], spec.shape):
                raise InputError(f"{name} must broadcast to {whole(widest)}; it has shape {given}")
            placement = placement[len(placement) - len(spec.shape) :]
        elif spec.shape != (expected := self._shape(placement)):
            widest = self._shape(at_full_rank := self._placement(operand, True))
            placement = at_full_rank if len(spec.shape) == len(widest) else placement
            shrinks = operand.spans != "all" and not operand.updated and operand.name not in self.axes
            if spec.shape != widest and not (shrinks and _shrinks_to(self._shape(placement), spec.shape)):
                also = (
                    f", or broadcast to {whole(widest)} at that rank"
                    if shrinks and widest != expected
                    else ""
                )
                raise InputError(f"{name} must have shape {whole(expected)}{also}; it has {given}")
        lengths, strides = [1] * len(self.lengths), [0] * len(self.lengths)
        for covered, length, stride in zip(placement, spec.shape, spec.strides, strict=True):
            for axis in reversed(covered) if length != 1 else ():
                lengths[axis] = self.lengths[axis]
                strides[axis] = stride
                stride *= self.lengths[axis]
        return tuple(lengths), tuple(strides)
