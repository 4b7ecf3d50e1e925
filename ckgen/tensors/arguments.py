"""Recognises the tensors and streams that a user passes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from ckgen.errors import InputError
from ckgen.tensors.aliases import StreamLike, Tensor
from ckgen.tensors.device_array import DeviceArray
from ckgen.tensors.dlpack import Loan
from ckgen.tensors.dlpack_tensors import DeviceArrays, ForeignTensors
from ckgen.tensors.dtypes import dtype_name
from ckgen.tensors.library import Library, TensorFacts
from ckgen.tensors.numpy_arrays import NumPyArrays
from ckgen.tensors.specs import TensorSpec


class _Libraries(dict[type, Library]):
    def __missing__(self, kind: type) -> Library:
        self[kind] = library = _the(_classify(kind))
        return library


LIBRARIES: dict[type, Library] = _Libraries()  # by the type of a tensor


@cache
def _the(library: type[Library]) -> Library:
    return library()


def _classify(kind: type) -> type[Library]:
    if issubclass(kind, np.ndarray):
        return NumPyArrays
    if issubclass(kind, DeviceArray):
        return DeviceArrays
    if issubclass(kind, _loaded("torch", "Tensor")):
        from ckgen.tensors.torch_tensors import TorchTensors

        return TorchTensors
    if issubclass(kind, _loaded("cupy", "ndarray")):
        from ckgen.tensors.cupy_arrays import CuPyArrays

        return CuPyArrays
    if kind is Loan or (hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)):
        return ForeignTensors
    raise InputError(f"expected a tensor (a NumPy array, or anything with DLPack); got {kind.__name__}")


def _loaded(module: str, name: str) -> Any:
    """A class of a module that the user has imported; else (), of which nothing is an instance."""
    return getattr(sys.modules.get(module), name, ())


@contextmanager
def naming(argument: str) -> Iterator[None]:
    """Puts an argument's name before the InputErrors raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{argument}: {error}") from error.__cause__


def is_tensor(value: object) -> bool:
    try:
        LIBRARIES[type(value)]
    except InputError:
        return False
    return True


def is_watched(value: object) -> bool:
    return value is not None and is_tensor(value) and LIBRARIES[type(value)].is_watched(value)


def needs_gradient(values: tuple[object, ...]) -> bool:
    """Whether the library of the first value must record how any of them is used."""
    library = LIBRARIES.get(type(values[0])) or (is_tensor(values[0]) and LIBRARIES[type(values[0])])
    return bool(library and library.needs_gradient(values))


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """Quicker than `spec_of`, and it narrows no length that a tracer has left open."""
    return tensor.shape if hasattr(tensor, "shape") else spec_of("a tensor", tensor).shape


def dtype_of(tensor: Tensor) -> str:
    return dtype_name(tensor.dtype) if hasattr(tensor, "dtype") else spec_of("a tensor", tensor).dtype


def describe(name: str, tensor: Tensor) -> TensorFacts:
    """Checks that a kernel may be given the argument `name`, and says what it is."""
    with naming(name):
        return LIBRARIES[type(tensor)].describe(tensor)


def spec_of(name: str, tensor: Tensor) -> TensorSpec:
    """The spec of a tensor, wherever it lies and whether or not it needs a gradient; or a spec itself."""
    if isinstance(tensor, TensorSpec):
        return tensor
    with naming(name):
        return LIBRARIES[type(tensor)].spec(tensor)


def stream_handle(stream: StreamLike) -> int:
    """The driver's handle of a PyTorch or CuPy stream, or of anything with `__cuda_stream__`."""
    if isinstance(stream, int | np.integer):
        if not isinstance(stream, bool) and 0 <= stream < 2**64:
            return int(stream)
    elif isinstance(stream, _loaded("torch.cuda", "Stream")):
        return stream.cuda_stream
    elif isinstance(stream, (_loaded("cupy.cuda", "Stream"), _loaded("cupy.cuda", "ExternalStream"))):
        return stream.ptr
    elif isinstance(stream, _loaded("torch", "Stream")) and stream.device.type == "cuda":
        fields = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return sys.modules["torch"].cuda.Stream(**fields).cuda_stream
    elif hasattr(type(stream), "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise InputError(
        f"stream must be a PyTorch or CuPy GPU stream, or an integer handle; it is {stream!r:.80}"
    )
