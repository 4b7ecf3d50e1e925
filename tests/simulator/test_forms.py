"""Single instructions whose rules are easy to get wrong, and the forms that only a current LLVM prints."""

from contextlib import suppress

import numpy as np
import pytest

from ckgen.backends import comgr, resolve
from ckgen.errors import CkgenError
from ckgen.simulator import Simulator, kernel
from ckgen.simulator.program import MachineProgram
from tests.simulator.harness import TARGETS, compiled, launch

# A line under test takes the place of the sleep. It finds x in v20 and v21, and leaves y there.
FRAME = """
    u32 first = a.x[2 * thread], second = a.x[2 * thread + 1];
    asm volatile("s_sleep 1" : "+{v20}"(first), "+{v21}"(second));
    a.y[2 * thread] = first;
    a.y[2 * thread + 1] = second;
"""
A, B = 0x1111_2222, 0x3333_4444
ONE, TWO = 0x3F80_0000, 0x4000_0000


@pytest.fixture
def run(monkeypatch):
    disassemble = comgr.instructions

    def run(target, line, x):
        def replaced(code, name):
            return [(at, line if text == "s_sleep 1" else text) for at, text in disassemble(code, name)]

        monkeypatch.setattr(comgr, "instructions", replaced)
        kernel.loaded.cache_clear()
        return launch(Simulator(target), compiled(target, frame=FRAME), "frame", x, np.zeros_like(x))

    return run


@pytest.mark.parametrize(
    ("target", "line", "before", "after"),
    [
        # Both halves read before either writes.
        ("gfx1100", "v_dual_mov_b32 v20, v21 :: v_dual_mov_b32 v21, v20", (A, B), (B, A)),
        ("gfx942", "v_swap_b32 v20, v21", (A, B), (B, A)),
        ("gfx942", "v_pk_mov_b32 v[20:21], v[20:21], v[20:21] op_sel:[1,0]", (A, B), (B, A)),
        ("gfx942", "v_pk_add_u16 v20, v20, 0 op_sel:[1,0] op_sel_hi:[0,0]", (A, B), (0x2222_1111, B)),
        (
            "gfx942",
            "v_pk_mul_f32 v[20:21], v[20:21], 2.0 op_sel_hi:[0,0] neg_hi:[1,0]",
            (ONE, B),
            (TWO, 0xC000_0000),
        ),
        # A 16-bit result clears the high half on gfx9, unless it has three sources. Later chips keep it.
        ("gfx942", "v_add_u16_e32 v20, v20, v21", (A, B), (0x6666, B)),
        ("gfx942", "v_mad_u16 v20, v20, 1, v21", (A, B), (0x1111_6666, B)),
        ("gfx942", "v_mad_legacy_u16 v20, v20, 1, v21", (A, B), (0x6666, B)),
        ("gfx1100", "v_add_nc_u16 v20, v20, v21", (A, B), (0x1111_6666, B)),
        ("gfx1100", "v_add_nc_u16 v20, v20, v21 op_sel:[0,1,1]", (A, B), (0x5555_2222, B)),
        (
            "gfx90a",
            "v_mov_b32_sdwa v20, sext(v21) dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1",
            (A, 0x8000),
            (0xFF80_2222, 0x8000),
        ),
        ("gfx942", "v_sub_u32_e64 v20, v20, v21 clamp", (A, B), (0, B)),
        ("gfx942", "v_add_f32_e64 v20, v20, v21 clamp", (ONE, TWO), (ONE, TWO)),
        ("gfx942", "v_perm_b32 v20, v20, v21, 0xd0c0700", (A, B), (0xFF00_1144, B)),
        # A literal is the high word of a double, and is extended by the sign of an integer's type.
        ("gfx1100", "v_add_f64 v[20:21], 0x40080000, 0", (A, B), (0, 0x4008_0000)),
        ("gfx1100", "v_ashrrev_i64 v[20:21], 0, 0x80000000", (A, B), (0x8000_0000, 0xFFFF_FFFF)),
        ("gfx1100", "v_lshrrev_b64 v[20:21], 0, 0x80000000", (A, B), (0x8000_0000, 0)),
        # The transcendental unit has no denormals.
        ("gfx942", "v_rcp_f32_e32 v20, v20", (0x0060_0000, B), (0x7F80_0000, B)),
        # These are a current LLVM's.
        ("gfx1201", "v_mov_b32_e32 v20, lit(0xffffffff)", (A, B), (0xFFFF_FFFF, B)),
        ("gfx1201", "v_mov_b16_e32 v20.h, v21.l", (A, B), (0x4444_2222, B)),
        ("gfx1201", "v_swap_b16 v20.h, v21.l", (A, B), (0x4444_2222, 0x3333_1111)),
        ("gfx1201", "v_cndmask_b16 v20.l, 0x7fff, -v21.h, exec_lo", (A, B), (0x1111_B333, B)),
        ("gfx1201", "v_and_b16 v20.l, 0xff, v21.h op_sel:[0,1,0]", (A, B), (0x1111_0033, B)),
        ("gfx1201", "v_cvt_u32_u16_e32 v20, v20.h", (A, B), (0x1111, B)),
        ("gfx1201", "v_cvt_f32_fp8_e64 v20, v21 byte_sel:2", (A, 0x38_0000), (ONE, 0x38_0000)),
    ],
)
def test_a_form(run, target, line, before, after):
    y = run(target, line, np.tile(np.array(before, "u4"), (64, 1)))
    assert {*map(tuple, y.tolist())} == {after}


