import numpy as np
import pytest

import ckgen
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import check, first_wrong, make_arrays
from ckgen.checks.arena import Arena
from ckgen.problems.references import expected
from ckgen.problems.tolerances import Bound, first_outside


def case(**row):
    problem = problem_of({"dtype": "f32", "shape": [3, 500]} | row)
    arrays = make_arrays(problem, 1)
    return problem, arrays, expected(problem, arrays)


def test_first_wrong_names_the_first_element():
    problem, arrays, right = case(op="layernorm", save_stats=True)
    assert first_wrong(problem, arrays, right) is None
    right["inv_std"][1:] *= 1.0001
    assert first_wrong(problem, arrays, right).startswith("inv_std[1] is ")
    del right["y"]
    assert "missing" in first_wrong(problem, arrays, right)


def test_zeros_are_no_softmax_even_where_every_value_is_small():
    problem, arrays, right = case(op="softmax", dtype="f16", shape=[1, 8192])
    assert right["y"].max() < 1e-3
    assert first_wrong(problem, arrays, {"y": np.zeros((1, 8192), np.float16)})


@pytest.mark.parametrize(
    ("x", "y", "right"),
    [(np.nan, np.nan, True), (np.inf, np.inf, True), (300, np.inf, True), (1, np.nan, False)]
    + [(np.nan, 1, False), (np.inf, -np.inf, False), (np.inf, 65504, False), (200, np.inf, False)],
)
def test_special_values_must_be_the_references(x, y, right):
    problem = problem_of({"op": "square", "dtype": "f16", "shape": [1]})
    found = first_wrong(problem, {"x": np.array([x], "f2")}, {"y": np.array([y], "f2")})
    assert (found is None) == right


@pytest.mark.parametrize(("y", "right"), [(np.inf, True), (-np.inf, False)])
def test_an_infinity_is_right_where_an_allowed_value_overflows(y, right):
    bounds = {"y": Bound(np.array([65000.0]), np.array([600.0]))}
    assert (first_outside(bounds, {"y": np.array([y], "f2")}) is None) == right


@pytest.mark.parametrize(
    "row",
    [{"op": name} for name in ("log", "acosh", "atanh", "rcp", "batchnorm_infer", "log_softmax_backward")]
    + [{"op": "reduce", "name": "prod", "dims": 1, "shape": [3, 100_000]}],
)
def test_data_gives_moderate_results(row):
    for result in case(**row)[2].values():
        assert 0.1 < abs(result).max() < 100


def test_data_for_indices_has_ties():
    x = case(op="reduce", name="max", indices=True, dims=1, shape=[20, 500])[1]["x"]
    assert ((x == x.max(1, keepdims=True)).sum(1) > 1).any()
    assert len(set(x.argmax(1))) > 10


@pytest.mark.parametrize("strides", [[0, 1], [-9, 2], [1, 1]])
def test_check_lays_tensors_out_as_the_problem_says(strides):
    registry = ckgen.Registry.from_instances([ckgen.instance("softmax", "split", "f32")], "cpu-wave64")
    problem = problem_of({"op": "softmax", "dtype": "f32", "shape": [3, 4], "strides": strides, "beta": 2.0})
    assert check(registry, problem) is None


@pytest.mark.parametrize(
    ("name", "offset", "words"),
    [("y", 0, None), ("y", 1, "outside y, at offset 1 "), ("y", -1, "outside y"), ("x", 2, "the input x")],
)
def test_arena_sees_writes_to_inputs_gaps_and_guards(name, offset, words):
    specs = {"x": ckgen.TensorSpec([5], "f32", alignment=4), "y": ckgen.TensorSpec([5], "f32", [2])}
    arena = Arena(specs, ["y"], at_end=True)
    assert np.isnan(arena["y"]).all()
    with arena.on("cpu-wave64", 0) as tensors:
        assert [tensor.spec for tensor in tensors.values()] == list(specs.values())
        arena.memory.view("f4")[arena.origins[name] // 4 + offset] = 7
    assert arena.stray_write() is None if words is None else words in arena.stray_write()
