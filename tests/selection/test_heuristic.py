"""The heuristic's choices for classes of shapes. Their speed is `ckgen bench`'s business."""

from dataclasses import replace

import pytest

import ckgen
from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.paths import WORKLOADS
from ckgen.selection import heuristic
from ckgen.selection.registry import shipped_registry

TARGETS = ["sm_90", "sm_80", "gfx942", "gfx90a", "gfx1100"]


def rows(op, count, length, dtype="f16"):
    return ckgen.problem(op, ckgen.TensorSpec((count, length), dtype))


@pytest.mark.parametrize("target", TARGETS)
def test_large_workloads_move_in_vectors(target):
    registry = shipped_registry(target)
    for workload in read_workloads(WORKLOADS):
        for task in registry.plan(workload.problem).tasks if workload.set != "seed" else ():
            params = task.instance.params
            if task.instance.kernel in ("packed", "choice", "sorting"):  # These have no such parameter.
                continue
            if (
                task.instance.kernel == "window" and workload.row["layout"] == "nchw"
            ):  # Its vectors are channels.
                continue
            width = params.get("VectorSize") or params["InScalarPerVector"][0]
            assert width * task.instance.constants["bytes"] >= 8, (workload.label, task.instance.name)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["layernorm", "softmax"])
def test_a_row_that_fits_is_read_once(op, target):
    longest = 262144 if target == "sm_90" else 32768
    for length in (8, 33, 197, 768, 1023, 4096, 12289, longest - 1, longest):
        plan = shipped_registry(target).plan(rows(op, 2**26 // length, length))
        assert plan.instance.kernel in ("row", "packed")
        assert [len(task.launches) for task in plan.tasks] == [1], length


@pytest.mark.parametrize("target", TARGETS)
def test_few_long_rows_fill_the_device(target):
    plan = shipped_registry(target).plan(rows("softmax", 4, 2**22, "f32"))
    assert plan.tasks[0].launches[0].grid[0] >= plan.instance.constants["compute_units"]


@pytest.mark.parametrize(
    ("op", "length", "most_edges"),
    [("rmsnorm_backward", 19, 0), ("rmsnorm_backward", 23, 0), ("softmax", 77, 2), ("softmax", 129, 2)],
)
def test_short_odd_rows_spend_few_accesses_on_edges(op, length, most_edges):
    problem = problem_of({"op": op, "dtype": "bf16", "shape": [2**25 // length, length]})
    assert shipped_registry("sm_90").select(problem).params["EdgeElements"] <= most_edges


@pytest.mark.parametrize("length", [4, 8, 17])
def test_a_broadcast_is_not_taken_for_a_transpose(length):
    row = {"op": "add", "dtype": "f16", "shape": [28019, 138, length], "other": [28019, 1, length]}
    assert shipped_registry("sm_90").select(problem_of(row)).kernel == "map"


def test_a_recipe_with_other_values_still_ranks():
    problem, listed = rows("softmax", 64, 1024), shipped_registry("sm_90").instances("softmax")[0]
    older = replace(listed, recipe=replace(listed.recipe, values={}))
    assert heuristic.cost(older, problem) > heuristic.cost(listed, problem)


def test_a_transpose_with_weights_is_known_to_be_slow():
    """On an H200 this takes 162 us, and a copy 58 us."""
    row = {"op": "batchnorm_infer", "dtype": "bf16", "shape": [80, 384, 44, 44], "layout": "nhwc"}
    problem = problem_of(row | {"operands": {"y": {"strides": [743424, 1936, 44, 1]}}})
    chosen = shipped_registry("sm_90").select(problem)
    assert chosen.kernel == "box" and 125 < heuristic.duration(chosen, problem) < 190


def test_f64_takes_fewer_merges():
    """On an H200, this runs at 46% of a copy's speed with two vectors for a thread, and at 56% with four."""
    chosen = shipped_registry("sm_90").select(rows("softmax", 17920, 256, "f64"))
    assert chosen.params["VectorsPerThread"] >= 4
