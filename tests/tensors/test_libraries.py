"""Every library's tensors are read, described and allocated alike."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import ckgen
from ckgen.errors import InputError
from ckgen.tensors import (
    HOST,
    LIBRARIES,
    DeviceArray,
    describe,
    is_tensor,
    spec_of,
    stream_handle,
    to_device,
    to_numpy,
)
from ckgen.tensors.dlpack import Loan
from ckgen.tensors.dtypes import BYTES, FLOATS, LONG_NAMES, numpy_dtype
from ckgen.tensors.loans import is_foreign
from ckgen.tensors.specs import TensorSpec


class Versioned:
    """The tensor of a library that ckgen does not know."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


class Legacy(Versioned):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


def as_torch(array):
    dtype = getattr(torch, LONG_NAMES[spec_of("array", array).dtype])
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


MAKERS = {
    "numpy": lambda array: array,
    "torch": as_torch,
    "versioned": lambda array: Versioned(as_torch(array)),
    "legacy": lambda array: Legacy(as_torch(array)),
    "ckgen": lambda array: to_device(array, target="cpu-wave64"),
}


def read(tensor):
    tensor = Loan(tensor, None) if is_foreign(tensor) else tensor
    return LIBRARIES[type(tensor)].read(tensor)


def numbers(dtype="f32"):
    return np.arange(24).reshape(2, 3, 4).astype(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", [*FLOATS, "i64"])
@pytest.mark.parametrize("library", MAKERS)
def test_describe_copy_and_allocate(library, dtype):
    array = numbers(dtype).transpose(2, 0, 1)
    tensor = MAKERS[library](array)
    described = describe("x", tensor)
    assert described.spec == TensorSpec((4, 2, 3), dtype, (1, 12, 4))
    assert (described.place, described.writable) == (HOST, True)
    copy = to_numpy(tensor)
    assert copy.dtype == array.dtype and np.array_equal(copy, array)
    assert not np.shares_memory(copy, array)

    result, pointer = described.library.allocators(dtype, HOST)((4, 2, 3), (1, 12, 4))()
    assert type(result) is {"numpy": np.ndarray, "torch": torch.Tensor}.get(library, DeviceArray)
    assert describe("y", result).spec == described.spec
    assert read(result)[1] == pointer and pointer % 16 == 0
    with described.library.on_stream(0, HOST):
        assert described.library.current_stream(HOST)() == 0


@pytest.mark.parametrize("shape", [(), (0, 4)])
@pytest.mark.parametrize("library", MAKERS)
def test_scalars_and_empty_tensors(library, shape):
    tensor = MAKERS[library](np.ones(shape, np.float32))
    described = describe("x", tensor)
    result, _ = described.library.allocators("f32", HOST)(shape, TensorSpec(shape, "f32").strides)()
    assert described.spec.shape == to_numpy(tensor).shape == to_numpy(result).shape == shape


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("library", ["numpy", "torch", "versioned", "legacy"])
def test_offset_and_gaps(library, dtype):
    array = numbers(dtype)[:, ::2, 1:]
    tensor = MAKERS[library](array)
    assert describe("x", tensor).spec == TensorSpec((2, 2, 3), dtype, (12, 8, 1), BYTES[dtype])
    assert read(tensor)[1] == array.ctypes.data
    assert np.array_equal(to_numpy(tensor), array)


@pytest.mark.parametrize("wrap", [np.asarray, Versioned])
def test_negative_and_zero_strides_and_read_only(wrap):
    array = np.broadcast_to(np.arange(4.0)[::-1], (3, 4))
    described = describe("x", wrap(array))
    assert (described.spec.strides, described.writable) == ((0, -1), False)
    assert np.array_equal(to_numpy(wrap(array)), array)


def test_signatures_differ_exactly_where_descriptions_may():
    def variants():
        array, tensor = np.zeros((5, 4), "f4"), torch.zeros(5, 4)
        frozen = array[:4].view()
        frozen.flags.writeable = False
        shifted = array.ravel()[1:17].reshape(4, 4)
        arrays = [array, array[:4], array[:4].T, shifted, frozen, array[:4].view("i4")]
        return [
            *arrays,
            *map(Versioned, arrays),
            array.view(array.dtype.newbyteorder()),
            np.ma.masked_array(array),
            to_device(array, target="cpu-wave64"),
            *(tensor, tensor[:4], tensor[:4].T, tensor.ravel()[1:17].view(4, 4), tensor.half()),
            *(tensor.to("meta"), tensor._neg_view(), torch.nn.Parameter(tensor)),
            torch._efficientzerotensor((5, 4)),
        ]

    signatures = [read(tensor)[0] for tensor in variants()]
    assert len(set(signatures)) == len(signatures)
    assert signatures == [read(tensor)[0] for tensor in variants()]


class Failing:
    def __dlpack__(self, **options):
        raise BufferError("it was deleted")


class NoCapsule:
    def __dlpack__(self, **options):
        return 3


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: [1.0], "expected a tensor.*list"),
        (lambda: np.float32(1), "expected a tensor"),
        (lambda: TensorSpec((4,), "f32"), "expected a tensor"),
        (lambda: np.zeros(4, "i2"), "int16 is not supported"),
        (lambda: np.zeros(4, object), "object is not supported"),
        (lambda: np.zeros(4, np.dtype("f4").newbyteorder()), "byte order"),
        (lambda: np.zeros(4, "f4,u1")["f0"], "strides"),
        (lambda: np.zeros(17, "u1")[1:].view("f4"), "address"),
        (lambda: np.ma.zeros(4), "masked"),
        (lambda: torch.zeros(4, dtype=torch.complex64), "complex64 is not supported"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.zeros(4, device="meta"), "meta"),
        (lambda: torch.zeros(4)._neg_view(), "resolve_neg"),
        (lambda: torch._efficientzerotensor(4), "no memory"),
        (lambda: torch.nn.Parameter(torch.zeros(4)), "ckgen.torch"),
        (lambda: Versioned(np.zeros(4, "u2")), "uint16 is not supported"),
        (Failing, "it was deleted"),
        (NoCapsule, "capsule"),
    ],
)
def test_refusals_name_the_argument(make, cause):
    with pytest.raises(InputError, match=f"^gamma: .*{cause}"):
        describe("gamma", make())


