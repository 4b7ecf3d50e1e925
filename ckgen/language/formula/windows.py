"""A window that slides over an image, and what it does to arrays, NumPy's or PyTorch's."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ckgen.language.formula.reductions import Array


class Slide(NamedTuple):
    """How the window moves along one axis of the image. Its places are called taps."""

    length: int = 1  # of the image
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # These two are the padding.
    after: int = 0
    windows: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        """The axis's length, with all the padding that a window reaches."""
        return max(self.before + self.length, (self.windows - 1) * self.stride + self.span)

    def places_of(self, tap: int) -> slice:
        """Where that tap of each window lies in the padded image."""
        first = tap * self.dilation
        return slice(first, first + self.windows * self.stride, self.stride)


def unfolded(image: Array, slides: Sequence[Slide], xp: ModuleType) -> Array:
    """The last axes count the windows instead, and their taps follow as new axes. The padding is 0."""
    for axis, slide in enumerate(slides, image.ndim - len(slides)):
        lines = xp.moveaxis(image, axis, 0)
        padded = _zeros(lines, slide.padded_length, xp)
        padded[slide.before : slide.before + slide.length] = lines
        image = xp.moveaxis(
            xp.stack([padded[slide.places_of(tap)] for tap in range(slide.size)], -1), 0, axis
        )
    return image


def folded(terms: Array, slides: Sequence[Slide], xp: ModuleType) -> Array:
    """The adjoint of `unfolded`, in which each place of the image adds the terms that fall on it."""
    for slide in reversed(slides):
        axis = terms.ndim - len(slides) - 1
        lines = xp.moveaxis(terms, axis, 0)
        padded = _zeros(lines[..., 0], slide.padded_length, xp)
        for tap in range(slide.size):
            padded[slide.places_of(tap)] += lines[..., tap]
        terms = xp.moveaxis(padded[slide.before : slide.before + slide.length], 0, axis)
    return terms


def _zeros(like: Array, length: int, xp: ModuleType) -> Array:
    shape = (length, *like.shape[1:])
    return np.zeros(shape) if xp is np else like.new_zeros(shape)
