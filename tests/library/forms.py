"""Each fused operator as PyTorch's own functions give it, and the ways to compare with that."""

import torch

# The rows x columns, with the stride of a row, on which Composable Kernel's ck_tile tests its norms.
CK_TILE_SHAPES = [
    *[
        (99, 13, 13),
        (17, 16, 16),
        (1, 100, 100),
        (4, 128, 128),
        (80, 127, 127),
        (22, 255, 256),
        (7, 599, 599),
    ],
    *[(19, 512, 512), (33, 313, 1000), (11, 510, 510), (171, 676, 818), (91, 636, 636), (12, 768, 800)],
    *[(100, 766, 812), (31, 1024, 1024), (64, 1000, 1004), (8, 1501, 1501), (3, 1826, 1826), (5, 2040, 2040)],
    *[(7, 2734, 2734), (1, 3182, 3182), (9, 4096, 4096), (3, 8192, 8192), (1, 10547, 10547)],
]
CODES = {
    "f8e4m3": torch.float8_e4m3fn,
    "f8e4m3fnuz": torch.float8_e4m3fnuz,
    "f8e5m2": torch.float8_e5m2,
    "f8e5m2fnuz": torch.float8_e5m2fnuz,
    "i8": torch.int8,
}
TOLERANCES = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 1e-5, torch.float64: 1e-11}


def draw(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(dtype)


def assert_close(ours, right):
    tolerance = TOLERANCES[ours.dtype]
    torch.testing.assert_close(ours.double(), right.double(), rtol=tolerance, atol=tolerance, equal_nan=True)


def quantized(value, dtype="f8e4m3", group=None, limit=None, power_of_two=False):
    """The codes and the scales of float64 values."""
    limit = limit or (127 if dtype == "i8" else torch.finfo(CODES[dtype]).max)
    groups = value.split(group or value.shape[-1], -1)
    scales = [(part.abs().amax(-1, keepdim=True) / limit).clamp(min=torch.finfo().tiny) for part in groups]
    scales = [scale.log2().ceil().exp2() if power_of_two else scale for scale in scales]
    exact = torch.cat([part / scale for part, scale in zip(groups, scales, strict=True)], -1)
    return codes(exact.clamp(-limit, limit), dtype), torch.cat(scales, -1) if group else scales[0][..., 0]


def codes(value, dtype):
    return (value.round() if dtype == "i8" else value).to(CODES[dtype])


def _rank(q):
    """Neighbouring codes have neighbouring ranks."""
    if q.dtype == torch.int8:
        return q.int()
    bits = q.view(torch.uint8).int()
    return torch.where(bits >= 128, 128 - bits, bits)


def assert_codes(ours, right):
    """Within one code, and equal for 99%."""
    assert (ours.dtype, ours.shape) == (right.dtype, right.shape)
    distance = (_rank(ours) - _rank(right)).abs()
    assert distance.max() <= 1
    assert distance.sum() <= ours.numel() / 100


def assert_quantized(ours, value, *args, **options):
    q, scale = quantized(value, *args, **options)
    assert_codes(ours[0], q)
    torch.testing.assert_close(ours[-1].double(), scale, rtol=1e-5, atol=0)


def rotated(x, cos, sin, positions=None, interleaved=False, gamma=None, eps=1e-6):
    """As a product of complex numbers."""
    x = x if gamma is None else torch.nn.functional.rms_norm(x, x.shape[-1:], gamma, eps)
    half = cos.shape[-1]
    turn = torch.complex(cos, sin)[torch.arange(x.shape[-3]) if positions is None else positions]
    axis = -1 if interleaved else -2
    parts = x[..., : 2 * half].unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(axis)
    turned = torch.complex(*parts) * turn[..., None, :]
    return torch.cat([torch.stack([turned.real, turned.imag], axis).flatten(-2), x[..., 2 * half :]], -1)


def masked_softmax(x, scale=1.0, mask=None, causal=False):
    z = scale * x
    if mask is not None:
        z = z.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else z + mask
    if causal:
        rows, columns = x.shape[-2:]
        z = z.masked_fill(~torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows), -torch.inf)
    return z.softmax(-1)


def losses(logits, target, ignore_index=-100, label_smoothing=0.0, z_loss=0.0, soft_cap=None):
    z = soft_cap * torch.tanh(logits / soft_cap) if soft_cap else logits
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": "none"}
    loss = torch.nn.functional.cross_entropy(z.flatten(0, -2), target.flatten().long(), **options)
    return loss.view(target.shape) + z_loss * z.logsumexp(-1).square() * (target != ignore_index)


def routed(x, k, score="softmax", bias=None, renormalize=False):
    scores = x.softmax(-1) if score == "softmax" else x.sigmoid()
    ids = (scores if bias is None else scores + bias).argsort(dim=-1, descending=True, stable=True)[..., :k]
    weights = scores.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()
