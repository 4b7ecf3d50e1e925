"""MXFP4 and NVFP4, against ml_dtypes and the published rules for scales."""

import ml_dtypes
import numpy as np
import pytest
import torch

import ckgen
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.errors import InputError
from ckgen.selection.registry import shipped_registry
from tests.operators.harness import CPU, assert_tiles_pass

MX = {"group": 32, "scale_dtype": "e8m0"}
NV = {"group": 16, "scale_dtype": "f8e4m3"}


def draw(*shape):
    random = np.random.default_rng(0)
    spread = 2.0 ** random.integers(-9, 9, (*shape[:-1], 1))
    return (random.standard_normal(shape) * spread).astype(ml_dtypes.bfloat16)


def packed(values):
    codes = np.clip(values, -6, 6).astype(ml_dtypes.float4_e2m1fn).view("u1")
    return codes[..., ::2] | codes[..., 1::2] << 4


def in_groups(x, size):
    groups = x.astype("f4").reshape(*x.shape[:-1], -1, size)
    return groups, abs(groups).max(-1)


def test_a_formula_rounds_to_the_nearest_code_at_any_strides(forget_definitions):
    body = "q = x; back = rounded(x, f4e2m1) + largest(q)"
    function = ckgen.formula("to_f4", {"x": "all"}, {"q": "f4e2m1", "back": "f32"}, body)
    ties = np.arange(0, 8, 0.25, dtype="f4")
    x = np.stack([ties, -ties, np.nextafter(ties, 9), np.nextafter(ties, -9), ties * 1e30])
    x[-1, :2] = np.inf, -np.inf
    for tensor in x, np.asfortranarray(x), x[:, 1:7], x[0], x[:0]:
        q, back = function(tensor)
        np.testing.assert_array_equal(q, packed(tensor), strict=True)
        right = np.clip(tensor, -6, 6).astype(ml_dtypes.float4_e2m1fn).astype("f4")
        np.testing.assert_array_equal(back, right + 6)
        np.testing.assert_array_equal(ckgen.reference("to_f4", tensor)[1], right + 6)
    assert function(np.full(2, np.nan, "f4"))[0] & 0x77 == 0


@pytest.mark.parametrize("rounding", ["up", "floor", "even"])
def test_mxfp4(rounding):
    x = draw(2, 9, 96)
    x[0, :4, :32] = np.array([0, 1.5, 1.75, 2])[:, None]
    groups, amax = in_groups(x, 32)
    bits = {
        "up": (amax / np.float32(6)).view("i4") + 0x7FFFFF,
        "floor": amax.view("i4") - (2 << 23),
        "even": amax.view("i4") + (1 << 21) - (2 << 23),
    }
    exponents = (bits[rounding] >> 23).clip(0)
    q, scale = ckgen.quantize(x, "f4e2m1", scale_rounding=rounding, **MX)
    np.testing.assert_array_equal(scale.view("u1"), exponents)
    np.testing.assert_array_equal(q, packed(groups / 2.0 ** (exponents[..., None] - 127)).reshape(2, 9, 48))


def test_an_infinity_or_a_nan_spoils_only_its_group():
    x = np.ones((1, 96), "f4")
    x[0, [0, 40]] = np.inf, np.nan
    for rounding in "up", "even":
        assert ckgen.quantize(x, "f4e2m1", scale_rounding=rounding, **MX)[1].view("u1").tolist() == [
            [255, 255, 125]
        ]


@pytest.mark.parametrize("as_given", [float, lambda g: np.array([g], "f4")])
def test_nvfp4(as_given):
    x = draw(12, 64)
    x[0, :16] = 0
    groups, amax = in_groups(x, 16)
    g = np.float32(448 * 6) / amax.max()
    q, scale = ckgen.quantize(x, "f4e2m1", global_scale=as_given(g), **NV)
    np.testing.assert_array_equal(scale, (g * amax / 6).astype(ml_dtypes.float8_e4m3fn), strict=True)
    s = scale.astype("f4")[..., None]
    right = packed(groups * np.divide(g, s, where=s > 0, out=0 * s)).reshape(12, 32)
    np.testing.assert_array_equal(q, right)


