"""`random` depends on the seed and an element's place alone."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ckgen
from ckgen.errors import InputError
from tests.operators.harness import CPU

SEED = np.array([2**62 + 12345])


def noise(body="y = random(seed)", spans="kept"):
    return ckgen.formula("noise", {"x": "all", "seed": spans}, {"y": "f32"}, body)


def drawn(shape, seed=SEED, body="y = random(seed)"):
    noise(body)
    return ckgen.reference("noise", np.zeros(shape, "f4"), np.asarray(seed))


def test_every_shape_layout_and_kind_of_seed_gives_the_same_numbers():
    right = drawn(6 * 5 * 8)
    x = np.zeros((6, 5, 8), "f2")
    for tensor, dims in (x, -1), (x, (1, 2)), (np.asfortranarray(x), -1), (x.reshape(2, 120), -1):
        np.testing.assert_array_equal(noise()(tensor, SEED, dims=dims).ravel(), right)
    for spans, seed in ("all", SEED), ("kept", SEED.reshape(())), ("kept", SEED.reshape(1, 1, 1, 1)):
        np.testing.assert_array_equal(noise(spans=spans)(x, seed).ravel(), right)


def test_open_rows_go_on_with_the_numbers():
    right = drawn((40, 3, 8))
    problem = ckgen.problem("noise", ckgen.TensorSpec((16, 3, 8), "f32"), SEED)
    plan = ckgen.Registry.from_yaml(target=CPU).plan(problem, open_rows=True)
    for rows in 1, 3, 40:
        np.testing.assert_array_equal(plan(np.zeros((rows, 3, 8), "f4"), SEED), right[:rows])


def test_the_numbers_are_uniform_and_unrelated():
    """Each statistic is about a standard normal's size."""
    count = 2**20
    u = drawn(count, 0)
    assert u.min() >= 0 and u.max() < 1
    others = [drawn(count, seed) for seed in (1, 2**32, -1)] + [drawn(count, 0, "y = random(seed, 1)")]
    for other in others + [np.roll(u, lag) for lag in (1, 2, 3, 8, 768, 1024, 2**16)]:
        cells = np.histogram2d(u, other, 32, [(0, 1)] * 2)[0]
        chi_squared = ((cells - cells.mean()) ** 2 / cells.mean()).sum()
        assert abs(chi_squared - 1023) / 2046**0.5 < 4


def test_dropout_add_and_norm_needs_no_saved_mask():
    body = "y = standardize(where(random(seed) < p, 0, x / (1 - p)) + skip, 1e-5) * w"
    inputs = {"x": "all", "skip": "all", "w": "weights", "seed": "kept"}
    fused = ckgen.formula("dropout_norm", inputs, {"y": "x"}, body, {"p": 0.25})
    torch.manual_seed(0)
    x, skip, w, dy = (torch.randn(shape, requires_grad=True) for shape in ((9, 64), (9, 64), (64,), (9, 64)))
    keeps = torch.from_numpy(drawn((9, 64)) >= 0.25)
    found = []
    for y in fused(x, skip, w, torch.from_numpy(SEED)), F.layer_norm(x * keeps / 0.75 + skip, (64,), w):
        first = torch.autograd.grad(y, (x, skip, w), dy, create_graph=True)
        found.append((y, first, torch.autograd.grad(first[0].square().sum(), x)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_a_tables_gradient_and_vmap_see_the_same_numbers():
    inputs = {"x": "all", "t": "table", "i": "kept", "seed": "kept"}
    function = ckgen.formula("noisy", inputs, {"y": "x"}, "y = (x + t[i]) * random(seed)")
    x, t, i = torch.ones(3, 8), torch.zeros(3, 8, requires_grad=True), torch.arange(3)
    seed, right = torch.from_numpy(SEED), torch.from_numpy(drawn((3, 8))).float()
    assert torch.equal(torch.autograd.grad(function(x, t, i, seed).sum(), t)[0], right)
    assert torch.equal(torch.vmap(lambda each: noise()(each, seed))(x.expand(2, 3, 8)), right.expand(2, 3, 8))


@pytest.mark.parametrize(
    ("seed", "message"), [(np.arange(2), "must have one element"), (np.ones(1, "f4"), "seed must be i64")]
)
def test_a_wrong_seed_is_named(seed, message):
    with pytest.raises(InputError, match=message):
        noise()(np.ones((2, 4), "f4"), seed)
