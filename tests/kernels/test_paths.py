"""Small tiles on random problems and on the matrix's, so that every path of every kernel is run."""

from dataclasses import replace
from random import Random
from zlib import crc32

import pytest

import ckgen
from ckgen.backends import cpu
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.checks.paths import PATHS, paths_of
from ckgen.checks.samples import samples, size_of

MOST_ELEMENTS = 100_000
ROW = {"VectorsPerThread": 2, "MaxSplits": 1024, "ClusterSize": 4}
RUNS = ROW | {"RunByRun": 1, "SumsWeights": 1}
COLUMN = {"SharedKB": 2, "ClusterSize": 4, "StripBytes": 32}
RELAY = COLUMN | {"Relays": 1, "VectorSize": 1}
HELD = COLUMN | {"VectorsPerThread": 3, "Rounds": 3}
TEAM = {"Resident": 1, "ClusterSize": 1, "MinBlocks": 2}
LINES = {"WeightsPerVector": 1, "LineWeights": 1}
TILES = {
    "row": [
        ("softmax", ROW | {"EdgeElements": 2}),
        ("layernorm", ROW | {"EdgeElements": 2, "SharedKB": 2}),
        ("groupnorm_backward", RUNS),
        ("groupnorm_backward", RUNS | {"EdgeElements": 2}),
        ("groupnorm_backward", RUNS | {"EdgeElements": 2, "SharedKB": 2}),
        ("batchnorm_train", ROW | {"RunByRun": 1, "EdgeElements": 1}),
        ("groupnorm_backward", RUNS | TEAM | {"SharedKB": 2}),
    ],
    "band": [
        ("layernorm_backward", {"VectorsPerThread": 4, "ClusterSize": 4}),
        ("layernorm_backward", {"EdgeElements": 2, "ClusterSize": 4, "Prefetches": 1}),
        ("rmsnorm_backward", {"VectorSize": 1, "VectorsPerThread": 4}),
        ("rmsnorm_backward", {"VectorSize": 1, "VectorsPerThread": 3, "Prefetches": 1}),
    ],
    "column": [
        ("groupnorm_backward", COLUMN | {"SumsWeights": 1, "Rounds": 3}),
        ("groupnorm_backward", RELAY | {"SumsWeights": 1, "SameWeights": 1}),
        ("layernorm", RELAY | LINES | {"VectorSize": 2, "Rounds": 3}),
        ("layernorm", RELAY | LINES | {"WholeRows": 1, "SharedKB": 8}),
        ("softmax", COLUMN | {"Folds": 1, "Rounds": 3}),
        ("groupnorm_backward", HELD | {"SumsWeights": 1}),
        ("layernorm", HELD | LINES | {"WholeRows": 1, "VectorSize": 2, "VectorsPerThread": 24}),
        ("softmax", HELD | {"Folds": 1}),
        ("softmax", HELD | {"DepthAxes": 2}),
        ("groupnorm_backward", COLUMN | TEAM | {"SumsWeights": 1, "ParkedTiles": 1}),
        ("softmax", COLUMN | TEAM | {"Folds": 1, "ParkedTiles": 2}),
    ],
    "packed": [
        ("layernorm", {"ElementsPerThread": 3, "SharedKB": 2, "LineWeights": 1}),
        ("softmax", {"ElementsPerThread": 24, "SharedKB": 4}),
        ("layernorm", {"ElementsPerThread": 12, "SharedKB": 2, "Gathers": 1}),
    ],
    "box": [("permute", {"MPerBlock": 32, "NPerBlock": 16})],
}


