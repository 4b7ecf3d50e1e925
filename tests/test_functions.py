"""The functions as a user meets them: options, results, types and errors."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ckgen
from ckgen import TensorSpec
from ckgen.checks import Case, make_arrays
from ckgen.operators.table import DEFINITIONS
from ckgen.tensors.dtypes import FLOATS, LONG_NAMES
from tests.operators.harness import CPU, OPS, by_name, fault_of, function, matrix

X = np.random.default_rng(0).standard_normal((4, 8), np.float32)
IMAGE = np.random.default_rng(1).standard_normal((2, 4, 3, 8), np.float32)
ROW, COLUMN = X[0].copy(), np.abs(X[:, 0])
X.flags.writeable = IMAGE.flags.writeable = False


def run(op, *args, **kwargs):
    """Calls a function, and holds its results to the reference."""
    right = ckgen.reference(op, *args, **kwargs)
    results = getattr(ckgen, op)(*args, **kwargs)
    for result, other in zip(*(r if isinstance(r, tuple) else (r,) for r in (results, right)), strict=True):
        tolerance = 1e-3 if result.itemsize == 2 else 1e-5
        assert result.shape == other.shape
        assert_allclose(result, other, rtol=tolerance, atol=tolerance)
    return results


def test_importing_is_light():
    program = "import sys, ckgen; print(*{'torch', 'hip', 'cuda', 'jinja2', 'cupy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


FUSED = (
    "quantize",
    "gated",
    "rotary",
    "cross_entropy",
    "topk_softmax",
    "topk_softmax_backward",
    "store_kv",
    "moe_combine",
    "moe_sort",
)
WINDOWED = ("pool", "image_to_column", "column_to_image")


@pytest.mark.parametrize(
    "op", sorted(DEFINITIONS.keys() & set(ckgen.__all__) - {"elementwise", *FUSED, *WINDOWED})
)
def test_a_function_passes_on_every_argument_in_its_operators_order(op):
    """The function has the operator's parameters, and each scalar here has a value of its own."""
    operator = DEFINITIONS[op].operator()
    shared = ["out", "out_dtype", "compute_dtype", "stream"]
    shared[3:3] = ["stats_dtype"] if "save_stats" in operator.keywords else []
    parameters = list(inspect.signature(getattr(ckgen, op)).parameters)
    assert parameters[-len(shared) :] == shared
    assert {*operator.keywords, *(operand.name for operand in operator.inputs)} <= set(parameters)
    row = {name: 0.25 * (index + 1) for index, name in enumerate(operator.scalars)}
    row |= {operand.name: True for operand in operator.inputs if operand.fill is not None}
    assert fault_of(Case(matrix(op, (4, 64), **row))) is None


def test_the_order_of_results():
    y, total, mean, inv_std = run("layernorm", X, ROW, residual=X[::-1], save_stats=True)
    assert_array_equal(total, X + X[::-1])
    assert_allclose(mean, total.mean(1), atol=1e-6)
    assert_allclose(inv_std, 1 / total.std(1), rtol=1e-4)
    assert type(run("layernorm", X)) is np.ndarray
    assert [t.shape for t in run("rmsnorm", X, save_stats=True)] == [(4, 8), (4,)]
    assert [t.shape for t in run("groupnorm", IMAGE, 2, save_stats=True)[1:]] == [(2, 2), (2, 2)]
    assert [t.shape for t in run("layernorm_backward", y, total, mean, inv_std)] == [(4, 8), (8,), (8,)]
    assert run("layernorm_backward", y, total, mean, inv_std, weight_gradients=False).shape == (4, 8)
    assert [t.dtype for t in run("reduce", "min", X, 1, indices=True)] == [np.float32, np.int64]


def test_out_is_a_tensor_or_a_tuple_with_gaps():
    y, inv_std = np.empty_like(X), np.empty(8, np.float32)[::2]
    assert run("layernorm", X, out=y) is y and run("layernorm", X, save_stats=True, out=y)[0] is y
    for kind in tuple, list:
        results = run("layernorm", X, save_stats=True, out=kind([None, None, inv_std]))
        assert results[0] is not y and results[2] is inv_std
    x, residual = X.copy(), X[::-1].copy()
    results = run("layernorm", x, residual=residual, out=(x, residual))
    assert results[0] is x and results[1] is residual


