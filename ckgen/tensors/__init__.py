"""Reads and makes the tensors of each library: NumPy, PyTorch, CuPy, any DLPack producer, and DeviceArray."""

from ckgen.tensors.arguments import LIBRARIES, describe, is_tensor, is_watched, spec_of, stream_handle
from ckgen.tensors.device_array import DeviceArray
from ckgen.tensors.library import HOST, Allocator, Library, Place, TensorFacts
from ckgen.tensors.transfer import from_pointer, to_device, to_numpy

__all__ = [
    "HOST",
    "LIBRARIES",
    "Allocator",
    "TensorFacts",
    "DeviceArray",
    "Library",
    "Place",
    "describe",
    "from_pointer",
    "is_tensor",
    "is_watched",
    "spec_of",
    "stream_handle",
    "to_device",
    "to_numpy",
]
