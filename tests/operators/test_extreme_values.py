"""Values at the ends of their types' ranges, and results that must be exact."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.selection.registry import shipped_registry
from ckgen.simulator import simulating

pytestmark = pytest.mark.usefixtures("forget_definitions")
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def f32(*values):
    return np.array(values, np.float32)


def formula(body, outputs="x", **inputs):
    return ckgen.formula("mine", {"x": "all", **inputs}, {"y": outputs}, body)


def test_a_quotient_that_reaches_a_jump_is_exact():
    divisors = np.arange(1, 200)
    floored = formula("y = floor(x / b)", b="kept")
    for dtype in (np.int64, np.float32):
        x = np.outer(divisors, np.arange(40)).astype(dtype)
        assert_array_equal(floored(x, divisors.astype(dtype)), x // divisors[:, None])
        assert_array_equal(ckgen.reference("mine", x, divisors.astype(dtype)), x // divisors[:, None])
    x = divisors[:, None].astype(np.float32)
    assert (formula("y = floor(x / max(x) * 255)")(x) == 255).all()
    assert formula("y = x / max(x) == 1", "bool")(x).all()


def test_an_exact_quotient_keeps_infinities_and_zeros():
    x, b = np.tile(f32(np.inf, -np.inf, 0, 6, -6), (5, 1)), f32(3, -7, 0, np.inf, 1e-44)
    with np.errstate(all="ignore"):
        assert_array_equal(formula("y = floor(x / b)", b="kept")(x, b), np.floor(x / b[:, None]))


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e-40), (np.float32, 8e37), (np.float64, 1e-310)])
def test_a_divisor_may_have_no_reciprocal(dtype, unit):
    assert_allclose(
        formula("y = x / sum(x)")(np.array([unit, 3 * unit, 0], dtype)), [0.25, 0.75, 0], rtol=1e-4
    )


def test_whole_numbers_tests_and_the_count_stay_exact():
    x, large = f32(1, -1), np.array([2**40 + 1, 5])
    assert formula("y = where(x > 0, 16777217, 3)", "i64")(x).tolist() == [16777217, 3]
    assert formula("y = (x > 0) * i", "i64", i="all")(x, large).tolist() == [2**40 + 1, 0]
    assert formula("y = sum(x < 2) * 16777217 + count", "i64")(x).tolist() == 2 * 16777217 + 2


def test_the_last_place_of_a_long_row_is_one_place():
    x = np.broadcast_to(np.float32(1), 2**24 + 6)
    assert formula("y = sum(where(index == count - 1, x, 0))")(x) == 1


@pytest.mark.parametrize(("dtype", "huge", "tiny"), [(np.float32, 1e30, 1e-24), (np.float64, 1e200, 1e-200)])
def test_squares_may_overflow_or_vanish(dtype, huge, tiny):
    for norm in (ckgen.layernorm, ckgen.rmsnorm, formula("y = x * rsqrt(mean(x * x) + 1e-300 * 1e-300)")):
        assert_allclose(norm(np.array([huge, -huge], dtype)), [1, -1], rtol=1e-5)
    for norm in (ckgen.layernorm, ckgen.rmsnorm):
        assert_allclose(norm(np.array([tiny, -tiny], dtype), eps=0), [1, -1], rtol=1e-5)
    for unit in (huge, tiny):
        assert_allclose(ckgen.reduce("norm2", np.array([3 * unit, 4 * unit], dtype)), 5 * unit, rtol=1e-5)
    assert not ckgen.layernorm(np.full(5, np.finfo(dtype).min)).any()


ROWS = {
    "layernorm": {"save_stats": True, "residual": True},
    "rmsnorm": {"quantize": "i8", "save_stats": True},
    "reduce": {"name": "norm2"},
}


@pytest.mark.parametrize(
    "target", ["cpu-wave32", "gfx942", "gfx1100", pytest.param("sm_90", marks=NEEDS_GPU)]
)
@pytest.mark.parametrize("op", ROWS)
@pytest.mark.parametrize(("shape", "dims"), [([8, 37], 1), ([8, 2999], 1), ([8, 70000], 1), ([600, 8], 0)])
@pytest.mark.sampled(5, start=2)
def test_every_tile_keeps_each_row_in_its_own_range(target, op, shape, dims):
    """Huge, tiny, ordinary and mixed rows are neighbours."""
    scalars = {} if op == "reduce" else {"eps": 0.0}
    problem = problem_of({"op": op, "dtype": "f32", "shape": shape, "dims": dims, **ROWS[op], **scalars})
    case = Case(problem)
    for name in {"x", "residual"} & case.arrays.keys():
        rows = np.moveaxis(case.arrays[name], dims, 1)
        rows *= f32(1e30, 1, 1e-25, 1e-25, 1, 1e35, 1e13, 1e-11)[:, None]
        rows[3, 1], rows[4, -1], rows[2, : rows.shape[1] // 2] = 1, -1e25, 0
    registry = shipped_registry(target)
    tiles = {
        (i.kernel, i.params.get("SharedKB"), i.params.get("Rounds")): i for i in registry.supported(problem)
    }
    assert len(tiles) > 2
    assert not compile_ahead(list(tiles.values()))
    for instance in tiles.values():
        with simulating(target) if target.startswith("gfx") else nullcontext():
            written = case.attempt(registry.plan(problem, instance)).results
        results = [written[operand.name] for operand in problem.outputs]
        for found, right in zip(results, _tuple(_reference(problem, case.arrays)), strict=True):
            scale = abs(right).max(dims, keepdims=True) if right.ndim == 2 else abs(right)
            allowed = 1 if found.dtype == np.int8 else 1e-3 * scale
            assert (abs(found - right) <= allowed).all(), instance.name


def _tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _reference(problem, arrays):
    options = {key: value for key, value in ROWS[problem.op].items() if key != "residual"}
    options |= {"eps": 0.0} if "eps" in problem.scalars else {}
    return ckgen.reference(problem.op, **arrays, **options, dims=problem.keywords["dims"])


def test_groups_and_batches_of_huge_values():
    x = np.tile(f32(1e30, -1e30), (2, 4, 3))
    assert_allclose(ckgen.groupnorm(x, 2), x / 1e30, rtol=1e-5)
    assert_allclose(ckgen.batchnorm_train(x), x / 1e30, rtol=1e-5)
    tables = np.ones((2, 3), np.float32), np.zeros((2, 3), np.float32)
    assert_allclose(ckgen.rotary(x, *tables, gamma=np.ones(6, np.float32)), x / 1e30, rtol=1e-5)


def test_a_given_variance_may_be_subnormal():
    assert_allclose(ckgen.batchnorm_infer(f32([1e-20]), f32(0), f32(1e-40), eps=0), 1, rtol=1e-4)


def test_a_number_that_needs_a_gradient_is_refused():
    x, scale = torch.ones(3), torch.tensor(2.0, requires_grad=True)
    mine = ckgen.formula("mine", {"x": "all"}, {"y": "x"}, "y = x * by", {"by": 1.0})
    for call in (lambda: ckgen.softmax(x, scale=scale), lambda: mine(x, by=scale)):
        with torch.no_grad():
            call(), call()
        with pytest.raises(ckgen.CkgenError, match="needs a gradient.*make it an input"):
            call()


@pytest.mark.parametrize("ending", ["\r", "\r\n", "\f", "\u2028"])
def test_any_line_ending_ends_a_comment(ending):
    assert formula(f"y = x * 0 # zero{ending}y = y + 1")(f32(5)).tolist() == [1]


@pytest.mark.parametrize(
    ("values", "code", "options", "rtol"),
    [
        ([0.0047], "f8e5m2", {"scale_dtype": "f16"}, 0.07),
        ([2.0**-45] * 32, "f8e4m3", {"group": 32, "scale_dtype": "e8m0"}, 0),
        ([1e-15, -2e-15], "f8e4m3", {}, 1e-6),
        ([1e-35, -2e-35], "i8", {"scale_dtype": "f64"}, 0.01),
    ],
)
def test_a_stored_scale_covers_its_row(values, code, options, rtol):
    q, scale = ckgen.quantize(f32(values), code, **options)
    assert_allclose(q.astype(float) * scale.astype(float), [values], rtol=rtol)


def test_no_power_of_two_covers_an_infinity():
    _, scales = ckgen.quantize(f32([np.inf, 1, 2, 448]), group=2, scale_dtype="e8m0")
    assert_array_equal(scales.astype(float), [[np.nan, 1]])


def test_quantised_ties_go_to_the_even_code():
    halves = np.arange(-126, 127, dtype=np.float32) + 0.5
    for scale in (7.0, f32(7), f32(49)):
        assert_array_equal(ckgen.quantize((halves * scale)[None], "i8", scale=scale)[0], np.rint(halves))
    assert_array_equal(ckgen.quantize(np.append(halves, f32(127)) * 41, "i8")[0][:-1], np.rint(halves))


@pytest.mark.parametrize("experts", [3, 700])
def test_routing_ranks_nan_after_minus_infinity(experts):
    x = np.full((1, experts), np.nan, np.float32)
    x[0, 1:3] = -np.inf, 0
    assert ckgen.topk_softmax(x, 3, score="sigmoid")[1].tolist() == [[2, 1, 0]]
    assert ckgen.reference("topk_softmax", x, 3, score="sigmoid")[1].tolist() == [[2, 1, 0]]


@pytest.mark.parametrize("k", [4, 70])
@pytest.mark.parametrize("logit", [-88, -1000])
def test_renormalised_weights_add_up_however_small_the_scores(k, logit):
    x = np.full((1, 80), logit, np.float32)
    assert_allclose(ckgen.topk_softmax(x, k, score="sigmoid", renormalize=True)[0], 1 / k, rtol=1e-5)
    x[0, 0] = 0
    bias = np.append(f32(-2), np.zeros(79, np.float32))
    assert_allclose(ckgen.topk_softmax(x, k, bias=bias, renormalize=True)[0], 1 / k, rtol=1e-5)
