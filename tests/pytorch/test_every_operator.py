"""Each function, functor and formula under autograd, torch.compile and the transforms."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import ckgen
import ckgen.torch
from ckgen.operators.table import DEFINITIONS
from ckgen.torch.references import reference_of
from ckgen.torch.sites import spec_of
from tests.pytorch.cases import HAS_TORCHSCRIPT

GATED_NORM = ckgen.formula(
    "every_operators_norm",
    inputs={"x": "all", "w": "weights"},
    outputs={"y": "x", "r": "x"},
    body="r = rsqrt(mean(x * x) + eps); y = silu(x) * r * w",
    params={"eps": 0.1},
)


def statistic(x):
    return x[..., 0].square() + 0.5


def places(x, most):
    return torch.arange(x.shape[0]) % most


# x is [rows, 4, 4], and w is [4].
CALLS = {
    "layernorm": lambda x, w: ckgen.layernorm(x, w, w.sin(), residual=x.cos(), save_stats=True),
    "layernorm epilogue": lambda x, w: ckgen.layernorm(x, w, epilogue=("swish", {"beta": 2})),
    "rmsnorm": lambda x, w: ckgen.rmsnorm(x, w, residual=x.cos()),
    "rmsnorm offset": lambda x, w: ckgen.rmsnorm(x, w, gamma_offset=1.0, dims=1),
    "groupnorm": lambda x, w: ckgen.groupnorm(x, 2, w, w.sin(), epilogue="silu"),
    "batchnorm_train": lambda x, w: ckgen.batchnorm_train(x, w, w.sin()),
    "batchnorm_train residual": lambda x, w: ckgen.batchnorm_train(
        x, w, w.sin(), residual=x.cos(), epilogue="relu"
    ),
    "batchnorm_infer epilogue": lambda x, w: ckgen.batchnorm_infer(
        x, w.sin(), w.square() + 1, epilogue="gelu"
    ),
    "batchnorm_infer": lambda x, w: ckgen.batchnorm_infer(x, w.sin(), w.square() + 1, w),
    "softmax": lambda x, w: ckgen.softmax(x * w, 1),
    "softmax masked": lambda x, w: ckgen.softmax(x, scale=0.5, mask=w, causal=True),
    "log_softmax": lambda x, w: ckgen.log_softmax(x * w),
    "reduce": lambda x, w: ckgen.reduce("max", x * w, (1, 2), indices=True)[0],
    "reduce sum": lambda x, w: ckgen.reduce("sum", x * w, 1),
    "reduce logsumexp": lambda x, w: ckgen.reduce("logsumexp", x * w, -1),
    "permute": lambda x, w: ckgen.permute(x * w, (0, 2, 1), scale=2.0),
    "elementwise": lambda x, w: ckgen.elementwise("add_fast_gelu", x, w),
    "elementwise derivative": lambda x, w: ckgen.call("swish", x * w, beta=2.0),
    "formula": lambda x, w: GATED_NORM(x, w, eps=0.5),
    "quantize": lambda x, w: ckgen.quantize(x * w, "i8", compute_dtype="f64", scale_dtype="f64")[1],
    "gated": lambda x, w: ckgen.gated(x * w),
    "rotary": lambda x, w: ckgen.rotary(x, w.view(2, 2).cos(), w.view(2, 2).sin(), places(x, 2), gamma=w),
    "cross_entropy": lambda x, w: ckgen.cross_entropy(x[:, 0] * w, places(x, 4), label_smoothing=0.1),
    "topk_softmax": lambda x, w: ckgen.topk_softmax(x * w, 2, renormalize=True)[0],
    "store_kv": lambda x, w: ckgen.store_kv(
        x * w, x, x.new_zeros(3, 2, 4, 4), x.new_zeros(3, 2, 4, 4), places(x, 7) - 1, v_scale=2.0
    ),
    "moe_combine": lambda x, w: ckgen.moe_combine(
        (x * w)[0], torch.stack([places(x, 4)] * 2, 1) - 1, x[:, 1, :2]
    ),
    "moe_sort": lambda x, w: ckgen.moe_sort(places(x, 3)[:, None], 2, 3, weights=x[:, 0, :1] * w[0])[4],
    "pool": lambda x, w: ckgen.pool("max", (x * w)[:, None], 3, stride=2, padding=1),
    "pool mean": lambda x, w: ckgen.pool("mean", x * w, 3, padding=1, count_padding=False),
    "image_to_column": lambda x, w: ckgen.image_to_column(x * w, 2, dilation=2),
    "column_to_image": lambda x, w: ckgen.column_to_image((x * w).reshape(-1, 4), (-1, 2, 5), 2),
    "layernorm_backward": lambda x, w: ckgen.layernorm_backward(x.cos(), x, x[..., 1], statistic(x), w),
    "rmsnorm_backward": lambda x, w: ckgen.rmsnorm_backward(x.cos(), x, statistic(x), w),
    "groupnorm_backward": lambda x, w: ckgen.groupnorm_backward(x.cos(), x, 4, x[..., 1], statistic(x), w),
    "batchnorm_backward": lambda x, w: ckgen.batchnorm_backward(x.cos(), x, w.sin(), w.square(), w),
    "softmax_backward": lambda x, w: ckgen.softmax_backward(x * w, x),
    "log_softmax_backward": lambda x, w: ckgen.log_softmax_backward(x * w, x),
    "topk_softmax_backward": lambda x, w: ckgen.topk_softmax_backward(
        x[..., 2:], x, *ckgen.topk_softmax(x * w, 2)
    ),
}
COMMON = ("reduce sum", "rmsnorm", "groupnorm", "formula", "elementwise", "rotary", "cross_entropy")
every_call = pytest.mark.parametrize("name", CALLS)


def pytest_generate_tests(metafunc):
    if "sampled" in metafunc.fixturenames:
        metafunc.parametrize("sampled", CALLS if metafunc.config.getoption("--full") else COMMON)


def inputs(rows=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tensors = (torch.randn(shape, dtype=torch.float64, generator=generator) for shape in ((rows, 4, 4), (4,)))
    return [tensor.requires_grad_() for tensor in tensors]


def loss_of(function):
    def loss(x, w):
        results = function(x, w)
        return sum(result.sin().sum() for result in (results if isinstance(results, tuple) else [results]))

    return loss


def value_and_gradients(function, *tensors):
    value = function(*tensors)
    return value, *torch.autograd.grad(value, tensors)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.others = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.ckgen.call.default:
            self.calls.append(args)
        else:
            self.others.append(function)
        return function(*args, **kwargs or {})


def test_no_function_is_left_out():
    assert set(ckgen.__all__) & set(DEFINITIONS) <= set(CALLS)


@every_call
@pytest.mark.sampled(3)
def test_first_derivatives(name, monkeypatch):
    # The tables, lists or scales of these need gradients here, which no kernel gives.
    if name not in ("rotary", "quantize", "moe_combine", "topk_softmax_backward"):
        monkeypatch.delattr("ckgen.torch.calls.through_reference")
    assert torch.autograd.gradcheck(CALLS[name], inputs(), fast_mode=True)


def test_second_derivatives(sampled):
    assert torch.autograd.gradgradcheck(CALLS[sampled], inputs(), fast_mode=True)


def test_opcheck(sampled):
    with Recorder() as recorder:
        CALLS[sampled](*inputs())
    tensors, *rest = recorder.calls[-1]
    # For a gradient, opcheck adds all results to the first, which here is an integer.
    varies = sampled not in ("quantize", "moe_sort")
    leaves = [tensor.detach().requires_grad_(varies and tensor.is_floating_point()) for tensor in tensors]
    torch.library.opcheck(torch.ops.ckgen.call.default, (leaves, *rest))


def test_one_graph_serves_any_number_of_rows(sampled):
    torch.compiler.reset()
    loss = loss_of(CALLS[sampled])
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(value_and_gradients(compiled, *inputs(3)), value_and_gradients(loss, *inputs(3)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(value_and_gradients(compiled, *inputs(7)), value_and_gradients(loss, *inputs(7)))


@pytest.mark.parametrize("length", ["count", "count_along(0)"])
def test_a_traced_reference_keeps_a_length_open(length, forget_definitions):
    ckgen.formula("by_length", {"x": "all"}, {"y": "x"}, f"y = x * sqrt({length})")

    def reference(x):
        return reference_of(ckgen.problem("by_length", spec_of(x), dims=0), {"x": x}, x.dtype)["y"]

    graph = make_fx(reference, tracing_mode="symbolic")(torch.ones(4, 3))
    assert_close(graph(torch.ones(9, 3)), torch.full((9, 3), 3.0))


@every_call
@pytest.mark.sampled(4, start=2)
def test_per_sample_gradients(name):
    loss = loss_of(CALLS[name])
    samples = [inputs(seed=seed)[0] for seed in range(3)]
    w = inputs()[1]
    found = torch.vmap(torch.func.grad(loss, (0, 1)), (1, None))(torch.stack(samples, 1).detach(), w.detach())
    each = [torch.autograd.grad(loss(x, w), (x, w)) for x in samples]
    assert_close(found, tuple(map(torch.stack, zip(*each, strict=True))))


@pytest.mark.parametrize(("name", "launches"), [("rmsnorm", 1), ("formula", 1), ("batchnorm_train", 3)])
@torch.no_grad()
def test_vmap_launches_once_where_the_batch_can_be_kept(name, launches):
    batch, w = torch.stack([inputs(seed=seed)[0] for seed in range(3)]), inputs()[1]
    before = ckgen.launch_count()
    found = torch.vmap(loss_of(CALLS[name]), (0, None))(batch, w)
    assert ckgen.launch_count() == before + launches
    assert_close(found, torch.stack([loss_of(CALLS[name])(x, w) for x in batch]))
    assert_close(torch.vmap(loss_of(CALLS[name]), (None, 0))(batch[0], w.expand(2, 4)), found[:1].expand(2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_tracers_see_a_call_that_is_cached():
    x, other = inputs()[0].detach(), inputs(seed=1)[0].detach()
    function = lambda x: ckgen.softmax(x)  # noqa: E731
    for _ in range(3):
        function(x)
    assert_close(make_fx(function)(x)(other), other.softmax(-1))
    if HAS_TORCHSCRIPT:
        assert_close(torch.jit.trace(function, x)(other), other.softmax(-1))


@pytest.mark.parametrize("compiled", [False, True])
def test_outputs_and_running_statistics_are_written(compiled):
    def step(x, w, mean, blend):
        h = x * 2
        ckgen.batchnorm_train(h, w, running_mean=mean, momentum=0.5, out=h)
        return ckgen.softmax(h, beta=3.0, out=blend * w)

    x, w = inputs()
    mean, blend = torch.zeros(4, dtype=torch.float64), x.detach().cos()
    torch.compiler.reset()
    found = (torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step)(
        x, w, mean, blend
    )
    right = torch.nn.functional.batch_norm(x * 2, None, None, w, training=True).softmax(-1) + 3 * blend * w
    assert_close(mean, x.detach().mean((0, 2)))
    assert_close(*(value_and_gradients(lambda *_, y=y: y.sin().sum(), x, w) for y in (found, right)))


def test_a_graph_keeps_the_formula_that_it_was_made_with(forget_definitions):
    x = inputs()[0]
    first = ckgen.formula("twice_defined", {"x": "all"}, {"y": "x"}, "y = x * x")
    y = first(x)
    graph = make_fx(lambda x: first(x))(x.detach())
    ckgen.formula("twice_defined", {"x": "all"}, {"y": "x"}, "y = -x")(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)
    assert_close(graph(x), x * x)


def test_a_functors_own_derivative_is_used(forget_definitions):
    ckgen.functor("straight_through", "x", "rint(x)", derivative="1")
    x = inputs()[0]
    assert torch.autograd.grad(ckgen.elementwise("straight_through", x).sum(), x)[0].eq(1).all()


def test_codes_have_no_gradient_but_the_sum_beside_them_has():
    x, w = inputs()
    q, total, _ = ckgen.rmsnorm(x, w, residual=x, quantize="f8e4m3")
    assert not q.requires_grad
    assert torch.autograd.grad(total.sum(), x)[0].eq(2).all()


def test_inductor_and_autocast():
    x, w = (tensor.detach().float().requires_grad_() for tensor in inputs())

    @torch.autocast("cpu")
    def loss(x, w):
        y, total = ckgen.rmsnorm((x @ x).transpose(0, 2), w[:2], residual=x.transpose(0, 2).bfloat16())
        return (y * total).float().sum()

    torch.compiler.reset()
    found = value_and_gradients(torch.compile(loss, fullgraph=True), x, w)
    assert_close(found, value_and_gradients(loss, x, w), rtol=0.03, atol=0.03)


@pytest.mark.parametrize("name", ["layernorm", "rmsnorm", "batchnorm_train"])
def test_a_residuals_gradient_needs_no_separate_add(name):
    x, w = inputs()
    residual = x.detach().cos().requires_grad_()
    results = ckgen.call(name, x, w, residual=residual)
    results = results if isinstance(results, tuple) else (results,)
    seeds = [torch.ones_like(result) for result in results]
    with Recorder() as recorder:
        torch.autograd.grad(results, (x, residual, w), seeds)
    assert len(recorder.calls) == 1
    assert torch.ops.aten.add.Tensor not in recorder.others


def test_a_batchnorms_residual_is_added_before_its_epilogue():
    x, w = inputs()
    right = (torch.nn.functional.batch_norm(x, None, None, w, training=True) + x.cos()).relu()
    assert_close(ckgen.batchnorm_train(x, w, residual=x.cos(), epilogue="relu"), right)
    with pytest.raises(ckgen.CkgenError, match=r"residual must have shape \(2, 4, 4\)"):
        ckgen.batchnorm_train(x, residual=x[0])
