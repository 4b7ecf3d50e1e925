"""NumPy's arrays, with bf16 and fp8 through ml_dtypes."""

from collections.abc import Hashable
from math import prod

import numpy as np

from ckgen.errors import InputError
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.library import (
    HOST,
    NOT_PLAIN,
    Allocator,
    Allocators,
    Library,
    Place,
    TensorFacts,
    element_strides,
    spec_at,
)
from ckgen.tensors.specs import WIDEST_ACCESS


class NumPyArrays(Library):
    def read(self, array: np.ndarray) -> tuple[Hashable, int]:
        pointer = array.ctypes.data
        kind: object = type(array)  # keeps masked arrays apart
        signature = kind, array.shape, array.strides, array.dtype, array.flags.writeable, pointer & 15
        return signature, pointer

    def describe(self, array: np.ndarray) -> TensorFacts:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise InputError("it is a masked array, and kernels know no masks; pass its .filled(value)")
        spec = spec_at(array.ctypes.data, array.shape, array.dtype, element_strides(array))
        return TensorFacts(spec, HOST, array.flags.writeable, self)

    def memory(self, array: np.ndarray) -> tuple[Place, int, int]:
        if not (array.flags.forc and array.flags.writeable):
            raise InputError(NOT_PLAIN)
        return HOST, array.ctypes.data, array.nbytes

    def allocators(self, dtype: str, place: Place) -> Allocators:
        kind = numpy_dtype(dtype)

        def allocator(shape: tuple[int, ...], strides: tuple[int, ...]) -> Allocator:
            steps = [stride * kind.itemsize for stride in strides]
            size = prod(shape) * kind.itemsize + WIDEST_ACCESS

            def allocate() -> tuple[np.ndarray, int]:
                memory = np.empty(size, np.uint8)
                start = memory.ctypes.data
                offset = -start % WIDEST_ACCESS
                return np.ndarray(shape, kind, memory, offset, steps), start + offset

            return allocate

        return allocator

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return np.array(array)
