"""An MI350 user's first build: a current clang behind the stand-in for hiprtc, with no header to be found."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import ckgen
from ckgen.backends import machine_code
from ckgen.builder import codegen

PACKAGES = ("clang-23", "lld>=22", "rocm-device-libs=6.4")
# Only clang's own headers are left, as in comgr. These device libraries are older than this clang, and need
# a switch for sqrt that it no longer links by itself. The linker cannot write to a pipe.
CLANG = """#!/bin/sh
code=$(mktemp) && trap 'rm -f "$code"' EXIT
libraries='{prefix}/lib/amdgcn/bitcode'
'{prefix}/bin/clang-23' -x hip --offload-device-only --no-gpu-bundle-output -nostdlibinc -nostdinc++ \
  --hip-version=7.0.0 --rocm-device-lib-path="$libraries" \
  -Xclang -mlink-builtin-bitcode -Xclang "$libraries/oclc_correctly_rounded_sqrt_on.bc" \
  "$@" - -o "$code" && cat "$code"
"""
FORMULAS = """
version: 2
include: [shipped_tiles]
formulas:
  normalized_fp8:
    inputs: {x: all}
    outputs: {q: f8e4m3, scale: f32}
    body: |
      y = x * rsqrt(mean(x * x) + 1e-6)
      scale = max(abs(y)) / largest(q)
      q = y / scale
functors:
  curves: {inputs: [x], expr: "erf(x) + tanh(x) + sin(x) + log1p(x) + sqrt(x) + pow(x, x)"}
instances:
  - {op: normalized_fp8, dtypes: [bf16], tiles: [generic]}
  - {op: curves, kernel: map, dtypes: [f8e5m2, f32, f64]}
"""
LAUNCH = """
import ckgen, numpy as np
from ckgen.checks.samples import typical
from ckgen.tensors.dtypes import numpy_dtype

def zeros(spec):
    return spec and ckgen.to_device(np.zeros(spec.size, numpy_dtype(spec.dtype))).view(spec)

registry = ckgen.Registry.load("build")
for instance in registry.instances():
    problem = typical(instance)
    inputs = [zeros(problem.tensors.get(operand.name)) for operand in problem.operator.inputs]
    outputs = tuple(zeros(problem.tensors[operand.name]) for operand in problem.outputs)
    registry.plan(problem, instance)(*inputs, out=outputs)
    print(instance.name)
"""


@pytest.fixture(scope="session")
def clang():
    prefix = Path(sys.prefix, "clang-23")
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "installed").exists():
            assert shutil.which("micromamba"), "these tests install clang with micromamba; put it on PATH"
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
            subprocess.run([*create, "--override-channels", "-c", "conda-forge", *PACKAGES], check=True)
            (prefix / "installed").touch()
    return prefix


@pytest.fixture
def mi350(machine, clang, monkeypatch):
    machine.add_driver(90500)
    machine.add_compiler("opt/rocm/lib", CLANG.format(prefix=clang))
    (machine.root / "opt/rocm/lib/libLLVM.so").symlink_to(clang / "lib/libLLVM-23.so")
    machine.add_runtime("opt/rocm/lib")
    monkeypatch.setenv("ROCM_PATH", str(machine.root / "opt/rocm"))
    monkeypatch.setenv("STAND_IN_DEVICES", "gfx950:sramecc+:xnack-")
    return machine


def sample():
    """Each operator on each of its kernels, and each kernel with each set of dtypes."""
    listed = ckgen.Registry.from_yaml(target="gfx950").instances()
    by_operator = {(i.kernel, i.op): i for i in listed}
    by_dtypes = {(i.kernel, *sorted(set(i.dtypes.values()))): i for i in reversed(listed)}
    return {instance.name for instance in (*by_operator.values(), *by_dtypes.values())}


def build_and_launch(machine, *arguments):
    """Builds for the GPU that is found, and holds a launch of each instance to its code object."""
    output = machine.run(f"from ckgen.cli import main; main({['build', *arguments]})")
    assert "failed" not in output and "gfx950: " in output, output
    registry = ckgen.Registry.load(machine.root / "build", target="gfx950")
    for instance in registry.instances():
        code = registry.code(instance)
        assert code[8] == 3  # This ELF ABI version stands for code object version 5.
        assert machine_code._amd_metadata(code)[instance.symbol][".vgpr_spill_count"] == 0, instance.name
    output = machine.run(LAUNCH)
    assert output.split() == [instance.name for instance in registry.instances()], output
    return registry.instances()


def test_a_sample_builds_for_the_gpu_found_and_launches(mi350):
    names = sample()
    built = build_and_launch(mi350, *(f"--instance={name}" for name in names))
    assert {instance.name for instance in built} >= names


def test_formulas_build_with_the_chips_fp8_conversions_and_the_device_library(mi350, forget_definitions):
    mi350.write("formulas.yaml", FORMULAS)
    built = build_and_launch(mi350, "formulas.yaml")
    assert {instance.op for instance in built} == {"normalized_fp8", "elementwise"}
    assert "cvt_pk_fp8" in codegen.source(built[0])


def test_the_simulator_runs_this_clangs_code(mi350):
    """Those tests take each chip that the compiler knows."""
    options = ["tests/checks/test_simulated_matrix.py", "tests/simulator", "-k", "gfx950", "--full", "-q"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:]


def test_this_clang_wants_headers_without_nogpuinc(mi350):
    program = """
from ckgen.backends import hip
hip._OPTIONS = [option for option in hip._OPTIONS if option != "-nogpuinc"]
backend, target = resolve("gfx950")
backend.compile("", target)
"""
    assert "standard C++ header 'cmath'" in mi350.run(program)
