"""`box` on odd lengths, among guard zones."""

from itertools import permutations

import pytest

import ckgen
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from tests.operators.harness import CPU, fault_of, through

SMALL = {"BlockSize": 64, "MPerBlock": 32, "NPerBlock": 16, "IndexBits": 32}  # so that small tensors are cut


def plan_for(instance, row, target=CPU):
    problem = problem_of(row)
    return ckgen.Registry.from_instances([instance], target).plan(problem)


def assert_right(instance, row, target=CPU):
    plan = plan_for(instance, row, target)
    case = Case(plan.problem)
    for at_end in (True, False):
        assert case.run(plan, at_end=at_end) is None, row


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize(
    "lengths",
    [(3, 45, 71), (3, 5, 41), (2, 3, 259), (5, 9, 33), (4, 8, 67), (8, 16, 48), (1, 1, 601), (1, 1, 1)],
)
def test_every_order_of_three_axes(dtype, lengths):
    instance = ckgen.instance("permute", "box", dtype, **SMALL)
    for shape in set(permutations(lengths)):
        for order in permutations(range(3)):
            assert_right(instance, {"op": "permute", "dtype": dtype, "shape": shape, "order": order})


def test_axes_between_and_beyond_those_of_the_box():
    instance = ckgen.instance("permute", "box", "f16", **SMALL)
    for order in list(permutations(range(5)))[::5]:
        assert_right(instance, {"op": "permute", "dtype": "f16", "shape": [2, 3, 7, 5, 19], "order": order})


@pytest.mark.parametrize(
    "view",
    [{"alignment": 2}, {"strides": [2000, 43, 1]}, {"strides": [-2000, -48, 1]}, {"strides": [0, 41, 1]}],
)
def test_a_source_that_is_a_view(view):
    instance = ckgen.instance("permute", "box", "f16", **SMALL)
    for order in permutations(range(3)):
        assert_right(instance, {"op": "permute", "dtype": "f16", "shape": [3, 37, 41], "order": order} | view)


def test_another_input_of_another_type_and_in_place():
    instance = ckgen.instance(
        "add", "box", {"a": "f16", "b": "f32"}, BlockSize=96, MPerBlock=24, NPerBlock=20
    )
    row = {
        "op": "add",
        "dtype": "f16",
        "shape": [67, 45],
        "other": "transposed",
        "operands": {"b": {"dtype": "f32"}},
    }
    assert_right(instance, row, "cpu-wave32")

    plan = plan_for(ckgen.instance("add", "box", "f16", **SMALL), row | {"operands": {}})
    assert fault_of(Case(plan.problem), through(plan), replaces={"y": "a"}) is None


def test_it_refuses_an_output_with_gaps():
    row = {
        "op": "permute",
        "shape": [5, 7],
        "order": [1, 0],
        "dtype": "f16",
        "operands": {"y": {"strides": [8, 1]}},
    }
    assert "needs y dense" in ckgen.instance("permute", "box", "f16").why_not(problem_of(row))