def test_a_result_is_dense_in_the_memory_order_of_the_first_full_size_input():
    last = np.ascontiguousarray(IMAGE.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    y, mean, _ = run("layernorm", last, save_stats=True)
    assert y.strides == last.strides and mean.flags.c_contiguous
    assert run("elementwise", "add", ROW, last).strides == last.strides
    assert run("elementwise", "add", IMAGE, last).strides == IMAGE.strides
    assert run("softmax", X.T[::-2]).flags.f_contiguous
    assert run("softmax", np.broadcast_to(ROW, (4, 8))).flags.c_contiguous
    assert run("permute", last, (0, 1, 2, 3)).flags.c_contiguous


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("convert", [torch.from_numpy, lambda array: ckgen.to_device(array, target=CPU)])
def test_a_result_is_of_the_inputs_library(op, convert):
    problem = matrix(op, (4, 64))
    arrays = make_arrays(problem)
    right = by_name(problem, function(problem, arrays))
    for name, result in by_name(
        problem, function(problem, {k: convert(v) for k, v in arrays.items()})
    ).items():
        assert type(result) is type(convert(ROW))
        assert_array_equal(result.numpy(), right[name])


def test_axes_are_a_set():
    gamma = IMAGE[0, :, 0]
    right = run("layernorm", IMAGE, gamma, dims=(1, 3))
    for dims in (3, 1), [-1, 1, 1], {1, 3}, np.array([1, 3]), range(1, 4, 2), (np.int32(1), 3):
        assert_array_equal(run("layernorm", IMAGE, gamma, dims=dims), right)
    assert_array_equal(run("layernorm", IMAGE, gamma[None, :, None], dims=(1, 3)), right)
    run("layernorm", IMAGE, IMAGE[:, :1, :1], IMAGE[:1, :, :, :1])
    run("batchnorm_infer", IMAGE, gamma, np.abs(gamma), channel_dims=(3, 1))
    assert run("reduce", "sum", IMAGE).shape == ()
    assert run("reduce", "sum", IMAGE, (0, 2), keepdims=True).shape == (1, 4, 1, 8)
    assert run("permute", IMAGE, np.argsort([3, 0, 1, 2])).shape == (4, 3, 8, 2)


def test_only_the_first_of_like_calls_is_planned(monkeypatch):
    def calls(value):
        run("layernorm", X.copy(), dims=[1], eps=value, epilogue=("swish", {"beta": value}))
        run("layernorm", X.copy(), dims=[1], eps=value, epilogue="swish")
        run("softmax", X, [0], alpha=value, beta=value, out=X.copy())
        run("elementwise", "bilinear", X, ROW, beta=value)
        run("elementwise", "bilinear", X, ROW)
        assert_array_equal(ckgen.call("softmax", X, [0], alpha=value), ckgen.softmax(X, 0, alpha=value))

    calls(0.5)
    monkeypatch.setattr("ckgen.calls.sites.problem_for", None)
    for value in 0.25, 2, np.float32(3), np.array(4.0), torch.tensor(5.0):
        calls(value)


def test_a_much_repeated_call_still_notices_what_changes():
    x, gamma, out = torch.tensor(X), torch.tensor(ROW), torch.empty(4, 8)
    shifted = torch.arange(33.0)[1:].view(4, 8)

    def repeat():
        for _ in range(3):
            ckgen.layernorm(x, gamma, out=out)

    for other in shifted, x.T.contiguous().T, x.half(), x[:1].expand(4, 8), torch.nn.Parameter(-x, False):
        repeat()
        assert_allclose(
            ckgen.layernorm(other, gamma, out=out), ckgen.reference("layernorm", other, gamma), atol=1e-5
        )
    for weight, cause in (gamma[:4], "shape"), (out[0], "overlaps"):
        repeat()
        with pytest.raises(ckgen.CkgenError, match=cause):
            ckgen.layernorm(x, weight, out=out)
    repeat()
    assert_allclose(ckgen.layernorm(x, out=out), ckgen.reference("layernorm", x), atol=1e-5)


def test_running_statistics_are_updated_in_place():
    mean, variance = np.zeros(8, np.float32), np.ones(8, np.float32)
    run("batchnorm_train", X, running_mean=mean, running_variance=variance, momentum=0.25)
    assert_allclose(mean, X.mean(0) / 4, atol=1e-6)
    assert_allclose(variance, 0.75 + X.var(0, ddof=1) / 4, rtol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_default_types(dtype):
    wide, x = "f64" if dtype == "f64" else "f32", TensorSpec((4, 8), dtype)
    same = dict.fromkeys(("x", "gamma", "beta", "y"), dtype)
    assert ckgen.problem("layernorm", x).dtypes == same | {"stats": wide, "compute": wide}
    roles = ckgen.instance("batchnorm_infer", "map", dtype).dtypes
    assert [roles[role] for role in ("mean", "variance", "scale", "bias")] == [wide, wide, dtype, dtype]


def test_types_can_be_chosen():
    options = {"out_dtype": np.float16, "stats_dtype": torch.float64, "compute_dtype": "double"}
    y, mean, inv_std = run("layernorm", X, save_stats=True, eps=1e40, **options)
    assert (y.dtype, mean.dtype) == (np.float16, np.float64)
    assert_allclose(inv_std, 1e-20, rtol=1e-12)
    assert ckgen.problem("softmax", X, out=TensorSpec(X.shape, "bf16")).dtypes["y"] == "bf16"


@pytest.mark.parametrize("shapes", [((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())])
def test_elementwise_promotes_as_pytorch_does(shapes):
    types = [getattr(torch, LONG_NAMES[name]) for name in FLOATS]
    for a, b in (
        (torch.ones(shapes[0], dtype=s), torch.ones(shapes[1], dtype=t)) for s in types for t in types
    ):
        assert f"torch.{LONG_NAMES[ckgen.problem('add', a, b).dtypes['y']]}" == str((a + b).dtype)


def test_elementwise_takes_any_number_of_inputs():
    assert run("elementwise", "add", X, ROW, COLUMN[:, None], X[:1, :1], ROW[0, ...]).shape == (4, 8)


def test_a_tensor_that_needs_a_gradient():
    x, gamma = torch.ones(4, 8), torch.ones(8, requires_grad=True)
    with torch.no_grad():
        assert not ckgen.layernorm(x, gamma).any()
    assert ckgen.layernorm(x, gamma).requires_grad


def fresh(shape=(4, 8), dtype="f4"):
    return np.zeros(shape, dtype)


MISTAKES = [
    (r"^x: expected a tensor", lambda: ckgen.layernorm([1.0, 2.0])),
    (r"^x: expected a tensor", lambda: ckgen.layernorm(None)),
    (r"^x: expected a tensor", lambda: ckgen.layernorm(TensorSpec((4, 8), "f32"))),
    (r"^x: expected a tensor", lambda: ckgen.reference("softmax", TensorSpec((4, 8), "f32"))),
    (r"^x: dtype int16", lambda: ckgen.softmax(fresh(dtype="i2"))),
    (r"dtype of x must be", lambda: ckgen.softmax(fresh(dtype="i8"))),
    (r"dtype of gamma must be", lambda: ckgen.layernorm(X, ROW.astype("i8"))),
    (r"^gamma: .*byte order", lambda: ckgen.layernorm(X, ROW.astype(">f4"))),
    (r"^gamma: .*meta", lambda: ckgen.layernorm(torch.ones(4, 8), torch.ones(8, device="meta"))),
    (r"^gamma must have shape \(8,\).*\(4,\)", lambda: ckgen.layernorm(X, COLUMN)),
    (r"^beta: expected a tensor", lambda: ckgen.layernorm(X, ROW, 1e-5)),
    (r"^residual must have shape", lambda: ckgen.rmsnorm(X, residual=ROW)),
    (r"^variance: expected a tensor", lambda: ckgen.batchnorm_infer(X, ROW, None)),
    (r"^dy must have shape", lambda: ckgen.layernorm_backward(X.T, X, COLUMN, COLUMN)),
    (
        r"^beta must have shape",
        lambda: ckgen.groupnorm_backward(X, X, 2, *[X[:, :2]] * 2, ROW, X, epilogue="relu"),
    ),
    (r"^x may have 8 axes", lambda: ckgen.softmax(fresh((1,) * 9))),
    (r"^dims names axis 2", lambda: ckgen.softmax(X, 2)),
    (r"^dims must be an integer", lambda: ckgen.softmax(X, None)),
    (r"^dims must be an integer", lambda: ckgen.softmax(X, "1")),
    (r"^dims must be an integer", lambda: ckgen.softmax(X, torch.tensor([0.0, 1]))),
    (r"^dims must be an integer", lambda: ckgen.softmax(X, [[1]])),
    (r"^channel_dims names axis -3", lambda: ckgen.batchnorm_train(X, channel_dims=-3)),
    (r"^channel_dim cannot", lambda: ckgen.groupnorm(X, 2, channel_dim=0)),
    (r"^groups \(3\)", lambda: ckgen.groupnorm(X, 3)),
    (r"^groups \(0\)", lambda: ckgen.groupnorm(X, 0)),
    (r"^groups must be an integer", lambda: ckgen.groupnorm(X, ROW)),
    (r"^order must name each", lambda: ckgen.permute(X, (0, 0))),
    (r"^save_stats must be", lambda: ckgen.layernorm(X, save_stats="no")),
    (r"^eps must be a number", lambda: ckgen.layernorm(X, eps="1e-5")),
    (r"^eps must be a number", lambda: ckgen.layernorm(X, eps=None)),
    (r"^eps must be a number", lambda: ckgen.layernorm(X, eps=np.complex64(1j))),
    (r"^eps must be a number", lambda: ckgen.layernorm(X, eps=ROW)),
    (r"^eps .* too large for f32", lambda: ckgen.layernorm(X, eps=1e40)),
    (r"^eps .* too large for f32", lambda: ckgen.problem("layernorm", X, eps=1e40)),
    (r"^alpha is too large", lambda: ckgen.softmax(X, alpha=10**400)),
    (r"^beta != 0 .* out=", lambda: ckgen.softmax(X, beta=1)),
    (r"^beta != 0 .* out=", lambda: ckgen.reference("reduce", "sum", X, beta=1)),
    (r"^out_dtype: unknown dtype", lambda: ckgen.softmax(X, out_dtype="f61")),
    (r"^out_dtype: dtype", lambda: ckgen.softmax(X, out_dtype=np.generic)),
    (r"dtype of compute must be", lambda: ckgen.softmax(X, compute_dtype="f16")),
    (r"^out \(y\) is read-only", lambda: ckgen.softmax(fresh(), out=X)),
    (r"^out \(y\) must have shape", lambda: ckgen.softmax(X, out=fresh((8, 4)))),
    (r"^out \(y\) must have dtype", lambda: ckgen.softmax(X, out=fresh(), out_dtype="f16")),
    (r"^out \(y\): expected a tensor", lambda: ckgen.softmax(X, out=3)),
    (r"^out has 2 entries", lambda: ckgen.layernorm(X, out=(None, fresh(4)))),
    (
        r"^out \(inv_std\) overlaps out \(mean\)",
        lambda: ckgen.layernorm(X, save_stats=True, out=(None, *[fresh(4)] * 2)),
    ),
    (r"^out \(y\) overlaps gamma", lambda: ckgen.layernorm(X, (y := fresh())[0], out=y)),
    (r"^running_mean is read-only", lambda: ckgen.batchnorm_train(X, running_mean=X[0])),
    (r"^stream must be", lambda: ckgen.softmax(X, stream="default")),
    (r"^epilogue must be", lambda: ckgen.layernorm(X, epilogue=torch.relu)),
    (r'did you mean "swish"', lambda: ckgen.layernorm(X, epilogue="swich")),
    (r"unknown functor", lambda: ckgen.layernorm(X, epilogue="")),
    (r"an epilogue has one input", lambda: ckgen.layernorm(X, epilogue="add")),
    (r"unknown parameter .*alpha", lambda: ckgen.layernorm(X, epilogue=("swish", {"alpha": 1}))),
    (r'unknown argument of bilinear "alhpa"', lambda: ckgen.elementwise("bilinear", X, X, alhpa=1.0)),
    (r"^add takes 2 input", lambda: ckgen.elementwise("add", X)),
    (r"^relu takes 1 input", lambda: ckgen.elementwise("relu")),
    (r"^b: expected a tensor", lambda: ckgen.elementwise("add", X, 1.0)),
    (r"a \(4, 8\), b \(4,\) do not broadcast", lambda: ckgen.elementwise("add", X, COLUMN)),
    ("needs a functor", lambda: ckgen.elementwise(None, X)),
    (r'did you mean "sum"', lambda: ckgen.reduce("summ", X)),
    (r"^unknown name for reduce", lambda: ckgen.reduce(X, "sum")),
    (r"^indices=True is for", lambda: ckgen.reduce("sum", X, indices=True)),
    (r"^max of no elements", lambda: ckgen.reduce("max", fresh((3, 0)), 1)),
    (r'did you mean "layernorm"', lambda: ckgen.problem("layer_norm", X)),
    (r'did you mean "dims"', lambda: ckgen.problem("softmax", X, dim=1)),
    (r"missing .*groups", lambda: ckgen.call("groupnorm", X)),
    (r"^shape must be", lambda: TensorSpec(4, "f32")),
    (r"negative length", lambda: TensorSpec((-1,), "f32")),
    (r"needs 2 strides", lambda: TensorSpec((4, 8), "f32", (1,))),
    (r"alignment of f32", lambda: TensorSpec((4, 8), "f32", alignment=2)),
]


@pytest.mark.parametrize("cause, mistake", MISTAKES, ids=[str(index) for index in range(len(MISTAKES))])
def test_a_mistake_is_named_and_launches_nothing(cause, mistake):
    before = ckgen.launch_count()
    for _ in range(2):  # the second meets whatever the first has cached
        with pytest.raises(ckgen.CkgenError, match=cause):
            mistake()
    assert ckgen.launch_count() == before
