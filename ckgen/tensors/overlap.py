"""Whether tensors share memory."""

from types import SimpleNamespace

import numpy as np

from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import TensorSpec

_EFFORT = 100_000  # NumPy's exact test is exponential; past this much work the answer is "they may"


def _phantom(spec: TensorSpec, pointer: int) -> np.ndarray:
    """An array for NumPy to do address arithmetic on. It is never read."""
    size = BYTES[spec.dtype]
    strides = tuple(stride * size for stride in spec.strides)
    interface = {"data": (pointer, True), "shape": spec.shape, "strides": strides, "typestr": f"<u{size}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))


def overlap(a: TensorSpec, a_pointer: int, b: TensorSpec, b_pointer: int) -> bool:
    try:
        return np.shares_memory(_phantom(a, a_pointer), _phantom(b, b_pointer), max_work=_EFFORT)  # type: ignore[call-overload, arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(spec: TensorSpec) -> bool:
    """Whether two indices name one element."""
    steps = zip(spec.strides, spec.shape, strict=True)
    axes = sorted((abs(stride), length) for stride, length in steps if length > 1 and spec.size)
    last_offset = 0
    for count, (stride, length) in enumerate(axes):
        if (
            stride <= last_offset
        ):  # interleaved: does a step along this axis land on the faster axes' elements?
            strides, shape = [s for s, _ in axes[:count]], [n for _, n in axes[:count]]
            rest = TensorSpec([*shape, length - 1], spec.dtype, [*strides, stride])
            base = 1 << 62
            if overlap(TensorSpec(shape, spec.dtype, strides), base, rest, base + stride * BYTES[spec.dtype]):
                return True
        last_offset += stride * (length - 1)
    return False
