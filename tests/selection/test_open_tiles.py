"""Every shipped tile leaves its rows open, in plans and in exported C, and launches as closed plans do.

Without --full, each operator takes a fixed sample of the tiles.
"""

from dataclasses import replace

import pytest

from ckgen import CkgenError, Registry
from ckgen.backends import resolve
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.checks.paths import paths_of
from ckgen.checks.samples import samples
from ckgen.operators.table import find_operator
from ckgen.selection.registry import shipped_registry
from tests.export.test_launches import compare, on_stand_in
from tests.operators.harness import CPU
from tests.selection.test_open_rows import launches, phantom, planned  # noqa: F401

OPS = ["softmax", "layernorm_backward", "groupnorm_backward", "batchnorm_infer", "permute"]
COUNTS = [96, 88, 89, 9, 16, 1280, 1032, 1279, 80_000]


def tiles_of(op, target):
    served = (tile.serving(find_operator(op), "f16") for tile in shipped_registry(target).pool.tiles)
    tiles = dict.fromkeys(replace(instance, target=target) for instance in served if instance)
    return Registry.from_instances(list(tiles), target).instances()  # which leaves out the other vendor's


def openable_samples(instance):
    """One for each set of paths, among those that can have more rows."""
    registry = Registry.from_instances([instance], instance.target)
    found = {}
    for problem in samples(instance):
        is_dense = all(problem.tensors[operand.name].dense for operand in problem.outputs)
        if is_dense and "strides" not in str(row_of(problem).get("operands")):
            plan = registry.plan(problem, open_rows=True)
            if supported_counts(plan):
                found.setdefault(frozenset(paths_of(instance, problem)), problem)
    return list(found.values())


def supported_counts(plan):
    closed = {}
    for count in COUNTS:
        try:
            closed[count] = plan.at(count)
        except CkgenError:
            continue
    return closed


@pytest.mark.parametrize("op", OPS)
@pytest.mark.sampled(2, start=1)
def test_open_plans(op, launches, planned, monkeypatch, full):  # noqa: F811
    monkeypatch.setattr(resolve(CPU)[0], "allocate", lambda size, device: 1 << 62)  # for the workspace
    monkeypatch.setattr(resolve(CPU)[0], "free", lambda pointer, device: None)

    def launched(plan, problem):
        tensors = {name: phantom(spec, index) for index, (name, spec) in enumerate(problem.tensors.items())}
        out = [tensors.pop(operand.name) for operand in problem.outputs]
        launches.clear()
        plan(**tensors, out=out)
        return launches.copy()

    tiles = tiles_of(op, CPU)
    for instance in tiles if full else tiles[OPS.index(op) % 3 :: 3]:
        registry = Registry.from_instances([instance], CPU)
        registry.code = lambda instance: b""
        problems = openable_samples(instance)
        assert problems, instance.name
        for problem in problems:
            plan = registry.plan(problem, open_rows=True)
            for turn, closed in enumerate(supported_counts(plan).values()):
                planned.clear()
                assert launched(plan, closed.problem) == launched(closed, closed.problem) != [], closed
                assert not (turn and planned), f"{closed} was planned anew"


@pytest.mark.parametrize("op", OPS)
@pytest.mark.sampled(2, start=1)
def test_exported_functions(op, tmp_path, full):
    tiles = tiles_of(op, "sm_90")
    for instance in tiles if full else {tile.kernel: tile for tile in tiles}.values():
        registry = Registry.from_instances([instance], "sm_90")
        opened = {
            str({**row, "shape": row["shape"][1:]}): row for row in map(row_of, openable_samples(instance))
        }
        exported, driver = on_stand_in(opened.values(), registry, tmp_path / instance.name)
        seen, _ = compare(exported, driver, registry, COUNTS)
        assert {symbol for symbol, *_ in seen} == {instance.symbol}


def test_a_tile_that_takes_only_some_counts_of_a_class_is_planned_once():
    instance = next(tile for tile in tiles_of("permute", CPU) if tile.kernel == "tile")
    row = {"op": "permute", "dtype": "f16", "shape": [40, 13], "order": [0, 1]}
    plan = Registry.from_instances([instance], CPU).plan(problem_of(row), open_rows=True)
    (choice,) = plan._rows.choices(96)
    assert not choice.count.guards
