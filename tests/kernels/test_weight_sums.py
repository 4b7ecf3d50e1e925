"""The weight gradients come from the read that gives dx."""

import pytest

from ckgen.catalog.workload_rows import problem_of
from ckgen.selection.registry import shipped_registry


def read_twice(rows):
    """The rows whose plan on an H100 has a second reduction."""
    plans = ((row, shipped_registry("sm_90").plan(problem_of(row))) for row in rows)
    return [row for row, plan in plans if len(plan.tasks) > 1]


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("op", ["layernorm_backward", "rmsnorm_backward"])
def test_rows_of_odd_and_long_lengths(op, dtype):
    lengths = (77, 333, 768, 1023, 2050, 4097, 8192, 12289, 16384, 20001, 24576)
    shapes = [[(1 << 24) // length, length] for length in lengths]
    assert read_twice({"op": op, "dtype": dtype, "shape": shape} for shape in shapes) == []


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_groups_of_few_channels(layout, dtype):
    shapes = [
        [(1 << 19) // (channels * side**2), 32 * channels, side, side]
        for channels in (1, 2, 3)
        for side in (14, 37, 64, 185)
    ]
    common = {"op": "groupnorm_backward", "dtype": dtype, "groups": 32, "layout": layout}
    assert read_twice(common | {"shape": shape} for shape in shapes) == []
