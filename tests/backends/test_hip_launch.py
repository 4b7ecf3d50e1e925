"""Runs hip_launch_checks.py through each release of hip-python, against a stand-in for the HIP runtime.

A process holds one runtime and one hip-python for good, so each release gets a pytest of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

HERE = Path(__file__).parent
EARLIER_RELEASE = "6.3.3"


@pytest.fixture(scope="session")
def stand_in_rocm(tmp_path_factory):
    """A value for ROCM_PATH whose runtime is the stand-in."""
    root = tmp_path_factory.mktemp("rocm")
    library = root / "lib/libamdhip64.so"
    library.parent.mkdir()
    compiler = os.environ.get("CXX", "c++")
    options = ["-std=c++17", "-shared", "-fPIC"]
    subprocess.run([compiler, *options, HERE / "hip_stand_in.cpp", "-o", library], check=True)
    return root


def earlier_hip_python():
    folder = Path(sys.prefix, "hip-python-6")
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "hip").is_dir():
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
            subprocess.run([*install, f"hip-python=={EARLIER_RELEASE}.*"], check=True)
    return folder


@pytest.fixture(params=["installed", EARLIER_RELEASE])
def stand_in_environment(request, stand_in_rocm):
    """The environment of a process that finds two stand-in gfx942 devices, and no NVIDIA one."""
    environment = {**os.environ, "ROCM_PATH": str(stand_in_rocm), "CUDA_VISIBLE_DEVICES": ""}
    environment.pop("PYTHONPATH", None)
    if request.param == EARLIER_RELEASE:
        environment["PYTHONPATH"] = str(earlier_hip_python())
    return environment


def test_the_launch_path(stand_in_environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "hip_launch_checks.py"]
    result = subprocess.run(command, env=stand_in_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_gpu_is_found_through_rocm_path(stand_in_environment):
    program = """
import sys
from ckgen.backends import default_build_target, found_gpu
print(default_build_target(), found_gpu()[1].name, sys.modules["hip"].__file__)
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=stand_in_environment, text=True)
    assert output.startswith(f"gfx942 Stand-in {stand_in_environment.get('PYTHONPATH', '')}")
