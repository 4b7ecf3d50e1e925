"""Kinds of input that have broken other GPU libraries, for every operator that each can touch."""

import mmap
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import ckgen
from ckgen.backends import resolve
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case, make_arrays
from ckgen.kernels import launches
from ckgen.selection.registry import shipped_registry
from ckgen.tensors.dtypes import BYTES, numpy_dtype
from ckgen.tensors.library import byte_strides
from tests.operators.harness import (
    CPU,
    GPU_TARGETS,
    OPS,
    ROWWISE,
    assert_right,
    by_name,
    compile_plans,
    fault_of,
    full_size,
    function,
    matrix,
    plans,
    through,
)

L4 = [-1.34164, -0.44721, 0.44721, 1.34164]
CENTRED = ["layernorm", "groupnorm", "batchnorm_train"]
NEVER_FOLDED = {"band"}  # a few blocks for each compute unit
NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
every_op = pytest.mark.parametrize("op", OPS)


def bare(op, shape, dtype="f32", **row):
    """With no weights."""
    weights = [o.name for o in matrix(op, shape, dtype, **row).operator.inputs if o.fill is not None]
    return matrix(op, shape, dtype, **dict.fromkeys(weights, False) | row)


def on_each_kernel(problem, **arrays):
    """Each kernel's results, by name."""
    made = plans(problem)
    compile_plans(made)
    return [by_name(problem, plan(**arrays)) for plan in made]


def sparse(spec):
    """An array of which only the pages that are touched take memory."""
    memory = mmap.mmap(-1, spec.span[1], mmap.MAP_PRIVATE | NO_RESERVE)
    return np.ndarray(spec.shape, numpy_dtype(spec.dtype), memory, 0, byte_strides(spec))


def test_offsets_past_32_bits_in_layernorm():
    x = sparse(ckgen.TensorSpec((3, 4), "f16", (2**31, 1)))
    x[...] = [1, 2, 3, 4]
    assert_allclose(ckgen.layernorm(x), [L4] * 3, atol=1e-3)


@every_op
@pytest.mark.sampled(3, start=1)
def test_offsets_past_32_bits(op):
    problems = []
    for name, spec in matrix(op, (3, 4)).tensors.items():
        for strides in [[2**31, 1], [1, 2**31]] if len(spec.shape) == 2 else [[2**31]]:
            problems.append(matrix(op, (3, 4), operands={name: {"strides": strides}}))
    runs = [(Case(problem), plan) for problem in problems for plan in plans(problem)]
    compile_plans(plan for _, plan in runs)
    for case, plan in runs:
        tensors = {name: sparse(spec) for name, spec in case.problem.tensors.items()}
        for name, array in case.arrays.items():
            tensors[name][...] = array
        through(plan)(case.problem, tensors, tuple(tensors[o.name] for o in case.problem.outputs))
        assert case.first_wrong(tensors) is None, plan


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.sampled(2)
def test_every_launch_is_legal(target):
    limits = resolve(target)[1]
    for op in OPS:
        for shape in (65537, 4), (2**24 + 1, 3), (2**32 + 1, 2), (3, 2**32 + 8), (2**22 + 1, 8192):
            for plan in plans(matrix(op, shape), True, shipped_registry(target)):
                for launch in (launch for task in plan.tasks for launch in task.launches):
                    x, y, z = launch.grid
                    assert 0 < x < 2**31 and x * launch.block < 2**32 and 0 < y <= 65535 and z == 1, plan
                    assert 0 < launch.block <= 1024 and launch.shared_bytes <= limits.shared_per_block, plan
                    assert launch.cluster <= limits.cluster_size and x % launch.cluster == 0, plan
                    assert len(launch.arguments) <= 4096, plan
                    assert y == 1 or plan.instance.kernel not in NEVER_FOLDED, plan


@every_op
@pytest.mark.sampled(4, start=1)
def test_more_rows_than_a_grids_height(op, full):
    """The registry's choice alone, since a block for each row is slow on the CPU."""
    for shape in [(65537, 4)] + [(2**24 + 1, 3)] * (full and op == "softmax"):
        assert fault_of(Case(matrix(op, shape))) is None


