"""What only a GPU shows: streams, graphs, overlapping launches, and very large tensors."""

import importlib.util
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.checks import Case, make_arrays
from ckgen.tensors import to_numpy
from tests.operators.harness import OPS, by_name, function, matrix, plans

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda"
SHAPES = [(64, 1000), (2, 300_001)]


def ready(problems):
    """Compiles on all cores what the functions would compile one at a time."""
    registry = ckgen.Registry.from_yaml()
    assert not compile_ahead({task.instance for p in problems for task in registry.plan(p).tasks})


@pytest.fixture(scope="module")
def cases():
    problems = [matrix(op, shape) for op in OPS for shape in SHAPES]
    ready(problems)
    return [Case(problem) for problem in problems]


def on_device(arrays):
    return {name: torch.from_numpy(array).to(DEVICE) for name, array in arrays.items()}


def on_host(problem, results):
    return {name: to_numpy(result) for name, result in by_name(problem, results).items()}


def assert_right(case, results):
    assert case.first_wrong(on_host(case.problem, results)) is None, str(case.problem)


def captured(work):
    """A graph of `work`, captured on a stream of its own, and what `work` returned."""
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        results = work()
    return graph, results


def test_a_call_is_captured_on_the_current_stream(cases):
    inputs = [on_device(make_arrays(case.problem, seed=1)) for case in cases]

    def work():
        return [function(case.problem, tensors) for case, tensors in zip(cases, inputs, strict=True)]

    work()
    graph, all_results = captured(work)
    for case, tensors in zip(cases, inputs, strict=True):
        for name, new in on_device(case.arrays).items():
            tensors[name].copy_(new)
    graph.replay()
    for case, results in zip(cases, all_results, strict=True):
        assert_right(case, results)


