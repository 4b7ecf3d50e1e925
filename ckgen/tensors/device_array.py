"""ckgen's own array, so that a GPU needs no framework."""

from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import numpy as np

from ckgen.backends.protocol import Backend
from ckgen.errors import CkgenError, InputError
from ckgen.tensors import device_memory, dlpack
from ckgen.tensors.aliases import StreamLike
from ckgen.tensors.dtypes import BYTES, numpy_dtype
from ckgen.tensors.library import Place, spec_at, view_of
from ckgen.tensors.specs import WIDEST_ACCESS, TensorSpec


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A tensor in a device's memory. `to_device` and `from_pointer` make one; DLPack hands it on."""

    spec: TensorSpec
    pointer: int  # to the first element
    device: int
    _backend: Backend = field(repr=False)
    _base: "DeviceArray | None" = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides count elements."""
        return self.spec.strides

    def numpy(self) -> np.ndarray:
        """A copy on the host, taken when the device has finished its work."""
        low, high = self.spec.span
        if low == high:
            return np.empty(self.shape, numpy_dtype(self.dtype))
        memory = np.empty(high - low, np.uint8)
        self._backend.synchronize(self.device)
        self._backend.copy(memory.ctypes.data, self.pointer + low, high - low, self.device)
        device_memory.free_dropped(self._backend, self.device)
        array = view_of(self.spec, memory, -low)
        return array if low == 0 and array.nbytes == high else array.copy("K")

    def view(self, spec: TensorSpec, offset_bytes: int = 0) -> "DeviceArray":
        """Part of the same memory, starting `offset_bytes` after this array's first element."""
        low, high = (offset_bytes + end for end in spec.span)
        first, last = self.spec.span
        if low < first or high > last:
            raise InputError(f"the view reaches bytes {low} to {high}; the array has {first} to {last}")
        if offset_bytes % BYTES[spec.dtype]:
            raise InputError(f"the offset, {offset_bytes} bytes, is not a whole number of {spec.dtype}")
        return wrap(self.pointer + offset_bytes, spec, self._backend, self.device, self._base or self)

    def __dlpack_device__(self) -> Place:
        return self._backend.dlpack_device, self.device

    def __dlpack__(
        self,
        *,
        stream: StreamLike = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Place | None = None,
        copy: bool | None = None,
    ) -> object:
        place = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != place):
            raise BufferError("a DeviceArray exports only its own memory; .numpy() makes a copy")
        if stream != -1:  # any stream may have written last
            self._backend.synchronize(self.device)
        versioned = max_version is not None and max_version[0] >= 1
        return dlpack.export(self, self.pointer, self.spec, place, versioned)

    def __reduce__(self) -> NoReturn:
        raise CkgenError("a DeviceArray cannot be copied or pickled; its .numpy() can")


def wrap(
    pointer: int, spec: TensorSpec, backend: Backend, device: int, base: DeviceArray | None = None
) -> DeviceArray:
    """An array over memory that it does not own."""
    return DeviceArray(spec_at(pointer, spec.shape, spec.dtype, spec.strides), pointer, device, backend, base)


def empty(spec: TensorSpec, backend: Backend, device: int) -> DeviceArray:
    """An uninitialised array that owns its memory. `spec` has no negative stride."""
    lines = max(-(-spec.span[1] // WIDEST_ACCESS), 1)
    owner_of = partial(wrap, spec=spec, backend=backend, device=device)
    return device_memory.allocate(lines * WIDEST_ACCESS, backend, device, owner_of)
