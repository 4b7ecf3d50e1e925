"""Windows, indices and fp4 on a GPU."""

import pytest
import torch

from ckgen.catalog.workloads import read_workloads
from ckgen.paths import WORKLOADS
from ckgen.selection.registry import Registry
from ckgen.timing.choice_of_fixture import fixture_for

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
