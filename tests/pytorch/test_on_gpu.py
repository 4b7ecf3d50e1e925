"""ckgen.torch on a GPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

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
from tests.pytorch.test_fuse import FUNCTIONS, IN_PIECES, layer_norm_by_hand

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


@pytest.mark.parametrize("name", FUNCTIONS | IN_PIECES)
def test_a_fused_function(name):
    function = (FUNCTIONS | IN_PIECES)[name]
    tensors = [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in ((2, 6, 6), (6,))]

    def outcome(run):
        results = [each for each in tree_leaves(run(*tensors)) if each is not None]
        return results, torch.autograd.grad(
            sum(y.cos().sum() for y in results), tensors, materialize_grads=True
        )

    assert_close(outcome(ckgen.torch.fuse(function)), outcome(function), rtol=1e-3, atol=1e-3)


def test_a_fused_block_keeps_channels_last_and_its_statistics():
    nn = torch.nn
    ours, theirs = (
        nn.Sequential(nn.BatchNorm2d(64), nn.SiLU(), nn.GroupNorm(8, 64)).to(DEVICE) for _ in range(2)
    )
    x = torch.randn(8, 64, 20, 20, device=DEVICE).contiguous(memory_format=torch.channels_last)
    fused = ckgen.torch.fuse(ours)
    assert_same_step(ours, theirs, x, fused)
    assert fused(x).is_contiguous(memory_format=torch.channels_last)


def test_a_fused_function_under_autocast_transforms_and_capture():
    fused = ckgen.torch.fuse(layer_norm_by_hand)
    x, w = (torch.randn(shape, device=DEVICE, requires_grad=True) for shape in ((512, 256), (256,)))

    def step(function):
        return [result.detach() for result in with_gradients(function(x, w), [x, w])]

    def second(function):
        (dx,) = torch.autograd.grad(function(x, w).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [x, w])

    def per_sample(function):
        return torch.vmap(torch.func.grad(lambda w, x: function(x, w).sin().sum()), (None, 0))(w, x[:4])

    def under_autocast(function):
        with torch.autocast(DEVICE):
            return function(x.half(), w.half())

    for way in step, second, per_sample, under_autocast:
        assert_close(way(fused), way(layer_norm_by_hand), rtol=1e-2, atol=1e-2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(fused)
    x.detach().normal_()
    graph.replay()
    assert_close(results, step(layer_norm_by_hand), rtol=1e-3, atol=1e-3)
