"""examples/export, by the commands that docs/export.md gives."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ckgen.backends import found_gpu, rocm

TESTS = Path(__file__).parents[1]
EXAMPLE = TESTS.parent / "examples/export"


def run(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def program(target, folder, **environment):
    ckgen = (sys.executable, "-c", "from ckgen.cli import main; main()")
    kernels, exported, binaries = (folder / name for name in ("kernels", "exported", "program"))
    run(*ckgen, "build", EXAMPLE / "instances.yaml", "--target", target, "--out", kernels)
    run(
        *ckgen,
        "export",
        EXAMPLE / "workloads.yaml",
        "--build",
        kernels,
        "--target",
        target,
        "--out",
        exported,
    )
    run("cmake", "-S", EXAMPLE, "-B", binaries, f"-DEXPORTED={exported}", **environment)
    run("cmake", "--build", binaries)
    return binaries / "example"


def test_on_the_cpu(tmp_path):
    assert run(program("cpu-wave64", tmp_path), PATH="").count(": ok\n") == 6


@pytest.mark.skipif(not found_gpu(), reason="needs a GPU")
def test_on_the_gpu(tmp_path):
    output = run(program(found_gpu()[1].target, tmp_path))
    print(output)
    assert output.count(": ok\n") == 6


def test_links_against_hip_and_launches_by_its_rules(tmp_path):
    example = program("gfx942", tmp_path, ROCM_PATH=str(rocm.library("amdhip64").parents[1]))
    assert "libamdhip64.so" in run("ldd", example)
    stand_in = tmp_path / "stand_in.so"
    run("c++", "-std=c++17", "-shared", "-fPIC", TESTS / "backends/hip_stand_in.cpp", "-o", stand_in)
    done = subprocess.run([example], env=os.environ | {"LD_PRELOAD": str(stand_in)}, capture_output=True)
    # The stand-in checks launches against the code object and runs none: no call fails, no result is right.
    assert (done.returncode, done.stderr) == (1, b"")
    assert b"softmax on gfx942: WRONG" in done.stdout
