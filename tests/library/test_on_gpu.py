"""Windows, indices and fp4 on a GPU."""

import pytest
import torch

from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.checks import Case
from ckgen.checks.samples import samples
from ckgen.paths import WORKLOADS
from ckgen.selection.registry import Registry
from ckgen.timing.choice_of_fixture import fixture_for
from ckgen.timing.training import training_problems

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
WORK = [each for each in read_workloads(WORKLOADS) if each.set in ("indexed", "indexed decode", "routing")]


@pytest.mark.parametrize("workload", WORK, ids=lambda workload: workload.label[:40])
def test_a_graph_gives_the_same_bits_at_each_replay(workload):
    registry, problem = Registry.from_yaml(), workload.problem
    plan, fixture = registry.plan(problem), fixture_for(problem, registry.target, 2)
    assert fixture.check(plan) is None
    tensors = fixture.sets[0]
    out = [tensors[operand.name] for operand in problem.outputs]
    first = [tensor.clone() for tensor in out]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        plan(*(tensors.get(operand.name) for operand in problem.operator.inputs), out=out)
    for _ in range(3):
        fixture.reset()
        graph.replay()
        for found, right in zip(out, first, strict=True):
            assert torch.equal(*(each.contiguous().view(torch.uint8) for each in (found, right)))


def problems():
    image = {"shape": [2, 8, 9, 9], "window": 3}
    rows = [
        {"op": "pool", "name": "max", "indices": True, **image},
        {"op": "pool", "name": "mean", "count_padding": False, **image},
        {"op": "image_to_column", **image},
        {"op": "column_to_image", "shape": [9, 8], "image": [1, 2, 4, 4], "window": 2},
        {"op": "moe_combine"},
        {"op": "moe_sort", "dtype": "i32", "experts": 8, "block": 4, "weights": True},
        {"op": "quantize", "group": [128, 128]},
        {
            "op": "quantize",
            "out_dtype": "f4e2m1",
            "group": 16,
            "scale_dtype": "f8e4m3",
            "scale_layout": "128x4",
        },
        {"op": "pool", "name": "max", **image},
    ]
    *others, pool = (problem_of({"dtype": "bf16", "shape": [8, 64]} | row) for row in rows)
    return [*others, *training_problems(pool)]


@pytest.mark.parametrize("problem", problems(), ids=lambda problem: f"{problem.op} {problem.functor}")
def test_every_tile_passes_its_checks(problem):
    registry = Registry.from_yaml()
    instances = registry.candidates(problem)
    assert instances and not compile_ahead(instances, jobs=2)
    for instance in instances:
        for sample in samples(instance):
            assert (fault := Case(sample).run(registry.plan(sample, instance))) is None, (
                f"{instance}: {fault}"
            )
