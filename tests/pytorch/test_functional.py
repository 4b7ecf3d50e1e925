"""ckgen.torch's functions against torch.nn.functional, on the CPU back end."""

import inspect
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ckgen
import ckgen.torch as K
from tests.pytorch.cases import (
    CALLS,
    assert_matches_pytorch,
    check_operators,
    inputs,
    running,
    with_gradients,
)

every_call = pytest.mark.parametrize("name", CALLS)


def test_import_is_lazy():
    code = "import ckgen, sys; assert 'torch' not in sys.modules; ckgen.torch.patch"
    assert not hasattr(ckgen, "torches")
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "name", sorted(set(K.__all__) - {"patch", "unpatch", "PatchReport", "fuse", "Region", "regions"})
)
def test_signatures_are_pytorchs(name):
    ours, theirs = (inspect.signature(getattr(f, name)).parameters.values() for f in (K, F))
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


@every_call
@pytest.mark.parametrize("channels_last", [False, True])
def test_values_gradients_and_layout(name, channels_last):
    tensors = inputs(channels_last=channels_last)
    y = assert_matches_pytorch(CALLS[name], tensors)
    assert y.is_contiguous() if name == "rms_norm" else y.stride() == CALLS[name](F, *tensors).stride()


@every_call
@pytest.mark.sampled(2)
def test_gradcheck(name):
    tensors = inputs(torch.float64, shape=(2, 4, 1, 4))
    assert torch.autograd.gradcheck(lambda *t: CALLS[name](K, *t), tensors)


@every_call
@pytest.mark.sampled(2)
def test_opcheck(name):
    check_operators(name, *inputs(channels_last=True))


@every_call
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.sampled(2)
def test_autocast(name):
    tensors = inputs(torch.bfloat16, torch.float32)
    run = torch.autocast("cpu")(lambda *t: CALLS[name](K, *t))
    with torch.autocast("cpu"):
        dtype = CALLS[name](F, *tensors).dtype
    assert assert_matches_pytorch(CALLS[name], tensors, run).dtype == dtype


@pytest.mark.parametrize("name", [name for name in CALLS if name != "batch_norm_train"])
def test_gpu_autocast_gives_pytorchs_dtypes(name):
    """Fake tensors follow the GPU's autocast rules without a GPU, but cannot write running statistics."""
    with FakeTensorMode():
        x = torch.empty(3, 8, 5, 8, dtype=torch.float16, device="cuda")
        weight = torch.empty(8, device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            assert CALLS[name](K, x, weight, weight).dtype == CALLS[name](F, x, weight, weight).dtype
        finally:
            torch.set_autocast_enabled("cuda", False)


@every_call
def test_inference_mode_checkpointing_and_meta(name):
    tensors = inputs()
    expected = assert_matches_pytorch(
        CALLS[name], tensors, lambda *t: checkpoint(CALLS[name], K, *t, use_reentrant=False)
    )
    with torch.inference_mode():
        assert_close(CALLS[name](K, *(tensor.clone() for tensor in tensors)), expected)
    assert CALLS[name](K, *(tensor.to("meta") for tensor in tensors)).shape == expected.shape


@every_call
def test_an_empty_batch(name):
    x, weight, bias = inputs(shape=(0, 8, 5, 8))
    CALLS[name](K, x, weight, bias).sum().backward()
    assert x.grad.shape == x.shape and ("softmax" in name or weight.grad.tolist() == [0] * 8)


@every_call
def test_forward_derivatives_are_refused(name):
    x, weight, bias = inputs()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ckgen.CkgenError, match="forward-mode"):
        CALLS[name](K, x, weight, bias)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x, w, b: f.layer_norm(x, (5, 8)),
        lambda f, x, w, b: f.layer_norm(x, [8], None, b),
        lambda f, x, w, b: f.layer_norm(x[0, 0, 0], [8], w),
        lambda f, x, w, b: f.layer_norm(x.transpose(1, 3), [8], w, b).view(-1),
        lambda f, x, w, b: f.rms_norm(x, (5, 8), eps=0.1),
        lambda f, x, w, b: f.group_norm(x[:, :, 0], 4),
        lambda f, x, w, b: f.batch_norm(x[:, :, 0, 0], None, None, training=True, eps=0.1),
        lambda f, x, w, b: f.batch_norm(x, *running(w)),
        lambda f, x, w, b: f.instance_norm(x, weight=w, bias=b),
        lambda f, x, w, b: f.instance_norm(x, *running(w), use_input_stats=False),
        lambda f, x, w, b: f.softmax(x, 1),
        lambda f, x, w, b: f.log_softmax(x[0, 0, 0, 0], 0),
        lambda f, x, w, b: f.layer_norm(x, [8], w, b).relu_().sum(),
    ],
)
def test_other_forms(call):
    assert_matches_pytorch(call, inputs())


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "group_norm"])
def test_frozen_weights_cost_fewer_launches(name):
    x, weight, bias = inputs()
    counts, gradients = [], []
    for weights in ((weight, bias), (weight.detach(), bias.detach())):
        before = ckgen.launch_count()
        gradients += torch.autograd.grad(CALLS[name](K, x, *weights).square().sum(), x)
        counts.append(ckgen.launch_count() - before)
    assert counts[1] < counts[0]
    assert_close(*gradients)


