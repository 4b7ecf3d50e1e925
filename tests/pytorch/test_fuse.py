"""ckgen.torch.fuse, against the function that it was given."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import ckgen
from ckgen.torch import fuse
from ckgen.torch.fusing import translate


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


# x is [2, 6, 6], so that a wrong axis would have the right length, and w is [6].
FUNCTIONS = {
    "layer norm by hand": layer_norm_by_hand,
    "layer norm by moments": layer_norm_by_moments,
    "softmax by hand": softmax_by_hand,
    "in place": in_place,
    "grouped": grouped,
    "gate": gate,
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
ON_THE_KERNEL = ("layer norm by hand", "grouped", "gate", "layer_norm", "channels first", "for each row")


def inputs(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in ((2, 6, 6), (6,))]


def with_gradients(returned, tensors):
    results = [each for each in tree_leaves(returned) if each is not None]
    loss = sum((result + 1).cos().sum() for result in results)
    return returned, torch.autograd.grad(loss, tensors, materialize_grads=True)


def body_of(function):
    return translate(function, inputs(), {}).formula.definition.body


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_gradients_and_layouts_are_pytorchs(name, full):
    function, tensors = FUNCTIONS[name], inputs()
    if full or name in ON_THE_KERNEL:
        before = ckgen.launch_count()
        found = fuse(function)(*tensors)
        assert ckgen.launch_count() == before + 1
    else:
        translation = translate(function, tensors, {})
        found = translation(tensors, translation.by_reference)
    right = function(*tensors)
    assert_close(with_gradients(found, tensors), with_gradients(right, tensors), check_dtype=False)
    for ours, theirs in zip(tree_leaves(found), tree_leaves(right), strict=True):
        assert ours is None or ours.is_contiguous() == torch.empty_like(theirs).is_contiguous()


@pytest.mark.parametrize("function", [layer_norm_by_hand, layer_norm_by_moments])
@torch.no_grad()
def test_a_variance_is_taken_in_the_stable_form(function):
    x, w = inputs(torch.float32)
    x = x + 1e4
    assert_close(fuse(function)(x, w), layer_norm_by_hand(x.double(), w.double()).float())
    assert "mean(" not in body_of(function)


@pytest.mark.parametrize("function", [softmax_by_hand, lambda x, w: x.exp() / x.exp().sum(-1, True) * w])
@torch.no_grad()
def test_a_softmax_is_taken_in_the_stable_form(function):
    x, w = inputs(torch.float32)
    assert_close(fuse(function)(x * 500, w), (x * 500).softmax(-1) * w)
    assert "exp(" not in body_of(function)


@torch.no_grad()
def test_casts_round_where_they_stand():
    def function(x, w):
        scale = x.float().abs().amax(-1, keepdim=True) / 128
        return (x / scale).to(torch.float8_e4m3fn), (x * 9).to(torch.int8), x.half().float() - x, x > w

    tensors = inputs(torch.float32)
    assert_close(fuse(function)(*tensors), function(*tensors), rtol=0, atol=0)


def test_a_row_of_zeros_has_a_norm_with_a_gradient():
    x = torch.zeros(2, 4, requires_grad=True)
    assert_close(*(with_gradients(f(x), [x]) for f in (fuse(F.normalize), F.normalize)))


def changed_view(x, w):
    y = x * w
    view = y.view(-1)
    y.add_(1)
    return view * 2


class Flipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, dy: -dy)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x, w: x @ w, "matmul"),
        (lambda x, w: F.linear(x, x[0]), "linear"),
        (lambda x, w: x.cumsum(-1), "cumsum"),
        (lambda x, w: x.sort().values, "sort"),
        (lambda x, w: torch.cat([x, x]), "cat"),
        (lambda x, w: F.dropout(x), "dropout"),
        (lambda x, w: x.lgamma(), "lgamma"),
        (lambda x, w: x.round(decimals=1), "round.*decimals"),
        (lambda x, w: x.div(w, rounding_mode="floor").view(torch.int64), "view|div"),
        (lambda x, w: (x > 0) + (x < 1), "add.*bool"),
        (lambda x, w: x if x.sum() > 0 else -x, "__bool__"),
        (lambda x, w: x * x.sum().item(), "item"),
        (lambda x, w: torch.tensor(w.tolist()), "tolist"),
        (lambda x, w: x.detach().mul_(2), "mul_.*did not make"),
        (changed_view, "mul.*through a view"),
        (lambda x, w: (x * w)[..., :2], "slice.*only an input"),
        (lambda x, w: x + x.transpose(1, 2), "one axis of a tensor as two"),
        (lambda x, w: x - x.mean(-1)[:, None], "one axis of a tensor as two"),
        (lambda x, w: x.sum(1, True) + x.amax(2, True), "amax.*same axes"),
        (lambda x, w: (x * w).view(8, 9), "view.*mixes"),
        (lambda x, w: (x * w, w * 2), r"shape \[6\]"),
        (lambda x, w: Flipped.apply(x), "autograd.Function"),
        (lambda x, w: 3, "no tensor"),
        (lambda x, w: (x * w, SimpleNamespace(y=-x)), "SimpleNamespace"),
        (lambda x, w, log=[]: log.append(1) or x * w, "assignment"),  # noqa: B006
    ],
)
def test_a_refusal_names_the_operation(function, named):
    tensors = inputs()
    fused = fuse(function)
    for _ in range(2):
        with pytest.raises(ckgen.CkgenError, match=f"cannot translate.*({named})"):
            fused(*tensors)
    assert_close(tensors, inputs())


def test_it_follows_shapes_arguments_and_what_the_function_reads():
    scale, weight = 3.0, torch.ones(6, requires_grad=True)

    def function(x, *, shift):
        return x * weight * scale + shift

    fused, x = fuse(function), inputs(torch.float32)[0]
    for scale, shift, rows in (3.0, 0.3, 2), (4.0, 0.3, 2), (4.0, 0.7, 1), (4.0, 0.7, 0):  # noqa: B007
        weight = torch.randn(6, requires_grad=True)
        assert_close(*(with_gradients(f(x[:rows], shift=shift), [x, weight]) for f in (fused, function)))


def test_a_module_is_fused_with_its_weights():
    module = nn.Sequential(nn.RMSNorm(6), nn.SiLU()).double()
    x, fused = inputs()[0], fuse(module)
    for _ in range(2):
        module[0].weight = nn.Parameter(torch.randn(6).double())
        assert_close(*(with_gradients(f(x), [x, module[0].weight]) for f in (fused, module)))


def test_under_transforms_modes_and_the_compiler():
    x, w = inputs()
    right = layer_norm_by_hand(x, w)
    with torch.inference_mode():
        assert_close(fuse(layer_norm_by_hand)(x.clone(), w), right)

    def per_sample(function):
        return torch.vmap(torch.func.grad(lambda w, x: function(x, w).sin().sum()), (None, 0))(w, x)

    assert_close(per_sample(fuse(layer_norm_by_hand)), per_sample(layer_norm_by_hand))
    assert torch.autograd.gradgradcheck(fuse(layer_norm_by_hand), (x, w), fast_mode=True)
    assert_close(torch.compile(fuse(layer_norm_by_hand), fullgraph=True, backend="aot_eager")(x, w), right)


@pytest.mark.parametrize(
    "function",
    [
        F.logsigmoid,
        lambda x: F.binary_cross_entropy_with_logits(x, torch.full_like(x, 0.25), reduction="none"),
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-3),
        lambda x: x * sum(torch.std_mean(x, -1, keepdim=True)),
    ],
)
def test_the_gradient_at_a_row_of_zeros(function):
    x = torch.tensor([[0.0, 0, 0, 0], [-200, -1, 0.5, 200]], requires_grad=True)
    seed = torch.arange(1.0, 9).reshape(2, 4)
    ours, theirs = (torch.autograd.grad(f(x), x, seed) for f in (fuse(function), function))
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("function", "name"),
    [(F.dropout, "dropout"), (lambda x: F.batch_norm(x, None, None, training=True), "batch_norm")],
)
def test_a_refusal_names_what_the_user_wrote(function, name):
    with pytest.raises(ckgen.CkgenError, match=f"cannot translate {name}: "):
        ckgen.torch.fuse(lambda x: function(x))(torch.ones(4, 8))