def random_row(op, random):
    def length(most):
        any_length = round(most ** random.random())
        return random.choice([any_length, max(8, any_length // 8 * 8)])

    row = {"op": op, "dtype": "f16"}
    layout = random.choice(["nchw", "nhwc"])
    if op == "permute":
        return row | {"shape": [length(90) for _ in range(3)], "order": random.sample(range(3), 3)}
    if op.startswith("group"):
        groups = random.choice([1, 2, 3, 8])
        shape = [length(20), groups * random.choice([1, 2, 3, 8]), 1, length(1500)]
        return row | {"shape": shape, "groups": groups, "layout": layout}
    if op.startswith("batch"):
        return row | {"shape": [length(40), length(60), 1, length(300)], "layout": layout}
    short = length(90)
    matrix = {"shape": [length(200), length(5000)]}
    gapped = {"shape": [length(500), short], "strides": [short + length(20), 1]}
    slabs = {"shape": [length(9), length(300), length(200)], "dims": random.choice([1, [0, 2], [0, 1]])}
    return row | random.choice([matrix, gapped, slabs, slabs])


def random_problems(instance, count):
    random = Random(crc32(instance.name.encode()))
    drawn = (problem_of(random_row(instance.op, random)) for _ in range(40 * count))
    small = (problem for problem in drawn if size_of(problem) <= MOST_ELEMENTS)
    supported = filter(instance.supports, small)
    return [next(supported) for _ in range(count)]


def assert_right_in_both_orders(instance, problem, monkeypatch):
    case = Case(problem)
    plan = ckgen.Registry.from_instances([instance], instance.target).plan(problem)
    for order in ("forward", "reverse"):
        monkeypatch.setenv("CKGEN_FIBER_ORDER", order)
        assert case.run(plan, at_end=order == "forward") is None, f"{plan}, {order}"


@pytest.mark.parametrize("kernel", TILES)
def test_every_path_is_met_and_right(kernel, monkeypatch, full):
    met = set()
    for op, params in TILES[kernel]:
        tile = ckgen.instance(op, kernel, "f16", BlockSize=64, IndexBits=32, **params)
        instance = replace(tile, target="cpu-wave32")
        for problem in samples(instance) + random_problems(instance, 150 if full else 15):
            assert_right_in_both_orders(instance, problem, monkeypatch)
            met |= paths_of(instance, problem)
    steps = {"row": range(5), "column": range(5), "band": (0, 2)}.get(kernel, (0,))
    assert met >= {*PATHS[kernel], *(f"step {index}" for index in steps)}


def test_a_band_on_a_large_chip_sums_its_copies_in_segments(monkeypatch):
    large = replace(cpu._TARGETS["cpu-wave32"], compute_units=304)
    monkeypatch.setitem(cpu._TARGETS, large.name, large)
    tile = ckgen.instance("layernorm_backward", "band", "f16", BlockSize=64, VectorsPerThread=1, MinBlocks=2)
    instance = replace(tile, target=large.name)
    problem = problem_of({"op": "layernorm_backward", "dtype": "f16", "shape": [701, 264]})
    assert "step 1" in paths_of(instance, problem)
    assert_right_in_both_orders(instance, problem, monkeypatch)


def test_folded_runs_keep_their_indices(monkeypatch):
    row = {
        "op": "reduce",
        "name": "max",
        "dtype": "f16",
        "shape": [44, 3, 7],
        "dims": [0, 2],
        "indices": True,
    }
    problem = problem_of(row)
    supported = ckgen.Registry.from_yaml(target="cpu-wave32").supported(problem)
    instance = next(each for each in supported if each.params.get("Folds"))
    assert "folds of longer runs" in paths_of(instance, problem)
    assert_right_in_both_orders(instance, problem, monkeypatch)


@pytest.mark.parametrize("elements", [1, 5, 11, 32])
def test_a_thread_sorts_any_number_of_choices(elements, monkeypatch):
    """Every element is chosen, so the whole order counts."""
    problem = problem_of(
        {"op": "topk_softmax", "dtype": "bf16", "shape": [9, 31 * elements], "k": 31 * elements}
    )
    tile = ckgen.instance("topk_softmax", "choice", "bf16", functor="softmax", ElementsPerThread=elements)
    assert_right_in_both_orders(replace(tile, target="cpu-wave32"), problem, monkeypatch)
