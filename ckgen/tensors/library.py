"""What ckgen needs from a tensor library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ckgen.errors import InputError
from ckgen.tensors.aliases import DTypeLike, Tensor
from ckgen.tensors.dtypes import BYTES, dtype_name, numpy_dtype
from ckgen.tensors.specs import TensorSpec, alignment_of

CPU, CUDA, ROCM = 1, 2, 10  # DLPack's device types
HOST = (CPU, 0)

NOT_PLAIN = "it must be dense and writable"

Place = tuple[int, int]  # a DLPack device type and the device's index
Matcher = Callable[[tuple[Tensor, ...]], list[int] | None]
OpenMatcher = Callable[[tuple[Tensor, ...]], tuple[int, list[int]] | None]  # gives the count too
Allocator = Callable[[], tuple[Tensor, int]]  # gives a new tensor and its address
Allocators = Callable[[tuple[int, ...], tuple[int, ...]], Allocator]


@dataclass(frozen=True)
class TensorFacts:
    spec: TensorSpec
    place: Place
    writable: bool
    library: "Library"


class Pattern:
    """The signature of the tensor at one place of a call, whose length along `axis` is an open count."""

    def __init__(self, place: int, signature: tuple[Any, ...], axis: int, scaled: tuple[bool, ...]) -> None:
        """`scaled` says which of its strides grow with the count."""
        kind, shape, strides, *rest = signature
        self.place = place
        self.axis = axis
        self.grows = any(scaled)
        self._kind = kind
        self._before = tuple(shape[:axis])
        self._after = tuple(shape[axis + 1 :])
        self._strides = strides
        self._slopes = [step // shape[axis] * grown for step, grown in zip(strides, scaled, strict=True)]
        self._rest = tuple(rest)

    def strides(self, count: int) -> tuple[int, ...]:
        return tuple([slope * count or step for slope, step in zip(self._slopes, self._strides, strict=True)])

    def signature(self, count: int) -> Hashable:
        strides = self.strides(count) if self.grows else self._strides
        return (self._kind, self._before + (count,) + self._after, strides) + self._rest


class Library(ABC):
    """Reads and makes one library's tensors."""

    written: Callable[[Tensor], None] | None = None  # It tells the library that a kernel will write a tensor.
    has_autograd = False

    @abstractmethod
    def read(self, tensor: Tensor) -> tuple[Hashable, int]:
        """A signature, and the address of the first element. Runs at every call, so it checks nothing.

        Tensors with equal signatures get the same answer, or the same error, from `describe`. A signature
        starts with something of its library's own, the shape and the strides; nothing else in it follows
        from those. This may raise anything; `describe` then says why.
        """

    def matcher(self, tensors: tuple[Tensor, ...]) -> Matcher | None:
        """If the library has a quicker way than `read`: a function that recognises a call's tensors.

        Given tensors (or None) with the same signatures as these, it may return their addresses; else None.
        """
        return None

    def open_matcher(self, tensors: tuple[Tensor, ...], patterns: Sequence[Pattern]) -> OpenMatcher | None:
        """As `matcher`, for tensors that follow these patterns with any one count."""
        return None

    @abstractmethod
    def describe(self, tensor: Tensor) -> TensorFacts:
        """Raises InputError if no kernel may be given the tensor."""

    def needs_gradient(self, values: tuple[object, ...]) -> bool:
        """Whether its autograd must record how any of these is used."""
        return False

    def is_watched(self, tensor: Tensor) -> bool:
        """Whether its library must see what is done with it: for a gradient, a tracer or a transform."""
        return False

    def spec(self, tensor: Tensor) -> TensorSpec:
        """The layout alone, also of a tensor that no kernel can reach."""
        return self.describe(tensor).spec

    @abstractmethod
    def memory(self, tensor: Tensor) -> tuple[Place, int, int]:
        """The place, address and bytes of a tensor of any dtype, which must be dense and writable."""

    @abstractmethod
    def allocators(self, dtype: str, place: Place) -> Allocators:
        """For a dense shape and strides, it quickly gives the maker of uninitialised, aligned tensors."""

    def workspaces(self, place: Place) -> Allocators:
        """As `allocators` of f32, for memory that only the launches of one call use."""
        return self.allocators("f32", place)

    @abstractmethod
    def to_numpy(self, tensor: Tensor) -> np.ndarray:
        """A copy on the host, taken when the tensor's device has finished its work."""

    def current_stream(self, place: Place) -> Callable[[], int]:
        """A function that gives the handle of the library's current stream."""
        return lambda: 0

    def on_stream(self, handle: int, place: Place) -> AbstractContextManager[object]:
        """A context, for one use, whose allocations belong to a stream and are reused only in its order."""
        return nullcontext()


def spec_at(
    pointer: int, shape: Sequence[int], dtype: DTypeLike, strides: Sequence[int] | None
) -> TensorSpec:
    """The spec of a tensor at an address, with the alignment that it has there."""
    name = dtype_name(dtype)
    if 0 in shape:
        return TensorSpec(shape, name, strides)
    if pointer % BYTES[name]:
        raise InputError(f"its address is not a multiple of the element size, {BYTES[name]} bytes")
    return TensorSpec(shape, name, strides, alignment_of(pointer))


def element_strides(array: Tensor) -> tuple[int, ...]:
    """The strides of a NumPy or CuPy array, which count bytes, in elements."""
    size = BYTES[dtype_name(array.dtype)]
    steps = [stride for length, stride in zip(array.shape, array.strides, strict=True) if length > 1]
    if any(step % size for step in steps):
        raise InputError(f"its strides, {array.strides} bytes, are not multiples of the element size, {size}")
    return tuple(stride // size for stride in array.strides)


def byte_strides(spec: TensorSpec) -> tuple[int, ...]:
    return tuple(stride * BYTES[spec.dtype] for stride in spec.strides)


def view_of(spec: TensorSpec, memory: np.ndarray, origin: int) -> np.ndarray:
    """The tensor whose first element lies `origin` bytes into `memory`."""
    return np.ndarray(spec.shape, numpy_dtype(spec.dtype), memory, origin, byte_strides(spec))
