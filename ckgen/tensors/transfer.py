"""Moves tensors between the host and a device."""

import numpy as np

from ckgen import backends
from ckgen.backends.protocol import Backend
from ckgen.errors import CkgenError, InputError
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.arguments import LIBRARIES, naming, spec_of
from ckgen.tensors.device_array import DeviceArray, empty, wrap
from ckgen.tensors.specs import TensorSpec


def to_numpy(tensor: Tensor) -> np.ndarray:
    """A copy of any tensor on the host, taken when its device has finished its work."""
    return LIBRARIES[type(tensor)].to_numpy(tensor)


def to_device(array: Tensor, device: int = 0, *, target: str | None = None) -> DeviceArray:
    """A copy of an array on the GPU, or on a device of `target`'s back end.

    A dense array keeps its order in memory; any other becomes row-major.
    """
    spec_of("array", array)
    backend = _backend(target, device)
    with naming("array"):
        host = array if isinstance(array, np.ndarray) else to_numpy(array)
    spec = spec_of("array", host)
    slowest_first = sorted(range(host.ndim), key=lambda axis: -spec.strides[axis])
    if min(spec.strides, default=0) < 0 or not host.transpose(slowest_first).flags.c_contiguous:
        host = host.copy("C")
        spec = TensorSpec(spec.shape, spec.dtype)
    result = empty(spec, backend, int(device))
    if host.size:
        backend.copy(result.pointer, host.ctypes.data, host.nbytes, result.device)
    return result


def from_pointer(
    pointer: int, spec: TensorSpec, device: int = 0, *, target: str | None = None
) -> DeviceArray:
    """An array over GPU memory that the caller owns and keeps alive. `pointer` is its first element's."""
    if not isinstance(spec, TensorSpec):
        raise InputError(f"spec must be a ckgen.TensorSpec; it is {spec!r:.80}")
    if not _is_integer(pointer) or not (1 if spec.size else 0) <= pointer < 2**64:
        raise InputError(f"pointer must be a device address, as an integer; it is {pointer!r:.80}")
    backend = _backend(target, device)
    with naming("pointer"):
        return wrap(int(pointer), spec, backend, int(device))


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _backend(target: str | None, device: int) -> Backend:
    if target is not None:
        backend = backends.resolve(target)[0]
    elif found := backends.found_gpu():
        backend = found[0]
    else:
        raise CkgenError('no GPU was found: "ckgen doctor" says why. NumPy arrays run on the CPU as they are')
    present = [found_device.index for found_device in backend.devices()]
    if not present:
        raise CkgenError(f'no device for {target} was found: "ckgen doctor" says why')
    if not _is_integer(device) or device not in present:
        raise InputError(f"device must be one of {present}; it is {device!r:.80}")
    return backend
