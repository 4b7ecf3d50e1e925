"""The HIP back end against hip_stand_in.cpp. test_hip_launch.py runs these, in a process of their own."""

import ctypes
import gc
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import ckgen
from ckgen.backends import Device, Launch, resolve
from ckgen.builder.folder import build
from ckgen.checks.samples import typical
from ckgen.errors import CkgenError
from ckgen.selection.listings import read_instances
from ckgen.tensors import device_memory
from ckgen.tensors.device_array import empty
from ckgen.tensors.dtypes import numpy_dtype
from tests.backends.probes import compiled


class Record(ctypes.Structure):
    _fields_ = [
        ("complaint", ctypes.c_char * 256),
        ("symbol", ctypes.c_char * 256),
        ("arguments", ctypes.c_uint8 * 4096),
        ("stream", ctypes.c_uint64),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32),
        ("shared_bytes", ctypes.c_uint32),
        ("device", ctypes.c_int),
        ("launches", ctypes.c_int),
        ("modules", ctypes.c_int),
        ("live_objects", ctypes.c_int),
        ("next_status", ctypes.c_int),
    ]


# The runtime is in the process before ckgen looks, and no setting leads to it: as with PyTorch's.
runtime = ctypes.CDLL(os.environ["STAND_IN"])
record = Record.in_dll(runtime, "stand_in_record")
waits = ctypes.c_int.in_dll(runtime, "stand_in_waits")
backend, _ = resolve("gfx942")


def probe(**changes):
    launch = Launch(compiled("gfx942"), "reverse", (5, 3, 2), 256, 512, bytearray(range(24)))
    return replace(launch, **changes)


def current_device():
    device = ctypes.c_int()
    runtime.hipGetDevice(ctypes.byref(device))
    return device.value


def new_stream(device):
    stream = ctypes.c_void_p()
    runtime.hipSetDevice(device)
    runtime.hipStreamCreateWithFlags(ctypes.byref(stream), 0)
    runtime.hipSetDevice(0)
    return stream.value


def test_devices_are_named_without_their_features():
    assert backend.devices() == [Device(0, "Stand-in", "gfx942"), Device(1, "Stand-in", "gfx942")]


def test_a_launch_arrives_whole():
    enqueue = backend.load(probe(), 0)
    gc.collect()
    enqueue(0)
    assert (record.symbol, tuple(record.grid), record.block) == (b"reverse", (5, 3, 2), 256)
    assert (record.shared_bytes, record.device, record.stream) == (512, 0, 0)
    assert record.arguments[:24] == list(range(24))


def test_arguments_and_stream_are_read_at_each_call():
    launch = probe()
    enqueue = backend.load(launch, 0)
    for count, stream in enumerate([new_stream(0), new_stream(0), 0]):
        struct.pack_into("<q", launch.arguments, 16, count)
        enqueue(stream)
        assert (bytes(record.arguments[:24]), record.stream) == (launch.arguments, stream)


def test_a_launch_is_resized():
    enqueue = backend.load(probe(), 0)
    enqueue.resize((7, 2, 1), 128, 64)
    enqueue(0)
    assert (tuple(record.grid), record.block, record.shared_bytes) == ((7, 2, 1), 128, 64)


def test_a_stream_is_waited_for_unless_it_is_captured():
    stream, graph = ctypes.c_void_p(new_stream(0)), ctypes.c_void_p()
    assert backend.finish(0, 0) and backend.finish(stream.value, 0)
    runtime.hipStreamBeginCapture(stream, 0)
    try:
        assert not backend.finish(stream.value, 0)
    finally:
        runtime.hipStreamEndCapture(stream, ctypes.byref(graph))


def test_code_is_loaded_once_for_each_device():
    code = compiled("gfx942") + b"once"
    before = record.modules
    for device in (0, 1, 0, 1):
        for symbol in ("reverse", "copy_vectors"):
            backend.load(probe(code=bytes(bytearray(code)), symbol=symbol), device)
    assert record.modules == before + 2


def test_another_device_is_used_and_the_current_one_kept():
    enqueue = backend.load(probe(), 1)
    enqueue(new_stream(1))
    assert (record.device, current_device()) == (1, 0)
    with pytest.raises(CkgenError, match="hipErrorInvalid"):
        enqueue(new_stream(0))
    assert (record.complaint, current_device()) == (b"another device's stream", 0)
    before = record.launches
    with ThreadPoolExecutor(1) as thread:
        thread.submit(enqueue, 0).result()
    assert (record.device, record.launches) == (1, before + 1)


