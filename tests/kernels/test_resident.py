"""Resident teams give the same bits if their launch is refused, and whatever runs beside them."""

from dataclasses import replace

import pytest
import torch

import ckgen
from ckgen.backends import resolve
from ckgen.backends.protocol import Refused
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.checks.paths import paths_of
from ckgen.checks.samples import samples
from ckgen.operators.table import find_operator

TEAM = {"Resident": 1, "BlockSize": 64, "IndexBits": 32, "MinBlocks": 4}
ROW = TEAM | {"VectorsPerThread": 2, "SharedKB": 4}
COLUMN = TEAM | {"SharedKB": 20, "ParkedTiles": 1, "StripBytes": 64}
TILES = [
    ("layernorm", "row", ROW | {"EdgeElements": 2}),
    ("groupnorm_backward", "row", ROW | {"RunByRun": 1, "SumsWeights": 1}),
    ("batchnorm_train", "column", COLUMN),
    ("batchnorm_train", "column", COLUMN | {"Folds": 1}),
    ("groupnorm_backward", "column", COLUMN | {"SumsWeights": 1}),
    ("softmax", "column", COLUMN | {"Relays": 1, "VectorSize": 2, "ParkedTiles": 0}),
]
on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def refuse_resident_launches(target, monkeypatch):
    """Returns the list of the launches that were refused."""
    backend = resolve(target)[0]
    load, refused = backend.load, []

    def refusing(launch, device):
        def refuse(stream):
            refused.append(launch)
            raise Refused("for the test")

        return refuse if launch.resident else load(launch, device)

    monkeypatch.setattr(backend, "load", refusing)
    return refused


def assert_same_when_refused(instance, problem, monkeypatch):
    registry, case = ckgen.Registry.from_instances([instance], instance.target), Case(problem)
    together = case.attempt(registry.plan(problem, instance))
    assert together.fault is None and case.first_wrong(together.results) is None, problem
    with monkeypatch.context() as patch:
        refused = refuse_resident_launches(instance.target, patch)
        apart = case.attempt(registry.plan(problem, instance))
    assert refused and apart.fault is None
    for name, result in together.results.items():
        assert result.tobytes() == apart.results[name].tobytes(), f"{name} of {problem}"


@pytest.mark.parametrize(("op", "kernel", "params"), TILES)
@pytest.mark.sampled(2)
def test_a_refused_launch_gives_the_same_bits(op, kernel, params, monkeypatch):
    instance = replace(ckgen.instance(op, kernel, "f16", **params), target="cpu-wave32")
    shared = [problem for problem in samples(instance) if "a resident team" in paths_of(instance, problem)]
    assert shared
    for problem in shared:
        assert_same_when_refused(instance, problem, monkeypatch)


@pytest.mark.parametrize(
    ("kernel", "params", "shape", "dims"),
    [("row", ROW, [5, 12_000], 1), ("column", COLUMN | {"ParkedTiles": 0}, [1500, 96], 0)],
)
def test_a_team_holds_its_rows_through_dependent_reductions(kernel, params, shape, dims, monkeypatch):
    body = "m = mean(x)\nd = mean(abs(x - m))\ny = (x - m) / d"
    ckgen.formula("by_deviation", inputs={"x": "all"}, outputs={"y": "x"}, body=body)
    assert find_operator("by_deviation").stages == 2
    instance = replace(ckgen.instance("by_deviation", kernel, "f16", **params), target="cpu-wave32")
    problem = problem_of({"op": "by_deviation", "dtype": "f16", "shape": shape, "dims": dims})
    assert {"a resident team", "several turns of a team"} & paths_of(instance, problem)
    assert_same_when_refused(instance, problem, monkeypatch)


def test_amd_keeps_its_separate_launches():
    instance = replace(ckgen.instance("softmax", "row", "f16", **ROW), target="gfx942")
    assert "needs cooperative launches" in instance.target_refusal()


@pytest.fixture(params=[torch.channels_last, torch.contiguous_format], ids=["column", "row"])
def call(request):
    """A resident batchnorm of 60 MB, as a function of the units that it counts on, with its right result."""
    x = torch.randn(240, 32, 64, 64, device="cuda", dtype=torch.half).to(memory_format=request.param)
    scale, bias = torch.randn(2, 32, device="cuda", dtype=torch.half)
    problem = ckgen.problem("batchnorm_train", x, scale, bias)
    registry = ckgen.Registry.from_yaml()
    instance = next(each for each in registry.supported(problem) if each.params.get("Resident"))

    def planned(overcount=1):
        own = replace(instance)
        own.constants["resident_units"] *= overcount
        plan = ckgen.Registry.from_instances([own]).plan(problem, own)
        problem.shared.clear()

        def run():
            garbage = torch.randint(-(2**31), 2**31, (plan.workspace_bytes // 4 + 4,), device="cuda")
            return plan(x, scale, bias, workspace=garbage)

        return run

    right = torch.batch_norm(x.float(), scale.float(), bias.float(), None, None, True, 0.1, 1e-5, False)
    return planned, right.half()


def replays_of(run):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        y = run()
    for _ in range(5):
        y.fill_(torch.nan)
        graph.replay()
        yield y


@on_gpu
def test_teams_on_several_streams_beside_long_kernels(call):
    planned, right = call
    run = planned()
    first = run()
    torch.testing.assert_close(first, right, atol=2e-3, rtol=2e-3)
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.half)
    streams = [torch.cuda.Stream(priority=-(index % 2)) for index in range(6)]
    torch.cuda.synchronize()
    results = []
    for turn in range(120):
        with torch.cuda.stream(streams[turn % 6]):
            if turn % 6 == 0:
                torch.cuda._sleep(5_000_000)
            elif turn % 6 == 1:
                matrix @ matrix
            else:
                results += [run(), run()]
    torch.cuda.synchronize()
    assert all(torch.equal(result, first) for result in results)


@on_gpu
@pytest.mark.parametrize("overcount", [1, 3], ids=["taken", "refused"])
def test_a_team_in_a_graph(call, overcount, monkeypatch):
    """A plan for three times the device's units is refused by the driver itself."""
    planned, right = call
    run = planned(overcount)
    first = run()
    torch.testing.assert_close(first, right, atol=2e-3, rtol=2e-3)
    assert all(torch.equal(y, first) for y in replays_of(run))
    refused = refuse_resident_launches(ckgen.Registry.from_yaml().target, monkeypatch)
    assert torch.equal(planned(overcount)(), first) and refused
    fitting = torch.cuda.get_device_properties(0).multi_processor_count * (
        1 if refused[0].block == 512 else 4
    )
    assert (refused[0].grid[0] > fitting) == (overcount > 1)
