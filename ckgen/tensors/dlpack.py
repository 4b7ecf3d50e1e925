"""DLPack capsules, versioned and legacy: reading another library's, and making ckgen's own."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ckgen.errors import InputError
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.library import CPU, CUDA, Place, byte_strides
from ckgen.tensors.specs import TensorSpec

TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
BFLOAT = 4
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


class Layout(NamedTuple):
    """What a capsule says, apart from the address."""

    dtype: str  # as NumPy would name it
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    place: Place
    writable: bool


def borrow(producer: Any) -> tuple[Layout, int]:
    """A producer's layout and address, which hold for as long as the producer lives.

    The capsule is not consumed, so it frees itself. The producer orders its work before the null stream.
    """
    try:
        try:
            capsule = producer.__dlpack__(stream=None, max_version=(1, 0), copy=False)
        except TypeError:  # from before DLPack 1.0
            capsule = producer.__dlpack__()
    except Exception as error:
        raise InputError(f"its __dlpack__ failed: {error}") from error
    tensor, flags = _open(capsule)
    if flags & COPIED:
        raise InputError("its __dlpack__ gave a copy, not its own memory")
    kind = TYPE_CODES.get(tensor.code)
    dtype = f"{kind}{tensor.bits}" if kind else f"of DLPack code {tensor.code}"
    device_type = SAME_MEMORY.get(tensor.device_type, tensor.device_type)
    layout = Layout(
        dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}",
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        (device_type, 0 if device_type == CPU else tensor.device_id),
        not flags & READ_ONLY,
    )
    return layout, (tensor.data or 0) + tensor.byte_offset


def export(owner: Any, pointer: int, spec: TensorSpec, place: Place, versioned: bool) -> Any:
    """A capsule that keeps `owner` alive until its consumer is done.

    A deleter must be C: it runs on any thread, during exceptions and at exit. So NumPy makes the capsule,
    from an array that it never reads, and the device and the type are corrected afterwards.
    """
    interface = {
        "version": 3,
        "data": (pointer, False),
        "shape": spec.shape,
        "strides": byte_strides(spec),
        "typestr": f"={'i' if spec.dtype == 'i64' else 'f'}{BYTES[spec.dtype]}",
    }
    carrier: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    if versioned and np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        capsule = carrier.__dlpack__(max_version=(1, 0))
    else:
        capsule = carrier.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = place
    if spec.dtype == "bf16":
        tensor.code = BFLOAT
    return capsule


def _open(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor inside a capsule, not a copy of it, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_contents(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise InputError("its __dlpack__ did not give an unused DLPack capsule")
    managed = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise InputError(f"it speaks DLPack {managed.major}.{managed.minor}; ckgen reads version 1")
    return managed.tensor, managed.flags
