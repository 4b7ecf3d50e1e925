"""What a plan fixes, what it leaves free, and what it refuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ckgen
from ckgen import Registry, TensorSpec
from ckgen.backends import resolve
from ckgen.tensors import LIBRARIES
from ckgen.tensors.device_array import wrap
from tests.operators.harness import CPU

X = np.random.default_rng(0).standard_normal((4, 2048), np.float32)
BETA = X[0].copy()
SPLIT = ckgen.instance("layernorm", "split", "f32", KThreadSliceSize=4)


def make_plan(target=CPU, **options):
    problem = ckgen.problem("layernorm", TensorSpec(X.shape, "f32"), None, BETA, eps=0.5, **options)
    return Registry.from_instances([SPLIT], target).plan(problem)


def assert_normalized(y, x=X, eps=0.5):
    assert_allclose(y, ckgen.reference("layernorm", x, None, BETA, eps=eps), rtol=1e-5, atol=1e-5)


def test_tensors_by_place_or_name_and_scalars_by_name():
    plan, out = make_plan(), np.empty_like(X)
    assert plan.instance.name == SPLIT.name and plan.instance.target == CPU
    assert_normalized(plan(X, None, BETA, eps=3), eps=3)
    assert_normalized(plan(X, None, BETA))
    assert_normalized(plan(X, beta=BETA))
    assert plan(beta=BETA, x=X, out=out, eps=2.0) is out
    assert_normalized(out, eps=2)
    assert type(plan(torch.from_numpy(X), None, torch.from_numpy(BETA))) is torch.Tensor
    assert [result.shape for result in make_plan(save_stats=True)(X, None, BETA)] == [X.shape, (4,), (4,)]


def test_an_epilogues_parameters():
    plan = Registry.from_yaml(target=CPU).plan(
        ckgen.problem("layernorm", X[:, :8], epilogue=("swish", {"beta": 2}))
    )
    for beta, y in (2, plan(X[:, :8])), (3, plan(X[:, :8], epilogue_beta=3)):
        assert_allclose(
            y, ckgen.reference("layernorm", X[:, :8], epilogue=("swish", {"beta": beta})), atol=1e-5
        )


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16", "?"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_workspace_has_any_type_address_and_contents(dtype, offset):
    plan = make_plan()
    size = -(-plan.workspace_bytes // 16) * 16
    memory = np.full(size + 32, 0xFF, np.uint8)
    start = -memory.ctypes.data % 16 + offset
    y = plan(X, None, BETA, workspace=memory[start : start + size].view(dtype))
    assert_array_equal(y, plan(X, None, BETA))
    assert size and (offset or (memory != 0xFF).any())
    assert (memory[:start] == 0xFF).all() and (memory[start + size :] == 0xFF).all()


def elsewhere(array):
    """Stands for an array on a GPU. It is never read."""
    return wrap(4096, TensorSpec(array.shape, array.dtype), resolve("sm_90")[0], 0)


@pytest.mark.parametrize(
    "cause, changes",
    [
        (r"^x is f32 \(3, 2048\); .* f32 \(4, 2048\)", {"x": X[:3]}),
        (r"^x is f64", {"x": X.astype("f8")}),
        (r"^x has strides \(1, 4\)", {"x": np.asfortranarray(X)}),
        (r"^x is missing", {"x": None}),
        (r"^x: expected a tensor", {"x": "x"}),
        (r"^beta is missing", {"beta": None}),
        (r"^beta is aligned to 4 bytes", {"beta": X.ravel()[1:2049]}),
        (r"^beta is on GPU 0, but x is on the CPU", {"beta": elsewhere(BETA)}),
        (r"^x is on GPU 0, but the plan is for cpu", {"x": elsewhere(X), "beta": elsewhere(BETA)}),
        (r"^gamma is given", {"gamma": BETA}),
        (r"^out \(y\) is f16", {"out": X.astype("f2")}),
        (r"^out has 2 entries", {"out": (None, None)}),
        (r'^unknown parameter "dims"', {"dims": 0}),
        (r"^eps .* too large", {"eps": 1e39}),
        (r"^workspace must hold \d+ bytes; it holds 4", {"workspace": np.empty(1, "f4")}),
        (r"^workspace: .* dense", {"workspace": X.copy()[:, ::2]}),
        (r"^workspace: expected a tensor", {"workspace": 4096}),
        (r"^workspace overlaps x", {"workspace": X}),
    ],
)
def test_what_it_was_not_made_for(cause, changes):
    plan = make_plan()
    plan(X, beta=BETA)
    with pytest.raises(ckgen.CkgenError, match=cause):
        plan(**{"x": X, "beta": BETA} | changes)
    assert_normalized(plan(X, beta=BETA))


def test_too_many_tensors_and_another_targets_plan():
    with pytest.raises(ckgen.CkgenError, match=r"takes \(x, gamma, beta, residual\); it was given 5"):
        make_plan()(X, None, BETA, None, X)
    with pytest.raises(ckgen.CkgenError, match="x is on the CPU, but the plan is for gfx942"):
        make_plan("gfx942")(X, None, BETA)


def test_a_tensor_that_cannot_be_read_is_an_error_every_time(monkeypatch):
    plan = make_plan()
    monkeypatch.setattr(LIBRARIES[np.ndarray], "read", None)
    for _ in range(2):
        with pytest.raises(ckgen.CkgenError, match="no address that can be read"):
            plan(X, None, BETA)


def test_threads_share_a_plan_a_registry_and_the_functions():
    registry, plan = Registry.from_instances([SPLIT], CPU), make_plan()

    def work(index):
        x, eps = np.roll(X, index, 1), 1.0 + index
        own = registry.plan(ckgen.problem("layernorm", x, None, BETA, eps=eps))
        for y in plan(x, None, BETA, eps=eps), own(x, None, BETA), ckgen.layernorm(x, None, BETA, eps=eps):
            assert_normalized(y, x, eps)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(48)))) == 48
