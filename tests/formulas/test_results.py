"""A formula's kernel, reference and peer come from one text, so PyTorch's own functions check them."""

import numpy as np
import pytest
import torch

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.checks import Case
from ckgen.checks.mistakes import first_mistake, probe_among
from ckgen.checks.samples import samples
from ckgen.problems.references import expected
from ckgen.selection.registry import shipped_registry
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.timing.peers.runs import time_peer
from ckgen.timing.torch_fixture import TorchFixture
from tests.formulas.examples import EXAMPLES, define, problem_for
from tests.operators.harness import CPU, GPU_TARGETS, by_name

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_reference_is_pytorchs_and_the_function_meets_it(name):
    function, example = define(name), EXAMPLES[name]
    case = Case(problem_for(name, (3, 7, 40)))
    tensors = {key: torch.from_numpy(array.astype("f8")) for key, array in case.arrays.items()}
    tensors |= {key: tensors[key][..., None] for key, kind in example.inputs.items() if kind == "kept"}
    theirs = example.in_pytorch(**tensors, **example.params)
    for ours, right in zip(expected(case.problem, case.arrays).values(), theirs, strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-12, atol=1e-12)
    assert case.first_wrong(by_name(case.problem, function(*case.arrays.values()))) is None
    assert case.first_wrong(by_name(case.problem, function(**case.arrays))) is None


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.sampled(2)
def test_every_kernel_runs_it(name, full):
    """Without --full, one tile of each kernel, and the examples take turns at them."""
    define(name)
    instances = shipped_registry(CPU).candidates(problem_for(name, (8, 8)))
    turn = 5 * list(EXAMPLES).index(name) % len(instances)
    by_kernel = {instance.kernel: instance for instance in instances[turn:] + instances[:turn]}
    registry = ckgen.Registry.from_instances(instances if full else by_kernel.values(), CPU)
    assert not compile_ahead(registry.instances(), jobs=1)
    for instance in registry.instances():
        problems = samples(instance)
        assert len(problems) >= 4, instance
        for problem in problems:
            assert (fault := Case(problem).run(registry.plan(problem, instance))) is None, (
                f"{instance} {problem}: {fault}"
            )
        if probe := probe_among(problems):
            assert (fault := first_mistake(registry.plan(probe, instance))) is None, f"{instance}: {fault}"


def test_stages_meet_in_a_cluster_and_no_row_is_too_long():
    define("norm_to_fp8")
    plans = [shipped_registry(CPU).plan(problem_for("norm_to_fp8", (1, n))) for n in (100_000, 3_000_000)]
    assert plans[0].tasks[0].launches[0].cluster > 1
    assert [[task.instance.kernel for task in plan.tasks] for plan in plans] == [["row"], ["row", "row"]]
    assert [Case(plan.problem).run(plan) for plan in plans] == [None, None]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.sampled(2, start=1)
def test_they_compile_for_gpus(target, full):
    turn = GPU_TARGETS.index(target)
    names = list(EXAMPLES) if full else [list(EXAMPLES)[turn], "norm_to_fp8"]
    chosen = [shipped_registry(target).select(problem_for(define(name).name, (4096, 4096))) for name in names]
    assert not compile_ahead(chosen, jobs=1)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_peer_and_the_reference_in_pytorch(name):
    define(name)
    fixture = TorchFixture(problem_for(name, (40, 6), dims=0), CPU)
    assert fixture.check(shipped_registry(CPU).plan(fixture.problem)) is None
    assert (timed := time_peer("eager", fixture))["status"] == "ok", timed


def test_torch_compile_traces_the_peer_whole():
    define("norm_to_fp8")
    timed = time_peer("compile", TorchFixture(problem_for("norm_to_fp8", (6, 40)), CPU))
    assert timed["status"] == "ok", timed


def test_the_tolerance_sees_a_small_mistake():
    define("gated_norm")
    case = Case(problem_for("gated_norm", (4, 4096), dtype="f32"))
    results = expected(case.problem, case.arrays)
    assert case.first_wrong(results) is None
    assert "r[0]" in case.first_wrong(results | {"r": results["r"] * (1 + 1 / 8192)})  # count - 1 for count
    assert "y[0" in case.first_wrong(results | {"y": results["y"] * (1 + 1 / 8192)})


def test_stable_forms_on_hard_rows():
    outputs = dict.fromkeys(("unit", "share", "total"), "x")
    stable = ckgen.formula(
        "stable", {"x": "all"}, outputs, "unit = standardize(x, 0); share = softmax(x); total = logsumexp(x)"
    )
    x = (1e4 + RANDOM.standard_normal((5, 1000))).astype("f4")
    x[1, :-1], x[2], x[3, 5], x[4, 5:7] = -np.inf, -np.inf, np.inf, (np.inf, np.nan)
    unit, share, total = stable(x)
    wide = torch.from_numpy(x).double()
    np.testing.assert_allclose(unit[0], torch.layer_norm(wide[0], (1000,), eps=0), atol=2e-6)
    np.testing.assert_allclose(share, wide.softmax(-1), atol=1e-7)
    np.testing.assert_allclose(total, wide.logsumexp(-1), rtol=1e-6)