def test_a_folded_grid(monkeypatch, full):
    monkeypatch.setattr(launches, "GRID_WIDTH", 16)  # the widest cluster
    ops = OPS if full else ["layernorm", "reduce", "layernorm_backward", "add"]
    problems = [matrix(op, shape) for op in ops for shape in [(37, 520), (5, 20000)]]
    problems += [matrix("softmax", (4500, 3)), matrix("softmax", (3, 4500), dims=0)]
    problems += [matrix("softmax", (900, 160), dims=0)]
    problems += [ckgen.problem("topk_softmax", ckgen.TensorSpec((4500, 8), "f32"), 2)]
    problems += [ckgen.problem("moe_sort", ckgen.TensorSpec((4500, 2), "i32"), 5, 4)]
    problems += [ckgen.problem("pool", "max", ckgen.TensorSpec((9, 5, 40, 30), "f32"), 3, stride=1)]
    problems += [problem_of({"op": "moe_combine", "dtype": "f32", "shape": [90, 260]})]
    kernels = set()
    for problem in problems:
        folded = [p for p in plans(problem, full) if any(s.grid[1] > 1 for s in p.tasks[-1].launches)]
        folded = [plan for plan in folded if plan.instance.kernel not in NEVER_FOLDED]
        compile_plans(folded)
        case = Case(problem)
        for plan in folded:
            assert case.run(plan) is None, plan
            kernels.add(plan.instance.kernel)
    assert kernels == {tile.kernel for tile in shipped_registry(CPU).pool.tiles} - NEVER_FOLDED


@every_op
@pytest.mark.sampled(3, start=1)
def test_a_misaligned_operand(op):
    aligned = matrix(op, (4, 64))
    plan = shipped_registry(CPU).plan(aligned)
    problems = {o: matrix(op, (4, 64), operands={o.name: {"alignment": 4}}) for o in aligned.operands}
    assert_right([aligned, *problems.values()])
    for operand, problem in problems.items():
        assert fault_of(Case(aligned)) is None and fault_of(Case(aligned), through(plan)) is None
        assert fault_of(Case(problem)) is None
        with pytest.raises(ckgen.CkgenError, match=rf"{operand.name}\)? is aligned to 4 bytes"):
            fault_of(Case(problem), through(plan))


def test_softmax_of_an_odd_width_in_f64():
    assert_allclose(ckgen.softmax(np.zeros((2, 513))), np.full((2, 513), 1 / 513), rtol=1e-12)


@every_op
@pytest.mark.sampled(3, start=1)
def test_odd_widths(op, full):
    some = [1, 2, 3, 5, 31, 33, 63, 65, 127, 255, 257, 513, 1023, 1025, 1100]
    widths = range(1, 1101) if full or op == "softmax" else some
    runs = [(problem := matrix(op, (2, width)), shipped_registry(CPU).plan(problem)) for width in widths]
    compile_plans(plan for _, plan in runs)
    for problem, plan in runs:
        assert Case(problem).run(plan) is None, plan


@pytest.mark.parametrize("op", CENTRED)
@pytest.mark.parametrize("length", [7, 12000])
def test_a_large_mean_cancels_nothing(op, length):
    """No f32 holds these rows' means, so subtracting the rounded mean would miss the tolerance."""
    x = np.float32(10000 + np.random.default_rng(0).standard_normal((4, length)))
    mean = x.mean(1, np.float64, keepdims=True)
    assert abs(mean - np.float32(mean)).max() > 1e-4
    right = (x - mean) / np.sqrt(((x - mean) ** 2).mean(1, keepdims=True) + 1e-5)
    for results in on_each_kernel(bare(op, x.shape), x=x):
        assert_allclose(results["y"], right, rtol=1e-5, atol=1e-5)
        assert_allclose(results["mean"].ravel(), mean.ravel(), rtol=1e-7)


@pytest.mark.parametrize("op", [*CENTRED, "rmsnorm"])
def test_a_subnormal_variance_without_eps(op):
    x = np.float32([[1e-19, -1e-19, 5e-20, -5e-20]])
    for results in on_each_kernel(bare(op, x.shape, eps=0.0), x=x):
        assert_allclose(results["y"], [[1.264911, -1.264911, 0.632456, -0.632456]], rtol=1e-5)
        assert_allclose(results["inv_std"], 1.264911e19, rtol=1e-5)


def test_computing_in_f64_takes_squares_beyond_f32():
    for size in 1e30, 1e-30:
        x = np.float32([size, -size])
        assert_allclose(ckgen.layernorm(x, eps=0.0, compute_dtype="f64"), [1, -1], rtol=1e-5)
        assert_allclose(ckgen.rmsnorm(x, eps=0.0, compute_dtype="f64"), [1, -1], rtol=1e-5)
    assert_allclose(ckgen.reduce("norm2", np.float32([3e20, 4e20]), compute_dtype="f64"), 5e20, rtol=1e-5)


@pytest.mark.parametrize(
    "op", ["layernorm_backward", "groupnorm_backward", "batchnorm_backward", "batchnorm_infer"]
)
def test_a_large_given_mean_cancels_nothing(op):
    problem = matrix(op, (4, 64))
    arrays = make_arrays(problem)
    assert_right([Case(problem, arrays | {name: arrays[name] + 10000 for name in ("x", "mean")})])