@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 160), "128x4"), ((3, 50, 288), "128x4"), ((40, 288), "aiter")]
)
def test_swizzled_scales_have_zeros_as_padding(shape, layout):
    x = draw(*shape)
    plain = ckgen.quantize(x, "f4e2m1", **MX)[1].view("u1").reshape(-1, shape[-1] // 32)
    rows, columns = (
        n + -n % m for n, m in zip(plain.shape, (128, 4) if layout == "128x4" else (256, 8), strict=True)
    )
    r, c = np.indices(plain.shape)
    if layout == "128x4":
        place = (r // 128 * (columns // 4) + c // 4) * 512 + r % 32 * 16 + r // 32 % 4 * 4 + c % 4
    else:
        place = r // 32 * 32 * columns + c // 8 * 256 + c % 4 * 64 + r % 16 * 4 + c // 4 % 2 * 2 + r // 16 % 2
    right = np.zeros(rows * columns, "u1")
    right[place] = plain
    out = np.full((rows, columns), 7, "u1").view(ml_dtypes.float8_e8m0fnu)
    ckgen.quantize(x, "f4e2m1", scale_layout=layout, out=(None, out), **MX)
    np.testing.assert_array_equal(out.view("u1").ravel(), right)


def test_each_number_of_tokens_gets_its_own_padding():
    for tokens in 100, 128, 101, 129, 0, 256:
        scale = ckgen.quantize(np.ones((tokens, 64), "f4"), "f4e2m1", scale_layout="128x4", **MX)[1]
        assert scale.shape == (tokens + -tokens % 128, 4) and np.count_nonzero(scale.view("u1")) == 2 * tokens


def test_one_plan_serves_any_number_of_tokens():
    x = draw(40, 64)
    plan = shipped_registry(CPU).plan(ckgen.problem("quantize", x[:9], "f4e2m1", **MX), open_rows=True)
    for tokens in 1, 9, 40:
        np.testing.assert_array_equal(plan(x[:tokens])[0], ckgen.quantize(x, "f4e2m1", **MX)[0][:tokens])


def test_under_the_compiler():
    def step(x):
        return ckgen.gated(x, quantize=("f4e2m1", MX))[0]

    x = torch.randn(3, 128)
    assert torch.equal(torch.compile(step, backend="aot_eager", fullgraph=True)(x), step(x))


@pytest.mark.parametrize(
    "row",
    [
        {"op": "gated", "quantize": ["f4e2m1", MX | {"scale_layout": "128x4"}]},
        {"op": "rmsnorm", "residual": True, "quantize": ["f4e2m1", NV | {"global_scale": 99.0}]},
        {"op": "quantize", "out_dtype": "f4e2m1"},
    ],
    ids=lambda row: row["op"],
)
@pytest.mark.sampled(3)
def test_every_kernel_runs_it(row, full):
    problem = problem_of({"dtype": "bf16", "shape": [4, 64]} | row)
    assert problem_of(row_of(problem)).operator is problem.operator
    assert_tiles_pass(problem, 3, every=full)


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (7, {}, "must be even"),
        (8, {"group": 3}, "must be even"),
        (8, {"out": np.zeros((2, 8), "u1")[:, ::2]}, "last axis must be contiguous"),
        (8, {"scale_layout": "128x4"}, "no group is given"),
        (8, {"scale_layout": "128x8"}, 'did you mean "128x4"'),
        (8, {"scale_rounding": "floor"}, 'is for scale_dtype="e8m0"'),
        (8, {"global_scale": 2.0}, "takes a global_scale"),
        (8, {"limit": 7}, "at most 6"),
    ],
)
def test_mistakes(length, options, message):
    with pytest.raises(InputError, match=message):
        ckgen.quantize(np.ones((2, length), "f4"), "f4e2m1", **options)
