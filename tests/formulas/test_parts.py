"""Plans of several parts: what they read and write, and that every tool takes them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ckgen
from ckgen import TensorSpec
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workloads import problem_of, record
from ckgen.checks import Case
from ckgen.problems.ways import least_bytes
from ckgen.selection.registry import shipped_registry
from ckgen.timing.fixture import bytes_moved
from ckgen.timing.formula_survey import formula_rows
from ckgen.timing.training import training_problems
from tests.operators.harness import CPU
from tests.processes import command, run

SPREAD = "c = x + b - mean(x + b); y = c / (mean(abs(c)) + 0.001) * w"
FROM_A_BUILD = """
import ckgen, numpy as np
ckgen.use(ckgen.Registry.load("build", "cpu-wave64"))
x, b, w = (np.load(f"{name}.npy") for name in "xbw")
np.save("y.npy", ckgen.call("spread", x, b, w, dims=(0, 1)))
np.save("db.npy", ckgen.backward("spread", x, x, b, w, dims=(0, 1))[1])
"""


def define(name, body, inputs="xbw"):
    return ckgen.formula(name, dict.fromkeys(inputs, "all"), {"y": "x"}, body)


def arrays(rows=40):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, "f4") for shape in ((rows, 400, 64), (rows, 1, 64), (64,))]


def spread(x, b, w):
    centred = x + b - (x + b).mean((0, 1))
    return centred / (abs(centred).mean((0, 1)) + 0.001) * w


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("dims", [(2,), (1,), (0, 1), (1, 2)])
@pytest.mark.parametrize("b", [(1024,), (200, 1), (64, 1, 1024), (200, 1024), (64, 200, 1)])
@pytest.mark.sampled(3, start=1)
def test_no_broadcast_makes_a_large_operand_move_by_element_or_writes_a_temporary(target, dims, b):
    define("spread", SPREAD)
    specs = (TensorSpec(shape, "bf16") for shape in ((64, 200, 1024), b, (1024,)))
    for problem in training_problems(ckgen.problem("spread", *specs, dims=dims)):
        plan = shipped_registry(target).plan(problem)
        for instance in (task.instance for task in plan.tasks if task.problem.op == "spread"):
            width = instance.params.get("VectorSize", instance.params.get("ScalarPerVector"))
            relays_whole_vectors = instance.kernel == "packed" or instance.params.get("Relays")
            assert relays_whole_vectors or width >= 4, instance
        assert plan.workspace_bytes < problem.tensors["x"].distinct_bytes / 2


def test_a_norms_gradient_reads_once():
    define("norm", "y = tanh((x - mean(x)) * rsqrt(var(x) + 1e-5) * w + b)")
    specs = (TensorSpec(shape, "bf16") for shape in ((16384, 2048), (2048,), (2048,)))
    for problem in training_problems(ckgen.problem("norm", *specs)):
        (part,) = shipped_registry("sm_90").way(problem).parts
        assert part.operator.stages == 1


def test_a_stage_of_a_small_input_walks_only_that():
    define("merge", "y = sum(x * softmax(w))", "xw")
    problem = ckgen.problem(
        "merge", TensorSpec((65536, 4, 128), "bf16"), TensorSpec((65536, 4, 1), "bf16"), dims=1
    )
    assert least_bytes(shipped_registry("sm_90").way(problem)) < 1.05 * bytes_moved(problem)
    x, w = np.ones((9, 4, 128), "f4").cumsum(1), np.log(np.ones((9, 4, 1), "f4").cumsum(1))
    for instance in shipped_registry(CPU).supported(small := ckgen.problem("merge", x, w, dims=1))[::8]:
        assert_allclose(shipped_registry(CPU).plan(small, instance)(x, w), np.full((9, 128), 3), 1e-5)


def test_open_rows():
    define("spread", SPREAD)
    problem = ckgen.problem("spread", *arrays(), dims=(0, 1))
    plan = shipped_registry(CPU).plan(problem, open_rows=True)
    assert len(plan.tasks) > 1
    for rows in (39, 40, 47):
        assert_allclose(plan(*arrays(rows)), spread(*arrays(rows)), 1e-4, 1e-5)


def test_they_are_recorded_explained_tuned_built_verified_and_exported(tmp_path, monkeypatch):
    function = define("spread", SPREAD)
    x, b, w = arrays()
    for name, array in zip("xbw", (x, b, w), strict=True):
        np.save(tmp_path / f"{name}.npy", array)
    problem = ckgen.problem("spread", x, b, w, dims=(0, 1))
    for each in (problem, *training_problems(problem)):
        record(each, tmp_path / "seen.yaml")
    record(problem, tmp_path / "forward.yaml")
    parts = [task.instance.name for task in shipped_registry(CPU).plan(problem).tasks]
    assert len(parts) > 1

    command(tmp_path, f"build --for seen.yaml --target {CPU}")
    operands = json.dumps({"b": {"shape": b.shape}, "w": {"shape": w.shape}})
    row = f"spread --shape 40,400,64 --dtype f32 --dims 0,1 --operands '{operands}' --build build"
    explained = command(tmp_path, f"explain {row}")
    assert [line.split()[2] for line in explained.splitlines() if line.startswith("part")] == parts
    command(tmp_path, "verify --build build --instance *backward*column*")
    command(tmp_path, "tune forward.yaml --build build --out tuning.yaml")
    assert (tmp_path / "tuning.yaml").read_text().count("spread_") >= len(parts)
    command(tmp_path, f"export forward.yaml --target {CPU} --out exported")

    db = function.backward(x, x, b, w, dims=(0, 1))[1]
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CKGEN_CACHE_DIR", str(tmp_path / "empty"))
    run(tmp_path, "-c", FROM_A_BUILD)
    assert_allclose(np.load(tmp_path / "y.npy"), spread(x, b, w), 1e-4, 1e-5)
    assert_allclose(np.load(tmp_path / "db.npy"), db, 1e-4, 1e-4)


def test_a_refusal_gives_the_command_that_adds_every_part(tmp_path):
    command(tmp_path, f"build --instance softmax_sweep_f32_ks2 --target {CPU}")
    define("spread", SPREAD)
    _, problem = training_problems(ckgen.problem("spread", *arrays(), dims=(0, 1)))
    with pytest.raises(ckgen.UnsupportedProblem) as refusal:
        ckgen.Registry.load(tmp_path / "build", CPU).plan(problem)
    command(tmp_path, str(refusal.value).split("`ckgen ")[1].rsplit("`", 1)[0])
    assert len(ckgen.Registry.load(tmp_path / "build", CPU).plan(problem).tasks) > 1


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize("body", ["x * rsqrt(mean(x * x))", "x / sqrt(sum(x * x))", "standardize(x, 0)"])
def test_a_gradient_is_right_where_squares_leave_the_range(body, size):
    function = define("scaled", f"y = {body}", "x")
    x, dy = np.random.default_rng(0).standard_normal((2, 3, 64), "f4")
    assert_allclose(
        function.backward(dy, x * np.float32(size))[0] * size, function.backward(dy, x)[0], 1e-3, 1e-5
    )


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "gfx942", "gfx1100"])
def test_every_surveyed_formula_has_a_plan_with_no_last_resort(target, full):
    """A sweep may add up a few thousand partial sums, for which it is as quick as any kernel."""
    rows = formula_rows(60 if full else 5, seed=len(target) + ord(target[-2]))[::2]
    for problem in (each for row in rows for each in training_problems(problem_of(row))):
        tasks = shipped_registry(target).plan(problem).tasks
        kernels = {task.instance.kernel for task in tasks if bytes_moved(task.problem) > 1 << 16}
        assert kernels.isdisjoint({"sweep", "split"}), problem


def test_a_gathered_weight_in_rows_of_odd_runs():
    """There are more rows than a run has elements, so a row's number cannot pass for a place in a run."""
    define("weighted", "y = x * w + sum(x)", "xw")
    x, w = TensorSpec((40, 3, 13), "f32"), TensorSpec((3, 13), "f32", (1, 3))
    problem, registry = ckgen.problem("weighted", x, w, dims=(1, 2)), shipped_registry(CPU)
    by_runs = (
        i for i in registry.supported(problem) if i.params.get("RunByRun") and i.params["EdgeElements"]
    )
    assert Case(problem).run(registry.plan(problem, next(by_runs))) is None