def test_sums_of_f16_do_not_overflow():
    x = np.full((1, 2048), 20000, np.float16)
    assert_array_equal(ckgen.rmsnorm(x), np.ones_like(x))
    assert_array_equal(ckgen.reduce("mean", x), 20000)
    x[0, ::2] *= -1
    assert_array_equal(ckgen.layernorm(x), np.sign(x))


def test_bf16_rounds_to_nearest_even():
    x = np.float32([1 + 3 / 512, 1 + 1 / 256, 1 + 3 / 256, np.nan, 3.4e38])
    right = [1.0078125, 1, 1.015625, np.nan, np.inf]
    assert_array_equal(ckgen.elementwise("pass_through", x, out_dtype="bf16").astype("f4"), right)
    assert_array_equal(ckgen.reduce("sum", x[:, None], 1, out_dtype="bf16").astype("f4"), right)
    zeros = np.zeros((1, 5), bfloat16)
    assert_array_equal(ckgen.layernorm(zeros, np.ones(5, "f4"), x).astype("f4"), [right])
    assert ckgen.elementwise("add", np.ones(1, bfloat16), np.full(1, 3 / 512, bfloat16)) == 1.0078125


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_masked_entries(op):
    x = np.full((1, 32768), -np.inf, np.float32)
    x[0, -1] = 0
    for results in on_each_kernel(matrix(op, x.shape), x=x):
        assert_array_equal(results["y"], np.exp(x) if op == "softmax" else x)


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@pytest.mark.parametrize("length", [4, 9000])
def test_undefined_rows(op, length):
    x = np.zeros((7, length), np.float32)
    x[1], x[3, 2], x[5, -1] = -np.inf, np.nan, np.inf
    for results in on_each_kernel(matrix(op, x.shape), x=x):
        assert np.isnan(results["y"][1::2]).all()
        assert_allclose(results["y"][::2], 1 / length if op == "softmax" else -np.log(length), rtol=1e-5)


@every_op
def test_a_nan_spoils_only_what_depends_on_it(op):
    problem = matrix(op, (4, 64))
    arrays = make_arrays(problem)
    arrays[problem.operands[0].name][2, 17] = np.nan
    assert_right([Case(problem, arrays)])


@pytest.mark.parametrize("name, indices", [("max", False), ("min", True), ("amax", False)])
def test_nan_wins_in_max_and_min(name, indices):
    x = np.float32([np.roll([np.nan, 1, 42], place) for place in range(3)])
    for results in on_each_kernel(matrix("reduce", x.shape, name=name, indices=indices), x=x):
        assert np.isnan(results["y"]).all()
        assert_array_equal(results.get("indices", range(3)), range(3))
    if name != "amax":
        assert np.isnan(ckgen.elementwise(name, x[0], x[1])).tolist() == [True, True, False]


def test_a_blend_that_cancels():
    case = Case(matrix("softmax", (4, 520), beta=1.0))
    opposite = -ckgen.reference("softmax", case.arrays["x"]).astype(np.float32)
    assert_right([Case(case.problem, case.arrays | {"y": opposite})])


def test_beta_zero_never_reads_the_output():
    x = np.float32([[1, 2, 3]])
    for op, right in ("softmax", [[0.090031, 0.244728, 0.665241]]), ("reduce", [6]):
        for plan in plans(matrix(op, x.shape)):
            out = np.full(np.shape(right), np.nan, np.float32)
            assert_allclose(plan(x, out=out), right, atol=1e-6)


@every_op
def test_no_rows(op):
    problem, before = matrix(op, (0, 4)), ckgen.launch_count()
    results = by_name(problem, function(problem, make_arrays(problem)))
    for name, result in results.items():
        assert result.shape == problem.tensors[name].shape
        assert_array_equal(result, np.zeros(4) if name in ("dgamma", "dbeta") else np.empty(result.shape))
    assert (ckgen.launch_count() > before) == ("dgamma" in results)


@every_op
def test_rows_of_no_elements(op):
    assert_right([matrix(op, (3, 0))])


@every_op
def test_axes_of_length_one_change_nothing(op):
    def problem(shape, **row):
        keywords = {"order": [1, 0, 2, 3]} if op == "permute" else {}
        keywords |= {"dims": [1, 2, 3]} if "dims" in matrix(op, (1, 1)).operator.keywords else {}
        return problem_of({"op": op, "dtype": "f32", "shape": shape} | ROWWISE[op] | keywords | row)

    for target in "gfx942", "sm_90":
        odd = problem([2048, 384, 1, 1], strides=[384, 1, 786432, 1])
        first, second = (shipped_registry(target).plan(p) for p in (odd, matrix(op, (2048, 384))))
        assert [(s.instance, s.launches) for s in first.tasks] == [
            (s.instance, s.launches) for s in second.tasks
        ]
    assert fault_of(Case(problem([4, 64, 1, 1], strides=[64, 1, 786432, 1]))) is None


