"""The fused operators that do not quantise, and their gradients, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import ckgen
from tests.library.forms import assert_close, draw, losses, masked_softmax, rotated, routed

F64 = torch.float64
BF16 = torch.bfloat16


def assert_as_pytorch(op, form, *args, inputs, **options):
    """Also each gradient. `inputs` are all the operator's by name, in order, and None where absent."""
    present = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    leaves = {
        n: t.double().clone().requires_grad_() if t.is_floating_point() else t for n, t in present.items()
    }
    right = form(**leaves)
    ours = getattr(ckgen, op)(*args, **present, **options)
    right, ours = (results if isinstance(results, tuple) else (results,) for results in (right, ours))
    for result, other in zip(ours, right, strict=True):
        assert_close(result, other.detach())
    if ours[0].dtype != F64:
        return
    seeds = [draw(*result.shape, dtype=F64, seed=7) for result in ours]
    torch.autograd.backward(right, seeds)
    gradients = ckgen.backward(op, seeds, *args, **present, **options)
    for name, gradient in zip(inputs, gradients, strict=True):
        if name in leaves and leaves[name].requires_grad and name not in ("cos", "sin"):
            assert_close(gradient, leaves[name].grad)
        else:
            assert gradient is None


@pytest.mark.parametrize("offset", [1.0, 0.0])
def test_gemmas_norm(offset):
    def form(x, gamma, residual):
        return F.rms_norm(x + residual, [96], gamma + offset, 1e-6), x + residual

    x, residual = draw(2, 5, 96, dtype=F64)
    inputs = {"x": x, "gamma": draw(96, dtype=F64, seed=1), "residual": residual}
    assert_as_pytorch("rmsnorm", form, inputs=inputs, gamma_offset=offset)


def test_the_offset_is_added_in_the_compute_type():
    x = torch.ones(1, 8, dtype=BF16)
    gamma = torch.full([8], 2.0**-10, dtype=BF16)
    assert_close(ckgen.rmsnorm(x, gamma, gamma_offset=1, out_dtype="f32"), gamma.double()[None] + 1)


@pytest.mark.parametrize("dtype", [BF16, F64])
def test_adaln_takes_slices_of_one_tensor(dtype):
    shift, scale = draw(3, 1, 6 * 64, dtype=dtype, seed=1).chunk(6, -1)[:2]
    inputs = {"x": draw(3, 10, 64, dtype=dtype), "gamma": scale, "beta": shift, "residual": None}

    def form(x, gamma, beta):
        return F.layer_norm(x, [64], eps=1e-6) * (1 + gamma) + beta

    assert_as_pytorch("layernorm", form, inputs=inputs, gamma_offset=1.0, eps=1e-6)


@pytest.mark.parametrize(("dtype", "width"), [(BF16, 768), (BF16, 13), (F64, 40)])
@pytest.mark.parametrize("layout", ["halves", "pairs", "apart"])
@pytest.mark.sampled(2, start=1)
def test_gated(layout, dtype, width):
    activation, in_pytorch = {
        "halves": ("silu", F.silu),
        "pairs": (("leaky_relu", {"alpha": 0.25}), lambda gate: F.leaky_relu(gate, 0.25)),
        "apart": ("fast_gelu", lambda gate: F.gelu(gate, approximate="tanh")),
    }[layout]

    def form(x, up=None):
        if up is None:
            x, up = (x[..., 0::2], x[..., 1::2]) if layout == "pairs" else x.chunk(2, -1)
        return in_pytorch(x) * up

    x = draw(2, 3, 2 * width, dtype=dtype)
    inputs = {"x": x[..., width:], "up": x[..., :width]} if layout == "apart" else {"x": x, "up": None}
    assert_as_pytorch("gated", form, inputs=inputs, activation=activation, interleaved=layout == "pairs")


