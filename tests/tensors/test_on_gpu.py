"""The parts of PyTorch, CuPy and DeviceArray that only a GPU exercises."""

import importlib.util

import numpy as np
import pytest
import torch

from ckgen.tensors import describe, dlpack, from_pointer, stream_handle, to_device, to_numpy
from ckgen.tensors.dtypes import numpy_dtype

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NUMBERS = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(2, 0, 1)
FRAMEWORKS = ["torch", "cupy"] if importlib.util.find_spec("cupy") else ["torch"]


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return importlib.import_module(request.param)


def test_a_framework_shares_reads_and_allocates(framework):
    array = to_device(NUMBERS)
    tensor = framework.from_dlpack(array)
    described = describe("x", tensor)
    assert (described.spec, described.place) == (array.spec, array.__dlpack_device__())
    assert described.library.read(tensor)[1] == array.pointer
    del array
    assert np.array_equal(to_numpy(tensor), NUMBERS)

    result, pointer = described.library.allocators("f32", described.place)(
        described.spec.shape, described.spec.strides
    )()
    assert type(result) is type(tensor) and describe("y", result) == described
    result[...] = tensor
    assert np.array_equal(from_pointer(pointer, described.spec).numpy(), NUMBERS)
    empty, _ = described.library.allocators("f16", described.place)((0, 4), (4, 1))()
    assert describe("y", empty).place == described.place


def test_allocations_follow_a_stream(framework):
    described = describe("x", framework.from_dlpack(to_device(NUMBERS)))
    library, place = described.library, described.place
    current, allocate = library.current_stream(place), library.allocators("f32", place)((24,), (1,))
    stream = framework.cuda.Stream()
    with library.on_stream(stream_handle(stream), place):
        assert current() == stream_handle(stream) != 0
        released = allocate()[1]
        with library.on_stream(0, place):
            assert current() == 0
    assert current() == 0 and allocate()[1] != released


def test_a_foreign_bf16_tensor():
    array = to_device(NUMBERS.astype(numpy_dtype("bf16")))

    class Foreign:
        __dlpack__ = torch.from_dlpack(array).__dlpack__

    assert describe("x", Foreign()).spec == array.spec
    assert dlpack.borrow(Foreign()).pointer == array.pointer
    assert np.array_equal(to_numpy(Foreign()), array.numpy())
