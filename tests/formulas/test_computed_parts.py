"""Parts of a computed value, against slices in PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ckgen
from tests.library.forms import draw


def rotated(x, w, c):
    a, b = F.rms_norm(x, w.shape, w, 1e-6).chunk(2, -1)
    return torch.cat([a * c - b, b * c + a], -1)


def weighed(x, w, c):
    return x.log_softmax(-1)[..., 1::2] * c + x.logsumexp(-1, True) + (w * x).softmax(-1)[..., ::2]


CASES = {
    "v = x * rsqrt(mean(x * x) + 1e-6) * w; y.first = v.first * c - v.second;"
    "y.second = v.second * c + v.first": rotated,
    "y = log_softmax(x).odd * c + logsumexp(x) + softmax(w * x).even": weighed,
    "y = (standardize(x + 50, 0.1) * w).second * mean(c)": lambda x, w, c: (
        F.layer_norm(x, w.shape, w, eps=0.1)[..., 6:] * c.mean()
    ),
    "y = x * w * sum(x.even * c) + index": lambda x, w, c: (
        x * w * (x[..., ::2] * c).sum(-1, True) + torch.arange(12)
    ),
    "y = (x + index).second * (max(x * w) - min(x) + prod(x)) + c": lambda x, w, c: (
        (x + torch.arange(12))[..., 6:] * ((x * w).amax(-1, True) - x.amin(-1, True) + x.prod(-1, True)) + c
    ),
}


@pytest.mark.parametrize("body", CASES, ids=lambda body: body[:30])
def test_results_and_gradients(body):
    function = ckgen.formula("cut", {"x": "all", "w": "weights", "c": "weights"}, {"y": "x"}, body)
    tensors = [draw(*shape, dtype=torch.float64).requires_grad_() for shape in ((3, 12), (12,), (6,))]
    found = (each(*tensors) for each in (function, CASES[body]))
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), tensors)] for y in found))


def test_a_softmax_of_which_one_half_is_masked():
    function = ckgen.formula("cut", {"x": "all"}, {"y": "x"}, "y = softmax(x).second")
    x = torch.tensor([[-torch.inf, -torch.inf, -900, -901], [-900, -901, -torch.inf, -torch.inf]])
    assert_close(function(x), x.softmax(-1)[:, 2:])


def test_tables_are_cut_with_the_rest():
    inputs = {"x": "all", "t": "table", "i": "kept"}
    body = "v = x * t[i] + t[2 - i]; cache[i] = v; y = v.even - v.odd"
    function = ckgen.formula("cut", inputs, {"cache": "x", "y": "x"}, body)
    x, t, i = draw(2, 8), draw(3, 8, seed=1), torch.tensor([2, 0])
    cache, y = function(x, t, i, out=(torch.zeros(3, 8), None))
    v = x * t[i] + t[2 - i]
    assert_close((cache, y), (torch.zeros(3, 8).index_copy(0, i, v), v[:, ::2] - v[:, 1::2]))
