"""ckgen.torch.fuse, against the function that it was given."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import ckgen
from ckgen.calls.registries import using
from ckgen.catalog.workloads import read_workloads
from ckgen.checks.matrix import verify
from ckgen.extend import build
from ckgen.operators.formulas import read_again
from ckgen.selection.coverage import instances_for
from ckgen.selection.source import Source
from ckgen.torch import fuse
from ckgen.torch.fusing import emitting


def layer_norm_by_hand(x, w):
    mean = x.mean(-1, keepdim=True)
    variance = (x - mean).pow(2).mean(-1, keepdim=True)
    return (x - mean) / torch.sqrt(variance + 1e-5) * w


def layer_norm_by_moments(x, w):
    mean = x.sum(-1, keepdim=True) / x.shape[-1]
    variance = (x * x).mean(-1, keepdim=True) - mean**2
    return (x - mean) * (variance + 1e-5).rsqrt() * w


def softmax_by_hand(x, w):
    e = (x - x.max(-1, keepdim=True).values).exp()
    return e / e.sum(-1, keepdim=True) * w


def in_place(x, w):
    y = x * w
    y += 1
    return y.unsqueeze_(0).sigmoid_()


def grouped(x, w):
    groups = x.view(*x.shape[:-1], 2, -1)
    return (groups * groups.square().mean(-1, keepdim=True).rsqrt()).flatten(-2) * w


def gate(x, w):
    a, b = x.chunk(2, -1)
    return F.silu(a) * b * w[::2]


def rotary(x, w):
    first, second = x.chunk(2, -1)
    return x * w.cos() + torch.cat((-second, first), -1) * w.sin()


def interleaved_rotary(x, w):
    return x * w.cos() + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * w.sin()


def partial_rotary(x, w):
    return torch.cat((rotary(x[..., :4], w[:4]), x[..., 4:]), -1) * 2


def written_through_a_view(x, w):
    y = x * w
    y[..., :2] += 1
    y.view(-1).mul_(2)
    return y


def straight_through(x, w):
    y = x * w
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    return y * x


class Flipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return -dy


# x is [2, 6, 6], so that a wrong axis would have the right length, and w is [6].
FUNCTIONS = {
    "layer norm by hand": layer_norm_by_hand,
    "layer norm by moments": layer_norm_by_moments,
    "softmax by hand": softmax_by_hand,
    "in place": in_place,
    "grouped": grouped,
    "gate": gate,
    "rotary": rotary,
    "interleaved rotary": interleaved_rotary,
    "normed rotary": lambda x, w: rotary(F.rms_norm(x, (6,)), w),
    "straight through": straight_through,
    "a constant beside it": lambda x, w: (x * w, torch.full_like(x, 3.0)),
    "own gradient": lambda x, w: Flipped.apply(x * w).sin(),
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, w, w.sin(), training=True).relu(),
    "mean of rows": lambda x, w: (x * w).logsumexp(-1).mean(),
    "softmax with amax": lambda x, w: (e := (x * w - (x * w).amax(-1, True)).exp()) / e.sum(-1, True),
    "layer_norm": lambda x, w: F.layer_norm(x.transpose(1, 2), (6,), w + 1),
    "rms_norm": lambda x, w: F.rms_norm(x, (6, 6)) * w,
    "group_norm": lambda x, w: F.group_norm(x, 2, w, w.sin()),
    "normalize": lambda x, w: F.normalize(x * w, dim=1) + F.normalize(x, p=1, dim=1),
    "channels first": lambda x, w: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True) * w[:, None],
    "var_mean": lambda x, w: torch.var_mean(x * w, (0, 2), correction=0),
    "softmaxes": lambda x, w: (x.softmax(1) * w, x.log_softmax(1), x.logsumexp(1)),
    "masked": lambda x, w: x.masked_fill((w > 0.5) & ~(x < 0), -torch.inf).softmax(-1),
    "extremes": lambda x, w: {"min": (x * w).min(-1), "peak": x.abs().amax(-1, keepdim=True), "none": None},
    "everything": lambda x, w: (x * w).sum() + x.prod(),
    "apart": lambda x, w: x.sum(-1) * w.expand(2, 6, 6).sin().sum(-1),
    "outer": lambda x, w: x[0, 0, :, None] * w[None, :],
    "for each row": lambda x, w: (x.sum(-1) * w, x.mean(-1, keepdim=True).expand_as(x)),
    "no gradient": lambda x, w: x / x.detach().abs().amax(-1, keepdim=True) * w,
    "one value a row": lambda x, w: (x * w).unsqueeze(-1).softmax(-1) * x[..., None],
    "numbers": lambda x, w: (
        torch.where(x > 0, 2.5**x, 1 - x / 3) * torch.tensor(0.25) + torch.ones_like(x) * w[0]
    ),
    "gelus": lambda x, w: F.gelu(x * w) + F.gelu(x, approximate="tanh"),
    "activations": lambda x, w: F.softplus(x * w, 2) + F.mish(x) + F.elu(x) + F.selu(x) + x.relu() ** 2,
    "decomposed": lambda x, w: (
        F.leaky_relu(x, 0.2) + F.hardswish(x) + x.lerp(w, 0.3) + x.addcmul(x, w, value=2)
    ),
    "bounds": lambda x, w: x.clamp(-0.5, 0.7) + x.clamp(min=w) + F.relu6(x * 9) + x.maximum(w),
    "steps": lambda x, w: (x * 3).round() * w + (x * 3).int() + x.sign() + x.abs().log2() + (x > 0) * w,
}
# These need more than one kernel, or a copy by PyTorch.
IN_PIECES = {
    "partial rotary": partial_rotary,
    "written through a view": written_through_a_view,
    "two kinds of row": lambda x, w: x.sum(1, True) + (x * w).amax(2, True),
    "an axis as two": lambda x, w: (x * w).sin() + (x * w).transpose(1, 2),
    "part of a norm": lambda x, w: F.layer_norm(x, (6,), w)[..., :2].exp(),
    "mixed axes": lambda x, w: (x * w).view(8, 9).softmax(-1),
    "two shapes": lambda x, w: (x * w, w * 2),
    "an empty part": lambda x, w: torch.cat([x[..., :0].sin(), x * w], -1),
    "pooling": lambda x, w: F.avg_pool1d(F.max_pool2d((x * w).relu()[None], 3, 2, 1)[0].sin(), 2),
    "a gather": lambda x, w: F.layer_norm(F.embedding(x[0].argmax(-1), x[1]), (6,), w),
    "a call of ckgen": lambda x, w: ckgen.rmsnorm(x.cos(), w).sin(),
    "views alone": lambda x, w: (x.transpose(1, 2), w),
    "a tensor of tensors": lambda x, w: x[..., :2] * torch.tensor([w[0], w[1]], device=w.device),
}


def inputs(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in ((2, 6, 6), (6,))]


def with_gradients(returned, tensors):
    results = [each for each in tree_leaves(returned) if each is not None]
    loss = sum((result + 1).cos().sum() for result in results)
    return returned, torch.autograd.grad(loss, tensors, materialize_grads=True)


@pytest.fixture
def calls(monkeypatch):
    """The translator's calls, as they are made."""
    found, launch = [], emitting._Emitter.launch
    monkeypatch.setattr(emitting._Emitter, "launch", lambda *given: found.append(given[1]) or launch(*given))
    return found


