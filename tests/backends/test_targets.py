import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from ckgen import backends
from ckgen.backends import resolve
from ckgen.errors import CkgenError, InputError
from tests.backends.probes import SOURCE, compiled


@pytest.mark.parametrize(
    ("name", "canonical", "wave_size", "kilobytes", "cluster"),
    [
        ("gfx90a", "gfx90a", 64, 64, 1),
        ("gfx942:sramecc+:xnack-", "gfx942", 64, 64, 1),
        ("gfx950", "gfx950", 64, 160, 1),
        ("gfx1036", "gfx1036", 32, 64, 1),
        ("gfx1201", "gfx1201", 32, 64, 1),
        ("sm_80", "sm_80", 32, 163, 1),
        ("sm_90", "sm_90", 32, 227, 16),
        ("sm_121", "sm_121", 32, 99, 1),
    ],
)
def test_properties_follow_from_the_name(name, canonical, wave_size, kilobytes, cluster):
    _, target = resolve(name)
    assert (target.name, target.wave_size) == (canonical, wave_size)
    assert (target.shared_per_block, target.cluster_size) == (kilobytes * 1024, cluster)


@pytest.mark.parametrize("name", ["", "gfx", "gfx942/..", "../gfx942", "gfx942\n", "gfx942:x", "sm_٩٠", 90])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(InputError, match="unknown target"):
        resolve(name)


def test_the_nearest_name_is_suggested():
    with pytest.raises(InputError, match='did you mean "sm_90"'):
        resolve("sm90")


def test_dlpack_devices():
    for device_type, name in [(1, "cpu-wave64"), (2, "sm_90"), (10, "gfx942")]:
        assert backends.for_dlpack(device_type) is resolve(name)[0]
    with pytest.raises(InputError, match="device type 8"):
        backends.for_dlpack(8)


def test_an_outside_back_end(monkeypatch):
    class Outside:
        dlpack_device = 12

        def target(self, name):
            return replace(cpu, name=name) if "toy" in name else None

    cpu = resolve("cpu-wave64")[1]
    monkeypatch.setattr(backends, "_registered", [])
    outside = Outside()
    backends.register_backend(outside)
    assert resolve("toy-1")[0] is backends.for_dlpack(12) is outside
    with pytest.raises(InputError):
        resolve("../toy")


def test_naming_targets_and_compilers_imports_no_vendor_package():
    program = """
import sys
from ckgen.backends import resolve
for name in ("gfx942", "sm_90"):
    resolve(name)[0].compiler()
print(sorted({"hip", "cuda.bindings", "rattler", "torch"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("name", ["gfx942", "sm_90"])
def test_a_pickled_back_end_gives_the_same_bytes(name, tmp_path, monkeypatch):
    first = compiled(name)
    backend, target = pickle.loads(pickle.dumps(resolve(name)))
    monkeypatch.chdir(tmp_path)
    assert backend.compile(SOURCE, target) == first
    assert "/" not in backend.compiler()


@pytest.mark.parametrize("name", ["gfx942", "sm_90"])
def test_a_compile_error_carries_the_log(name):
    backend, target = resolve(name)
    with pytest.raises(CkgenError, match="misspelt"):
        backend.compile("int value = misspelt;", target)


@pytest.mark.parametrize("name", ["gfx999", "sm_99"])
def test_a_chip_that_the_compiler_does_not_know(name):
    with pytest.raises(CkgenError, match=name):
        compiled(name)
