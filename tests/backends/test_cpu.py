"""The CPU back end runs kernels, and reports what a GPU would refuse or hide."""

import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import jinja2
import numpy as np
import pytest

from ckgen.backends.cpu import CpuBackend
from ckgen.backends.protocol import Launch
from ckgen.errors import CkgenError
from ckgen.paths import TEMPLATES

BACKEND = CpuBackend()
TARGET = BACKEND.target("cpu-wave32")
POISON = 0xFFFFFFFF
FAULTS = {
    "PeerLeft": "block 0 has exited",
    "NoSuchPeer": "a cluster of 2 has no block 2",
    "TwoBarriers": "different barriers",
    "Deadlock": "deadlock",
    "NoArrive": "no cluster_arrive",
    "TwoArrives": "cluster_arrive twice",
    "WideExchange": r"lane 32 of a wave of 32 in block \(0, 0, 0\), thread 0",
    "MixedSteps": "takes no part",
    "WritePastShared": "outside the 512 bytes",
    "WriteBeforeShared": "outside the 512 bytes",
    "StagePastShared": "offset 512 is outside",
    "MisalignedStage": "misaligned access of 8 bytes",
}
MODES = ["Increment", "ReadUnwritten", "NoBarrier", "NoStageWait", "PeerLeaves", *FAULTS]


def source():
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader([TEMPLATES, Path(__file__).parent]))
    templates = [environment.get_template(path) for path in (TARGET.prelude, "faulty_kernels.hip")]
    return "\n".join(template.render(target=TARGET, modes=MODES) for template in templates)


@cache
def compiled(prefix=""):
    return BACKEND.compile(prefix + source(), TARGET)


def launch(mode, values, **changes):
    arguments = bytearray(struct.pack("2Q", values.ctypes.data, MODES.index(mode)))
    fields = dict(code=compiled(), symbol="faulty", grid=(2, 1, 1), block=128, shared_bytes=512)
    return Launch(**{**fields, "arguments": arguments, **changes})


def run(mode, **changes):
    values = np.zeros((2, 128), np.uint32)
    BACKEND.load(launch(mode, values, **changes), 0)(0)
    return values


@pytest.fixture(autouse=True)
def forward_order(monkeypatch):
    monkeypatch.delenv("CKGEN_FIBER_ORDER", raising=False)


@pytest.mark.parametrize("mode", FAULTS)
def test_a_fault_is_reported_and_the_next_launch_is_sound(mode):
    with pytest.raises(CkgenError, match=f"faulty: .*{FAULTS[mode]}"):
        run(mode, cluster=2)
    assert (run("Increment") == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block": 0}, "1 to 256 threads"),
        ({"block": 257}, "1 to 256 threads"),
        ({"grid": (1, 0, 1)}, "empty"),
        ({"grid": (2**25, 1, 1)}, "too long"),
        ({"grid": (2**31, 1, 1), "block": 1}, "too long"),
        ({"grid": (2**32 + 1, 1, 1)}, "32 bits"),
        ({"grid": (1, 65536, 1)}, "65535"),
        ({"grid": (1, 1, 65536)}, "65535"),
        ({"shared_bytes": 227 * 1024 + 1}, "at most 232448 bytes"),
        ({"cluster": 17}, "1 to 16 blocks"),
        ({"cluster": 4}, "do not divide"),
        ({"arguments": bytearray(12)}, "takes 16 bytes of arguments, not 12"),
        ({"symbol": "absent"}, "cannot load absent"),
        ({"code": b"damaged"}, "cannot load faulty"),
    ],
)
def test_an_illegal_launch_is_refused(changes, message):
    with pytest.raises(CkgenError, match=message):
        run("Increment", **changes)


@pytest.mark.parametrize("mode", ["ReadUnwritten", "NoStageWait"])
def test_unwritten_shared_memory_is_poison(mode):
    assert (run(mode) == POISON).all()


def test_the_shared_memory_of_a_block_that_left_is_poison():
    assert run("PeerLeaves", cluster=2)[:, 0].tolist() == [7, POISON]


def test_a_dropped_barrier_shows_in_one_order(monkeypatch):
    assert (run("NoBarrier") == 7).all()
    monkeypatch.setenv("CKGEN_FIBER_ORDER", "reverse")
    assert run("NoBarrier")[0].tolist() == [7] * 32 + [POISON] * 96


def test_ucontext_serves_other_processors():
    code = compiled("#define CKGEN_UCONTEXT\n")
    assert b"swapcontext" in code
    assert (run("NoBarrier", code=code) == 7).all()
    with pytest.raises(CkgenError, match="wave of 32"):
        run("WideExchange", code=code)


def test_a_launch_reads_its_arguments_when_it_runs():
    first, second = np.zeros((2, 256), np.uint32)
    prepared = launch("Increment", first)
    enqueue = BACKEND.load(prepared, 0)
    struct.pack_into("Q", prepared.arguments, 0, second.ctypes.data)
    assert len(BACKEND.time(enqueue, 0, 3)) == 3
    assert (first == 0).all() and (second == 3).all()


def test_threads_launch_at_once():
    def count(values):
        BACKEND.time(BACKEND.load(launch("Increment", values, grid=(32, 1, 1)), 0), 0, 50)

    values = np.zeros((4, 32 * 128), np.uint32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, values))
    assert (values == 50).all()


def test_loading_keeps_no_file_open_and_starts_no_process(monkeypatch):
    code = compiled()
    monkeypatch.delattr(subprocess, "Popen")
    before = set(os.listdir("/proc/self/fd"))
    for text in ("no cluster_ARRIVE", "NO cluster_arrive"):  # two libraries, through one descriptor
        with pytest.raises(CkgenError, match=text):
            run("NoArrive", code=code.replace(b"no cluster_arrive", text.encode()))
    assert set(os.listdir("/proc/self/fd")) <= before


def test_the_same_source_gives_the_same_bytes():
    assert BACKEND.compile(source(), TARGET) == compiled()


def test_a_compiler_error_is_quoted():
    with pytest.raises(CkgenError, match="undeclared_name"):
        BACKEND.compile("int value = undeclared_name;", TARGET)


def test_cxx_chooses_the_compiler(monkeypatch):
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'c++')} -DCHOSEN")
    assert "-DCHOSEN" in BACKEND.compiler()
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(CkgenError, match="found no no-such-compiler; install"):
        BACKEND.compiler()


def test_memory_is_aligned_and_holds_a_copy():
    values = np.arange(100)
    back = np.zeros_like(values)
    pointer = BACKEND.allocate(values.nbytes, 0)
    BACKEND.copy(pointer, values.ctypes.data, values.nbytes, 0)
    BACKEND.copy(back.ctypes.data, pointer, values.nbytes, 0)
    BACKEND.free(pointer, 0)
    assert pointer % 256 == 0
    np.testing.assert_array_equal(back, values)
    with pytest.raises(CkgenError, match="cannot allocate"):
        BACKEND.allocate(2**62, 0)
