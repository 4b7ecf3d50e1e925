"""DeviceArrays and the tensors of any other DLPack producer. Results for both are DeviceArrays."""

import re
from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from threading import get_ident

import numpy as np

from ckgen import backends
from ckgen.errors import CkgenError, InputError
from ckgen.tensors import device_memory, dlpack
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.device_array import DeviceArray, empty, wrap
from ckgen.tensors.dtypes import LONG_NAMES
from ckgen.tensors.library import NOT_PLAIN, Allocator, Allocators, Library, Place, TensorFacts, spec_at
from ckgen.tensors.specs import TensorSpec


@lru_cache(maxsize=32)
def _workspace(place: Place, stream: int, thread: int, log_length: int) -> DeviceArray:
    """One thread's calls on one stream run one after another, so they can share a workspace."""
    return empty(TensorSpec((1 << log_length,), "f32"), backends.for_dlpack(place[0]), place[1])


class DeviceArrays(Library):
    def read(self, array: DeviceArray) -> tuple[Hashable, int]:
        spec = array.spec
        place = array.__dlpack_device__()
        return ("ckgen", spec.shape, spec.strides, spec.dtype, spec.alignment, place), array.pointer

    def describe(self, array: DeviceArray) -> TensorFacts:
        return TensorFacts(array.spec, array.__dlpack_device__(), True, self)

    def memory(self, array: DeviceArray) -> tuple[Place, int, int]:
        if not array.spec.dense:
            raise InputError(NOT_PLAIN)
        return array.__dlpack_device__(), array.pointer, array.spec.span[1]

    def allocators(self, dtype: str, place: Place) -> Allocators:
        backend = backends.for_dlpack(place[0])

        def allocator(shape: tuple[int, ...], strides: tuple[int, ...]) -> Allocator:
            spec = TensorSpec(shape, dtype, strides)

            def allocate() -> tuple[DeviceArray, int]:
                array = empty(spec, backend, place[1])
                return array, array.pointer

            return allocate

        return allocator

    def workspaces(self, place: Place) -> Allocators:
        backend = backends.for_dlpack(place[0])
        if not device_memory.has_graphs(backend):
            return super().workspaces(place)

        def allocate(length: int) -> tuple[DeviceArray, int]:
            if device_memory.is_capturing(backend, place[1]):  # The graph may be replayed on any stream.
                array = empty(TensorSpec((length,), "f32"), backend, place[1])
            else:
                array = _workspace(place, device_memory.stream.get(), get_ident(), (length - 1).bit_length())
            return array, array.pointer

        return lambda shape, strides: partial(allocate, shape[0])

    def on_stream(self, handle: int, place: Place) -> AbstractContextManager[None]:
        return device_memory.on_stream(handle)

    def to_numpy(self, array: DeviceArray) -> np.ndarray:
        return array.numpy()


class ForeignTensors(DeviceArrays):
    def read(self, tensor: Tensor) -> tuple[Hashable, int]:
        if type(tensor) is not dlpack.Loan:
            raise InputError("its address is known only while it is on loan")
        dtype, shape, strides, place, writable, pointer, _ = dlpack.borrow(tensor)
        return ("dlpack", shape, strides, dtype, place, writable, pointer & 15 if pointer else None), pointer

    def describe(self, tensor: Tensor) -> TensorFacts:
        borrowed = dlpack.borrow(tensor)
        spec = _spec(borrowed)
        try:
            backends.for_dlpack(borrowed.place[0])
        except CkgenError as error:
            raise InputError(str(error)) from None
        if spec.size and not borrowed.pointer:
            raise InputError("it has no memory")
        return TensorFacts(spec, borrowed.place, borrowed.writable, self)

    def memory(self, tensor: Tensor) -> tuple[Place, int, int]:
        borrowed = dlpack.borrow(tensor)
        elements = TensorSpec(borrowed.shape, "f16", borrowed.strides)
        if not (borrowed.writable and elements.dense):
            raise InputError(NOT_PLAIN)
        bits = re.search(r"\d+", borrowed.dtype)
        return borrowed.place, borrowed.pointer, elements.size * (int(bits[0]) if bits else 8) // 8

    def spec(self, tensor: Tensor) -> TensorSpec:
        return _spec(dlpack.borrow(tensor))

    def to_numpy(self, tensor: Tensor) -> np.ndarray:
        borrowed = dlpack.borrow(tensor)  # it holds the memory until the copy is made
        device_type, device = borrowed.place
        return wrap(borrowed.pointer, _spec(borrowed), backends.for_dlpack(device_type), device).numpy()


def _spec(borrowed: dlpack.Borrowed) -> TensorSpec:
    if borrowed.dtype not in LONG_NAMES.values():
        raise InputError(f"dtype {borrowed.dtype} is not supported; use one of {', '.join(LONG_NAMES)}")
    return spec_at(borrowed.pointer, borrowed.shape, borrowed.dtype, borrowed.strides)
