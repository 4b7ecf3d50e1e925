"""Four of Composable Kernel's examples as formulas, each against NumPy."""

import numpy as np
from numpy.testing import assert_allclose

import ckgen

random = np.random.default_rng(0)


def draw(*shape):
    return random.standard_normal(shape, np.float32)


def sparse_embedding():
    function = ckgen.formula(
        "embeddings_layernorm",
        dict.fromkeys("abc", "table")
        | dict.fromkeys("ijk", "kept")
        | {"gamma": "weights", "beta": "weights"},
        {"y": "a"},
        "y = standardize(a[i] + b[j] + c[k], eps) * gamma + beta",
        {"eps": 1e-4},
    )
    (a, b, c), (i, j, k), (gamma, beta) = draw(3, 50, 64), random.integers(50, size=(3, 9)), draw(2, 64)
    x = a[i] + b[j] + c[k]
    right = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-4) * gamma + beta
    assert_allclose(function(a, b, c, i, j, k, gamma, beta), right, atol=1e-5)


def multiple_reduce():
    outputs = {"first": "f32", "second": "f32"}
    function = ckgen.formula("two_moments", {"x": "all"}, outputs, "first = mean(x); second = mean(x * x)")
    x, dims = draw(6, 4, 4, 8), (1, 2, 3)
    assert_allclose(function(x, dims=dims), [x.mean(dims), (x * x).mean(dims)], atol=1e-6)


def put_element():
    function = ckgen.formula("put_element", {"x": "all", "i": "kept"}, {"y": "x"}, "y[i] = x")
    x, i, y = draw(20), random.permutation(30)[:20] - 1, draw(29)
    right = y.copy()
    right[i[i >= 0]] = x[i >= 0]
    assert_allclose(function(x, i, dims=(), out=y), right)


def moe_smoothquant():
    """The result is [choices, tokens, hidden], as Composable Kernel's is."""
    function = ckgen.formula(
        "moe_smoothquant",
        {"x": "all", "smooth": "table", "expert": "kept"},
        {"q": "i8", "scale": "f32"},
        "y = x * smooth[expert]; scale = max(abs(y)) / largest(q); q = y / scale",
    )
    x, smooth, ids = draw(7, 48), draw(5, 48), random.integers(5, size=(7, 3))
    q, scale = function(np.broadcast_to(x, (3, 7, 48)), smooth, ids.T)
    y = x * smooth[ids.T]
    assert_allclose(scale, abs(y).max(-1) / 127, rtol=1e-6)
    assert_allclose(q, y / scale[..., None], atol=0.501)


if __name__ == "__main__":
    for example in sparse_embedding, multiple_reduce, put_element, moe_smoothquant:
        example()
    print("ck_formulas is right")
