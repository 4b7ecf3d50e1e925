"""CuPy's arrays, on CUDA and ROCm. Imported only once a user has passed one."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from math import prod
from types import SimpleNamespace

import cupy
import numpy as np

from ckgen.errors import InputError
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.library import (
    CUDA,
    NOT_PLAIN,
    ROCM,
    Allocator,
    Allocators,
    Library,
    Place,
    TensorFacts,
    element_strides,
    spec_at,
)


class CuPyArrays(Library):
    def read(self, array: cupy.ndarray) -> tuple[Hashable, int]:
        pointer = array.data.ptr
        return ("cupy", array.shape, array.strides, array.dtype, array.data.device_id, pointer & 15), pointer

    def describe(self, array: cupy.ndarray) -> TensorFacts:
        spec = spec_at(array.data.ptr, array.shape, array.dtype, element_strides(array))
        return TensorFacts(
            spec, (ROCM if cupy.cuda.runtime.is_hip else CUDA, array.data.device_id), True, self
        )

    def memory(self, array: cupy.ndarray) -> tuple[Place, int, int]:
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            raise InputError(NOT_PLAIN)
        return tuple(array.__dlpack_device__()), array.data.ptr, array.nbytes

    def allocators(self, dtype: str, place: Place) -> Allocators:
        kind = numpy_dtype(dtype)

        def allocator(shape: tuple[int, ...], strides: tuple[int, ...]) -> Allocator:
            steps = tuple([stride * kind.itemsize for stride in strides])
            size = prod(shape) * kind.itemsize or 1

            def allocate() -> tuple[cupy.ndarray, int]:
                if cupy.cuda.runtime.getDevice() != place[1]:
                    with cupy.cuda.Device(place[1]):
                        return allocate()
                memory = cupy.cuda.alloc(size)
                return cupy.ndarray(shape, kind, memory, steps), memory.ptr

            return allocate

        return allocator

    def to_numpy(self, array: cupy.ndarray) -> np.ndarray:
        with cupy.cuda.Device(array.data.device_id) as device:
            device.synchronize()
            return array.get(order="A")

    def current_stream(self, place: Place) -> Callable[[], int]:
        current = cupy.cuda.get_current_stream
        index = place[1]
        return lambda: current(index).ptr

    @contextmanager
    def on_stream(self, handle: int, place: Place) -> Iterator[None]:
        with cupy.cuda.Device(place[1]), _stream(handle):
            yield


def _stream(handle: int) -> cupy.cuda.Stream:
    if handle == 0:
        return cupy.cuda.Stream.null
    if hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream for it
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cupy.cuda.ExternalStream(handle)
