import copy

import numpy as np
import pytest
import torch

from ckgen import backends
from ckgen.errors import CkgenError, InputError
from ckgen.tensors import dlpack, from_pointer, to_device, to_numpy
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.specs import TensorSpec

CPU = "cpu-wave64"
NUMBERS = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("array", "strides"),
    [
        (NUMBERS, (12, 4, 1)),
        (NUMBERS.transpose(1, 2, 0), (4, 1, 12)),
        (NUMBERS[:, ::2], (8, 4, 1)),
        (NUMBERS[::-1], (12, 4, 1)),
        (np.broadcast_to(NUMBERS[0, 0], (3, 4)), (4, 1)),
        (torch.from_numpy(NUMBERS).permute(2, 0, 1), (1, 12, 4)),
    ],
)
def test_to_device_keeps_a_dense_order(array, strides):
    result = to_device(array, target=CPU)
    assert (result.shape, result.dtype, result.strides, result.device) == (array.shape, "f32", strides, 0)
    assert np.array_equal(result.numpy(), to_numpy(array))


@pytest.mark.parametrize("consume", [np.from_dlpack, torch.from_dlpack])
def test_consumers_share_the_memory(consume):
    array = to_device(NUMBERS.T, target=CPU)
    consume(array)[1, 2, 0] = -1
    assert array.numpy()[1, 2, 0] == -1
    assert np.array_equal(to_numpy(consume(array)), array.numpy())


def test_bf16_is_exported():
    tensor = torch.from_dlpack(to_device(NUMBERS.astype(numpy_dtype("bf16")), target=CPU))
    assert tensor.dtype == torch.bfloat16 and tensor.tolist() == NUMBERS.tolist()


@pytest.mark.parametrize("versioned", [False, True])
def test_a_capsule_carries_the_device_and_reads_no_memory(versioned):
    class Producer:
        def __dlpack__(self, **options):
            return dlpack.export(self, 4096, TensorSpec((2, 3), "bf16", (1, 2)), (10, 3), versioned)

    assert dlpack.borrow(Producer())[:6] == ("bfloat16", (2, 3), (1, 2), (10, 3), True, 4096)


@pytest.mark.parametrize(
    "hold",
    [
        np.from_dlpack,
        torch.from_dlpack,
        lambda array: array.__dlpack__(),
        lambda array: array.__dlpack__(max_version=(1, 0)),
        lambda array: array.view(TensorSpec((4,), "f32"), 4).view(TensorSpec((2,), "f32")),
    ],
)
def test_memory_is_freed_after_its_last_user_and_the_device(hold, monkeypatch):
    backend, events = backends.resolve(CPU)[0], []
    free = backend.free
    holder = hold(to_device(NUMBERS, target=CPU))
    monkeypatch.setattr(type(backend), "synchronize", lambda self, device: events.append("wait"))
    monkeypatch.setattr(type(backend), "free", lambda self, *where: (events.append("free"), free(*where)))
    del holder
    assert events == ["wait", "free"]


def test_views_stay_inside_their_base():
    array = to_device(NUMBERS, target=CPU)
    view = array.view(TensorSpec((3,), "f32", (-2,)), 20)
    assert (view.numpy().tolist(), view.spec.alignment) == ([5, 3, 1], 4)
    for strides, offset in [((1,), 88), ((1,), -4), ((-1,), 4), ((1,), 2)]:
        with pytest.raises(InputError, match="bytes"):
            array.view(TensorSpec((3,), "f32", strides), offset)


def test_from_pointer():
    spec = TensorSpec((2, 2), "f32", (4, 1))
    array = from_pointer(NUMBERS.ctypes.data + 4, spec, target=CPU)
    assert (array.numpy().tolist(), array.spec.alignment) == ([[1, 2], [5, 6]], 4)
    for arguments, name in [
        ((0, spec), "pointer"),
        ((4098, spec), "pointer"),
        (("4096", spec), "pointer"),
        ((4096, (2, 2)), "spec"),
        ((4096, spec, 99), "device"),
    ]:
        with pytest.raises(InputError, match=f"^{name}"):
            from_pointer(*arguments, target=CPU)


def test_refusals(monkeypatch):
    array = to_device(NUMBERS, target=CPU)
    with pytest.raises(BufferError):
        array.__dlpack__(dl_device=(2, 0))
    with pytest.raises(CkgenError, match="cannot be copied"):
        copy.copy(array)
    with pytest.raises(InputError, match="^array: expected a tensor"):
        to_device([1.0], target=CPU)
    monkeypatch.setattr(backends, "found_gpu", lambda: None)
    with pytest.raises(CkgenError, match="no GPU was found"):
        to_device(NUMBERS)