@pytest.mark.parametrize("dtype", [BF16, F64])
@pytest.mark.parametrize(
    ("width", "turned", "interleaved", "placed", "normed"),
    [
        (128, 128, False, True, False),
        (64, 64, True, False, True),
        (128, 32, False, True, True),
        (96, 64, True, True, False),
        (13, 6, False, False, False),
    ],
)
@pytest.mark.sampled(2)
def test_rotary(width, turned, interleaved, placed, normed, dtype):
    angles = draw(9, turned // 2, dtype=torch.promote_types(dtype, torch.float32))
    inputs = {
        "x": draw(2, 5, 6, width, dtype=dtype)[:, :, :4],
        "cos": angles.cos(),
        "sin": angles.sin(),
        "positions": torch.tensor([[8, 0, 3, 3, 1], [2, 7, 6, 5, 4]]) if placed else None,
        "gamma": draw(width, dtype=dtype, seed=1) if normed else None,
    }
    form = lambda **tensors: rotated(**tensors, interleaved=interleaved)  # noqa: E731
    assert_as_pytorch("rotary", form, inputs=inputs, interleaved=interleaved)


def test_rotary_in_place_on_q_and_k_with_vllms_cache():
    qkv = draw(5, 12, 64, dtype=BF16)
    before = qkv.double()
    cos, sin = draw(40, 64).chunk(2, -1)
    positions = torch.tensor([39, 40, 0, -1, 2**40])
    ckgen.rotary(qkv[:, :10], cos, sin, positions, out=qkv[:, :10])
    right = rotated(before[::2][:2, :10], cos.double(), sin.double(), positions[::2][:2])
    assert_close(qkv[::2][:2, :10], right)
    assert qkv[[1, 3, 4], :10].isnan().all()
    assert torch.equal(qkv[:, 10:].double(), before[:, 10:])


@pytest.mark.parametrize("dtype", [BF16, F64])
@pytest.mark.parametrize(("kind", "causal"), [(None, False), (None, True), ("bool", True), ("real", False)])
@pytest.mark.sampled(2, start=1)
def test_softmax(kind, causal, dtype):
    mask = draw(2, 1, 7, 40, dtype=dtype, seed=1)
    inputs = {"x": draw(2, 3, 7, 40, dtype=dtype)}
    inputs |= {"mask": mask > -1 if kind == "bool" else mask} if kind else {}
    form = lambda **tensors: masked_softmax(**tensors, scale=0.125, causal=causal)  # noqa: E731
    assert_as_pytorch("softmax", form, inputs=inputs, scale=0.125, causal=causal)


def test_what_a_mask_hides_does_not_count_and_a_hidden_row_is_nan():
    x = torch.tensor([[torch.nan, torch.inf, 1, 1], [1, 2, 3, 4]])
    mask = torch.tensor([[False, False, True, True], [False] * 4])
    assert_close(ckgen.softmax(x, mask=mask), torch.tensor([[0, 0, 0.5, 0.5], [torch.nan] * 4]))
    assert_close(ckgen.softmax(draw(5, 3), causal=True), masked_softmax(draw(5, 3), causal=True))


def test_a_scaled_softmax_blends_and_takes_any_axes():
    x, out = draw(2, 6, 40)
    right = 2 * (x / 2).softmax(0) + 3 * out
    assert_close(ckgen.softmax(x, 0, scale=0.5, alpha=2, beta=3, out=out), right)


@pytest.mark.parametrize("dims", [1, (0, 2), None])
def test_logsumexp(dims):
    form = lambda x: x.logsumexp((0, 1, 2) if dims is None else dims, keepdim=True)  # noqa: E731
    inputs = {"x": 1000 + draw(3, 50, 8, dtype=F64)}
    assert_as_pytorch("reduce", form, "logsumexp", inputs=inputs, dims=dims, keepdims=True)


def test_logsumexp_of_rows_that_are_not_finite():
    x = torch.tensor([[-torch.inf] * 2, [torch.inf, 0], [torch.nan, torch.inf], [-torch.inf, 3]])
    assert_close(ckgen.reduce("logsumexp", x, 1), x.logsumexp(1))


LOSS_OPTIONS = [{}, {"label_smoothing": 0.1, "z_loss": 1e-2, "soft_cap": 3.0, "ignore_index": 2}]


@pytest.mark.parametrize(("dtype", "classes"), [(BF16, 50257), (F64, 33)])
@pytest.mark.parametrize("options", LOSS_OPTIONS)
@pytest.mark.sampled(2)
def test_cross_entropy(options, dtype, classes):
    logits = 3 * draw(2, 2, classes, dtype=dtype)
    target = torch.tensor([[0, classes - 1], [options.get("ignore_index", -100), 17]])
    form = lambda **tensors: losses(**tensors, **options)  # noqa: E731
    assert_as_pytorch("cross_entropy", form, inputs={"logits": logits, "target": target}, **options)

    leaf = logits.double().clone().requires_grad_()
    right = form(logits=leaf, target=target)
    right.sum().backward()
    loss, gradient = ckgen.cross_entropy(logits, target.int(), gradient=True, out=(None, logits), **options)
    assert gradient is logits
    assert_close(loss, right.detach())
    torch.testing.assert_close(gradient.double(), leaf.grad, rtol=8e-3 if dtype == BF16 else 1e-9, atol=1e-12)


def test_rows_that_are_ignored_or_out_of_range():
    logits = torch.zeros(5, 4)
    logits[0] = torch.nan
    logits[4, 1:] = -torch.inf
    target = torch.tensor([-100, 4, -1, 2**32, 0])
    loss, gradient = ckgen.cross_entropy(logits, target, gradient=True)
    assert_close(loss, torch.tensor([0, torch.nan, torch.nan, torch.nan, 0]))
    assert not gradient[[0, 4]].any() and gradient[1:4].isnan().all()
    assert not ckgen.backward("cross_entropy", torch.ones(5), logits, target)[0][0].any()


def test_a_loss_beside_large_logits_keeps_its_digits():
    logits = torch.tensor([[1e6, 1e6 - 1, 1e6 - 2], [3e38, 3e38, 0]])
    target = torch.tensor([0, 1])
    assert_close(ckgen.cross_entropy(logits, target), losses(logits.double(), target))


@pytest.mark.parametrize(
    ("tokens", "experts", "k", "stride", "out_stride"),
    [  # ck_tile's, and then more choices and more experts than a wave holds
        *[(175, 64, 8, 64, 8), (65, 8, 2, 8, 2), (31, 19, 15, 19, 15), (81, 37, 7, 37, 7), (1, 1, 1, 1, 1)],
        *[(199, 128, 13, 128, 13), (23, 1, 1, 1, 1), (127, 99, 19, 233, 31), (71, 11, 11, 30, 12)],
        *[(99, 2, 1, 11, 5), (333, 99, 13, 191, 17), (3, 256, 200, 256, 200), (2, 5000, 70, 5000, 70)],
    ],
)
@pytest.mark.parametrize("options", [{}, {"score": "sigmoid", "renormalize": True}])
def test_topk_softmax(tokens, experts, k, stride, out_stride, options):
    x = draw(tokens, stride, dtype=BF16)[:, :experts]  # which has ties
    bias = draw(experts, seed=1) / 8 if options else None
    out = torch.zeros(tokens, out_stride), torch.zeros(tokens, out_stride, dtype=torch.int32)
    weights, ids = ckgen.topk_softmax(x, k, bias=bias, out=[t[:, :k] for t in out], **options)
    right = routed(x.double(), k, bias=bias, **options)
    assert torch.equal(ids, right[1])
    assert_close(weights, right[0])
    assert not out[0][:, k:].any() and not out[1][:, k:].any()


@pytest.mark.parametrize("experts", [16, 3000])
@pytest.mark.parametrize("biased", [False, True])
def test_ids_are_distinct_whatever_a_row_holds(experts, biased):
    x = draw(5, experts)
    for row, value in enumerate([torch.nan, -torch.inf, torch.inf, 0]):
        x[row] = value
    weights, ids = ckgen.topk_softmax(x, 4, bias=torch.zeros(experts) if biased else None)
    assert ids[:4].tolist() == [[0, 1, 2, 3]] * 4
    assert_close(weights[3:], routed(x[3:], 4)[0])


@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
def test_the_gradient_of_routing(score, renormalize):
    options = {"score": score, "renormalize": renormalize}
    x, bias, seed = draw(6, 20, dtype=F64), draw(20, dtype=F64, seed=1), draw(6, 3, dtype=F64, seed=2)
    leaf = x.clone().requires_grad_()
    routed(leaf, 3, bias=bias, **options)[0].backward(seed)
    results = ckgen.topk_softmax(x, 3, bias=bias, **options)
    assert_close(ckgen.topk_softmax_backward(seed, x, *results, **options), leaf.grad)


@pytest.mark.parametrize(("batch", "turned"), [(2, 64), (1, 64), (2, 16), (2, 48)])
def test_rotary_takes_transformers_tables(batch, turned):
    def form(x, cos, sin):
        first, second = x[..., :turned].chunk(2, -1)
        head = x[..., :turned] * cos[:, :, None] + torch.cat([-second, first], -1) * sin[:, :, None]
        return torch.cat([head, x[..., turned:]], -1)

    x = draw(2, 3, 5, 64, dtype=F64).transpose(1, 2).requires_grad_()
    tables = [table.requires_grad_() for table in draw(2, batch, 5, turned, dtype=F64, seed=1).unbind()]
    ours, right = ckgen.rotary(x, *tables), form(x, *tables)
    assert_close(ours.detach(), right.detach())
    for gradients in zip(*(torch.autograd.grad(y, [x, *tables], right) for y in (ours, right)), strict=True):
        assert_close(*gradients)


@pytest.mark.parametrize("is_normed", [False, True])
def test_a_partial_rotation_has_a_gradient_and_runs_in_place(is_normed):
    x, table = draw(5, 3, 20, dtype=F64).requires_grad_(), draw(5, 3, dtype=F64)
    named = {"cos": table.cos(), "sin": table.sin(), "gamma": draw(20, dtype=F64) if is_normed else None}
    right = rotated(x, **named)
    assert_close(*(torch.autograd.grad(y, x, right)[0] for y in (ckgen.rotary(x, **named), right)))
    assert_close(ckgen.rotary(x.detach(), **named, out=x.detach()), right.detach())


def test_an_error_gives_a_cut_operands_whole_shape():
    x, table = draw(5, 3, 64), draw(5, 32)
    with pytest.raises(ckgen.CkgenError, match=r"gamma must have shape \(64,\).* \(5, 3, 64\).* \(7, 64\)"):
        ckgen.rotary(x, table, table, gamma=draw(7, 64))
