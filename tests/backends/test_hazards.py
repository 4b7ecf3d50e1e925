import struct

import pytest

import ckgen
from ckgen.backends import comgr, machine_code
from ckgen.backends.hazards import check_for_real_chip
from ckgen.builder import folder
from ckgen.export import export
from tests.export.exported import workload

INSTANCE = ckgen.instance("softmax", "sweep", "f32")


@pytest.fixture(scope="module")
def registry():
    return ckgen.Registry.from_instances([INSTANCE], "gfx1201")


def test_only_code_without_waits_for_a_chip_that_needs_them_is_refused(registry):
    code = registry.code(registry.instances()[0])
    with pytest.raises(ckgen.CkgenError, match="wrong results on a real gfx1201.*ROCm 6"):
        check_for_real_chip(code, "gfx1201")
    check_for_real_chip(code, "gfx1100")
    text, wait = machine_code.instructions_of(code), struct.pack("<I", 0xBF88FFFE)
    assert "s_wait_alu" in comgr.disassemble(wait, "gfx1201")
    check_for_real_chip(code.replace(text, text[:-4] + wait), "gfx1201")


def test_it_is_not_exported(registry, tmp_path):
    with pytest.raises(ckgen.CkgenError, match="real gfx1201"):
        export([workload({"op": "softmax", "dtype": "f32", "shape": [4, 64]})], registry, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_build_that_holds_it_does_not_load_on_a_real_card(request, tmp_path):
    folder.build([INSTANCE], "gfx1201", tmp_path / "build")
    machine = request.getfixturevalue("machine")  # It hides the compiler.
    machine.add_driver(120001)
    machine.add_runtime("opt/rocm/lib")
    output = machine.run("import ckgen; ckgen.Registry.load('build').preload()", STAND_IN_DEVICES="gfx1201")
    assert "wrong results on a real gfx1201" in output
