"""Pooling and the column conversions, against PyTorch's own functions."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ckgen
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.errors import InputError
from tests.library.forms import draw
from tests.operators.harness import assert_tiles_pass

# The shape, window, stride, dilation and padding. The first eight are from Composable Kernel's tests.
POOLS = [
    ((1, 1, 1, 1), 1, 1, 1, 0),
    ((2, 16, 64, 64), 64, 1, 1, 0),
    ((2, 16, 64, 64), 4, 4, 2, 0),
    ((2, 32, 30, 30), 2, 2, 1, 1),
    ((1, 2, 30, 30), 2, 2, 1, 0),
    ((1, 1, 1, 1, 1), 1, 1, 1, 0),
    ((2, 4, 16, 16, 16), 4, 4, 2, 0),
    ((2, 8, 10, 10, 10), 2, 2, 1, 1),
    ((3, 8, 14, 13), 3, 2, 1, 1),
    ((1, 12, 9, 7), 3, 1, 1, 1),
    ((2, 3, 11, 12), (5, 2), (1, 3), 1, (2, 0)),
    ((2, 5, 23), 4, 3, 1, 2),
    ((0, 4, 6, 6), 2, 2, 1, 0),
]
# Composable Kernel's, as the images, channels, window, length, stride, dilation, padding and rank.
COLUMNS = [
    (4, 192, 3, 28, 1, 1, 1, 1),
    (1, 4, 3, 28, 2, 1, 1, 1),
    (1, 4, 3, 28, 1, 2, 1, 1),
    (4, 1, 3, 28, 1, 1, 1, 1),
    (4, 64, 3, 14, 1, 1, 1, 2),
    (4, 64, 1, 7, 3, 1, 0, 2),
    (2, 64, 3, 28, 2, 2, 1, 2),
    (2, 64, 1, 7, 2, 3, 0, 3),
    (2, 16, 3, 14, 2, 2, 1, 3),
]


def in_layout(x, is_channels_last):
    return (x.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else x).requires_grad_()


def assert_same_both_ways(ours, right, x):
    seed = draw(*right.shape, dtype=right.dtype, seed=1)
    assert_close(*([y, *torch.autograd.grad(y, x, seed)] for y in (ours, right)), equal_nan=True)


@pytest.mark.parametrize(("shape", "window", "stride", "dilation", "padding"), POOLS)
@pytest.mark.parametrize(("is_channels_last", "ceil_mode"), [(0, False), (1, True), (1, False)])
@pytest.mark.sampled(4)
def test_max(shape, window, stride, dilation, padding, is_channels_last, ceil_mode):
    x = draw(*shape).round()  # so that there are ties
    x.view(-1)[3::97], x.view(-1)[4::97], x.view(-1)[100:164] = torch.nan, torch.nan, -torch.inf
    x = in_layout(x, is_channels_last)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
    y, indices = ckgen.pool("max", x, window, indices=True, **options)
    theirs = getattr(F, f"max_pool{x.dim() - 2}d")
    right, right_indices = theirs(x.contiguous(), window, return_indices=True, **options)
    assert_close(indices, right_indices)
    assert_same_both_ways(y, right, x)
    assert (y.movedim(1, -1) if is_channels_last else y).is_contiguous()


@pytest.mark.parametrize(("shape", "window", "stride", "dilation", "padding"), POOLS)
@pytest.mark.parametrize(("ceil_mode", "counts"), [(False, True), (True, True), (True, False)])
@pytest.mark.sampled(5, start=2)
def test_mean(shape, window, stride, dilation, padding, ceil_mode, counts):
    x = in_layout(draw(*shape), counts)
    y = ckgen.pool(
        "mean", x, window, stride=stride, padding=padding, ceil_mode=ceil_mode, count_padding=counts
    )
    right = getattr(F, f"avg_pool{x.dim() - 2}d")(x, window, stride, padding, ceil_mode, counts)
    assert_same_both_ways(y, right, x)


@pytest.mark.parametrize(("shape", "stride", "left"), [((1, 5, 7, 7), 2, 2), ((1, 1, 8, 8), 1, 1)])
def test_a_padding_on_one_side(shape, stride, left):
    x = draw(*shape).requires_grad_()
    y = ckgen.pool("mean", x, 2, stride=stride, padding=[(left, 0)] * 2)
    assert_same_both_ways(y, F.avg_pool2d(F.pad(x, (left, 0, left, 0)), 2, stride), x)


def test_a_maximum_keeps_the_type_and_every_digit():
    for dtype, base in (
        (torch.int8, -100),
        (torch.int64, 2**60),
        (torch.bfloat16, 0),
        (torch.float8_e4m3fn, -9),
    ):
        x = (torch.tensor([[[1, 5, 3, 2, 7, 8]]]) + base).to(dtype)
        y = ckgen.pool("max", x, 3, stride=2, padding=1)
        assert y.dtype == dtype and y.tolist() == [[[base + 5, base + 5, base + 8]]]


@pytest.mark.parametrize("case", COLUMNS)
@pytest.mark.parametrize("is_channels_last", [True, False])
def test_columns(case, is_channels_last):
    images, channels, window, length, stride, dilation, padding, rank = case
    x = in_layout(draw(images, channels, *[length] * rank), is_channels_last)
    right = F.pad(x, [padding] * 2 * rank)
    for axis in range(2, 2 + rank):
        right = right.unfold(axis, (window - 1) * dilation + 1, stride)[..., ::dilation]
    right = right.movedim(1, -1).reshape(-1, window**rank * channels)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    seed = draw(*right.shape, seed=1)
    folded = torch.autograd.grad(right, x, seed, retain_graph=True)[0]
    assert_close(ckgen.column_to_image(seed, x.shape, window, **options), folded)
    assert_same_both_ways(ckgen.image_to_column(x, window, **options), right, x)


@pytest.mark.parametrize(
    "row",
    [
        {"op": "pool", "name": "max", "indices": True, "shape": [1, 8, 4, 4]},
        {"op": "pool", "name": "mean", "count_padding": False, "shape": [1, 8, 4, 4], "layout": "nhwc"},
        {"op": "image_to_column", "shape": [1, 8, 4, 4], "padding": [[1, 0], [0, 2]]},
        {"op": "column_to_image", "shape": [9, 32], "image": [1, 8, 4, 4]},
    ],
    ids=str,
)
def test_a_workload_row_and_its_tiles(row, full):
    problem = problem_of({"dtype": "f16", "window": 2} | row)
    assert problem_of(row_of(problem)).tensors == problem.tensors
    assert_tiles_pass(problem, 2, every=full)


def test_mistakes():
    x = np.ones((1, 2, 4, 4), "f4")
    for call, message in [
        (lambda: ckgen.pool("min", x, 2), 'unknown name for pool "min"'),
        (lambda: ckgen.pool("mean", x, 2, indices=True), 'only a pool of "max"'),
        (lambda: ckgen.pool("max", x[0, 0], 2), r"an image is \[N, C\]"),
        (lambda: ckgen.pool("max", x, (2, 2, 2)), "window must be an integer, or 2 of them"),
        (lambda: ckgen.pool("max", x, 2, stride=0), "stride must be from 1"),
        (lambda: ckgen.pool("max", x, 3, dilation=2), "spans 5 places, and the padded image has only 4"),
        (lambda: ckgen.image_to_column(x, 2, padding=-1), "padding must be from 0"),
        (lambda: ckgen.column_to_image(x[0, 0], x.shape, 2), r"must have shape \(9, 8\)"),
        (lambda: ckgen.column_to_image(x[0, 0], 4, 2), "shape must be that of the images"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("row", "places"),
    [
        ({"op": "pool", "name": "max", "stride": 2}, 2),
        ({"op": "pool", "name": "max", "stride": 2, "indices": True}, 1),
        ({"op": "image_to_column"}, 3),
    ],
)
def test_a_large_image_gets_the_tile_that_was_timed_fastest(row, places):
    problem = problem_of({"dtype": "bf16", "shape": [32, 64, 56, 56], "layout": "nhwc", "window": 3} | row)
    assert ckgen.Registry.from_yaml(target="sm_90").select(problem).params["PlacesPerThread"] == places