@pytest.mark.parametrize(
    ("control", "flipped"), [("quad_perm:[2,3,0,1]", 2), ("row_half_mirror", 7), ("row_mirror", 15)]
)
def test_dpp_in_place_reads_every_lane_first(run, control, flipped):
    x = np.arange(128, dtype="f4").reshape(64, 2) ** 2
    y = run("gfx942", f"v_subrev_f32_dpp v20, v20, v21 {control} row_mask:0xf bank_mask:0xf bound_ctrl:1", x)
    np.testing.assert_array_equal(y[:, 0], x[:, 1] - x[np.arange(64) ^ flipped, 0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("v_subrev_u32_dpp v20, v20, v21 row_mirror row_mask:0xf bank_mask:0xf", "reversed integer sources"),
        ("v_mov_b32_dpp v20, v20 row_mirror row_mask:0x3 bank_mask:0xf", "a mask of rows or banks"),
        ("v_mov_b32_dpp v20, v20 row_shr:1 row_mask:0xf bank_mask:0xf", "the modifier row_shr"),
        ("ds_swizzle_b32 v20, v20 offset:swizzle(REVERSE,8)", "swizzle.REVERSE"),
        ("s_mov_b32 s0, src_scc", "the operand src_scc"),
    ],
)
def test_a_form_that_is_not_modelled_is_never_guessed_at(run, line, cause):
    with pytest.raises(CkgenError, match=f"does not know .*{cause}.* in `{line.split()[0]}"):
        run("gfx942", line, np.zeros((64, 2), "u4"))


@pytest.mark.parametrize("target", TARGETS)
def test_any_instruction_is_either_decoded_or_named(target):
    random = np.random.default_rng(0)
    lines = []
    for _ in range(4000):
        sparse = np.bitwise_and.reduce(random.integers(2**32, size=(2, 3), dtype="u4"))
        sparse[0] |= random.integers(2**9, dtype="u4") << np.uint32(23)  # These bits choose the encoding.
        for size in (4, 8, 12):
            with suppress(CkgenError):
                lines += comgr.instructions(sparse.tobytes()[:size], target)
                break
    with pytest.raises(CkgenError, match="does not know .*the instruction `global_atomic"):
        MachineProgram(lines, 0, resolve(target)[1])
