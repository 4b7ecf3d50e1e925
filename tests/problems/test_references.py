"""The float64 references, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

import ckgen
from ckgen.problems.references import expected

EPILOGUES = {None: lambda t: t, "swish": F.silu, "relu": F.relu, "gelu": F.gelu}


def normal(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]


def assert_same(ours, theirs):
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (ours, theirs))
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.shape == other.shape
        assert_allclose(mine, other.detach(), rtol=1e-12, atol=1e-12)


def test_layernorm():
    x, gamma, beta, residual, dy = normal((3, 4, 5), (4, 5), (4, 5), (3, 4, 5), (3, 4, 5))
    y, mean, inv_std = torch.native_layer_norm(x + residual, (4, 5), gamma, beta, 1e-3)
    ours = ckgen.reference(
        "layernorm", x, gamma, beta, dims=(2, 1), eps=1e-3, residual=residual, save_stats=True
    )
    assert_same(ours, (y, x + residual, mean.squeeze(), inv_std.squeeze()))
    gradients = ckgen.reference("layernorm_backward", dy, *ours[1:], gamma, dims=(1, 2))
    assert_same(gradients, torch.autograd.grad(y, (x, gamma, beta), dy))


def test_layernorm_over_leading_axes_with_a_gamma_for_each_item():
    x, gamma, dy = normal((3, 4, 5), (3, 4, 1), (3, 4, 5))
    y = F.layer_norm(x.mT, (4,)).mT * gamma
    ours, *statistics = ckgen.reference("layernorm", x, gamma, dims=1, save_stats=True)
    assert_same(ours, y)
    gradients = ckgen.reference("layernorm_backward", dy, x, *statistics, gamma, dims=1)
    assert_same(gradients, (*torch.autograd.grad(y, (x, gamma), dy), dy.sum(2, keepdim=True)))


def test_rmsnorm():
    x, gamma, dy = normal((3, 4, 5), (5,), (3, 4, 5))
    y = F.rms_norm(x, (5,), gamma, 1e-6)
    ours, inv_std = ckgen.reference("rmsnorm", x, gamma, save_stats=True)
    assert_same(ours, y)
    assert_same(
        ckgen.reference("rmsnorm_backward", dy, x, inv_std, gamma), torch.autograd.grad(y, (x, gamma), dy)
    )


def test_the_sum_is_normalized_as_it_is_stored():
    x, residual = (t.detach().bfloat16() for t in normal((3, 8), (3, 8)))
    total = (x + residual).double()
    assert_same(ckgen.reference("rmsnorm", x, residual=residual), (F.rms_norm(total, (8,), eps=1e-6), total))


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("channel_dim", [1, -1])
def test_groupnorm(epilogue, channel_dim):
    x, gamma, beta, dy = normal((2, 6, 3, 6), (6,), (6,), (2, 6, 3, 6))
    first = x.movedim(channel_dim, 1).contiguous()
    y, mean, inv_std = torch.native_group_norm(first, gamma, beta, 2, 6, 18, 3, 1e-5)
    y, options = (
        EPILOGUES[epilogue](y).movedim(1, channel_dim),
        {"channel_dim": channel_dim, "epilogue": epilogue},
    )
    assert_same(
        ckgen.reference("groupnorm", x, 3, gamma, beta, save_stats=True, **options), (y, mean, inv_std)
    )
    gradients = ckgen.reference("groupnorm_backward", dy, x, 3, mean, inv_std, gamma, beta, **options)
    assert_same(gradients, torch.autograd.grad(y, (x, gamma, beta), dy))


def test_batchnorm():
    x, scale, bias, dy, mean, variance = normal((4, 3, 5), (3,), (3,), (4, 3, 5), (3,), (3,))
    running = {"running_mean": mean.detach(), "running_variance": variance.detach().abs()}
    inferred = F.batch_norm(x, *running.values(), scale, bias)
    assert_same(ckgen.reference("batchnorm_infer", x, *running.values(), scale, bias), inferred)

    arguments = {"x": x, "scale": scale, "bias": bias, **running}
    problem = ckgen.problem("batchnorm_train", **arguments, momentum=0.3, save_stats=True)
    ours = expected(problem, {name: tensor.detach().numpy() for name, tensor in arguments.items()})
    theirs = torch.native_batch_norm(x, scale, bias, *running.values(), True, 0.3, 1e-5)
    assert_same(
        tuple(ours[name] for name in ("y", "mean", "inv_std", *running)), (*theirs, *running.values())
    )
    gradients = ckgen.reference("batchnorm_backward", dy, x, *theirs[1:], scale)
    assert_same(gradients, torch.autograd.grad(theirs[0], (x, scale, bias), dy))


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_softmax(op):
    x, dy = normal((3, 4, 5), (3, 4, 5))
    y = getattr(x.flatten(0, 1), op)(0).view(3, 4, 5)
    assert_same(ckgen.reference(op, x, (0, 1)), y)
    assert_same(ckgen.reference(f"{op}_backward", dy, y, (0, 1)), torch.autograd.grad(y, x, dy))
    odd = torch.tensor(
        [[-np.inf] * 3, [0, np.inf, 1], [np.nan, 0, 1], [-np.inf, 0, 1e300]], dtype=torch.float64
    )
    assert_same(ckgen.reference(op, odd), getattr(odd, op)(-1))


def test_blending_writes_nothing():
    x, out = normal((3, 4), (3, 4))
    right = 2 * x.softmax(-1) + 3 * out
    for _ in range(2):
        assert_same(ckgen.reference("softmax", x, alpha=2, beta=3, out=out), right)


ROWS = torch.tensor([[1, -3, 3, -3], [2, np.nan, 5, np.nan], [np.inf, 1, -np.inf, 1], [0, 0, 0, 0]]).double()
REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "prod": torch.prod,
    "min": torch.min,
    "max": torch.max,
    "amax": lambda x, **axis: x.abs().max(**axis),
    "norm1": lambda x, **axis: torch.linalg.vector_norm(x, 1, **axis),
    "norm2": torch.linalg.vector_norm,
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis, keepdims", [(0, False), (1, True)])
def test_reductions_with_nan_and_ties(name, axis, keepdims):
    theirs = REDUCTIONS[name](ROWS, dim=axis, keepdim=keepdims)
    indices = isinstance(theirs, tuple)
    assert_same(ckgen.reference("reduce", name, ROWS, axis, keepdims=keepdims, indices=indices), theirs)


def test_an_index_over_several_axes_counts_in_their_order():
    (x,) = normal((3, 4, 5))
    theirs = x.transpose(0, 1).flatten(1).max(1)
    assert_same(ckgen.reference("reduce", "max", x, (2, 0), indices=True), theirs)


def test_permute():
    (x,) = normal((3, 4, 5))
    assert_same(ckgen.reference("permute", x, (1, -1, 0), scale=2), 2 * x.permute(1, 2, 0))
