"""The example of each operator checks itself against the reference."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import ckgen
from ckgen.backends import found_gpu
from ckgen.extend import build
from ckgen.plugins import load_folder
from ckgen.selection import heuristic
from ckgen.selection.registry import shipped_registry

ROOT = Path(__file__).parents[1]


def run(path, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [path, *arguments])
    return runpy.run_path(str(ROOT / path), run_name="__main__")


@pytest.mark.parametrize(
    "name",
    [
        "rmsnorm",
        "groupnorm",
        "softmax",
        "batchnorm",
        "elementwise",
        "reduce",
        "permute",
        "backward",
        "formulas",
        "decoder_layer",
        "ck_formulas",
    ],
)
def test_an_operators_example(name, monkeypatch, capsys, forget_definitions):
    run(f"examples/{name}.py", monkeypatch)
    assert capsys.readouterr().out == f"{name} is right\n"


def test_the_moe_layer_is_recorded_built_and_run_with_no_compiler(
    tmp_path, monkeypatch, capsys, forget_definitions
):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as recording:
        recording.setenv("CKGEN_RECORD", "met.yaml")
        run("examples/moe_layer.py", monkeypatch)
    target = gpu[1].target if (gpu := found_gpu()) else "cpu-wave64"
    subprocess.run(
        [sys.executable, "-m", "ckgen", "build", "--for", "met.yaml", "--target", target], check=True
    )
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CKGEN_CACHE_DIR", str(tmp_path / "empty"))
    try:
        run("examples/moe_layer.py", monkeypatch, "build")
    finally:
        ckgen.use(None)
    assert capsys.readouterr().out == "moe_layer is right\n" * 2


@pytest.mark.parametrize("usable", [True, False])
def test_layernorm_runs_from_a_build_or_says_why_not(usable, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    gpu, instance = found_gpu(), ckgen.instance("layernorm", "row", "f16")
    build([instance], gpu[1].target if gpu else "cpu-wave64" if usable else "sm_90", "build")
    names, output = run("examples/layernorm.py", monkeypatch), capsys.readouterr().out
    assert "layernorm is right" in output and ("on the CPU back end" in output) == (not gpu)
    assert ("Compiling on demand" in output) == names["registry"].compiles == (not gpu and not usable)


def test_the_program_for_sanitizers(monkeypatch, capsys):
    with pytest.raises(SystemExit) as stop:
        run("benchmarks/sanitize.py", monkeypatch, "permute", "--target", "cpu-wave64")
    output = capsys.readouterr().out
    assert not stop.value.code and "permute_tile" in output and output.endswith(" 0 faults\n")


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
@pytest.mark.parametrize("shape", [(16384, 4096), (32768, 1023), (1024, 50257), (8, 4194304)])
def test_l2norm_takes_the_tiles_that_rmsnorm_takes(shape, target):
    """Only rmsnorm has a weight, which may decide between two tiles that are about as good."""
    load_folder(ROOT / "examples/l2norm")
    registry = shipped_registry(target)
    x = ckgen.TensorSpec(shape, "f16")
    problem = ckgen.problem("l2norm", x)
    costs = {instance.tile: heuristic.cost(instance, problem) for instance in registry.supported(problem)}
    own = registry.select(problem)
    rmsnorms = registry.select(ckgen.problem("rmsnorm", x))
    assert (own.kernel, own.params["VectorSize"]) == (rmsnorms.kernel, rmsnorms.params["VectorSize"])
    assert costs[rmsnorms.tile] <= 1.1 * costs[own.tile]
