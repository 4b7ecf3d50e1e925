"""A user's formulas with windows, or with an index for each element, in every place where a formula works."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ckgen
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.errors import InputError
from ckgen.selection.registry import shipped_registry
from ckgen.timing.training import training_problems
from tests.library.forms import draw
from tests.operators.harness import CPU, assert_tiles_pass

WINDOW = {"window": 3, "stride": 2, "padding": 1}


def taps(x):
    return F.pad(x, [1] * 4).unfold(2, 3, 2).unfold(3, 3, 2)


# Each has its inputs and body, its keywords, its tensors' shapes and its form in PyTorch.
FORMULAS = {
    "power_pool": (
        {"x": "windows"},
        "y = sqrt(sum(x * x) / sum(inside))",
        WINDOW,
        [(2, 8, 5, 6)],
        lambda x: F.avg_pool2d(x * x, 3, 2, 1, count_include_pad=False).sqrt(),
    ),
    "depthwise": (
        {"x": "windows", "w": "all"},
        "y = sum(x * w)",
        WINDOW,
        [(2, 8, 5, 6), (8, 1, 1, 3, 3)],
        lambda x, w: F.conv2d(x, w.view(8, 1, 3, 3), stride=2, padding=1, groups=8),
    ),
    "soft_pool": (
        {"x": "windows", "w": "weights"},
        "y = sum(softmax(x) * x * w)",
        WINDOW,
        [(2, 8, 5, 6), (3, 3)],
        lambda x, w: (taps(x).flatten(-2).softmax(-1) * (taps(x) * w).flatten(-2)).sum(-1),
    ),
    "bag": (
        {"t": "table", "w": "all", "i": "all"},
        "y = sum(softmax(w) * t[i])",
        {"dims": 1},
        [(5, 8), (3, 4, 1)],
        lambda t, w, i: (w.softmax(1) * t[i[..., 0]]).sum(1),
    ),
}


def defined(name):
    inputs, body, keywords, shapes, in_pytorch = FORMULAS[name]
    tensors = [draw(*shape, dtype=torch.float64).requires_grad_() for shape in shapes]
    tensors += [torch.arange(12).view(3, 4, 1) * 3 % 5] if "i" in inputs else []
    return ckgen.formula(name, inputs, {"y": next(iter(inputs))}, body), tensors, keywords, in_pytorch


@pytest.mark.parametrize("name", FORMULAS)
def test_results_and_gradients(name):
    function, tensors, keywords, in_pytorch = defined(name)
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    found = function(*tensors, **keywords), in_pytorch(*tensors)
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), leaves)] for y in found))
    assert_close(torch.tensor(ckgen.reference(name, *(t.detach() for t in tensors), **keywords)), found[1])


@pytest.mark.parametrize("name", FORMULAS)
def test_a_workload_row_and_its_tiles(name, full):
    _, tensors, keywords, _ = defined(name)
    problem = ckgen.problem(name, *(tensor.detach() for tensor in tensors), **keywords)
    assert problem_of(row_of(problem)).tensors == problem.tensors
    assert_tiles_pass(problem, 2, every=full)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_the_tiles_of_a_gradient(layout, full):
    row = {"op": "pool", "name": "max", "dtype": "f16", "shape": [2, 8, 9, 9], "layout": layout}
    for problem in training_problems(problem_of(row | WINDOW)):
        assert problem_of(row_of(problem)).tensors == problem.tensors
        assert_tiles_pass(problem, 2, every=full)


def test_one_plan_serves_any_number_of_images_or_tokens():
    def plan(*arguments, **keywords):
        return shipped_registry(CPU).plan(ckgen.problem(*arguments, **keywords), open_rows=True)

    x, y = draw(9, 4, 5, 5).numpy(), draw(6, 8).numpy()
    rows, weights = np.arange(18).reshape(9, 2) % 6, draw(9, 2).numpy()
    pool, columns = plan("pool", "max", x[:2], 2), plan("image_to_column", x[:2], 2)
    combine = plan("moe_combine", y, rows[:2], weights[:2])
    for n in 1, 6, 9:
        np.testing.assert_array_equal(pool(x[:n]), ckgen.pool("max", x[:n], 2))
        np.testing.assert_array_equal(columns(x[:n]), ckgen.image_to_column(x[:n], 2))
        np.testing.assert_array_equal(
            combine(y, rows[:n], weights[:n]), ckgen.moe_combine(y, rows, weights)[:n]
        )


def test_what_windows_do_not_go_with():
    with pytest.raises(InputError, match="windows do not go with"):
        ckgen.formula("mine", {"x": "windows"}, {"y": "x"}, "y = sum(x.even)")
    with pytest.raises(InputError, match="window"):
        ckgen.formula("mine", {"x": "windows"}, {"y": "x"}, "y = sum(x)")(np.ones((1, 1, 4), "f4"))


MX = {"group": 32, "scale_dtype": "e8m0", "scale_layout": "128x4"}
RECAST = {
    "moe_sort": (np.arange(1400).reshape(-1, 2) * 7 % 5, (5, 4), {"packed": True}),
    "quantize": (draw(700, 64).numpy(), ("f4e2m1",), MX),
}


@pytest.mark.parametrize("name", RECAST)
def test_an_output_whose_shape_is_rounded_follows_open_rows(name):
    x, arguments, keywords = RECAST[name]
    registry = shipped_registry(CPU)
    plan = registry.plan(ckgen.problem(name, x[:9], *arguments, **keywords), open_rows=True)
    for n in 9, 0, 1, 11, 128, 129, 700:
        right = registry.plan(ckgen.problem(name, x[:n], *arguments, **keywords))(x[:n])
        for found in plan(x[:n]), ckgen.call(name, x[:n], *arguments, **keywords):
            assert [(a.shape, a.tobytes()) for a in found] == [(a.shape, a.tobytes()) for a in right]
    out = plan(x[:20])
    plan(x[:20], out=(None, out[1], *[None] * len(out[2:])))
    with pytest.raises(InputError, match="the plan was made for"):
        plan(x[:300], out=(None, out[1], *[None] * len(out[2:])))
