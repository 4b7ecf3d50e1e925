import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

from ckgen.backends import Launch, cuda, resolve
from ckgen.errors import CkgenError
from tests.backends.probes import compiled

backend, _ = resolve("sm_90")


def test_the_launch_structs_have_the_driver_s_layout():
    cluster = cuda._Attribute(cuda._Attribute.CLUSTER, (4, 1, 1))
    ours = cuda._LaunchConfig((2, 3, 4), (5, 6, 7), 8, 9, ctypes.pointer(cluster), 1)
    theirs = driver.CUlaunchConfig(_ptr=ctypes.addressof(ours))
    assert (theirs.gridDimX, theirs.gridDimZ, theirs.blockDimX, theirs.blockDimZ) == (2, 4, 5, 7)
    assert (theirs.sharedMemBytes, int(theirs.hStream), theirs.numAttrs) == (8, 9, 1)
    attribute = driver.CUlaunchAttribute(_ptr=ctypes.addressof(cluster))
    assert attribute.id == driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    assert (attribute.value.clusterDim.x, attribute.value.clusterDim.z) == (4, 1)
    overlap = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    assert overlap == cuda._Attribute.OVERLAP
    assert ctypes.sizeof(cuda._Attribute) == 72  # they are passed as an array


@pytest.fixture
def target():
    if not (devices := backend.devices()):
        pytest.skip("needs an NVIDIA GPU")
    return resolve(devices[0].target)[1]


@pytest.fixture
def memory(target):
    pointer = backend.allocate(2048, 0)
    yield pointer
    backend.free(pointer, 0)


def reverse(target, memory, block=256, shared_bytes=0, cluster=1):
    arguments = bytearray(struct.pack("<QQq", memory, memory + 1024, 0))
    launch = Launch(
        compiled(target.name), "reverse", (cluster, 1, 1), block, shared_bytes, arguments, cluster
    )
    return backend.load(launch, 0)


def assert_reverses(memory, run):
    sent, received = np.random.default_rng().integers(999, size=256, dtype=np.int16), np.zeros(256, np.int32)
    backend.copy(memory, sent.ctypes.data, sent.nbytes, 0)
    run()
    backend.copy(received.ctypes.data, memory + 1024, received.nbytes, 0)
    assert (received == sent[::-1]).all()


def test_all_of_the_shared_memory_and_the_largest_cluster(target, memory):
    assert_reverses(memory, lambda: reverse(target, memory, shared_bytes=target.shared_per_block - 1024)(0))
    assert_reverses(memory, lambda: reverse(target, memory, cluster=target.cluster_size)(0))


def test_a_thread_without_a_context_launches_and_adopts_the_device_s(target, memory):
    enqueue = reverse(target, memory)
    with ThreadPoolExecutor(1) as thread:
        assert_reverses(memory, lambda: thread.submit(enqueue, 0).result())
        assert int(thread.submit(driver.cuCtxGetCurrent).result()[1]) == int(cuda._context(0))


def test_timing_runs_the_work(target, memory):
    seconds = []
    assert_reverses(memory, lambda: seconds.extend(backend.time(reverse(target, memory), 0, 3)))
    assert len(seconds) == 3
    assert all(0 < each < 0.1 for each in seconds)


def test_an_illegal_launch_is_an_error(target, memory):
    with pytest.raises(CkgenError, match="launching reverse failed: CUDA_ERROR"):
        reverse(target, memory, block=512)(0)
