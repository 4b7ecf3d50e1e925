"""A formula is built, recorded, tuned and exported like any operator, and then needs no Python."""

import json

import numpy as np
import pytest

import ckgen
from ckgen.catalog.workloads import read_workloads, record
from ckgen.errors import InputError
from tests.formulas.examples import define, problem_for
from tests.operators.harness import CPU
from tests.processes import command, run

FILE = """
version: 2
include: [shipped_tiles]
functors:
  lift: {inputs: x, expr: x + 1}
formulas:
  centre:
    inputs: {x: all}
    outputs: {y: x}
    params: {gain: 2}
    body: |
      middle = mean(x)  # of the row
      y = lift(x - middle) * gain
instances:
  - {op: centre, dtypes: f32, tiles: generic}
"""
FROM_A_BUILD = """
import ckgen, numpy as np
ckgen.use(ckgen.Registry.load("build", "cpu-wave64"))
print(ckgen.call("centre", np.array([[1, 3]], "f4"), gain=3.0).tolist())
"""
A_GRADIENT = """
import ckgen, numpy as np
{setup}
x = np.array([[1, 2], [3, 4]], "f4")
print([gradient.tolist() for gradient in ckgen.backward("weighted", np.ones_like(x), x, x[0])])
"""


def test_from_a_file_to_a_build_that_stands_alone(tmp_path):
    (tmp_path / "instances.yaml").write_text(FILE)
    command(tmp_path, f"build instances.yaml --target {CPU}")
    (tmp_path / "instances.yaml").unlink()
    assert run(tmp_path, "-c", FROM_A_BUILD).strip() == "[[0.0, 6.0]]"
    assert "1 of 1 passed" in command(tmp_path, "verify --build build")
    assert "centre_sweep_f32" in command(tmp_path, "explain centre --shape 4,64 --dtype f32 --build build")


def test_a_recorded_formula_is_tuned_built_and_exported(tmp_path):
    ckgen.functor("lift", "x", "x + 1")
    body = "\n  middle = mean(x)  # it's a 'row'\n  y = lift(x - middle) * gain\n"
    ckgen.formula("centre", {"x": "all"}, {"y": "x"}, body, {"gain": 2})
    path = tmp_path / "seen.yaml"
    for rows in (1, 1, 2):
        record(ckgen.problem("centre", ckgen.TensorSpec((rows, 2), "f32")), path)
    assert len(read_workloads(path)) == 2
    command(tmp_path, f"tune seen.yaml --target {CPU} --instance centre_sweep* --out tuning.yaml")
    command(tmp_path, f"build --for seen.yaml --target {CPU}")
    assert run(tmp_path, "-c", FROM_A_BUILD).strip() == "[[0.0, 6.0]]"
    command(tmp_path, f"export seen.yaml --target {CPU} --out exported")
    assert any("param_gain" in header.read_text() for header in (tmp_path / "exported").glob("*.h"))


def test_a_recorded_gradient_runs_from_a_build_with_no_compiler(tmp_path, monkeypatch):
    defining = 'ckgen.formula("weighted", {"x": "all", "w": "weights"}, {"y": "x"}, "y = sum(x) * w")'
    loading = f'ckgen.use(ckgen.Registry.load("build", "{CPU}"))'
    monkeypatch.setenv("CKGEN_RECORD", "met.yaml")
    run(tmp_path, "-c", A_GRADIENT.format(setup=defining))
    monkeypatch.delenv("CKGEN_RECORD")
    command(tmp_path, f"build --for met.yaml --target {CPU}")

    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CKGEN_CACHE_DIR", str(tmp_path / "empty"))
    printed = run(tmp_path, "-c", A_GRADIENT.format(setup=loading))
    assert json.loads(printed) == [[[3, 3], [3, 3]], [10, 10]]


def test_a_refusal_gives_the_command_that_adds_a_formula(tmp_path):
    command(tmp_path, f"build --instance softmax_sweep_f32_ks2 --target {CPU}")
    define("expert_scale")
    problem = problem_for("expert_scale", (4, 64))
    with pytest.raises(ckgen.UnsupportedProblem) as refusal:
        ckgen.Registry.load(tmp_path / "build", CPU).plan(problem)
    command(tmp_path, str(refusal.value).split("`ckgen ")[1].rsplit("`", 1)[0])
    assert ckgen.Registry.load(tmp_path / "build", CPU).plan(problem).instance.op == "expert_scale"

    ckgen.formula(
        "expert_scale",
        {"x": "all", "scales": "table", "expert": "kept"},
        {"y": "x", "total": "f32"},
        "y = x + scales[expert]; total = sum(y)",
    )
    with pytest.raises(ckgen.UnsupportedProblem, match="another definition of expert_scale"):
        ckgen.Registry.load(tmp_path / "build", CPU).plan(problem_for("expert_scale", (4, 64)))
    assert len(json.loads((tmp_path / "build/manifest.json").read_text())["formulas"]) == 1


def test_a_mistake_in_a_file_gives_both_places(tmp_path):
    (tmp_path / "instances.yaml").write_text(FILE.replace("x - middle", "x - midle"))
    with pytest.raises(
        InputError, match=r"instances.yaml:7.*formula centre: line 2, column 14: unknown name"
    ):
        ckgen.Registry.from_yaml(tmp_path / "instances.yaml", CPU)


def test_open_rows_leave_a_table_as_it_is():
    define("expert_scale")
    plan = ckgen.Registry.from_yaml(target=CPU).plan(problem_for("expert_scale", (16, 8)), open_rows=True)
    scales = np.arange(16 * 8, dtype="f2").reshape(16, 8)
    for rows in (3, 16, 40):
        expert = np.arange(rows, dtype="i4") % 16
        y, _ = plan(np.ones((rows, 8), "f2"), scales, expert)
        np.testing.assert_array_equal(y, scales[expert])