def test_a_first_call_during_capture_after_preload():
    registry = ckgen.Registry.from_instances([ckgen.instance("softmax", "split", "f32", BlockSize=128)])
    registry.preload()
    x = torch.zeros(3, 5000, device=DEVICE)
    ckgen.use(registry)
    try:
        graph, y = captured(lambda: ckgen.softmax(x))
    finally:
        ckgen.use(None)
    x.normal_()
    graph.replay()
    assert_close(y, x.softmax(-1), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("as_handle", [False, True])
def test_an_explicit_stream(as_handle):
    x, new = torch.randn(2, *SHAPES[0], device=DEVICE)
    stream = torch.cuda.Stream()
    for _ in range(3):
        ckgen.softmax(x, stream=stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.copy_(new)
    y = ckgen.softmax(x, stream=stream.cuda_stream if as_handle else stream)
    assert not stream.query(), "the call waited for the device"
    stream.synchronize()
    assert_close(y, new.softmax(-1), rtol=1e-5, atol=1e-9)


def test_the_same_call_gives_the_same_bits(cases):
    for case in cases:
        tensors = on_device(case.arrays)
        first, *others = (on_host(case.problem, function(case.problem, tensors)) for _ in range(4))
        assert all(first[name].tobytes() == other[name].tobytes() for other in others for name in first)


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy, and a GPU for it")
def test_cupy(cases):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        for case in cases:
            results = function(case.problem, {name: cupy.asarray(a) for name, a in case.arrays.items()})
            assert all(type(result) is cupy.ndarray for result in by_name(case.problem, results).values())
            assert_right(case, results)


NO_FRAMEWORK = """
import sys
import numpy as np
import ckgen

x = np.random.default_rng(0).standard_normal((64, 1000), np.float32)
y = ckgen.softmax(ckgen.to_device(x))
again = ckgen.softmax(ckgen.from_pointer(y.pointer, y.spec))
right = ckgen.reference("softmax", ckgen.reference("softmax", x))
np.testing.assert_allclose(again.numpy(), right, rtol=1e-5)
print(type(y).__name__, "torch" in sys.modules, "cupy" in sys.modules)
"""


def test_no_framework():
    assert (
        subprocess.check_output([sys.executable, "-c", NO_FRAMEWORK], text=True)
        == "DeviceArray False False\n"
    )


def test_nothing_moves_between_devices():
    with pytest.raises(ckgen.CkgenError, match="^gamma is on the CPU, but x is on GPU 0"):
        ckgen.layernorm(torch.ones(4, 8, device=DEVICE), torch.ones(8))


def test_over_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 14 << 30:
        pytest.skip("needs a GPU with 14 GB free")
    x = torch.empty(2**31 // 4096 + 64, 4096, dtype=torch.float16, device=DEVICE).normal_()
    x[-1, -3] = 9
    calls = {
        "layernorm": lambda x: (x, row),
        "softmax": lambda x: (x,),
        "reduce": lambda x: ("sum", x, 1),
        "add": lambda x: (x, row),
    }
    row = x[0].clone()
    whole = ckgen.problem("reduce", "max", x, indices=True)
    ready([whole, *(ckgen.problem(op, *arguments(x)) for op, arguments in calls.items())])
    for op, arguments in calls.items():
        y = ckgen.call(op, *arguments(x))
        for rows in slice(64), slice(-128, None):  # the last 64 lie past element 2^31
            problem = ckgen.problem(op, *arguments(x[rows]))
            tensors = [tensor for tensor in arguments(x[rows]) if isinstance(tensor, torch.Tensor)]
            arrays = {o.name: to_numpy(t) for o, t in zip(problem.operands, tensors, strict=False)}
            assert_right(Case(problem, arrays), y[rows])
        del y
    value, index = ckgen.reduce("max", x, indices=True)
    assert (value.item(), index.item()) == (9, x.numel() - 3)


def test_over_sixteen_million_rows_on_every_kernel():
    x = torch.randn(2**24 + 5, 3, device=DEVICE)
    wide, registry = x.double(), ckgen.Registry.from_yaml()
    centred = wide - wide.mean(1, keepdim=True)
    rights = {
        ckgen.problem("softmax", x): wide.softmax(1),
        ckgen.problem("layernorm", x): centred * (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt(),
        ckgen.problem("reduce", "sum", x, 1): wide.sum(1),
        ckgen.problem("permute", x, (1, 0)): wide.T,
    }
    made = [plan for problem in rights for plan in plans(problem, registry=registry)]
    assert not compile_ahead({plan.instance for plan in made})
    for plan in made:
        right = rights[plan.problem]
        y = plan(x, out=torch.full(right.shape, np.nan, device=DEVICE))
        assert torch.allclose(y.double(), right, rtol=1e-5, atol=1e-5), plan


def chain(x, turned, sums, count, step):
    """Calls that each read what the one before has written, and overwrite what it has read."""
    return [
        ("add", (x, step), {"out": x}),
        ("layernorm", (x,), {"out": x}),
        ("permute", (x, (1, 0)), {"out": turned}),
        ("add", (count, count), {"out": count}),
        ("softmax", (turned, 0), {"out": turned}),
        ("add", (x, turned.T), {"out": x}),
        ("reduce", ("sum", x, 1), {"beta": 1.0, "out": sums}),
        ("scale", (count,), {"scale": 0.5, "out": count}),
        ("batchnorm_train", (x,), {"channel_dims": 0, "running_mean": sums, "out": x}),
    ]


def test_back_to_back_dependent_launches():
    """A launch may start before its predecessor has ended, and must still see all that that one wrote."""
    shapes = [(8, 64), (512, 1024), (4, 400_000)]
    starts = [
        [torch.randn(s, device=DEVICE) for s in ((m, k), (k, m), (m,), (m, k), (m, k))] for m, k in shapes
    ]
    ready(ckgen.problem(op, *args, **kwargs) for start in starts for op, args, kwargs in chain(*start))

    def run(tensors, between):
        for turn in range(40):
            for place, (op, args, kwargs) in enumerate(chain(*tensors)):
                ckgen.call(op, *args, **kwargs)
                between()
                if place == turn % 13:
                    tensors[0].mul_(1.25)
                    tensors[3].add_(1)
                    between()

    for start in starts:
        careful, eager, queued, replayed = ([tensor.clone() for tensor in start] for _ in range(4))
        run(careful, torch.cuda.synchronize)
        run(eager, lambda: None)
        torch.cuda._sleep(100_000_000)  # so that launches wait in line, and then run with no gaps
        run(queued, lambda: None)
        graph, _ = captured(partial(run, replayed, lambda: None))
        graph.replay()
        for tensors in eager, queued, replayed:
            assert all(map(torch.equal, tensors, careful)), start[0].shape


def changing_calls(count):
    """A forward pass, a backward pass with a workspace, and a reduction over the batch: (op, *tensors)."""
    generator = torch.Generator(DEVICE).manual_seed(count)
    x, dy = torch.randn(2, count, 4096, generator=generator, device=DEVICE, dtype=torch.float16)
    gamma = torch.randn(4096, generator=generator, device=DEVICE, dtype=torch.float16)
    inv_std = torch.rand(count, generator=generator, device=DEVICE)
    images = x.view(count, 8, 8, 64).permute(0, 3, 1, 2)
    return [("rmsnorm", x, gamma), ("rmsnorm_backward", dy, x, inv_std, gamma), ("batchnorm_train", images)]


def test_changing_counts_give_the_bits_of_closed_plans():
    registry = ckgen.Registry.from_yaml()
    plans = [registry.plan(ckgen.problem(*call), open_rows=True) for call in changing_calls(16)]
    for plan in plans:
        plan.warm(5000)
    for count in (33, 34, 40, 33, 1, 0, 9, 131, 133, 160, 4097, 5000, 4099, 34):
        for plan, (op, *tensors) in zip(plans, changing_calls(count), strict=True):
            expected = registry.plan(ckgen.problem(op, *tensors))(*tensors)
            assert_close(plan(*tensors), expected, rtol=0, atol=0, equal_nan=True)
            assert_close(ckgen.call(op, *tensors), expected, rtol=0, atol=0, equal_nan=True)


def test_a_graph_keeps_the_counts_that_it_captured():
    for call in changing_calls(16):
        ckgen.warm(ckgen.problem(*call), 320)
    calls = [call for count in (257, 300, 320) for call in changing_calls(count)]
    graph, results = captured(lambda: [ckgen.call(*call) for call in calls])
    for call in changing_calls(299):  # which resizes the launches that the graph was captured from
        ckgen.call(*call)
    graph.replay()
    assert_close(results, [ckgen.call(*call) for call in calls], rtol=0, atol=0)


def test_a_capsule_that_alone_owns_its_memory_is_held_on_a_stream_and_in_a_graph():
    x = torch.randn(64, 1000, device=DEVICE)
    expected, out = ckgen.softmax(x), torch.zeros_like(x)

    class Fleeting:
        def __dlpack_device__(self):
            return x.__dlpack_device__()

        def __dlpack__(self, **options):
            return x.clone().__dlpack__(**options)

    for stream in (None, torch.cuda.Stream()):
        assert np.array_equal(ckgen.softmax(Fleeting(), stream=stream).numpy(), to_numpy(expected))
    graph, _ = captured(lambda: ckgen.softmax(Fleeting(), out=out, stream=torch.cuda.current_stream()))
    graph.replay()
    assert_close(out, expected, rtol=0, atol=0)
