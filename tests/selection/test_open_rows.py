"""Plans and functions with a changing count of rows launch exactly what a closed plan for each count does."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ckgen
from ckgen import Registry, TensorSpec
from ckgen.backends import resolve
from ckgen.catalog.tuning import save_entry
from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.launch import call_cache
from ckgen.launch.prepared import Call
from ckgen.problems.openings import class_top
from ckgen.selection.coverage import instances_for
from ckgen.tensors import to_numpy
from ckgen.tensors.device_array import wrap
from tests.export.exported import workload
from tests.export.rows import with_rows
from tests.operators.harness import CPU

ROWS = [
    {"op": "layernorm", "shape": [40, 768], "save_stats": True},
    {"op": "rmsnorm", "shape": [40, 7, 4096], "residual": True},
    {"op": "layernorm", "shape": [40, 64], "strides": [72, 1]},
    {"op": "softmax", "shape": [1, 50257]},
    {"op": "softmax", "shape": [0, 48], "dims": 0},
    {"op": "reduce", "name": "max", "shape": [40, 48], "dims": [0, 1], "indices": True},
    {"op": "add", "shape": [40, 40], "other": [40]},
    {"op": "add", "shape": [40, 24], "other": "transposed"},
    {"op": "permute", "shape": [1, 10, 12], "order": [1, 2, 0]},
    {"op": "layernorm_backward", "shape": [40, 768]},
    {"op": "rmsnorm_backward", "shape": [40, 3, 40001]},
    {"op": "groupnorm", "shape": [2, 320, 16, 16], "groups": 32, "layout": "nhwc", "epilogue": "swish"},
    {"op": "groupnorm_backward", "shape": [2, 32, 8, 8], "groups": 8},
    {"op": "batchnorm_train", "shape": [8, 24, 7, 7], "running_mean": True},
    {"op": "batchnorm_backward", "shape": [8, 64, 14, 14], "layout": "nhwc"},
    {"op": "batchnorm_infer", "shape": [8, 24, 7, 7]},
]
COUNTS = [77, 0, 1, 2, 8, 9, 10, 65, 66, 72, 80, 257, 264, 265, 4097, 5000, 5120, 2_790_000, 2_800_000]
X = np.random.default_rng(0).standard_normal((200, 64), np.float32)
GAMMA = X[0].copy()


@pytest.fixture
def launches(monkeypatch):
    """Makes the CPU back end note each launch in place of running it. It offers no `resize`."""
    noted = []

    def load(launch, device):
        shape = launch.symbol, launch.grid, launch.block, launch.shared_bytes, launch.cluster
        return lambda stream: noted.append((*shape, bytes(launch.arguments)))

    monkeypatch.setattr(resolve(CPU)[0], "load", load)
    return noted


@pytest.fixture
def dry():
    """The shipped instances with no code, which the functions use."""
    registry = Registry.from_yaml(target=CPU)
    registry.code = lambda instance: b""
    ckgen.use(registry)
    yield registry
    ckgen.use(None)


@pytest.fixture
def planned(monkeypatch):
    """The shape of each problem that gets a closed plan."""
    shapes, tasks = [], Registry.tasks

    def noting(self, problem, instance=None):
        shapes.append(problem.space.shape)
        return tasks(self, problem, instance)

    monkeypatch.setattr(Registry, "tasks", noting)
    return shapes


def phantom(spec, index=0):
    return wrap((index + 1) << 52, spec, resolve(CPU)[0], 0)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['op']}{row['shape']}")
def test_open_plans_and_functions_launch_what_closed_plans_do(row, dry, launches, planned, monkeypatch):
    monkeypatch.setattr(resolve(CPU)[0], "allocate", lambda size, device: 1 << 62)  # for the workspace
    monkeypatch.setattr(resolve(CPU)[0], "free", lambda pointer, device: None)
    listed = workload(row | {"dtype": "f16"})
    plan, used = dry.plan(listed.problem, open_rows=True), set()

    def launched(function, tensors):
        launches.clear()
        function(**tensors)
        return launches.copy()

    for count in COUNTS:
        if row["op"] == "reduce" and count == 0:  # which has no maximum
            continue
        problem = problem_of(with_rows(listed, count))
        tensors = {name: phantom(spec, index) for index, (name, spec) in enumerate(problem.tensors.items())}
        tensors["out"] = [tensors.pop(operand.name) for operand in problem.outputs]
        settings = dict(problem.keywords, **{"epilogue": problem.epilogue} if problem.epilogue else {})
        function = partial(ckgen.call, problem.op, *filter(None, [problem.functor]), **settings)
        closed = dry.plan(problem)
        used |= {task.instance for task in closed.tasks if task.launches}
        assert plan.at(count).workspace_bytes == closed.workspace_bytes
        planned.clear()
        assert launched(plan, tensors) == launched(function, tensors) == launched(closed, tensors), count
        assert count <= 8 or count == COUNTS[0] or not planned, count
    assert used <= set(plan.instances(max(COUNTS)))


LIBRARIES = {
    "numpy": np.asarray,
    "torch": torch.from_numpy,
    "ckgen": lambda a: ckgen.to_device(a, target=CPU),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_results_have_the_bits_of_a_closed_plan(library):
    make, registry = LIBRARIES[library], Registry.from_yaml(target=CPU)
    problem = ckgen.problem("rmsnorm", X, GAMMA, residual=X, save_stats=True)
    plan = registry.plan(problem, open_rows=True)
    for count in (37, 38, 33, 38, 0, 1, 200, 37, 37, 38):
        x, gamma, residual = make(X[:count]), make(GAMMA), make(X[::-1][:count].copy())
        closed = registry.plan(ckgen.problem("rmsnorm", x, gamma, residual=residual, save_stats=True))
        function = ckgen.rmsnorm(x, gamma, residual=residual, save_stats=True)
        for expected, *results in zip(
            closed(x, gamma, residual), plan(x, gamma, residual), function, strict=True
        ):
            for result in results:
                assert type(result) is type(x)
                assert_array_equal(to_numpy(result), to_numpy(expected), strict=True)


def test_a_transposed_input_and_a_transposed_result_follow():
    for count in (20, 19, 18, 17, 20):
        x = torch.from_numpy(X[:count].T.copy()).T
        assert_array_equal(ckgen.elementwise("add", x, x.contiguous()), 2 * x)
        assert_array_equal(ckgen.permute(x.contiguous(), (1, 0)), x.T)
    gapped = torch.from_numpy(X.T.copy()).T[:18]
    assert_array_equal(ckgen.elementwise("add", gapped, gapped.contiguous()), 2 * gapped)


def test_threads_share_the_launches_of_a_class():
    def work(count):
        x = torch.from_numpy(X[:count])
        assert_allclose(ckgen.softmax(x), torch.softmax(x, -1), atol=1e-6)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, random.Random(0).choices(range(33, 49), k=64)))) == 64


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_every_check_is_still_made(make, dry, launches):
    memory = make(np.zeros((400, 64), np.float32))
    for count in (70, 71, 72):
        ckgen.rmsnorm(memory[:count], residual=memory[200 : 200 + count], out=memory[75 : 75 + count])
    with pytest.raises(ckgen.CkgenError, match=r"out \(y\) overlaps x"):
        ckgen.rmsnorm(memory[:76], residual=memory[200:276], out=memory[75:151])
    with pytest.raises(ckgen.CkgenError, match=r"residual must have shape \(73, 64\)"):
        ckgen.rmsnorm(memory[:73], residual=memory[200:274], out=memory[75:148])
    with pytest.raises(ckgen.CkgenError, match=r"out \(y\) must have shape \(73, 64\)"):
        ckgen.rmsnorm(memory[:73], residual=memory[200:273], out=memory[75:147])
    shifted = memory.ravel()[1 : 1 + 73 * 64].reshape(73, 64)
    ckgen.rmsnorm(shifted, residual=memory[200:273], out=memory[75:148])
    expected = dry.select(ckgen.problem("rmsnorm", shifted, residual=memory[200:273]))
    assert launches[-1][0] == expected.symbol != launches[0][0]


def test_a_named_instance_refuses_what_its_rules_and_the_grid_do(dry, launches):
    def run(instance, counts):
        plan = dry.plan(ckgen.problem("relu", TensorSpec([4, 1], "f32")), instance, open_rows=True)
        for count in counts:
            plan(phantom(TensorSpec([count, 1], "f32")), out=phantom(TensorSpec([count, 1], "f32"), 1))

    narrow = ckgen.instance("relu", "map", "f32", IndexBits=32)
    with pytest.raises(ckgen.UnsupportedProblem, match="32-bit indices"):
        run(narrow, [2**31 - 2**25, 2**31 - 2**24 - 1, 2**31 - 2**24])
    most = 2**21 * 65535 * 64
    with pytest.raises(ckgen.UnsupportedProblem, match="more than a launch may have"):
        run(ckgen.instance("relu", "map", "f32", BlockSize=64, ScalarPerVector=1), [most - 1, most, most + 1])
    assert len(launches) == 4


def test_an_open_plan_refuses_what_does_not_follow(dry, launches):
    plan = dry.plan(ckgen.problem("rmsnorm", X, GAMMA, residual=X), open_rows=True)
    for cause, tensors in [
        (r"^residual is f32 \(31, 64\); .* \(30, 64\)", (X[:30], GAMMA, X[:31])),
        (r"^x is f32 \(30, 32\)", (X[:30, :32], GAMMA, X[:30])),
        (r"^x has strides", (X[:60:2], GAMMA, X[:30])),
        (r"^x is missing", (None, GAMMA, X[:30])),
        (r"^x is f32 \(64,\)", (X[0], GAMMA, X[0])),
    ]:
        plan(X[:29], GAMMA, X[:29])
        with pytest.raises(ckgen.CkgenError, match=cause):
            plan(*tensors)


def test_what_cannot_be_left_open_says_so_and_still_runs_closed():
    registry, out = Registry.from_yaml(target=CPU), np.empty((64, 40), np.float32).T
    with pytest.raises(ckgen.CkgenError, match="cannot be left open: the shape has no axis"):
        registry.plan(ckgen.problem("relu", X[0, 0:1].reshape(())), open_rows=True)
    with pytest.raises(ckgen.CkgenError, match="cannot be left open: .*overlap"):
        registry.plan(ckgen.problem("relu", X[:30], out=out[:30]), open_rows=True)
    for count in (30, 31, 39, 40):
        assert_array_equal(ckgen.elementwise("relu", X[:count], out=out[:count]), X[:count].clip(0))


def test_the_tokens_of_one_sequence_may_change(dry, launches, planned):
    for count in (100, 101, 150):
        x, stats = torch.zeros(1, count, 64), torch.zeros(1, count)
        assert ckgen.rmsnorm_backward(x + 1, x, stats, x[0, 0])[0].stride() == x.stride()
    assert planned == [(1, 100, 64)]


def test_memory_is_bounded_and_only_the_oldest_calls_go(dry, launches, planned, monkeypatch):
    monkeypatch.setattr(call_cache, "MOST_CALLS", 50)
    monkeypatch.setattr("ckgen.selection.open_calls.MOST_CALLS", 50)
    before = sum(type(item) is Call for item in gc.get_objects())
    x = np.zeros((1024, 8), np.float32)
    for count in (3, *range(513, 1025), 3):
        ckgen.softmax(x[:count])
        ckgen.softmax(x[:count])
    assert len(planned) == 2
    assert sum(type(item) is Call for item in gc.get_objects()) - before <= 52


def test_a_tuned_count_wins_within_its_class(dry, launches, tmp_path):
    problem = ckgen.problem("softmax", X[:70])
    usual, *_, slowest = dry.supported(problem)
    save_entry(tmp_path / "tuning.yaml", dry.device_name, CPU, problem, slowest.name, 1.0)
    tuned = Registry.from_yaml(target=CPU, tuning=tmp_path / "tuning.yaml")
    tuned.code = dry.code
    ckgen.use(tuned)
    for count in (68, 69, 70, 71):
        launches.clear()
        ckgen.softmax(X[:count])
        assert launches[0][0] == (slowest if count == 70 else usual).symbol
    assert slowest in tuned.plan(ckgen.problem("softmax", X), open_rows=True).instances(100)


def test_each_count_and_an_open_plan_are_recorded(dry, launches, tmp_path, monkeypatch):
    monkeypatch.setenv("CKGEN_RECORD", str(tmp_path / "met.yaml"))
    for count in (68, 69, 70):
        ckgen.softmax(X[:count])
    dry.plan(ckgen.problem("softmax", X[:70]), open_rows=True)
    rows = [(w.row["shape"][0], w.row.get("open_rows")) for w in read_workloads(tmp_path / "met.yaml")]
    assert rows == [(68, None), (69, None), (70, None), (70, True)]


def test_after_warming_no_count_compiles(monkeypatch):
    registry = Registry.from_yaml(target=CPU)
    ckgen.use(registry)
    try:
        ckgen.warm(ckgen.problem("softmax", X), 200, target=CPU)
        monkeypatch.setattr("ckgen.builder.cache.compiled", None)
        for count in (1, 5, 9, 64, 65, 200):
            assert_allclose(ckgen.softmax(X[:count]).sum(1), 1, rtol=1e-5)
    finally:
        ckgen.use(None)


def test_warming_covers_the_tokens_of_one_sequence(dry, monkeypatch):
    warmed = []
    monkeypatch.setattr(dry, "preload", lambda device, instances: warmed.extend(instances))
    ckgen.warm(ckgen.problem("softmax", TensorSpec([1, 5000, 4096], "f16")), 5000, target=CPU)
    for tokens in (1, 7, 100, 4999):
        assert dry.select(ckgen.problem("softmax", TensorSpec([1, tokens, 4096], "f16"))) in warmed


def test_a_build_for_an_open_row_chooses_as_the_functions_do():
    shipped = Registry.from_yaml(target="sm_90")
    listed = workload({"op": "layernorm_backward", "dtype": "f16", "shape": [4, 4096], "open_rows": True})
    built = Registry.from_instances(instances_for(shipped, [listed]), "sm_90")
    for count in (1, 3, 9, 100, 1001, 70_000, 2**20 + 1):
        problem = problem_of(with_rows(listed, count))
        assert [t.instance for t in built.plan(problem).tasks] == [
            t.instance for t in shipped.plan(problem).tasks
        ]


def test_classes_are_few():
    assert [class_top(count) for count in (0, 1, 8, 9, 16, 17, 4097)] == [0, 1, 8, 10, 16, 20, 5120]
    assert len({class_top(count) for count in range(1, 8193)}) == 48
