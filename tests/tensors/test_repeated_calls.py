"""A repeated call recognises PyTorch tensors by a short cut, which must see every change."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import ckgen


def right(x, gamma, beta, **options):
    expected = ckgen.reference("layernorm", x, gamma, beta, **options)
    np.testing.assert_allclose(ckgen.layernorm(x, gamma, beta, **options), expected, rtol=1e-5, atol=1e-5)


@pytest.fixture
def warm():
    x, weight = torch.randn(8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(8.0)
    for _ in range(3):
        right(x, weight, None)
    return x, weight


@pytest.mark.parametrize(
    "change",
    [
        lambda x, w: (x + x[0], w, None),
        lambda x, w: (x, None, w),
        lambda x, w: (x, w, w),
        lambda x, w: (x.t(), w, None),
        lambda x, w: (x[:5], w, None),
        lambda x, w: (x, w.double(), None),
        lambda x, w: (x, torch.arange(9.0)[1:], None),
        lambda x, w: (x.numpy(), w.numpy(), None),
    ],
)
def test_other_tensors(warm, change):
    right(*change(*warm))


def test_the_same_tensor_changed_in_place(warm):
    x, weight = warm
    right(x.t_(), weight, None, eps=0.5)


def test_a_gradient_is_noticed(warm):
    x, weight = warm
    weight.requires_grad_()
    with torch.no_grad():
        for _ in range(3):
            ckgen.layernorm(x, weight)
    assert ckgen.layernorm(x, weight).requires_grad


@pytest.mark.parametrize("rows", [8, 7], ids=["warm", "cold"])
def test_a_tangent_is_noticed(warm, rows):
    x, weight = warm[0][:rows], warm[1]
    with forward_ad.dual_level(), torch.no_grad():
        dual, dual_weight = (forward_ad.make_dual(t.clone(), torch.ones_like(t)) for t in (x, weight))
        for _ in range(3):
            for name, tensors in (
                ("x", (dual, weight, None)),
                ("gamma", (x, dual_weight, None)),
                ("out .y.", (x, weight, dual)),
            ):
                with pytest.raises(ckgen.CkgenError, match=f"^{name}: it is a forward-mode dual tensor"):
                    ckgen.layernorm(*tensors[:2], out=tensors[2])
            right(dual.detach(), weight, None)
            ckgen.layernorm(x, weight, out=torch.empty_like(x))
    with pytest.raises(ckgen.CkgenError, match="forward-mode"):
        torch.func.jvp(ckgen.layernorm, (x, weight), (x, weight))


def test_a_plan_returns_to_its_own_scalars_and_still_checks_overlap():
    memory = torch.zeros(24)
    x, y = memory[:8], memory[16:]
    plan = ckgen.Registry.from_yaml(target="cpu-wave64").plan(ckgen.problem("softmax", x))
    for options in ({}, {}, {}, {"alpha": 8.0}, {}):
        assert plan(x, out=y, **options)[0] == pytest.approx(options.get("alpha", 1) / 8)
    with pytest.raises(ckgen.CkgenError, match="overlaps"):
        plan(x, out=memory[4:12])