@pytest.mark.parametrize("momentum", [0.3, torch.tensor(0.3)])
@pytest.mark.parametrize("batch", [3, 0])
def test_running_statistics(momentum, batch):
    x, weight, bias = inputs(shape=(batch, 8, 5, 8))
    ours, theirs = running(weight), running(weight)
    K.batch_norm(x, *ours, weight, bias, True, momentum)
    F.batch_norm(x, *theirs, weight, bias, True, 0.3)
    assert_close(ours, theirs)


def test_instance_norms_running_statistics():
    x, weight, _ = inputs()
    ours, theirs = running(weight), running(weight)
    assert_close(K.instance_norm(x, *ours, momentum=0.3), F.instance_norm(x, *theirs, momentum=0.3))
    assert_close(ours, theirs)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize(
    ("part", "is_weighted"), [(..., False), ((..., 0, 0), True), ((1, ..., 0, 0), False)]
)
def test_cross_entropy(reduction, smoothing, part, is_weighted):
    x, weight, _ = inputs()
    target = (torch.arange(120).view(3, 5, 8) // 7 % 8)[part]
    options = {"ignore_index": 0, "reduction": reduction, "label_smoothing": smoothing}

    def loss(f, x, w):
        return f.cross_entropy(x[part], target, w.detach().abs() if is_weighted else None, **options)

    assert_matches_pytorch(loss, [x, weight])


@pytest.mark.parametrize("shape", [(8,), (5, 8), (3, 8, 5)])
@pytest.mark.parametrize(
    "options", [{}, {"reduction": "none", "label_smoothing": 0.2, "weight": torch.rand(8)}]
)
def test_cross_entropy_with_probabilities(shape, options):
    x, p = (torch.rand(shape, requires_grad=True) for _ in range(2))
    assert_matches_pytorch(lambda f, x, p: f.cross_entropy(x, p, **options), [x, p])
    compiled = torch.compile(K.cross_entropy, backend="aot_eager", fullgraph=True)
    assert_close(compiled(x, p, **options), F.cross_entropy(x, p, **options))


def test_a_bias_may_differ_in_shape_from_the_weight():
    x, weight, _ = inputs(shape=(3, 8, 8))
    bias = torch.randn(3, 1, 8, requires_grad=True)
    results = K.layer_norm(x, [8], weight, bias), F.layer_norm(x, [8], weight) + bias
    assert_close(*(with_gradients(y, [x, weight, bias]) for y in results))


def test_batch_norm_of_nothing():
    x, statistics = torch.empty(0), torch.ones(3)
    assert_close(K.batch_norm(x, statistics, statistics), F.batch_norm(x, statistics, statistics))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_rms_norms_default_eps(dtype):
    x = inputs(dtype)[0].detach() * (1e-8 if dtype == torch.float64 else 1e-4)
    assert_close(K.rms_norm(x, [8]), F.rms_norm(x, [8]))


def test_softmax_dtype_and_implicit_dim():
    x = inputs()[0].detach()
    for given, dtype in ((x.bfloat16(), torch.float32), (x, torch.bfloat16), (x.long(), torch.float64)):
        assert_close(K.softmax(given, -1, dtype=dtype), F.softmax(given, -1, dtype=dtype))
    with pytest.warns(UserWarning, match="Implicit dimension"):
        assert_close(K.softmax(x), F.softmax(x, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x, w: f.layer_norm(x, [5]), "normalized_shape"),
        (lambda f, x, w: f.rms_norm(x, []), "normalized_shape"),
        (lambda f, x, w: f.layer_norm(x, [8], w[:4]), "must have shape"),
        (lambda f, x, w: f.group_norm(x, 3), "divide"),
        (lambda f, x, w: f.group_norm(w, 2), "at least 2 dimensions"),
        (lambda f, x, w: f.batch_norm(w[None], None, None, training=True), "more than 1 value per channel"),
        (lambda f, x, w: f.batch_norm(x, None, None), "running_mean"),
        (lambda f, x, w: f.batch_norm(x, w, w), "not differentiable"),
        (lambda f, x, w: f.softmax(x, 4), "axis 4"),
        (lambda f, x, w: f.softmax(x.long(), 0), "i64|int64"),
    ],
)
def test_what_pytorch_refuses_is_refused(call, message):
    x, weight, _ = inputs()
    with pytest.raises((RuntimeError, ValueError, IndexError)):
        call(F, x, weight)
    with pytest.raises(ckgen.CkgenError, match=message):
        call(K, x, weight)


@every_call
def test_there_is_no_fallback(name):
    x, weight, bias = inputs()
    with pytest.raises(ckgen.CkgenError, match="sparse"):
        CALLS[name](K, x.to_sparse(), weight, bias)