@pytest.mark.parametrize("name", FUNCTIONS | IN_PIECES)
@pytest.mark.sampled(4, start=2)
def test_values_gradients_and_layouts_are_pytorchs(name):
    function, tensors = (FUNCTIONS | IN_PIECES)[name], inputs()
    before = ckgen.launch_count()
    found = fuse(function)(*tensors)
    launches = {"mean of rows": (1, 2), "layer_norm": (2,)}  # The second transposes after its reduction.
    assert name in IN_PIECES or ckgen.launch_count() - before in launches.get(name, (1,))
    right = function(*tensors)
    assert_close(with_gradients(found, tensors), with_gradients(right, tensors))
    for ours, theirs in zip(tree_leaves(found), tree_leaves(right), strict=True):
        assert ours is None or ours.is_contiguous() == theirs.is_contiguous()


@pytest.mark.parametrize(
    "name",
    [
        "layer norm by hand",
        "softmax by hand",
        "softmax with amax",
        "group_norm",
        "batch_norm",
        "normed rotary",
    ],
)
def test_a_norm_takes_one_pass_each_way(name, calls):
    fuse(FUNCTIONS[name])(*inputs())
    stages = [read_again(call.formula).program.stages for call in calls]
    assert stages == [1, 1]


def test_the_gradient_of_a_maximum_reads_its_saved_place(calls):
    fuse(lambda x, w: x.max(-1).values)(*inputs())
    assert [read_again(call.formula).program.stages for call in calls] == [1, 0]


@pytest.mark.parametrize("function", [layer_norm_by_hand, layer_norm_by_moments])
@torch.no_grad()
def test_a_variance_is_taken_in_the_stable_form(function):
    x, w = inputs(torch.float32)
    x = x + 1e4
    assert_close(fuse(function)(x, w), layer_norm_by_hand(x.double(), w.double()).float())


