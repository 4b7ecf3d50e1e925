"""DLPack capsules, versioned and legacy: reading another library's, and making ckgen's own."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ckgen.errors import InputError
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import BYTES, DTYPES
from ckgen.tensors.library import CPU, CUDA, ROCM, Place, byte_strides
from ckgen.tensors.specs import TensorSpec, dense_strides

TYPE_CODES = {0: "int", 1: "uint", 2: "float", 5: "complex"}  # to name the types that ckgen lacks
TYPE_NAMES = {(dtype.dlpack_code, 8 * dtype.bytes): dtype.long_name for dtype in DTYPES.values()}
SAME_MEMORY = {3: CPU, 11: CPU, 13: CUDA}  # pinned by CUDA, pinned by ROCm, managed by CUDA
READ_ONLY, COPIED = 1, 2


class _Tensor(ctypes.Structure):
    """DLTensor, with which a legacy capsule starts."""

    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = [
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    ]


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed(NamedTuple):
    """What a capsule says. The memory lasts as long as the capsule, which frees itself when dropped."""

    dtype: str  # as NumPy would name it
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    place: Place
    writable: bool
    pointer: int
    capsule: object


class Loan:
    """Stands for a producer during one call, so that it exports once. `stream` gives the kernel's handle."""

    def __init__(self, producer: Tensor, stream: Callable[[Place], int]) -> None:
        self.producer = producer
        self.stream = stream
        self.taken: Borrowed | None = None


def borrow(producer: Tensor) -> Borrowed:
    """A producer's memory. It orders its work before its loan's stream, or else before the null stream."""
    if type(producer) is not Loan:
        producer = Loan(producer, lambda place: 0)
    if producer.taken is None:
        producer.taken = _read(_capsule(producer))
    return producer.taken


def _capsule(loan: Loan) -> object:
    try:
        options = _stream_option(loan)
        try:
            return loan.producer.__dlpack__(**options, max_version=(1, 0), copy=False)
        except TypeError:  # from before DLPack 1.0
            return loan.producer.__dlpack__(**options)
    except Exception as error:
        raise InputError(f"its __dlpack__ failed: {error}") from error


def _stream_option(loan: Loan) -> dict[str, int]:
    """DLPack calls the null stream 1 on CUDA and 0 on ROCm, and knows no stream elsewhere."""
    if not hasattr(loan.producer, "__dlpack_device__"):
        return {}
    place = _place(*loan.producer.__dlpack_device__())
    if place[0] == CUDA:
        return {"stream": loan.stream(place) or 1}
    return {"stream": loan.stream(place)} if place[0] == ROCM else {}


def _place(device_type: int, device: int) -> Place:
    device_type = SAME_MEMORY.get(device_type, int(device_type))
    return device_type, 0 if device_type == CPU else device


def _read(capsule: object) -> Borrowed:
    tensor, flags = _open(capsule)
    if flags & COPIED:
        raise InputError("its __dlpack__ gave a copy, not its own memory")
    kind = TYPE_CODES.get(tensor.code)
    foreign = f"{kind}{tensor.bits}" if kind else f"of {tensor.bits} bits and DLPack code {tensor.code}"
    dtype = TYPE_NAMES.get((tensor.code, tensor.bits), foreign)
    shape = tuple(tensor.shape[: tensor.ndim])
    return Borrowed(
        dtype=dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}",
        shape=shape,
        strides=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape),
        place=_place(tensor.device_type, tensor.device_id),
        writable=not flags & READ_ONLY,
        pointer=(tensor.data or 0) + tensor.byte_offset,
        capsule=capsule,
    )


def export(owner: object, pointer: int, spec: TensorSpec, place: Place, versioned: bool) -> object:
    """A capsule that keeps `owner` alive until its consumer is done.

    A deleter must be C: it runs on any thread, during exceptions and at exit. So NumPy makes the capsule,
    from an array that it never reads, and the device and the type are corrected afterwards.
    """
    interface = {
        "version": 3,
        "data": (pointer, False),
        "shape": spec.shape,
        "strides": byte_strides(spec),
        "typestr": f"=u{BYTES[spec.dtype]}",
    }
    carrier: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    if versioned and np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        capsule = carrier.__dlpack__(max_version=(1, 0))
    else:
        capsule = carrier.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = place
    tensor.code = DTYPES[spec.dtype].dlpack_code
    return capsule


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor inside a capsule, not a copy of it, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_contents(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise InputError("its __dlpack__ did not give an unused DLPack capsule")
    managed = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise InputError(f"it speaks DLPack {managed.major}.{managed.minor}; ckgen reads version 1")
    return managed.tensor, managed.flags
