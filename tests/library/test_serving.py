"""The paged cache and the sum over experts, against indexing in PyTorch."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ckgen
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.checks import Case
from ckgen.errors import InputError
from ckgen.timing.fixture import Fixture
from ckgen.timing.torch_fixture import TorchFixture

FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def stored(cache, values, slots, scale):
    right = cache.float()
    page, place = slots // cache.shape[1], slots % cache.shape[1]
    right[page, place] = (values.float() / scale).clamp(-448, 448).to(cache.dtype).float()
    return right


@pytest.mark.parametrize(
    ("dtype", "k_scale"), [(torch.bfloat16, 1.0), (FP8, 0.003), (FP8, torch.tensor([0.5, 3.0, 7.0]))]
)
def test_store_kv(dtype, k_scale):
    _, k, v = torch.randn(9, 3, 3, 16).bfloat16().unbind(1)
    k_cache = torch.randn(4, 5, 3, 16).to(dtype)
    v_cache = torch.randn(10, 3, 16, 2).to(dtype).permute(0, 3, 1, 2)  # vLLM's classic layout
    slots = torch.tensor([19, 0, -1, 20, 7, 2**32 + 3, -(2**63), 5, 4])
    live = [0, 4, 7, 8]
    by_head = k_scale[:, None] if torch.is_tensor(k_scale) else k_scale
    right = stored(k_cache, k[live], slots[live], by_head), stored(v_cache, v[live], slots[live], 3.0)
    arguments, options = (k, v, k_cache, v_cache, slots), {"k_scale": k_scale, "v_scale": 3.0, "skip": 0}
    for _ in range(2):  # The second call is not looked at again.
        caches = ckgen.store_kv(*arguments, **options)
        assert caches[0] is k_cache and caches[1] is v_cache
        assert_close([cache.float() for cache in caches], right, atol=0, rtol=0)
    problem = ckgen.problem("store_kv", *arguments, **options)
    assert problem_of(row_of(problem)).tensors == problem.tensors
    assert_close(
        torch.tensor(ckgen.reference("store_kv", *arguments, **options)[1]).to(dtype).float(), right[1]
    )


def test_store_kv_takes_any_number_of_tokens():
    for tokens in 0, 1, 40, 41:
        k, caches = np.arange(tokens * 8, dtype="f4").reshape(tokens, 2, 4), np.zeros((2, 3, 16, 2, 4), "f4")
        ckgen.store_kv(k, -k, *caches, np.arange(tokens, dtype="i4"), k_scale=np.array(0.5, "f4"))
        np.testing.assert_array_equal(caches.reshape(2, 48, 2, 4)[:, :tokens], [2 * k, -k])
        assert not caches.reshape(2, 48, 8)[:, tokens:].any()


@pytest.mark.parametrize(("tokens", "k", "hidden"), [(5, 8, 72), (0, 8, 72), (3, 1, 5), (2, 19, 1030)])
def test_moe_combine(tokens, k, hidden):
    y, weights = torch.randn(11, hidden).bfloat16(), torch.rand(tokens, k)
    rows = torch.randint(-2, 11, (tokens, k), dtype=torch.int32)
    right = (weights.double() * (rows >= 0))[..., None].mul(y[rows.long()]).sum(1)
    weights[rows < 0] = torch.nan
    assert_close(ckgen.moe_combine(y, rows, weights), right.bfloat16())


def test_a_wild_row_spoils_only_its_token_and_a_skipped_one_no_gradient():
    y, weights = torch.randn(3, 8, requires_grad=True), torch.ones(3, 2, requires_grad=True)
    combined = ckgen.moe_combine(y, torch.tensor([[2, -1], [0, 2**40], [-(2**40), 1]]), weights)
    assert_close(combined[::2], y[[2, 1]])
    assert combined[1].isnan().all()
    dy, d_weights = torch.autograd.grad(combined[::2].sum(), (y, weights))
    assert dy[:, 0].tolist() == [0, 1, 1]
    assert_close(d_weights[::2], torch.diag(y[[2, 1]].sum(1)))


@pytest.mark.parametrize("op", ["store_kv", "moe_combine"])
def test_a_workload_row_is_checked(op):
    problem = problem_of({"op": op, "dtype": "f16", "shape": [37, 48]})
    assert Case(problem).run(ckgen.Registry.from_yaml(target="cpu-wave64").plan(problem)) is None


def test_mistakes():
    k, cache, slots = np.ones((2, 3, 4), "f4"), np.ones((2, 2, 3, 4), "f4"), np.arange(2)
    for call, message in [
        (lambda: ckgen.store_kv(k, k[:1], cache, cache.copy(), slots), "k and v must both be"),
        (lambda: ckgen.store_kv(k, k, cache, cache[..., :2].copy(), slots), "v_cache.* must have shape"),
        (lambda: ckgen.store_kv(k, k, cache, cache, slots), "overlap"),
        (lambda: ckgen.store_kv(k, k, cache, None, slots), "v_cache"),
        (lambda: ckgen.store_kv(k, k, cache, cache.copy(), 1.0 * slots), "slots must be i32 or i64"),
        (lambda: ckgen.store_kv(k, k, cache, cache.copy(), slots, skip=0.5), "skip must be a whole number"),
        (
            lambda: ckgen.problem("store_kv", k, k, cache, ckgen.TensorSpec((2**30, 3, 3, 4), "f32"), slots),
            "2147483648 entries",
        ),
        (lambda: ckgen.moe_combine(k, slots, slots), r"y must be \[rows, hidden\]"),
        (lambda: ckgen.moe_combine(k[0], np.ones((2, 3), "i4"), np.ones((2, 2))), "weights must have shape"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_formula_from_before_the_operator_keeps_its_name(forget_definitions):
    ckgen.formula("moe_combine", {"x": "all"}, {"y": "x"}, "y = sum(x)")
    assert ckgen.call("moe_combine", np.ones((1, 4), "f4")).tolist() == [4]


@pytest.mark.parametrize("kind", [Fixture, TorchFixture])
def test_a_benchmark_checks_a_scatter_and_counts_only_what_it_writes(kind):
    caches = {name: {"shape": [9, 16, 2, 8]} for name in ("k_cache", "v_cache")}
    problem = problem_of({"op": "store_kv", "dtype": "f32", "shape": [5, 2, 8], "operands": caches})
    fixture = kind(problem, "cpu-wave64")
    assert fixture.bytes == 4 * 5 * 16 * 4 + 5 * 8
    assert fixture.check(ckgen.Registry.from_yaml(target="cpu-wave64").plan(problem)) is None
