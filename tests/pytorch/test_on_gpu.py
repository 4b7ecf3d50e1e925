"""ckgen.torch on a GPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ckgen
from tests.pytorch.cases import (
    CALLS,
    assert_matches_pytorch,
    assert_same_step,
    check_operators,
    every_module,
    inputs,
    with_gradients,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_call = pytest.mark.parametrize("name", CALLS)
DEVICE = "cuda"


def models():
    original = every_module().to(DEVICE)
    model = copy.deepcopy(original)
    ckgen.torch.patch(model, strict=True)
    return model, original


@every_call
@pytest.mark.parametrize(("dtype", "channels_last"), [(torch.float32, False), (torch.bfloat16, True)])
def test_values_and_gradients(name, dtype, channels_last):
    tensors = inputs(dtype, shape=(4, 64, 33, 64), device=DEVICE, channels_last=channels_last)
    assert assert_matches_pytorch(CALLS[name], tensors).dtype == dtype


@every_call
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast(name):
    tensors = inputs(torch.float16, torch.float32, device=DEVICE)
    run = torch.autocast(DEVICE)(lambda *t: CALLS[name](ckgen.torch, *t))
    with torch.autocast(DEVICE):
        dtype = CALLS[name](F, *tensors).dtype
    assert assert_matches_pytorch(CALLS[name], tensors, run).dtype == dtype


@every_call
def test_opcheck(name):
    check_operators(name, *inputs(device=DEVICE))


def test_compile_with_dynamic_shapes():
    torch.compiler.reset()
    model, original = models()
    run = torch.compile(model, fullgraph=True, dynamic=True)
    for shape in ((3, 8, 5, 8), (4, 8, 7, 8)):
        assert_same_step(model, original, torch.randn(shape, device=DEVICE), run)


def test_a_graph_captured_on_another_stream_sees_new_input():
    model, original = models()
    x = torch.randn(3, 8, 5, 8, device=DEVICE, requires_grad=True)

    def step(module):
        return [result.detach() for result in with_gradients(module(x), [x, *module.parameters()])]

    step(model), step(original)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        results = step(model)
    launches = ckgen.launch_count()
    for _ in range(2):
        x.detach().normal_(1.0, 2.0)
        graph.replay()
        assert_close(results, step(original), rtol=1e-4, atol=1e-4)
        assert_close(model.state_dict(), original.state_dict())
    assert ckgen.launch_count() == launches


@pytest.mark.parametrize(
    ("rows", "trains", "launches"), [(3, False, 0), (1024, False, 1), (1024, True, 0), (4096, True, 1)]
)
def test_small_tensors_are_left_to_pytorch(rows, trains, launches):
    model = torch.nn.LayerNorm(4096, device=DEVICE).requires_grad_(trains)
    ckgen.torch.patch(model)
    before = ckgen.launch_count()
    model(torch.randn(rows, 4096, device=DEVICE))
    assert ckgen.launch_count() == before + launches


@pytest.mark.parametrize(("images", "launches"), [(2, 0), (4, 1)])
@torch.no_grad()
def test_small_group_norms_are_left_to_the_compiler(images, launches):
    torch.compiler.reset()
    model = torch.nn.GroupNorm(32, 256, device=DEVICE)
    ckgen.torch.patch(model)
    before = ckgen.launch_count()
    torch.compile(model, fullgraph=True, backend="aot_eager")(torch.randn(images, 256, 64, 64, device=DEVICE))
    assert ckgen.launch_count() == before + launches