def test_code_built_for_a_name_with_features_runs_under_others():
    backend.load(probe(code=compiled("gfx942:sramecc+:xnack-"), symbol="copy_vectors"), 1)(0)
    assert (record.symbol, record.device) == (b"copy_vectors", 1)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"grid": (0, 1, 1)}, b"an empty grid"),
        ({"grid": (2**24, 1, 1)}, b"reaches 2^32"),
        ({"grid": (1, 65536, 1)}, b"over 65535"),
        ({"block": 512}, b"larger than the kernel allows"),
        ({"shared_bytes": 63 * 1024 + 1}, b"too much LDS"),
        ({"arguments": bytearray(20)}, b"size is not the kernel's"),
    ],
)
def test_an_illegal_launch_is_an_error(changes, complaint):
    with pytest.raises(CkgenError, match="launching reverse failed: hipErrorInvalid"):
        backend.load(probe(**changes), 0)(0)
    assert complaint in record.complaint


def test_the_largest_legal_launch():
    backend.load(probe(grid=(2**24 - 1, 65535, 65535), shared_bytes=63 * 1024), 0)(0)
    assert tuple(record.grid) == (2**24 - 1, 65535, 65535)


def test_statuses_are_named():
    for launch, device, message in [
        (probe(symbol="absent"), 0, "hipErrorNotFound"),
        (probe(code=b"not a code object"), 0, "hipErrorInvalidImage"),
        (probe(code=compiled("gfx90a")), 0, "hipErrorNoBinaryForGpu"),
        (probe(), 2, "hipErrorInvalidDevice"),
        (probe(cluster=2), 0, "cluster"),
    ]:
        with pytest.raises(CkgenError, match=message):
            backend.load(launch, device)
    with pytest.raises(CkgenError, match="OutOfMemory|MemoryAllocation"):
        backend.allocate(2**40, 1)
    record.next_status = 719
    with pytest.raises(CkgenError, match="hipErrorLaunchFailure"):
        backend.load(probe(), 1)(0)
    assert current_device() == 0


def test_a_failure_is_not_left_for_pytorch_to_find():
    for fail in (lambda: backend.allocate(2**40, 0), lambda: backend.load(probe(block=512), 0)(0)):
        with pytest.raises(CkgenError):
            fail()
        assert runtime.hipGetLastError() == 0


def test_memory_makes_a_round_trip():
    sent, received = np.arange(100), np.zeros(100, int)
    pointer = backend.allocate(sent.nbytes, 1)
    assert runtime.stand_in_owner(ctypes.c_void_p(pointer)) == 1
    backend.copy(pointer, sent.ctypes.data, sent.nbytes, 1)
    backend.copy(received.ctypes.data, pointer, sent.nbytes, 1)
    backend.synchronize(1)
    backend.free(pointer, 1)
    assert (received == sent).all()
    assert runtime.stand_in_owner(ctypes.c_void_p(pointer)) == -1


def test_loading_does_not_break_a_capture():
    stream, graph, mode = ctypes.c_void_p(new_stream(0)), ctypes.c_void_p(), ctypes.c_int(0)
    runtime.hipStreamBeginCapture(stream, 0)
    try:
        backend.load(probe(code=compiled("gfx942") + b"captured"), 0)(stream.value)
    finally:
        runtime.hipStreamEndCapture(stream, ctypes.byref(graph))
    runtime.hipThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    assert (record.stream, mode.value) == (stream.value, 0)


def is_allocated(pointer):
    return runtime.stand_in_owner(ctypes.c_void_p(pointer)) >= 0


@pytest.fixture
def split_softmax():
    """Runs a plan that needs a workspace, and gives the addresses of the result and of that."""
    x = ckgen.to_device(np.zeros((4, 4096), np.float16))
    registry = ckgen.Registry.from_instances([ckgen.instance("softmax", "split", "f16")])
    plan = registry.plan(ckgen.problem("softmax", x))
    x.numpy()  # This frees what earlier tests dropped.

    def run(**options):
        plan(x, **options)
        return struct.unpack_from("<3Q", record.arguments)[1:]

    run.out = ckgen.to_device(np.zeros(x.shape, np.float16))
    return run


