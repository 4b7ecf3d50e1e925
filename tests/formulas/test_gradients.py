"""`backward` against autograd. tests/formulas/test_random.py does the same on random formulas."""

import numpy as np
import pytest
import torch

import ckgen
from ckgen.checks import make_arrays
from ckgen.errors import InputError
from ckgen.tensors.dtypes import INTEGERS
from tests.formulas.examples import EXAMPLES, define, problem_for

RANDOM = np.random.default_rng(0)


def assert_as_autograd(function, in_pytorch, arrays, differentiable=None, tolerance=1e-10, **options):
    leaves = [torch.from_numpy(array.astype("f8")).requires_grad_() for array in arrays]
    results = in_pytorch(*leaves)
    seeds = [RANDOM.standard_normal(result.shape).astype(arrays[0].dtype) for result in results]
    seeds = [seed if differentiable is None or differentiable[i] else None for i, seed in enumerate(seeds)]
    loss = sum(
        (r * torch.from_numpy(np.asarray(s))).sum()
        for r, s in zip(results, seeds, strict=True)
        if s is not None
    )
    theirs = torch.autograd.grad(loss, leaves, materialize_grads=True)
    ours = function.backward(seeds, *arrays, **options)
    for array, gradient, right in zip(arrays, ours, theirs, strict=True):
        if gradient is not None:
            assert (gradient.shape, gradient.dtype) == (array.shape, array.dtype)
            np.testing.assert_allclose(gradient, right, rtol=tolerance, atol=tolerance)
    return ours


@pytest.mark.parametrize("name", ["gated_norm", "norm_to_fp8", "loss", "extremes", "expert_scale"])
def test_the_examples(name):
    function, example = define(name), EXAMPLES[name]
    arrays = make_arrays(problem_for(name, (2, 3, 40), dtype="f64"))
    if name == "expert_scale":
        arrays["expert"] = arrays["expert"].clip(0, 15)

    def in_pytorch(*tensors):
        kinds = example.inputs.values()
        shaped = (t[..., None] if kind == "kept" else t for t, kind in zip(tensors, kinds, strict=True))
        return example.in_pytorch(*shaped, **example.params)

    is_real = [dtype not in INTEGERS for dtype in example.outputs.values()]
    ours = assert_as_autograd(function, in_pytorch, list(arrays.values()), is_real)
    lacking = [key in example.dtypes or kind == "table" for key, kind in example.inputs.items()]
    assert [gradient is None for gradient in ours] == lacking


def test_weights_are_summed_in_the_compute_type():
    arrays = list(make_arrays(problem_for(define("gated_norm").name, (3000, 8))).values())
    in_pytorch = lambda *tensors: EXAMPLES["gated_norm"].in_pytorch(*tensors, eps=0.5)  # noqa: E731
    assert_as_autograd(define("gated_norm"), in_pytorch, arrays, [True, False], tolerance=1e-3, eps=0.5)


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3, 4), (3, 1), (2, 4), (3,)],
        [(2, 1, 4), (3, 4), (1, 1, 4), (1, 3, 1)],
        [(1, 3, 1), (), (1, 1), (1, 3, 1)],
        [(2, 3, 4), (), (2, 3, 4), (1, 1, 1)],
    ],
)
def test_each_gradient_has_its_inputs_shape(shapes):
    inputs = {"a": "all", "d_a": "all", "w": "weights", "k": "kept"}
    body = "y = a * w + k * d_a; total = sum(a + k) + k"
    function = ckgen.formula("shapes", inputs, {"y": "a", "total": "a"}, body)

    def in_pytorch(a, b, w, k):
        w, k = w[:, None] if w.ndim == 2 else w, k.reshape(1, -1, 1)
        y = a * w + k * b
        return y, (a + k).expand_as(y).sum((0, 2)) + k.flatten()

    assert_as_autograd(function, in_pytorch, [RANDOM.standard_normal(shape) for shape in shapes], dims=(0, 2))


def test_corners():
    body = "p = prod(x); r = relu(x); m = max(x); h = rounded(x, y) * 2; y = max(x, -x) + x ** 0"
    function = ckgen.formula("corners", {"x": "all"}, dict.fromkeys("prmh", "x") | {"y": "f16"}, body)
    x = np.array([[2.0, 0, 3], [0, 0, -1], [4, 4, 0.1]])

    def in_pytorch(x):
        return x.prod(-1), x.relu(), x.max(-1).values, 2 * x, torch.maximum(x, -x) + x**0

    assert_as_autograd(function, in_pytorch, [x])


def test_a_backward_operator_takes_any_epilogue():
    x, dy = RANDOM.standard_normal((2, 2, 4, 9))
    _, mean, inv_std = ckgen.groupnorm(x, 2, save_stats=True)
    dx = ckgen.groupnorm_backward(dy, x, 2, mean, inv_std, epilogue="fast_gelu", weight_gradients=False)
    leaf = torch.from_numpy(x).requires_grad_()
    torch.nn.functional.gelu(torch.group_norm(leaf, 2), approximate="tanh").backward(torch.from_numpy(dy))
    np.testing.assert_allclose(dx, leaf.grad, atol=1e-10)


def test_mistakes():
    function, x = define("gated_norm"), np.ones((2, 4), "f4")
    for gradients, message in [
        (x, r"a gradient or None for each of \(y, r\)"),
        ((None, None), "at least one gradient"),
        ((x[0], None), r"the gradient of y must have shape \(2, 4\)"),
    ]:
        with pytest.raises(InputError, match=message):
            function.backward(gradients, x, x, x[0])


def test_a_rows_gradient_whose_terms_alone_read_the_index():
    sloped = ckgen.formula("sloped", {"x": "all", "slope": "kept"}, {"y": "x"}, "y = x + slope * index")
    dy = np.arange(24.0).reshape(3, 8)
    dx, d_slope = sloped.backward(dy, np.ones((3, 8)), np.ones(3))
    np.testing.assert_array_equal(dx, dy)
    np.testing.assert_array_equal(d_slope, dy @ np.arange(8))