BYTE_TYPES = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
EXACT = {
    "truncated quotient": (lambda x: torch.div(x, 3, rounding_mode="trunc"), [5, 7, -7, 11], torch.int32),
    "long integers": (lambda x: x.long() + 1, [123456789], torch.int32),
    "a product that overflows": (lambda x: (x * x, x.long() ** 3 < 0), [123456789, -70000], torch.int32),
    "to bytes": (lambda x: (x.to(torch.uint8), x.float().to(torch.uint8)), [300, -1], torch.int64),
    "a mask's value": (lambda x: x == -10000.0, [-10000.0, 0], torch.bfloat16),
    "a rounded product": (lambda x: (x * 3).floor(), [0.333, 85.25], torch.bfloat16),
    "powers of two": (lambda x: x.log2().ceil(), [2.0**n for n in range(-60, 60)], torch.float32),
    "half and back": (lambda x: x.half().float() - x, [0.1, 1e5], torch.float32),
    "counts": (lambda x: (x > 0).sum() * 16777217 + (x > 1), [1, 2, 3], torch.float32),
    "an overflowing softmax": (lambda x: x.exp() / x.exp().sum(), [500, 1], torch.float32),
    **{
        str(kind): (
            lambda x, kind=kind: x.to(kind).float(),
            [1.3, 247, 248, 464, 465, 61440, 1e9],
            torch.float32,
        )
        for kind in BYTE_TYPES
    },
}


@pytest.mark.parametrize("name", EXACT)
def test_integers_and_casts_are_exact(name):
    function, values, dtype = EXACT[name]
    x = torch.tensor(values, dtype=dtype)
    assert_close(fuse(function)(x), function(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        F.logsigmoid,
        F.normalize,
        F.relu6,
        lambda x: x.amax(-1, True) * x,
        lambda x: (x * 0.3 + 0.1).amax(-1, True) * x,
        lambda x: torch.maximum(x, torch.zeros_like(x)),
        lambda x: F.binary_cross_entropy_with_logits(x, torch.full_like(x, 0.25), reduction="none"),
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-3),
    ],
)
def test_the_gradient_at_zeros_bounds_and_ties(function):
    x = torch.tensor([[0.0, 0, 0, 0], [-200, 6, 0.5, 6]], requires_grad=True)
    seed = torch.arange(1.0, 9).reshape(2, 4)
    assert_close(*(torch.autograd.grad(f(x), x, seed) for f in (fuse(function), function)))


def test_a_result_with_no_gradient_gives_none():
    def function(x, w):
        return x.sqrt(), w.exp(), x.detach() * 2

    x, w = torch.zeros(3, requires_grad=True), torch.ones(3, requires_grad=True)
    root, power, constant = fuse(function)(x, w)
    power.sum().backward()
    assert x.grad is None and root.requires_grad and not constant.requires_grad
    assert_close(w.grad, w.exp())


@pytest.mark.parametrize(
    "function", [lambda x, w: (x.detach(), w.detach()[1:]), lambda x, w: (y := x * w, y.detach(), x.detach())]
)
def test_a_detached_result_has_no_gradient(function):
    found, right = fuse(function)(*inputs()), function(*inputs())
    assert_close(found, right)
    assert [each.requires_grad for each in found] == [each.requires_grad for each in right]


@torch.no_grad()
def test_a_function_that_turns_gradients_on_is_refused():
    with pytest.raises(ckgen.CkgenError, match="turns gradients on"):
        fuse(torch.enable_grad()(lambda x, w: x * w))(*inputs())
    assert not torch.is_grad_enabled()


def test_results_may_be_written_and_so_may_what_no_gradient_reads():
    def step(function):
        x, w = inputs()
        residual = x * 3
        y, same = function(x, w, residual)
        residual += y.relu_()
        return same, with_gradients(residual, [x, w])

    def function(x, w, residual):
        return F.group_norm(x, 2, w) + residual, F.group_norm(x, 2, w) + residual

    assert_close(step(fuse(function)), step(function))


@torch.no_grad()
def adam(p, g, m, v, step, rate):
    m.lerp_(g, 0.1)
    v.mul_(0.99).addcmul_(g, g, value=0.01)
    p.data.addcdiv_(m, (v / (1 - 0.99**step)).sqrt().add_(1e-8), value=-rate / (1 - 0.9**step))