def test_gradients_matter_only_to_a_call_with_gradients_on():
    weight, spec = torch.nn.Parameter(torch.zeros(4)), TensorSpec((4,), "f32")
    assert spec_of("x", weight) == spec_of("x", weight.to("meta")) == spec_of("x", spec) == spec
    with torch.no_grad():
        assert describe("x", weight) == describe("x", torch.zeros(4))
        assert read(weight)[0] == read(torch.zeros(4))[0]


def test_autograd_notices_a_write():
    other = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * other).sum()
    LIBRARIES[torch.Tensor].written(other)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert LIBRARIES[np.ndarray].written is None


def test_an_inference_tensor_is_written_only_in_inference_mode():
    x = torch.arange(3.0)
    with torch.inference_mode():
        out = torch.zeros(3)
        for _ in range(3):
            ckgen.elementwise("neg", x, out=out)
    with pytest.raises(InputError, match="outside inference mode"):
        ckgen.elementwise("neg", -x, out=out)
    assert out.tolist() == [0, -1, -2]


def test_borrowing_leaks_no_reference():
    array = numbers()
    before = sys.getrefcount(array)
    for wrap in (Versioned, Legacy):
        read(wrap(array))
    assert sys.getrefcount(array) == before


def test_is_tensor():
    assert all(is_tensor(make(numbers())) for make in MAKERS.values())
    assert not any(map(is_tensor, (None, 1.0, "x", (numbers(),), np.ndarray)))


def test_stream_handles():
    class Stream:
        def __cuda_stream__(self):
            return 0, 77

    assert [stream_handle(stream) for stream in (0, np.int64(5), Stream())] == [0, 5, 77]
    for wrong in (-1, 2**64, True, 1.0, "0", Stream):
        with pytest.raises(InputError, match="^stream must be"):
            stream_handle(wrong)


def test_no_framework_is_imported():
    program = (
        "import sys, numpy, ckgen.tensors as tensors; tensors.describe('x', numpy.ones(2));"
        "tensors.is_tensor(1); assert not {'torch', 'cupy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
