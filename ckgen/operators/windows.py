"""Operands that are seen through a window, and the space of an operator that has them.

That space has the image's first axes, then axes that count the windows, and then the taps, which make a row.

A window is more axes of the space, so a pool is an ordinary reduction and has a derived gradient. An output
that is an image is gathered: each of its places walks the windows that cover it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import Parameter
from math import prod
from typing import Any, ClassVar

import numpy as np

from ckgen.errors import InputError
from ckgen.language.formula.windows import Slide
from ckgen.operators.addressing import Counter, Dense, Extents, Shape
from ckgen.operators.space import Space, integer
from ckgen.tensors.specs import TensorSpec, dense_strides

MAX_AXES = 3
WINDOW_SETTINGS: dict[str, Any] = {"window": Parameter.empty, "stride": 1, "padding": 0, "dilation": 1}
_LARGEST = 2**24  # of a window's settings, so that their products stay far from overflow


@dataclass(frozen=True)
class Columns(Dense):
    """A matrix with a line of taps and channels for each window. It may also have the space's own axes."""

    kind: ClassVar[str] = "columns"
    is_recast: ClassVar[bool] = True

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        places = len(spanned) - len(space.window)
        return spanned[0] * prod(spanned[2:places]), spanned[1] * prod(spanned[places:])

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        if spec.shape == space.lengths:
            return name, spec
        if spec.shape != usual:
            raise InputError(f"{name} must have shape {usual}; it has {spec.shape}")
        (images, channels, *others), rank = space.lengths, len(space.window)
        image, *places = (spec.strides[0] * step for step in dense_strides((images, *others[:rank])))
        *taps, channel = (spec.strides[1] * step for step in dense_strides((*others[rank:], channels)))
        return name, TensorSpec(space.lengths, spec.dtype, (image, channel, *places, *taps))


@dataclass(frozen=True)
class Windowed(Dense):
    """An image, whose padding reads as 0. As an output, each place adds the terms that fall on it."""

    kind: ClassVar[str] = "windows"

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        return (*spanned[: -2 * len(space.window)], *(slide.length for slide in space.window))

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        if spec.shape != usual:
            raise InputError(f"{name} must have shape {usual}; it has {spec.shape}")
        return name, TensorSpec(space.lengths, spec.dtype, _through(space.window, spec.strides))


@dataclass(frozen=True)
class Blocked(Windowed):
    """Its windows cover it once, so the kernels that walk long rows can move it, up to its edges."""

    kind: ClassVar[str] = "blocks"


@dataclass(frozen=True)
class Coordinate(Counter):
    """Its offset is the place along one of the last axes of a Blocked tensor."""

    axis: int = -1

    def strides(self, spanning: Sequence[int], space: Extents) -> Shape:
        rank = len(spanning) - len(space.window)
        return _through(space.window, [int(axis == self.axis) for axis in range(-rank, 0)])

    def length(self, space: Extents) -> int:
        return space.window[self.axis].length


def _through(window: Sequence[Slide], strides: Sequence[int]) -> Shape:
    """An image's strides along the space."""
    pairs = list(zip(window, strides[-len(window) :], strict=True))
    places = (slide.stride * stride for slide, stride in pairs)
    return (*strides[: -len(window)], *places, *(slide.dilation * stride for slide, stride in pairs))


def window_space(
    shape: Shape, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> Space:
    """`shape` is that of the images. A stride of None is the window's size."""
    if not 0 < (rank := len(shape) - 2) <= MAX_AXES:
        raise InputError(f"an image is [N, C] and then 1 to {MAX_AXES} more axes; the shape is {shape}")
    named = {"window": window, "stride": window if stride is None else stride, "dilation": dilation}
    settings = [[_bounded(name, each, 1) for each in _for_each(name, v, rank)] for name, v in named.items()]
    is_one_pair = rank == 1 and len(_for_each("padding", padding, None)) == 2
    pads = [padding] if is_one_pair else _for_each("padding", padding, rank)
    sides = [
        [_bounded("padding", side, 0) for side in _for_each("an axis's padding", pad, 2)] for pad in pads
    ]
    slides = (Slide(*own, *pad) for *own, pad in zip(shape[2:], *settings, sides, strict=True))
    return _space(shape[:2], [_counted(slide, ceil_mode) for slide in slides])


def block_space(shape: Shape, block: Any) -> Space:
    """Blocks of the last two axes, of which those at the edges may be smaller."""
    sizes = [_bounded("group", size, 1) for size in _for_each("group", block, 2)]
    if len(shape) < 2:
        raise InputError(f"blocks lie along the last two axes; the shape is {shape}")
    pairs = zip(shape[-2:], sizes, strict=True)
    return _space(shape[:-2], [Slide(n, size, size, windows=-(-n // size)) for n, size in pairs])


def _space(first: Shape, slides: Sequence[Slide]) -> Space:
    shape = (*first, *(slide.windows for slide in slides), *(slide.size for slide in slides))
    taps = tuple(range(len(shape) - len(slides), len(shape)))
    return Space(shape, taps, taps, broadcast="all", window=tuple(slides))


def _counted(slide: Slide, ceil_mode: bool) -> Slide:
    """With `ceil_mode` the last window may overhang, unless it would start after the image."""
    room = slide.before + slide.length + slide.after - slide.span
    windows = room // slide.stride + 1
    if ceil_mode:
        windows = (room + slide.stride - 1) // slide.stride + 1
        windows -= 1 if (windows - 1) * slide.stride >= slide.before + slide.length else 0
    if windows < 1:
        padded = room + slide.span
        raise InputError(f"the window spans {slide.span} places, and the padded image has only {padded}")
    return slide._replace(windows=windows)


def _for_each(name: str, value: Any, count: int | None) -> list[Any]:
    """An option's value for each axis. A single value stands for all axes."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    values = list(value) if isinstance(value, list | tuple) else [value]
    if count and len(values) not in (1, count):
        raise InputError(f"{name} must be an integer, or {count} of them; it is {value!r:.80}")
    return values * count if count and len(values) == 1 else values


def _bounded(name: str, value: Any, least: int) -> int:
    if not least <= (number := integer(name, value)) <= _LARGEST:
        raise InputError(f"{name} must be from {least} to {_LARGEST}; it is {number}")
    return number
