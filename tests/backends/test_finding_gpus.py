"""Which GPU is the default, and what `ckgen doctor` says of one that was not found."""

import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ckgen import backends
from ckgen.backends import Device, amd_driver, cuda, hip
from ckgen.cli.machine import nvidia_gpus

DOCTOR = "from ckgen.cli import main; main(['doctor'])"
AMD_GPUS = "from ckgen.cli.machine import amd_gpus; print(amd_gpus())"
RADEON = Device(0, "Radeon Graphics", "gfx1036", integrated=True)
INSTINCT = Device(1, "Instinct", "gfx942")
GEFORCE = Device(0, "GeForce", "sm_89")


def show(monkeypatch, amd=(), nvidia=()):
    monkeypatch.setattr(hip.HipBackend, "devices", lambda self: list(amd))
    monkeypatch.setattr(cuda.CudaBackend, "devices", lambda self: list(nvidia))


def line(output, name):
    (found,) = [text for text in output.splitlines() if text[9:].startswith(name)]
    return found


@pytest.mark.parametrize(
    ("amd", "nvidia", "chosen"),
    [
        ([RADEON], [GEFORCE], GEFORCE),
        ([RADEON, INSTINCT], [GEFORCE], INSTINCT),
        ([RADEON], [], RADEON),
    ],
)
def test_a_discrete_gpu_outranks_an_integrated_one(machine, monkeypatch, amd, nvidia, chosen):
    show(monkeypatch, amd, nvidia)
    assert backends.found_gpu() == (backends.resolve(chosen.target)[0], chosen)
    assert backends.default_build_target() == chosen.target


def test_an_integrated_gpu_is_known_by_its_flag_or_its_chip(machine, hip_python_path):
    machine.add_driver()
    machine.add_runtime("usr/lib/x86_64-linux-gnu")
    program = "print([d.integrated for d in resolve('gfx942')[0].devices()], found_gpu()[1].index)"
    devices = "gfx1100/integrated gfx1036 gfx1201"
    assert machine.run(program, hip_python_path, STAND_IN_DEVICES=devices) == "[True, True, False] 2\n"


@pytest.mark.parametrize(
    ("versions", "target"),
    [
        ([90010], "gfx90a"),
        ([90500], "gfx950"),
        ([100306, 120001], "gfx1201"),
        ([110501], "gfx1151"),
        ([], "gfx942"),
    ],
)
def test_the_driver_alone_names_the_target_to_build(machine, monkeypatch, versions, target):
    show(monkeypatch)
    machine.add_driver(*versions)
    assert backends.default_build_target() == target


def test_a_build_fetches_before_it_chooses_its_target(machine):
    machine.add_driver(100301)  # HSA_OVERRIDE_GFX_VERSION, say, makes the runtime name another chip.
    machine.add_compiler("channel/lib")
    machine.add_runtime("channel/lib")
    program = """
import shutil
from ckgen.cli import main
rocm.conda.install = lambda packages, prefix, *_, **__: shutil.copytree("channel", prefix)
main(["build", "one.yaml", "-j", "1"])
"""
    machine.write("one.yaml", "instances: [{op: add, kernel: map, dtypes: f32}]")
    output = machine.run(program, STAND_IN_DEVICES="gfx950", ROCM_PATH=machine.fetched)
    assert "gfx950: 1 instances in build: 1 built" in output


def test_a_compiler_that_does_not_know_the_gpu_says_so_once(machine):
    machine.add_driver(120001)
    machine.add_compiler("chosen/lib")
    machine.write("two.yaml", "instances: [{op: add, kernel: map, dtypes: [f16, f32]}]")
    program = f"from ckgen.cli import main\ntry: main(['build', 'two.yaml', '-j', '1'])\nfinally: {DOCTOR}"
    output = machine.run(program, ROCM_PATH="chosen")
    assert output.count("does not know gfx1201") == 2 and "and 1 more for the same reason" in output
    assert line(output, "hiprtc").startswith("missing") and "gfx1201" in line(output, "hiprtc")
    assert "libamdhip64 was not found; install ROCm" in line(output, "AMD GPU")
    assert "the driver has gfx1201" in line(output, "AMD GPU")