def test_an_optimisers_step_is_one_launch_in_place(calls):
    ours, theirs = ([nn.Parameter(torch.ones(5, 7)), *torch.zeros(2, 5, 7)] for _ in range(2))
    fused = fuse(adam)
    for step in range(1, 8):
        g, before = torch.randn(5, 7), ckgen.launch_count()
        for function, (p, m, v) in (fused, ours), (adam, theirs):
            function(p, g, m, v, step, 0.1 / step)
        assert ckgen.launch_count() == before + 1
    assert_close(ours, theirs)
    assert len(calls) <= 2
    with pytest.raises(ckgen.CkgenError, match="overlaps"):
        fused(p, g, m, m[:], 8, 0.1)


def test_an_argument_that_is_written_keeps_its_history():
    def step(function):
        x, w = inputs()
        h = x * 2
        assert function(h, w) is h
        return with_gradients(h, [x, w])

    assert_close(step(fuse(lambda h, w: h.mul_(w).sin_())), step(lambda h, w: h.mul_(w).sin_()))


def turned_and_joined(x, w):
    """PyTorch runs this `cat`, whose result lies as its inputs do."""
    images = (x * w).unflatten(2, (4, 4)).permute(0, 3, 1, 2).contiguous()
    return torch.cat([images, images[:1]])


@pytest.mark.parametrize(
    ("turned", "launches"),
    [
        (lambda x, w: (x + w).permute(2, 0, 1).contiguous(), 1),
        (lambda x, w: (x * w).unflatten(2, (2, 8)).permute(0, 2, 1, 3).reshape(len(x), 2, 32), 1),
        (lambda x, w: (x * w).softmax(-1).transpose(0, 1).contiguous(), 1),
        (lambda x, w: (x * w).softmax(-1).transpose(1, 2).contiguous(), 2),
        (turned_and_joined, 2),
    ],
)
def test_a_formula_writes_a_changed_layout_where_it_can(turned, launches):
    fused, w = fuse(turned), torch.randn(16, requires_grad=True)
    for count in 3, 5, 6:
        x = torch.randn(count, 4, 16, requires_grad=True)
        before = ckgen.launch_count()
        y = fused(x, w)
        assert ckgen.launch_count() == before + launches and y.is_contiguous()
        assert_close(with_gradients(y.add_(1), [x, w]), with_gradients(turned(x, w).add_(1), [x, w]))
    batch = torch.randn(2, 16)
    assert_close(torch.vmap(fused, (None, 0))(x, batch), torch.vmap(turned, (None, 0))(x, batch))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_block_of_norms_trains_and_keeps_its_layout(layout):
    ours, theirs = (nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.GroupNorm(2, 4)) for _ in range(2))
    fused = fuse(ours)
    for training in True, True, False:
        x = torch.randn(3, 4, 5, 2).contiguous(memory_format=layout).requires_grad_()
        ours.train(training), theirs.train(training)
        found = with_gradients(fused(x), [x, *ours.parameters()])
        assert_close(found, with_gradients(theirs(x), [x, *theirs.parameters()]), rtol=1e-4, atol=1e-4)
        assert_close(ours.state_dict(), theirs.state_dict())
        assert found[0].is_contiguous(memory_format=layout)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x, w: x @ w, "matmul"),
        (lambda x, w: F.linear(x, x[0]), "linear"),
        (lambda x, w: x.cumsum(-1), "cumsum"),
        (lambda x, w: x.sort().values, "sort"),
        (lambda x, w: F.dropout(x), "dropout"),
        (lambda x, w: x.lgamma(), "lgamma"),
        (lambda x, w: x.round(decimals=1), "round.*decimals"),
        (lambda x, w: x.detach().mul_(2)[0], ".*view of an argument that it writes"),
        (lambda x, w: x if x.sum() > 0 else -x, "the function"),
        (lambda x, w: x * x.sum().item(), "item|the function"),
        (lambda x, w: torch.tensor(w.tolist()), "the function"),
    ],
)
def test_a_refusal_names_the_operation_and_its_line(function, named):
    tensors = inputs()
    fused = fuse(function)
    for _ in range(2):
        with pytest.raises(ckgen.CkgenError, match=f"cannot translate ({named})") as error:
            fused(*tensors)
        assert f"test_fuse.py, line {function.__code__.co_firstlineno}" in str(error.value)
    assert_close(tensors, inputs())


@dataclass
class Settings:
    scale: float


SHIFTS = [1.0]