@every_op
@pytest.mark.sampled(3)
def test_mixed_layouts(op):
    keywords = {"permute": {"order": [0, 1, 2, 3]}, "reduce": {"dims": 1}}.get(op, {})
    keywords |= {"groups": 2} if "groups" in ROWWISE[op] else {}
    last, gapped = {"strides": [128, 1, 32, 8]}, {"strides": [400, 48, 10, 2]}
    names = full_size(matrix(op, (2, 8, 4, 4), **keywords))
    layouts = [{name: last} for name in names] + [{names[0]: last, names[-1]: gapped}]
    assert_right([matrix(op, (2, 8, 4, 4), operands=operands, **keywords) for operands in layouts])


@pytest.mark.parametrize("op", [op for op in OPS if op != "reduce"])
@pytest.mark.parametrize("shape", [(4, 64), (2, 20000)])
def test_the_output_is_an_input(op, shape):
    case = Case(matrix(op, shape, **{"order": [0, 1]} if op == "permute" else {}))
    *inputs, output = full_size(case.problem)
    compile_plans(made := plans(case.problem))
    for plan in made:
        for name in inputs:
            assert fault_of(case, through(plan), {output: name}) is None, plan


@every_op
def test_any_other_overlap_is_refused(op):
    problem = matrix(op, (8, 8), **{"order": [0, 1]} if op == "permute" else {})
    arrays, shape = make_arrays(problem), problem.tensors[problem.outputs[0].name].shape
    memory = np.ones((9, 8), np.float32)
    arrays[problem.operands[0].name] = x = memory[:8]
    repeating = as_strided(np.zeros(8, np.float32), shape, (0, 4)[: len(shape)])
    for out in (x[0], x[:, 0], repeating) if op == "reduce" else (x.T, memory[1:], x[::-1], repeating):
        with pytest.raises(ckgen.CkgenError, match="^out .* overlap"):
            function(problem, arrays, out)
    assert (memory == 1).all()


def test_interleaved_tensors_do_not_overlap():
    memory = np.float32([[1, 0, 2, 0, 3, 0, 4, 0]] * 2)
    assert_allclose(ckgen.layernorm(memory[:, ::2], out=memory[:, 1::2]), [L4] * 2, atol=2e-5)


def test_bf16_inputs_with_f32_weights():
    cases = []
    for op in OPS:
        problem = matrix(op, (4, 64), "bf16")
        if weights := [o.name for o in problem.operands if o.fill is not None]:
            cases.append(Case(matrix(op, (4, 64), "bf16", operands={n: {"dtype": "f32"} for n in weights})))
    compile_plans(shipped_registry(CPU).plan(case.problem) for case in cases)
    for case in cases:
        results = by_name(case.problem, function(case.problem, case.arrays))
        assert case.first_wrong(results) is None
        sizes = [BYTES["bf16"]] + [BYTES["f32"]] * (len(results) - 1)
        assert [result.itemsize for result in results.values()] == sizes


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_shared_memory_between_two_reductions(order, monkeypatch):
    monkeypatch.setenv("CKGEN_FIBER_ORDER", order)
    x = np.repeat(np.arange(1024, dtype=np.float32)[:, None], 1024, axis=1)
    assert_array_equal(ckgen.softmax(x), np.full_like(x, 1 / 1024))
    for results in on_each_kernel(matrix("softmax", (24, 1024)), x=x[:24]):
        assert_array_equal(results["y"], np.full((24, 1024), 1 / 1024))
    assert_right([matrix(op, (4, 1024)) for op in OPS])


@every_op
def test_a_stream_is_never_cached(op, monkeypatch):
    """tests/test_on_gpu.py has the same with a real graph."""
    streams = []
    monkeypatch.setattr(resolve(CPU)[0], "load", lambda launch, device: streams.append)
    problem = matrix(op, (4, 64))
    plan, arrays = shipped_registry(CPU).plan(problem), make_arrays(problem)
    for stream in 7, None, 9:
        streams.clear()
        plan(**arrays, stream=stream)
        assert set(streams) == {stream or 0}


def test_one_thread_keeps_the_small_terms_of_a_long_row():
    x = np.full(2**19, 0.1, np.float32)
    lone = ckgen.instance("reduce", "sweep", "f32", functor="sum", BlockSize=1)
    plan = ckgen.Registry.from_instances([lone], "cpu-wave64").plan(ckgen.problem("reduce", "sum", x))
    np.testing.assert_allclose(plan(x), 52428.8, rtol=1e-5, atol=1e-5 * 52428.8)  # a sum's tolerance
