import pytest

from ckgen.backends import machine_code, resolve
from ckgen.errors import CkgenError, InputError
from tests.backends.probes import compiled

TARGETS = ["gfx942", "gfx1100", "sm_80", "sm_90"]


def resources_of(name, symbol, block=256, shared_bytes=0):
    return machine_code.resources_of(compiled(name), symbol, resolve(name)[1], block, shared_bytes)


@pytest.mark.parametrize("name", TARGETS)
def test_each_kernel_of_a_code_object_has_its_own_figures(name):
    copy, reverse = resources_of(name, "copy_vectors"), resources_of(name, "reverse", shared_bytes=100)
    assert (copy.widest_load, copy.widest_store, copy.lds_bytes) == (16, 16, 0)
    assert (reverse.widest_load, reverse.widest_store, reverse.lds_bytes) == (2, 4, 1124)
    assert (copy.scratch_bytes, copy.spills, copy.occupancy) == (0, 0, 1)
    assert 4 <= copy.registers <= 16
    assert (copy.scalar_registers > 0) == name.startswith("gfx")


@pytest.mark.parametrize("name", TARGETS)
def test_spills_are_seen(name):
    spill = resources_of(name, "spill", block=1024)
    assert spill.spills > 0
    assert spill.scratch_bytes > 0


def test_occupancy_follows_registers_and_shared_memory():
    assert resources_of("gfx942", "spill", block=1024).occupancy == 0.5
    assert resources_of("gfx942", "copy_vectors", shared_bytes=32 * 1024).occupancy == 0.25
    assert resources_of("sm_90", "copy_vectors", shared_bytes=57 * 1024).occupancy == 3 / 8
    assert resources_of("sm_90", "copy_vectors", block=32).occupancy == 0.5


@pytest.mark.parametrize(
    ("name", "wide_load", "barrier"),
    [("gfx942", "global_load_dwordx4", "s_barrier"), ("sm_90", "LDG.E.128", "BAR.SYNC")],
)
def test_disassembly_holds_one_kernel(name, wide_load, barrier):
    copy, reverse = (
        machine_code.disassemble(compiled(name), resolve(name)[1], symbol)
        for symbol in ("copy_vectors", "reverse")
    )
    assert wide_load in copy and barrier not in copy
    assert barrier in reverse and wide_load not in reverse


def test_without_nvdisasm_only_the_widths_are_missing(monkeypatch):
    monkeypatch.setattr(machine_code, "_nvdisasm", lambda: None)
    reverse = resources_of("sm_90", "reverse")
    assert (reverse.lds_bytes, reverse.widest_load, reverse.widest_store) == (1024, None, None)


def test_wrong_input_is_named():
    with pytest.raises(CkgenError, match="no kernel named absent"):
        resources_of("gfx942", "absent")
    with pytest.raises(CkgenError, match="damaged"):
        machine_code.disassemble(compiled("gfx942")[:500], resolve("gfx942")[1], "reverse")
    with pytest.raises(InputError, match="cpu-wave64 has no GPU machine code"):
        machine_code.disassemble(b"", resolve("cpu-wave64")[1], "reverse")
