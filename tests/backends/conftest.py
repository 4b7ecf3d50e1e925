"""Mock machines for the tests of ROCm. The tests with a current clang download it, and so need --full."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from ckgen import backends, paths
from ckgen.backends import amd_driver, rocm

HERE = Path(__file__).parent
# Earlier releases, each with the last Python that it has a wheel for.
LAST_PYTHON = {"6.3.3": (3, 13), "7.2.2": (3, 14)}
EARLIER_HIP_PYTHON = [release for release, last in LAST_PYTHON.items() if sys.version_info[:2] <= last]
ECHO = '#!/bin/sh\necho "$0" "$@"\n'
PREAMBLE = """
import sys
from pathlib import Path
from ckgen.backends import amd_driver, found_gpu, resolve, rocm
amd_driver._SYSTEM = rocm._SYSTEM = Path({root!r})
rocm._wheels = tuple
"""


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """Gives the library that is built from one of the stand-ins' sources."""

    @cache
    def build(name):
        library = tmp_path_factory.mktemp(name) / "library.so"
        options = ["-std=c++17", "-shared", "-fPIC", "-ldl", "-o", library]
        subprocess.run([os.environ.get("CXX", "c++"), HERE / f"{name}_stand_in.cpp", *options], check=True)
        return library

    return build


@pytest.fixture(params=["installed", *EARLIER_HIP_PYTHON])
def hip_python_path(request):
    """The folders to put ahead on the import path, for each release of hip-python."""
    if request.param == "installed":
        return []
    folder = Path(sys.prefix, f"hip-python-{request.param}")
    with FileLock(f"{folder}.lock"):
        if not (folder / "hip").is_dir():
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
            subprocess.run([*install, f"hip-python=={request.param}.*"], check=True)
    return [str(folder)]


class Machine:
    """A folder that stands for `/`. It starts with no GPU, no ROCm and an empty cache."""

    def __init__(self, root, stand_in):
        self.root = root
        self.stand_in = stand_in
        self.fetched = root / f"cache/ckgen/rocm-{rocm.RELEASE}"

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def add_driver(self, *versions):
        """A CPU, and a GPU for each of these values of `gfx_target_version`."""
        self.write("dev/kfd")
        self.write("dev/dri/renderD128")
        for node, version in enumerate([0, *versions]):
            properties = f"simd_count 8\ngfx_target_version {version}\nvendor_id 4098\n"
            self.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", properties)

    def add_runtime(self, folder):
        return Path(shutil.copy(self.stand_in("hip"), self.write(Path(folder, "libamdhip64.so.7"))))

    def add_compiler(self, folder, clang=ECHO):
        """By default, the code that it makes is its clang's command line."""
        self.write(Path(folder, "clang"), clang).chmod(0o755)
        shutil.copy(self.stand_in("hiprtc"), self.write(Path(folder, "libamd_comgr.so.3")))
        return Path(shutil.copy(self.stand_in("hiprtc"), self.write(Path(folder, "libhiprtc.so.7"))))

    def run(self, program, path=(), **settings):
        """All that a program prints. It gets a process of its own, since a loaded library stays."""
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, [*path, HERE.parents[1]]))
        environment["XDG_CACHE_HOME"] = str(self.root / "cache")
        environment["CUDA_VISIBLE_DEVICES"] = ""
        command = [sys.executable, "-c", PREAMBLE.format(root=str(self.root)) + program]
        done = subprocess.run(command, env=environment, cwd=self.root, capture_output=True, text=True)
        return done.stdout + done.stderr


@pytest.fixture
def machine(tmp_path, monkeypatch, stand_in):
    for module in (amd_driver, rocm):
        monkeypatch.setattr(module, "_SYSTEM", tmp_path)
    monkeypatch.setattr(paths, "user_cache", lambda: tmp_path / "cache/ckgen")
    monkeypatch.setattr(rocm, "find_spec", lambda name: None)
    for name in ("ROCM_PATH", *amd_driver._FILTERS):
        monkeypatch.delenv(name, raising=False)
    backends.found_gpu.cache_clear()
    yield Machine(tmp_path, stand_in)
    backends.found_gpu.cache_clear()
