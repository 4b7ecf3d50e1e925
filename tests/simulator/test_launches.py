"""What the simulator refuses in a launch, and what it counts."""

import numpy as np
import pytest

from ckgen.backends import resolve
from ckgen.errors import CkgenError, InputError
from ckgen.simulator import Simulator, interpreter, simulating
from tests.simulator.harness import TARGETS, compiled, launch

BODIES = {
    "read": "a.y[thread] = a.x[int(a.x[0])];",
    "write": "a.y[int(a.x[0])] = thread;",
    "write_input": "((u32*)a.x)[thread] = 0;",
    "shared": "((volatile u32*)shared_memory())[a.x[0]] = thread;",
    "trap": 'asm volatile("s_trap 2");',
    "unknown": 'asm volatile("v_sad_u8 %0, %0, %0, %0" : "+v"(a.y[thread]));',
    "modifier": 'asm volatile("v_add_f32_e64 %0, %0, %0 mul:2" : "+v"(a.y[thread]));',
    "side_by_side": "a.y[thread] = a.x[thread] + a.x[thread + 64] + a.x[thread + 128];",
    "in_turn": "a.y[thread] = a.x[a.x[a.x[thread]]];",
    "across_a_barrier": """
        __shared__ u32 passed[64];
        if (thread < 64) passed[thread] = a.x[thread];
        __syncthreads();
        if (thread >= 64) a.y[thread - 64] = a.x[passed[thread - 64]];
    """,
    "plain": 'asm volatile("v_mov_b32 v0, 0" ::: "v0");',
    "costly": 'asm volatile("v_mov_b32 v0, 0; \\n v_exp_f32 v0, v0 \\n v_mul_lo_u32 v0, v0, v0" ::: "v0");',
}


def run(target, name, first=0, **shape):
    """x has 256 words and y has 64, and both are aligned."""
    simulator = Simulator(target)
    x = np.full(256, first).astype("u4")
    launch(simulator, compiled(target, **BODIES), name, x, np.zeros(64, "u4"), **shape)
    return simulator.counts


@pytest.mark.parametrize("target", TARGETS)
def test_stray_accesses_are_placed(target):
    run(target, "read", 255)
    run(target, "write", 63)
    run(target, "shared", 24, shared_bytes=100)
    for name, first, message in (
        ("read", 256, r"a stray read of 4 bytes at byte 1024 of x \(1024 bytes, read-only\), by `\w+_load_"),
        ("read", -1, "a stray read of 4 bytes at byte -4 of x"),
        (
            "write",
            64,
            r"a stray write of 4 bytes at byte 256 of y \(256 bytes\), by `global_store.* in wave 0",
        ),
        ("write_input", 0, "a stray write of 4 bytes at byte 0 of x .*read-only"),
        ("shared", 25, "a stray access to 4 bytes at byte 100 of LDS, which has 100"),
        ("trap", 0, "trap 2"),
    ):
        with pytest.raises(CkgenError, match=f"^{name}: {message}"):
            run(target, name, first, shared_bytes=100)


@pytest.mark.parametrize("target", TARGETS)
def test_what_it_does_not_know_is_named(target):
    with pytest.raises(CkgenError, match="does not know the instruction `v_sad_u8 v"):
        run(target, "unknown")
    with pytest.raises(CkgenError, match="does not know the modifier mul in `v_add_f32_e64"):
        run(target, "modifier")


def test_a_launch_that_hip_would_refuse():
    for shape, message in (
        ({"block": 1025}, "its block has 1025 threads"),
        ({"grid": (0, 1, 1)}, "empty or too large"),
        ({"grid": (2**26, 1, 1)}, "empty or too large"),
        ({"shared_bytes": 65537}, "65537 bytes of LDS"),
    ):
        with pytest.raises(CkgenError, match=message):
            run("gfx942", "plain", **shape)
    with pytest.raises(CkgenError, match="no kernel named absent"):
        run("gfx942", "absent")
    with pytest.raises(CkgenError, match="not for gfx1100's waves of 32"):
        launch(Simulator("gfx1100"), compiled("gfx942", **BODIES), "plain", np.zeros(1), np.zeros(1))


@pytest.mark.parametrize("target", TARGETS)
def test_counts(target):
    side_by_side, in_turn = run(target, "side_by_side"), run(target, "in_turn")
    assert (side_by_side.serial_trips, in_turn.serial_trips) == (1, 3)
    assert run(target, "across_a_barrier", block=128).serial_trips == 2
    assert (side_by_side.bytes_read["x"], side_by_side.bytes_read["y"]) == (3 * 64 * 4, 0)
    plain, costly = (run(target, name, grid=(5, 1, 1), block=100) for name in ("plain", "costly"))
    lanes = 5 * 128  # A wave that is partly full issues as a full one does.
    assert (plain.vector_instructions, plain.vector_cost) == (lanes, lanes)
    assert (costly.vector_instructions, costly.vector_cost) == (3 * lanes, 9 * lanes)


def test_it_stands_in_for_its_target_only_and_only_for_a_while():
    before = resolve("gfx942")[0]
    with simulating("gfx942:xnack-") as simulator:
        assert resolve("gfx942")[0] is simulator and resolve("gfx90a")[0] is before
        with pytest.raises(CkgenError, match="does not model time"):
            simulator.time(print, 0, 1)
    assert resolve("gfx942")[0] is before
    with pytest.raises(InputError, match="does not know gfx906; it knows gfx90a, gfx942"):
        Simulator("gfx906")


def test_a_compiler_that_fails_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(CkgenError, match="false cannot compile the simulator"):
        interpreter.library.__wrapped__()
