"""A tensor's description without its memory."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any

from ckgen.errors import InputError
from ckgen.language.integers.symbols import Number, Symbol
from ckgen.tensors.aliases import DTypeLike
from ckgen.tensors.dtypes import BYTES, dtype_name

WIDEST_ACCESS = 16  # bytes; no kernel asks for more alignment than this
SYMBOLS: set[type] = {Symbol}  # what may stand for a length; ckgen.torch adds PyTorch's


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a gapless tensor whose axes lie in memory in `order`, slowest first."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def alignment_of(pointer: int) -> int:
    """The alignment of an address in bytes, up to the widest that matters."""
    low = pointer | WIDEST_ACCESS
    return low & -low


def _integers(what: str, values: Any) -> tuple[Number, ...]:
    try:
        return tuple([value if type(value) in SYMBOLS else operator.index(value) for value in values])
    except TypeError:
        raise InputError(f"{what} must be a sequence of integers; it is {values!r}") from None


@dataclass(frozen=True, init=False)
class TensorSpec:
    """Stands for a tensor in a problem. Strides count elements; alignment counts bytes."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    alignment: int

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        strides: Sequence[int] | None = None,
        alignment: int = 16,
    ) -> None:
        shape = _integers("shape", shape)
        dtype = dtype_name(dtype)
        strides = dense_strides(shape) if strides is None else _integers("strides", strides)
        if any(length < 0 for length in shape):
            raise InputError(f"shape {shape} has a negative length")
        if len(strides) != len(shape):
            raise InputError(f"shape {shape} needs {len(shape)} strides; it has {strides}")
        if not isinstance(alignment, Integral) or alignment < BYTES[dtype] or alignment % BYTES[dtype]:
            raise InputError(
                f"the alignment of {dtype} must be a multiple of {BYTES[dtype]} bytes; it is {alignment!r}"
            )
        self.__dict__.update(
            shape=shape, dtype=dtype, strides=strides, alignment=alignment_of(int(alignment))
        )
        size = self.size
        is_traced = type(size) in SYMBOLS and type(size) is not Symbol  # A test would narrow its range.
        if not is_traced and (size >= 2**62 or self.span[1] - self.span[0] >= 2**62):
            raise InputError(f"shape {shape} with strides {strides} does not fit a 64-bit address space")

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def distinct_bytes(self) -> int:
        """The bytes of its elements, where an axis that is broadcast counts once."""
        lengths = (n if stride else min(n, 1) for n, stride in zip(self.shape, self.strides, strict=True))
        return prod(lengths) * BYTES[self.dtype]

    @property
    def dense(self) -> bool:
        """Whether it fills its span, from its first element's address on."""
        return self.span == (0, self.size * BYTES[self.dtype])

    @cached_property
    def span(self) -> tuple[int, int]:
        """The bytes that it reaches, from its first element's address: the lowest, and past the highest."""
        if 0 in self.shape:
            return 0, 0
        low, high = 0, 1
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        return low * BYTES[self.dtype], high * BYTES[self.dtype]
