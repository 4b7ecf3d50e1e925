"""Every kernel honours the whole operator contract, on every shipped tile and the matrix's own problems."""

import numpy as np
import pytest

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case, make_arrays
from ckgen.checks.mistakes import first_mistake, probe_among
from ckgen.checks.samples import samples
from ckgen.selection.registry import shipped_registry
from tests.operators.harness import CPU, assert_right, function, matrix, plans, through
from tests.operators.synthetic.operators import SYNTHETIC

pytestmark = pytest.mark.usefixtures("define")
VARIANTS = {"attend": {"dtype": "f32", "find": True}, "centre_sums": {"dtype": "f32"}}


def registry_of(chosen):
    registry = ckgen.Registry.from_instances(chosen, CPU)
    assert not compile_ahead(registry.instances(), jobs=1)
    return registry


@pytest.mark.parametrize(("op", "kernel"), [(op, k) for op in SYNTHETIC for k in SYNTHETIC[op].all_kernels])
@pytest.mark.sampled(3, start=1)
def test_a_kernel_honours_every_hook(op, kernel, full):
    """Without --full, the operators take turns at the tiles of a kernel that has many."""
    row = {"op": op, "dtype": "f16", "shape": [8, 8], "epilogue": "swish"} | VARIANTS.get(op, {})
    shipped = [i for i in shipped_registry(CPU).candidates(problem_of(row)) if i.kernel == kernel]
    if not full and len(shipped) > 6:
        shipped = shipped[list(SYNTHETIC).index(op) % 2 :: 2]
    registry = registry_of(shipped or [ckgen.instance(op, kernel, "f16", epilogue="swish")])
    meetings = set()
    assert registry.instances()
    for instance in registry.instances():
        problems = samples(instance)
        assert len(problems) >= 4, instance
        for problem in problems:
            plan = registry.plan(problem, instance)
            assert (fault := Case(problem).run(plan)) is None, f"{plan}: {fault}"
            meetings |= {"cluster" for launch in plan.tasks[-1].launches if launch.cluster > 1}
            meetings |= {"workspace"} if plan.workspace_bytes else set()
        if probe := probe_among(problems):
            assert (fault := first_mistake(registry.plan(probe, instance))) is None, f"{instance}: {fault}"
    assert kernel not in ("row", "column") or meetings == {"cluster", "workspace"}


@pytest.mark.parametrize(("kernel", "params"), [("column", {"WeightsPerVector": 1}), ("sweep", {})])
def test_anchor_sees_a_large_early_weight(kernel, params):
    problem = problem_of({"op": "attend", "dtype": "f32", "shape": [40, 64], "dims": 0})
    arrays = make_arrays(problem)
    arrays["bias"][:] = 200
    plan = registry_of([ckgen.instance("attend", kernel, "f32", **params)]).plan(problem)
    assert Case(problem, arrays).run(plan) is None


@pytest.mark.parametrize("kernel", SYNTHETIC["attend"].kernels)
def test_apply_sees_each_elements_index(kernel):
    """With no gain, a share is the row's total plus its index modulo 7."""
    scores = np.zeros((4, 20), np.float32)
    call = {"bias": scores[0], "scores": scores, "gain": scores[0]}
    params = {"VectorSize": 1} if kernel == "column" else {}
    plan = registry_of([ckgen.instance("attend", kernel, "f32", **params)]).plan(
        ckgen.problem("attend", **call)
    )
    np.testing.assert_allclose(plan(**call) - np.log(20), [np.arange(20) % 7] * 4, atol=1e-5)


def test_an_index_counts_row_major_in_any_layout_and_without_an_index_output():
    row = {"op": "attend", "dtype": "f32", "shape": [2, 5, 8], "dims": [1, 2], "slope": 0.5}
    assert_right([problem_of(row | {"layout": "nhwc"})])


def placed(shape, offset):
    """An f32 array that starts so many bytes past a multiple of 256."""
    memory = np.empty(4 * np.prod(shape) + 512, np.uint8)
    return np.ndarray(shape, np.float32, memory, -memory.ctypes.data % 256 + offset)


@pytest.mark.parametrize(("op", "shape"), [("groupnorm", (2, 1, 166, 1)), ("layernorm", (3, 20001))])
def test_no_address_beyond_the_alignment_changes_the_bits(op, shape):
    problem = matrix(op, shape, gamma=False, beta=False, save_stats=False)
    values = make_arrays(problem)["x"]
    on_rows = [plan for plan in plans(problem, every=True) if plan.instance.kernel == "row"]
    assert any(plan.instance.params["EdgeElements"] for plan in on_rows)
    for call in function, *map(through, on_rows):
        results = set()
        for offset in range(0, 128, 16):
            x = placed(shape, 112 - offset)
            x[...] = values
            results.add(call(problem, {"x": x}, placed(shape, offset)).tobytes())
        assert len(results) == 1


def test_an_absent_output_is_not_blended_into():
    assert_right(
        [problem_of({"op": "attend", "dtype": "f32", "shape": [4, 20], "blend": 0.5, "save": False})]
    )
