"""DLPack producers whose capsules alone own the memory, and the stream that a producer is told."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ckgen
from ckgen.backends import resolve
from ckgen.tensors import dlpack, to_numpy
from ckgen.tensors.library import CPU, CUDA, ROCM

X = np.random.default_rng(0).standard_normal((4, 2048), np.float32)


class Fleeting:
    """Exports a new copy each time, which turns to NaN when its capsule is dropped."""

    def __init__(self, array, events=None, device_type=CPU):
        self.array, self.events, self.device_type = array, [] if events is None else events, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream=None, **options):
        memory = self.array.copy()
        view = memory[...]
        weakref.finalize(view, lambda: (memory.fill(np.nan), self.events.append("freed")))
        self.events.append(("exported", stream))
        return view.__dlpack__(**options)


def test_functions_read_it_cold_and_warm():
    for _ in range(3):
        assert_array_equal(ckgen.softmax(Fleeting(X)).numpy(), ckgen.softmax(X))
        assert_array_equal(ckgen.layernorm(X, Fleeting(X[0]), eps=1), ckgen.layernorm(X, X[0], eps=1))


def test_copies_and_references_read_it():
    assert_array_equal(to_numpy(Fleeting(X)), X)
    assert_array_equal(ckgen.to_device(Fleeting(X), target="cpu-wave64").numpy(), X)
    assert_array_equal(ckgen.reference("softmax", Fleeting(X)), ckgen.reference("softmax", X))


@pytest.mark.parametrize("name", ["x", "out", "workspace"])
def test_a_plan_borrows_once_and_returns_it_after_the_device_has_finished(name, monkeypatch):
    split = ckgen.instance("layernorm", "split", "f32", KThreadSliceSize=4)
    plan = ckgen.Registry.from_instances([split], "cpu-wave64").plan(ckgen.problem("layernorm", X))
    expected, events = plan(X, eps=2.0), []
    monkeypatch.setattr(resolve("cpu-wave64")[0], "synchronize", lambda device: events.append("finished"))
    for _ in range(3):
        arguments = {"x": X, "out": np.zeros_like(X), name: Fleeting(X, events)}
        assert plan(**arguments, eps=2.0) is arguments["out"]
        assert events.count(("exported", None)) == 1 and events[-2:] == ["finished", "freed"]
        assert name == "out" or np.array_equal(arguments["out"], expected)
        events.clear()


@pytest.mark.parametrize(
    ("device_type", "stream", "told"),
    [(CPU, 77, None), (CUDA, None, 1), (CUDA, 77, 77), (ROCM, None, 0), (ROCM, 77, 77), (3, 77, None)],
)
def test_a_producer_is_told_the_kernels_stream(device_type, stream, told):
    producer = Fleeting(X, device_type=device_type)
    ckgen.softmax(producer, stream=stream)
    assert producer.events[0] == ("exported", told)


def test_a_producer_from_before_dlpack_1_is_told_too():
    class Legacy(Fleeting):
        def __dlpack__(self, stream=None):
            return super().__dlpack__(stream)

    producer = Legacy(X, device_type=CUDA)
    dlpack.borrow(dlpack.Loan(producer, lambda place: 5))
    assert producer.events[0] == ("exported", 5)


def test_a_failed_export_names_its_argument():
    with pytest.raises(ckgen.CkgenError, match="^gamma: its __dlpack__ failed"):
        ckgen.layernorm(X, Fleeting(None))
