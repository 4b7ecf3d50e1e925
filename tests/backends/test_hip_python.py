"""hip-python calls the libraries that ckgen chose, wherever they are and whatever it would prefer."""

import os
import subprocess

from ckgen.backends import hip, resolve, rocm
from tests.backends.probes import SOURCE, compiled

COMPILE = """
backend, target = resolve("gfx950")
print(backend.compile("", target).decode())
"""
WHEEL = "def find_libraries(name):\n    return [f'{folder}/lib{{name}}.so.7']\n"


def test_versioned_names_in_lib64_are_opened_in_place_of_amds_wheel(machine, hip_python_path):
    for folder in ("chosen/lib64", "wheel/lib"):
        machine.add_compiler(folder)
        machine.add_runtime(folder)
    machine.write("site/rocm_sdk.py", WHEEL.format(folder=machine.root / "wheel/lib"))
    program = f"""{COMPILE}
print(found_gpu()[1].name, *rocm.loaded("amdhip64"), *rocm.loaded("hiprtc"), *rocm.loaded("amd_comgr"))
print(sys.modules["hip"].__file__)
"""
    path = [*hip_python_path, machine.root / "site"]
    command, _, libraries, package = machine.run(program, path, ROCM_PATH="chosen").splitlines()
    chosen = machine.root / "chosen/lib64"
    assert command.startswith(f"{chosen}/clang --offload-arch=gfx950 ")
    assert {"-nogpuinc", "-mcode-object-version=5"} <= set(command.split()) and "-include" not in command
    names = ("libamdhip64.so.7", "libhiprtc.so.7", "libamd_comgr.so.3")
    assert libraries.split() == ["Stand-in", *(str(chosen / name) for name in names)]
    assert package.startswith(tuple(hip_python_path) or "")


def test_the_options_for_a_current_clang_leave_the_code_as_it_was(monkeypatch):
    expected = compiled("gfx942")
    monkeypatch.setattr(
        hip, "_OPTIONS", [o for o in hip._OPTIONS if not o.startswith(("-nogpuinc", "-mcode"))]
    )
    backend, target = resolve("gfx942")
    assert backend.compile(SOURCE, target) == expected


def test_a_hip_python_that_has_opened_other_libraries_is_refused(machine):
    for folder in ("chosen/lib", "other/lib"):
        machine.add_compiler(folder).with_name("libhiprtc.so").symlink_to("libhiprtc.so.7")
        machine.add_runtime(folder).with_name("libamdhip64.so").symlink_to("libamdhip64.so.7")
    program = """
import ctypes, os, hip
from ckgen import CkgenError
hip.hiprtc.hiprtcVersion(), hip.hip.hipGetDeviceCount()
os.environ["ROCM_PATH"] = "chosen"
ctypes.CDLL("chosen/lib/libamdhip64.so")
backend, target = resolve("gfx942")
for attempt in (lambda: backend.compile("", target), backend.devices):
    try:
        attempt()
    except CkgenError as error:
        print(error)
"""
    chosen, other = machine.root / "chosen/lib", machine.root / "other/lib"
    compiling, launching = machine.run(program, ROCM_PATH=other.parent, LD_LIBRARY_PATH=other).splitlines()
    assert compiling == f"hip-python opened {other}/libhiprtc.so.7 in place of {chosen}/libhiprtc.so"
    assert f"several HIP runtimes ({chosen}/libamdhip64.so.7, {other}/libamdhip64.so.7)" in launching


def test_hiprtc_gets_the_comgr_beside_it_whatever_the_library_path_holds(machine):
    def link(name, *options):
        source = machine.write("empty.cpp")
        command = [os.environ.get("CXX", "c++"), "-shared", source, "-o", machine.write(name), *options]
        subprocess.run(command, check=True)
        return machine.root / name

    hiprtc = machine.add_compiler("chosen/lib")
    depend = ("-Wl,--no-as-needed", machine.stand_in("hiprtc"))
    comgr = link("chosen/lib/libamd_comgr.so.3", "-Wl,-soname,libamd_comgr.so.3", *depend)
    other = link("other/libamd_comgr.so.3", "-Wl,-soname,libamd_comgr.so.3")
    link(hiprtc, f"-Wl,-rpath,/{rocm.NO_HEADER}", *depend, comgr)  # The path holds the word that is sought.
    program = "from ckgen.backends import hip_python; hip_python.hiprtc(); print(*rocm.loaded('amd_comgr'))"
    assert machine.run(program, ROCM_PATH="chosen", LD_LIBRARY_PATH=other.parent) == f"{comgr}\n"


def test_a_hip_python_that_cannot_be_steered_is_named(machine):
    machine.add_compiler("chosen/lib")
    machine.write("site/hip.py", "hiprtc = None")
    machine.write("site/rocm.py")
    output = machine.run(COMPILE, [machine.root / "site"], ROCM_PATH="chosen")
    assert "CkgenError: this release of hip-python cannot be told which library to open" in output
