"""`ckgen.backward` of each differentiable operator, on NumPy arrays, against PyTorch's autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ckgen

TIED = torch.tensor([[1, 3, 3, -3], [0, 0, 0, 0], [2, -2, 1, 0]], dtype=torch.float64)


def random(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))) + 0.5


def norm_gradient(dy, x, inv_std):
    return (dy - x * inv_std[:, None] ** 2 * (dy * x).mean(1, keepdim=True)) * inv_std[:, None]


IMAGE, CHANNELS = random(2, 4, 3), list(random(4, 4))
CASES = {
    "sum": (("reduce", "sum"), [TIED], {"dims": 0}, lambda x: x.sum(0)),
    "mean": (("reduce", "mean"), [IMAGE], {"dims": (0, 2), "keepdims": True}, lambda x: x.mean((0, 2), True)),
    "prod": (("reduce", "prod"), [TIED], {"dims": 1}, lambda x: x.prod(1)),
    "max": (("reduce", "max"), [TIED], {"dims": 1}, lambda x: x.amax(1)),
    "min": (("reduce", "min"), [TIED], {"dims": 1}, lambda x: x.amin(1)),
    "amax": (("reduce", "amax"), [TIED], {"dims": 1}, lambda x: x.abs().amax(1)),
    "norm1": (("reduce", "norm1"), [TIED], {"dims": 1}, lambda x: x.norm(1, 1)),
    "norm2": (("reduce", "norm2"), [TIED], {"dims": 1}, lambda x: x.norm(2, 1)),
    "soft_relu": (("elementwise", "soft_relu"), [TIED], {}, F.softplus),
    "log_softmax": (("log_softmax",), [IMAGE], {"dims": 1}, lambda x: x.log_softmax(1)),
    "permute": (("permute",), [IMAGE], {"order": (2, 0, 1)}, lambda x: x.permute(2, 0, 1)),
    "groupnorm": (
        ("groupnorm",),
        [IMAGE],
        {"groups": 2, "epilogue": "silu"},
        lambda x: F.silu(F.group_norm(x, 2)),
    ),
    "batchnorm_train": (
        ("batchnorm_train",),
        [IMAGE, *CHANNELS[:2]],
        {"epilogue": "tanh"},
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True).tanh(),
    ),
    "batchnorm_infer": (
        ("batchnorm_infer",),
        [IMAGE, *CHANNELS],
        {},
        lambda x, m, v, w, b: (x - m[:, None]) * (w / (v + 1e-5).sqrt())[:, None] + b[:, None],
    ),
    "topk_softmax": (("topk_softmax",), [random(3, 8)], {"k": 2}, lambda x: x.softmax(1).topk(2).values),
    "rmsnorm_backward": (
        ("rmsnorm_backward",),
        [random(3, 4), TIED, random(3)],
        {"weight_gradients": False},
        norm_gradient,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_are_autograds(case):
    (op, *names), tensors, options, form = CASES[case]
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = form(*leaves)
    seed = random(*result.shape)
    seeds = (seed.numpy(), None) if op == "topk_softmax" else seed.numpy()
    ours = ckgen.backward(op, seeds, *names, *(tensor.numpy() for tensor in tensors), **options)
    for gradient, right in zip(ours, torch.autograd.grad(result, leaves, seed), strict=False):
        np.testing.assert_allclose(gradient, right, rtol=1e-9, atol=1e-12)