@pytest.mark.parametrize(("kernel", "shape", "dims"), [("packed", (300, 13), 1), ("column", (200, 64), 0)])
def test_a_table_of_weights_of_two_sizes_fits_its_shared_memory(kernel, shape, dims):
    inputs = {"x": "all", "keeps": "weights", "w": "weights"}
    ckgen.formula("masked", inputs, {"y": "x"}, "y = where(keeps, x, w) - mean(x)")
    weights = (TensorSpec((shape[dims],), dtype) for dtype in ("bool", "f64"))
    problem = ckgen.problem("masked", TensorSpec(shape, "f64"), *weights, dims=dims)
    registry = shipped_registry(CPU)
    tabled = (i for i in registry.supported(problem) if i.kernel == kernel and i.params.get("LineWeights"))
    assert Case(problem).run(registry.plan(problem, next(tabled))) is None


@pytest.mark.parametrize("target", [CPU, "sm_90", "gfx942"])
@pytest.mark.parametrize(
    ("body", "which_pass"),
    [("x * (index < (sum(x) + sum(z) + sum(x * z) > 0))", 0), ("(z - min(-x)) + (0.5 * z + min(-x)) * x", 1)],
)
def test_an_integer_of_a_row_shares_a_slot_with_an_odd_number_of_reals(target, body, which_pass):
    """The integer takes 8 bytes, and each real 4. The gradient of an extreme keeps its place."""
    define("placed", f"y = {body}", "xz")
    forward = ckgen.problem("placed", *[TensorSpec((300, 24), "f32")] * 2, dims=0)
    problem, registry = training_problems(forward)[which_pass], shipped_registry(target)
    plan = registry.plan(problem, next(i for i in registry.supported(problem) if i.kernel == "column"))
    assert not compile_ahead([task.instance for task in plan.tasks], jobs=1)
    assert target != CPU or Case(problem).run(plan) is None