def test_doctor_says_that_the_fetched_runtime_needs_a_newer_cpp_library(machine):
    """Like conda-forge's runtime, the mock needs a version of libstdc++ that only the copy beside it has."""
    machine.add_driver(90402)
    source = machine.write("new.cpp", 'extern "C" void hipGetDevicePropertiesR0600() {}')
    script = machine.write("versions", "CXXABI_99 { global: *; };")
    newer = machine.write(machine.fetched / "lib/libstdc++.so.6")
    link = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-nostdlib"]
    subprocess.run(
        [*link, source, "-o", newer, f"-Wl,-soname,{newer.name},--version-script,{script}"], check=True
    )
    source.write_text(
        'extern "C" void hipGetDevicePropertiesR0600(); auto used = hipGetDevicePropertiesR0600;'
    )
    subprocess.run(
        [*link, source, newer, "-o", newer.with_name("libamdhip64.so"), "-Wl,-rpath,$ORIGIN"], check=True
    )
    output = machine.run(f"import numpy; print(found_gpu()); {AMD_GPUS}")
    assert output.startswith("None\nmissing") and "only a compiler here; install ROCm" in output
    assert "`CXXABI_99' not found" in output and f"LD_PRELOAD={newer}" in output


def test_doctor_gives_the_runtimes_status_and_the_setting_behind_it(machine):
    machine.add_driver(90402)
    runtime = machine.add_runtime("opt/rocm/lib")
    output = machine.run(AMD_GPUS, STAND_IN_DEVICES="", HIP_VISIBLE_DEVICES="7")
    assert f"{runtime} shows no device: hipErrorNoDevice" in output and 'HIP_VISIBLE_DEVICES is "7"' in output


def test_doctor_notices_gpus_that_the_runtime_does_not_show(machine):
    machine.add_driver(90402, 90010)
    runtime = machine.add_runtime("opt/rocm/lib")
    output = machine.run(AMD_GPUS, STAND_IN_DEVICES="gfx942", ROCR_VISIBLE_DEVICES="0")
    assert f"0: Stand-in (gfx942) through {runtime}; the driver has gfx942, gfx90a; ROCR_VISIBLE" in output


def test_doctor_goes_on_when_hip_python_is_broken(machine):
    machine.add_driver(90402)
    machine.add_runtime("opt/rocm/lib")
    machine.write("site/hip.py", "raise ImportError('it is damaged')")
    output = machine.run(DOCTOR.replace("'doctor'", "'doctor', '--report'"), [machine.root / "site"])
    assert "FAILED AMD targets need hip-python" in (machine.root / "ckgen-report.txt").read_text()
    assert "need hip-python (it is damaged)" in line(output, "AMD GPU")
    assert line(output, "default target").startswith("missing") and "Traceback" not in output


def test_a_gpu_with_no_driver_is_told_from_no_gpu(machine):
    machine.write("sys/bus/pci/devices/0/vendor", "0x1002\n")
    machine.write("sys/bus/pci/devices/0/class", "0x040300\n")  # This one is a sound card.
    assert list(amd_driver.obstacles()) == [
        f"there is no {machine.root}/dev/kfd, and no AMD GPU on the PCI bus"
    ]
    machine.write("sys/bus/pci/devices/0/class", "0x120000\n")
    (obstacle,) = amd_driver.obstacles()
    assert "an AMD GPU is on the PCI bus" in obstacle and "load amdgpu" in obstacle


@pytest.mark.parametrize("name", ["dev/kfd", "dev/dri/renderD128"])
def test_a_device_that_the_user_may_not_open(machine, monkeypatch, name):
    def refusing(path, *arguments, allowing=os.open, **options):  # Permissions would not stop root.
        if path == device:
            raise PermissionError(errno.EACCES, "Permission denied")
        return allowing(path, *arguments, **options)

    machine.add_driver(90402)
    device = machine.root / name
    assert list(amd_driver.obstacles()) == []
    monkeypatch.setattr(os, "open", refusing)
    (obstacle,) = amd_driver.obstacles()
    assert obstacle.startswith(f"{device} cannot be opened (Permission denied): join its group")


def test_a_container_that_was_given_no_render_node(machine):
    machine.write("dev/kfd")
    (obstacle,) = amd_driver.obstacles()
    assert "no render node" in obstacle and "--device /dev/dri" in obstacle


def test_wsl_needs_no_kfd(machine):
    machine.write("dev/dxg")
    assert amd_driver.present() and list(amd_driver.obstacles()) == []


def test_doctor_says_why_an_nvidia_gpu_was_not_found(machine, monkeypatch):
    monkeypatch.setattr(cuda, "_driver", cuda._driver.__wrapped__)
    monkeypatch.setattr(cuda, "_library", lambda: None)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert (
        "a driver is there, but cuda-bindings is not; run `pip install 'ckgen[nvidia]'`"
        in nvidia_gpus().detail
    )

    def cuInit(flags):
        return [SimpleNamespace(name="CUDA_ERROR_NO_DEVICE")]

    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", SimpleNamespace(cuInit=cuInit))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert nvidia_gpus().detail.startswith('cuInit failed: CUDA_ERROR_NO_DEVICE; CUDA_VISIBLE_DEVICES is ""')
    assert cuda.CudaBackend().devices() == []