def test_it_follows_all_that_the_function_reads(monkeypatch):
    weight, log = torch.ones(6, requires_grad=True), []

    def function(x, settings, module):
        log.append(1)
        x = x * 2 if x.requires_grad and torch.is_grad_enabled() else x
        return Settings(module(x * weight * settings.scale + sum(s for s in SHIFTS)))

    fused, x, settings, module = fuse(function), inputs(torch.float32)[0], Settings(3.0), nn.SiLU()

    def check(x):
        assert_close(*(with_gradients(f(x, settings, module).scale, [weight]) for f in (fused, function)))

    check(x)
    settings.scale = 4.0
    check(x)
    monkeypatch.setitem(globals(), "SHIFTS", [2.5, 3.0])
    check(x)
    weight = torch.randn(6, requires_grad=True)
    check(x.detach())
    module.register_forward_hook(lambda module, given, y: -y)
    check(x.detach())
    check(x[:0])
    module = nn.Tanh()
    check(x)
    with nn.modules.module.register_module_forward_hook(lambda module, given, y: y * 3):
        check(x)
    assert len(log) == 16


@pytest.mark.parametrize("name", [__name__, "no_such_module"])
def test_a_script_that_is_not_the_module_of_its_name(name):
    scope = {"__name__": name, "SHIFTS": [5.0], "x": torch.ones(3)}
    exec("def function(): return x * SHIFTS[0]", scope)
    fused = fuse(scope["function"])
    for scope["SHIFTS"] in [5.0], [7.0]:
        before = ckgen.launch_count()
        assert_close(fused(), scope["function"]())
        assert ckgen.launch_count() == before + 1


def test_a_new_length_compiles_nothing_and_no_number_of_graphs_is_too_many(calls, monkeypatch):
    monkeypatch.setattr("ckgen.torch.fusing.guarding.MOST_GRAPHS", 12)
    fused = fuse(lambda x, w, name: layer_norm_by_hand(x, w) / x.shape[1] * len(name))
    w = inputs(torch.float32)[1]
    for batch, tokens in [(3, 5), *((n, n + 2) for n in range(4, 30))]:
        x = torch.randn(batch, tokens, 6, requires_grad=True)
        assert_close(*(with_gradients(f(x, w, "abc"), [x, w]) for f in (fused, fused.__wrapped__)))
    assert len(calls) == 4 and len({call.formula for call in calls}) == 2
    for length in range(3, 17):
        before = ckgen.launch_count()
        assert_close(fused(x, w, "a" * length), fused.__wrapped__(x, w, "a" * length))
        assert ckgen.launch_count() == before + 1


def test_under_transforms_modes_and_the_compiler():
    x, w = inputs()
    fused, right = fuse(layer_norm_by_hand), layer_norm_by_hand(x, w)
    with torch.inference_mode():
        assert_close(fused(x.clone(), w), right)

    def per_sample(function):
        return torch.vmap(torch.func.grad(lambda w, x: function(x, w).sin().sum()), (None, 0))(w, x)

    def batched(function):
        return with_gradients(torch.vmap(function, (0, None))(x, w), [x, w])

    def jacobian(function):
        return torch.autograd.functional.jacobian(function, (x, w), vectorize=True)

    def checkpointed(function):
        return with_gradients(checkpoint(function, x, w, use_reentrant=False), [x, w])

    def under_autocast(function):
        with torch.autocast("cpu"):
            return function(x.bfloat16(), w.float()).dtype

    for way in per_sample, batched, jacobian, checkpointed, under_autocast:
        before = ckgen.launch_count()
        found, expected = way(fuse(layer_norm_by_hand)), way(layer_norm_by_hand)
        assert found == expected if way is under_autocast else assert_close(found, expected) is None
        assert ckgen.launch_count() > before
    assert torch.autograd.gradgradcheck(fused, (x, w), fast_mode=True)
    assert_close(torch.compile(fused, fullgraph=True, backend="aot_eager")(x, w), right)
    with torch.compiler.set_stance("force_eager"):
        assert_close(fuse(layer_norm_by_hand)(x, w), right)


def test_it_is_recorded_built_and_verified_like_any_formula(tmp_path, monkeypatch, forget_definitions, full):
    def step():
        tensors = inputs(torch.float32)
        return with_gradients(fuse(FUNCTIONS["normed rotary"])(*tensors), tensors)

    with monkeypatch.context() as recording:
        recording.setenv("CKGEN_RECORD", str(tmp_path / "met.yaml"))
        ckgen.use(None)
        right = step()
    registry = ckgen.Registry.from_yaml(target="cpu-wave64")
    build(instances_for(registry, read_workloads(tmp_path / "met.yaml")), "cpu-wave64", tmp_path / "build")
    source = Source(build=tmp_path / "build")
    checked = source.open().instances()[: None if full else 1]
    assert [each.reason for each in verify(source, checked, jobs=1) if each.reason] == []
    with using(ckgen.Registry.load(tmp_path / "build")):
        assert_close(step(), right)
