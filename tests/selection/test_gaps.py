"""A build says what it lacks, and the command that it prints cures that."""

import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import ckgen
from ckgen import Registry
from ckgen.catalog.workloads import problem_of
from ckgen.plugins import load_folder
from ckgen.selection.registry import shipped_registry

TARGET = "gfx942"
FOLDER = "it's a build"
EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    """In a process of its own, which knows nothing of this one's operators and functors."""
    subprocess.run([sys.executable, "-m", *shlex.split(command), "-j", "1"], check=True, capture_output=True)
    return Registry.load(FOLDER, TARGET)


def built(entries, more=""):
    Path("i.yaml").write_text(f"version: 2\n{more}\ninstances: [{entries}]")
    return run(f"ckgen build i.yaml --target {TARGET} --out {shlex.quote(FOLDER)}")


def large(op, **more):
    return problem_of({"op": op, "dtype": "f16", "shape": [16384, 4096], **more})


def command_in(message):
    (command,) = re.findall("`(.*)`", str(message))
    return command


def names(plan):
    return [task.instance.name for task in plan.tasks]


def cured(registry, problem):
    """Runs the command of the one warning, and checks that the rest of the build stays."""
    with pytest.warns(UserWarning, match="times slower") as caught:
        registry.plan(problem)
        registry.plan(problem)
    (warning,) = caught
    after = run(command_in(warning.message))
    assert after.instances()[:-1] == registry.instances()
    return after


def test_a_slow_choice_warns_once():
    problem = large("softmax")
    after = cured(built("{op: [softmax, rmsnorm], kernel: sweep, dtypes: f16}"), problem)
    assert names(after.plan(problem)) == names(shipped_registry(TARGET).plan(problem))


def test_a_users_operator():
    registry = built("{op: l2norm, kernel: sweep, dtypes: f16}", f"operators: {EXAMPLES / 'l2norm'}")
    load_folder(EXAMPLES / "l2norm")
    problem = large("l2norm")
    assert cured(registry, problem).select(problem) == shipped_registry(TARGET).select(problem)


def test_a_tile_of_the_files_own_sets():
    more = f"operators: {EXAMPLES / 'matmul'}\ntiles: {{mine: {{kernel: tiled}}}}"
    registry = built("{op: matmul, dtypes: f32, tiles: mine}", more)
    load_folder(EXAMPLES / "matmul")
    problem = large("matmul", other=[4096, 64])
    with pytest.raises(ckgen.UnsupportedProblem) as refusal:
        registry.select(problem)
    assert run(command_in(refusal.value)).select(problem).name == "matmul_tiled_f16"


def test_a_refusal_of_a_problem_and_its_second_reduction():
    problem = large("layernorm_backward", shape=[2048, 32768])
    with pytest.raises(ckgen.UnsupportedProblem) as refusal:
        built("{op: add, kernel: map, dtypes: f16}").plan(problem)
    after = run(command_in(refusal.value))
    assert names(after.plan(problem)) == names(shipped_registry(TARGET).plan(problem))
    assert len(after.instances()) == 3


def test_a_slow_second_reduction():
    problem = large("layernorm_backward", shape=[2048, 32768])
    second, first = names(shipped_registry(TARGET).plan(problem))
    slow = "weight_gradient_sweep_f16"
    registry = run(
        f"ckgen build --instance {first} --instance {slow} --target {TARGET} --out {shlex.quote(FOLDER)}"
    )
    assert names(cured(registry, problem).plan(problem)) == [second, first]


def test_a_users_functor():
    ckgen.functor("gapped", "x", "max(x, slope * x)", {"slope": 0.1})
    registry = built("{op: add, kernel: map, dtypes: f16}")
    for problem in large("gapped"), large("rmsnorm", epilogue="gapped"):
        with pytest.raises(ckgen.UnsupportedProblem) as refusal:
            registry.select(problem)
        registry = run(command_in(refusal.value))
        assert registry.select(problem) == shipped_registry(TARGET).select(problem)


def test_a_choice_that_is_nearly_as_good_is_quiet():
    registry = built("{op: add, kernel: map, dtypes: f16, params: {BlockSize: 128, IndexBits: 32}}")
    with warnings.catch_warnings(record=True) as caught:
        assert registry.select(large("add")) != shipped_registry(TARGET).select(large("add"))
    assert caught == []