def test_inputs_broadcast_and_an_index_counts_row_major():
    body = "y = a + b * index + c; n = count"
    place = ckgen.formula("place", {"a": "all", "b": "all", "c": "kept"}, {"y": "a", "n": "i32"}, body)
    a = np.asfortranarray(RANDOM.standard_normal((3, 2, 5)))
    y, n = place(a, np.array(2.0), np.array([10.0, 20.0]), dims=(0, 2))
    np.testing.assert_allclose(y, a + 2 * np.arange(15).reshape(3, 1, 5) + [[10], [20]])
    assert n.tolist() == [15, 15]


def test_integers_stay_exact():
    body = "y = where(x > 9007199254740992, x - 1, -3 * x); total = sum(x); top = max(x); at = argmax(x)"
    exact = ckgen.formula("exact", {"x": "all"}, dict.fromkeys(("y", "total", "top", "at"), "i64"), body)
    row = [2**53, 2**53 + 1, -(2**40) - 1]
    y, *reduced = exact(np.array([row]))
    assert y.tolist() == [[-3 * 2**53, 2**53, 3 * 2**40 + 3]]
    assert [each.item() for each in reduced] == [sum(row), 2**53 + 1, 1]


def test_a_table_index_out_of_range_spoils_only_its_row():
    function = define("expert_scale")
    expert = np.array([1, -1, 2, 2**31 - 1, 0], np.int32)
    y, _ = function(np.ones((5, 8), "f2"), np.array([[3] * 8, [4] * 8], "f2"), expert)
    np.testing.assert_array_equal(y[:, 0], [4, np.nan, np.nan, np.nan, 3])


def test_empty_rows_and_no_rows():
    body = "total = sum(x); top = max(x); y = softmax(x)"
    function = ckgen.formula("empty", {"x": "all"}, dict.fromkeys(("total", "top", "y"), "x"), body)
    for call in function, lambda x: ckgen.reference("empty", x):
        assert [result.tolist() for result in call(np.ones((1, 0), "f4"))] == [[0], [-np.inf], [[]]]
        assert [result.shape for result in call(np.ones((0, 3), "f4"))] == [(0,), (0,), (0, 3)]
    with pytest.raises(ckgen.CkgenError, match="no elements has no extreme"):
        define("extremes")(np.ones((2, 0), "f2"), np.ones((2, 0), bool))


def test_each_function_keeps_its_own_definition():
    ckgen.functor("twist", "x", "x + 1")
    first = ckgen.formula("same", {"x": "all"}, {"y": "x"}, "y = twist(x)")
    ckgen.functor("twist", "x", "x + 2")
    second = ckgen.formula("same", {"x": "all"}, {"y": "x"}, "y = twist(x)")
    x = np.zeros(1, "f4")
    assert [function(x).item() for function in (first, second, first)] == [1, 2, 1]


def test_an_input_may_go_unused():
    inputs = {"x": "all", "z": "all", "w": "weights", "k": "kept", "t": "table"}
    x = RANDOM.standard_normal((2, 3))
    np.testing.assert_array_equal(
        ckgen.formula("idle", inputs, {"y": "x"}, "y = x")(x, x, x[0], x[:, 0], x), x
    )


def test_parts_groups_and_other_axes():
    body = """
        y.even = x.first * w + index_along(0)
        y.odd = x.second / group_max(abs(x.second), 8) + count_along(-1)
        peak = group_max(abs(x.second), 8)
    """
    function = ckgen.formula("cut", {"x": "all", "w": "weights"}, {"y": "x", "peak": "f32"}, body)
    for half in 32, 13:
        x, w = torch.randn(3, 2, 2 * half), torch.randn(half)
        first, second = x.chunk(2, -1)
        peaks = torch.stack([group.abs().amax(-1) for group in second.split(8, -1)], -1)
        odd = second / peaks.repeat_interleave(8, -1)[..., :half] + 2 * half
        right = torch.stack([first * w + torch.arange(3)[:, None, None], odd], -1).flatten(-2)
        torch.testing.assert_close(function(x, w), (right, peaks))
    instances = shipped_registry(CPU).candidates(ckgen.problem("cut", x, w))
    assert all(len(samples(instance)) >= 4 for instance in instances)


@pytest.mark.parametrize("body", ["tanh(x)", "gelu(x)", "rsqrt(abs(x))", "1.5 / x"])
def test_the_quick_forms_keep_the_tolerance_of_f32_on_every_16_bit_value(body):
    """A row's value may be stored in f32, so each value is a row here."""
    ckgen.formula("quick", {"x": "all"}, {"y": "f32"}, f"y = sum({body})")
    for dtype in ("f16", "bf16"):
        x = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))[:, None]
        case = Case(ckgen.problem("quick", x), {"x": x})
        assert case.run(shipped_registry(CPU).plan(case.problem)) is None


@pytest.mark.parametrize(("dtype", "kind"), [("i64", np.int64), ("f64", np.float64)])
def test_floored_quotients_and_remainders_are_pythons(dtype, kind):
    divide = ckgen.formula(
        "divide", {"a": "all", "b": "all"}, {"q": dtype, "r": dtype}, "q = a // b; r = a % b"
    )
    a = np.array([7, -7, 0, 49, 2**53 - 1, *[2**62 + 1, -(2**63)] * (dtype == "i64")], kind)[:, None]
    b = np.array([2, -2, 49, -1, 0], kind)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(divide(a, b), (a // b, a % b))