def test_neither_a_workspace_nor_a_drop_waits_for_the_device(split_softmax):
    first, second, out = new_stream(0), new_stream(0), split_softmax.out
    before = waits.value
    used = [split_softmax(out=out, stream=stream)[1] for stream in (first, second, first)]
    with ThreadPoolExecutor(1) as thread:
        used.append(thread.submit(split_softmax, out=out, stream=first).result()[1])
    dropped, _ = split_softmax(stream=first)
    assert waits.value == before
    assert used[0] == used[2] and len(set(used)) == 3
    assert is_allocated(dropped)
    out.numpy()
    assert not is_allocated(dropped) and all(map(is_allocated, used))


def test_a_capture_survives_calls_and_drops_and_keeps_its_memory(split_softmax):
    stream, graph = ctypes.c_void_p(new_stream(0)), ctypes.c_void_p()
    _, outside = split_softmax(stream=stream.value)
    other = ckgen.to_device(np.zeros(8, np.float16))
    before = waits.value
    runtime.hipStreamBeginCapture(stream, 0)
    try:
        captured = split_softmax(stream=stream.value)
        del other
    finally:
        runtime.hipStreamEndCapture(stream, ctypes.byref(graph))
    assert waits.value == before
    split_softmax.out.numpy()
    assert outside not in captured and all(map(is_allocated, captured))


@pytest.mark.parametrize(("limit", "value"), [("MOST_DROPPED_BYTES", 100_000), ("MOST_DROPPED_BLOCKS", 3)])
def test_dropped_memory_does_not_pile_up(split_softmax, monkeypatch, limit, value):
    monkeypatch.setattr(device_memory, limit, value)
    split_softmax()
    before = record.live_objects
    for _ in range(20):
        split_softmax()
        assert record.live_objects <= before + 3


def test_dropped_memory_is_freed_before_an_allocation_fails(split_softmax):
    dropped, _ = split_softmax()
    with pytest.raises(CkgenError, match="OutOfMemory|MemoryAllocation"):
        empty(ckgen.TensorSpec((2**40,), "f16"), backend, 0)
    assert not is_allocated(dropped)


def test_timing_replays_a_graph_and_leaves_nothing():
    enqueue = backend.load(probe(), 1)
    objects, launches = record.live_objects, record.launches
    with pytest.raises(CkgenError, match="launching"):
        backend.time(backend.load(probe(block=512), 1), 1, 3)
    assert backend.time(lambda stream: (enqueue(stream), enqueue(stream)), 1, 3) == [2e-3] * 3
    assert (record.live_objects, record.launches, current_device()) == (objects, launches + 2, 0)


END_TO_END = """
instances:
  - {op: layernorm, kernel: row, dtypes: f16}
  - {op: softmax, kernel: sweep, dtypes: f16}
  - {op: softmax, kernel: split, dtypes: f16}
  - {op: softmax, kernel: column, dtypes: f16}
  - {op: softmax, kernel: packed, dtypes: f16}
  - {op: layernorm_backward, kernel: band, dtypes: f16}
  - {op: weight_gradient, kernel: sweep, dtypes: f16}
  - {op: add, kernel: map, dtypes: f16}
  - {op: add, kernel: tile, dtypes: f16}
"""


def test_a_build_of_every_kernel_launches_on_both_devices(tmp_path):
    (tmp_path / "instances.yaml").write_text(END_TO_END)
    build(read_instances(tmp_path / "instances.yaml").instances, "gfx942", tmp_path / "build", jobs=1)
    registry, counts = ckgen.Registry.load(tmp_path / "build"), {}
    assert registry.target == "gfx942"
    for instance in registry.instances():
        problem = typical(instance)
        scalars = {"beta": 0.0} if instance.op == "softmax" else {}
        plan = registry.plan(problem, instance)
        specs = [problem.tensors.get(operand.name) for operand in problem.operator.inputs]
        for device, stream in ((0, None), (1, new_stream(1)), (0, new_stream(0))):
            inputs = [
                s and ckgen.to_device(np.zeros(s.size, numpy_dtype(s.dtype)), device).view(s) for s in specs
            ]
            before = record.launches
            results = plan(*inputs, stream=stream, **scalars)
            y = results[0] if isinstance(results, tuple) else results
            assert (record.symbol.decode(), record.device) == (instance.symbol, device)
            assert (record.stream, current_device()) == (stream or 0, 0)
            assert runtime.stand_in_owner(ctypes.c_void_p(y.pointer)) == y.device == device
            assert {inputs[0].pointer, y.pointer} <= set(struct.unpack_from("<16Q", record.arguments))
            counts[instance.kernel] = record.launches - before
    assert counts == dict.fromkeys(("row", "sweep", "column", "packed", "map", "tile"), 1) | {
        "split": 2,
        "band": 2,
    }
