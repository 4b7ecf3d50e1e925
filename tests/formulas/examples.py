"""Formulas that between them use the whole language, each with its form in PyTorch and its inputs' dtypes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

import ckgen
from ckgen.catalog.workload_rows import problem_of


class Example(NamedTuple):
    inputs: dict
    outputs: dict
    body: str
    in_pytorch: object  # over the last axis; a "kept" input has that axis at length 1
    params: dict = {}  # noqa: RUF012
    dtypes: dict = {}  # noqa: RUF012


def gated_norm(x, z, w, eps):
    return F.rms_norm(x, w.shape, w, eps) * F.silu(z), (x.square().mean(-1) + eps).rsqrt()


def norm_to_fp8(x, w, eps):
    y = F.layer_norm(x, w.shape, w, eps=eps)
    scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return y / scale, scale[..., 0]


def loss(x, target):
    is_target = torch.arange(x.shape[-1]) == target
    return -(x.log_softmax(-1) * is_target).sum(-1), x.softmax(-1) - 1.0 * is_target, x.logsumexp(-1)


def extremes(x, keep):
    kept = x.masked_fill(keep == 0, -torch.inf)
    return kept.argmax(-1), x.argmin(-1), x.amin(-1), (1 + x / x.shape[-1]).prod(-1), keep.sum(-1)


def expert_scale(x, scales, expert):
    is_known = (expert >= 0) & (expert < len(scales))
    y = torch.where(is_known, x * scales[(expert * is_known).long()[..., 0]], torch.nan)
    return y, y.sum(-1)


def uniform(seed, place):
    """In Python's own integers. A stored seed must give these numbers in every release."""

    def scrambled(bits):
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits

    high, low = divmod(scrambled((scrambled(seed % 2**64) + 0x9E3779B97F4A7C15) % 2**64), 2**32)
    word = (place * 0x9E3779B1 + low) % 2**32
    for shift, factor, added in (16, 0x85EBCA6B, high), (13, 0xC2B2AE35, 0), (16, 0x7FEB352D, 0):
        word = ((word ^ word >> shift) * factor + added) % 2**32
    return (word >> 8) / 2**24


def dropout(x, seed, p, period):
    drawn = torch.tensor([uniform(int(seed), place) for place in range(x.numel())]).view(x.shape)
    y = x * (drawn >= p) * (torch.arange(x.shape[-1]) & period["i64"] != 0)
    return (y - y.mean(-1, keepdim=True),)


EXAMPLES = {
    "gated_norm": Example(
        {"x": "all", "z": "all", "w": "weights"},
        {"y": "x", "r": "f32"},
        "r = rsqrt(mean(x * x) + eps); y = x * r * w * silu(z)",
        gated_norm,
        {"eps": 1e-6},
    ),
    "norm_to_fp8": Example(
        {"x": "all", "w": "weights"},
        {"q": "f8e4m3", "scale": "f32"},
        """
        y = standardize(x, eps) * w
        scale = max(max(abs(y)), 1e-10) / largest(q)  # a second stage
        q = y / scale
        """,
        norm_to_fp8,
        {"eps": 1e-5},
    ),
    "loss": Example(
        {"x": "all", "target": "kept"},
        {"loss": "f32", "dx": "x", "total": "f32"},
        """
        loss = -sum(where(index == target,
                          log_softmax(x), 0))
        dx = softmax(x) - (index == target)
        total = logsumexp(x)
        """,
        loss,
        dtypes={"target": "i64"},
    ),
    "extremes": Example(
        {"x": "all", "keep": "all"},
        {"best": "i32", "worst": "i64", "least": "x", "product": "f32", "number": "i32"},
        """
        best = argmax(x if keep else -inf)
        worst = argmin(x)
        least = min(x)
        product = prod(1 + x / count)
        number = sum(keep)
        """,
        extremes,
        dtypes={"keep": "bool"},
    ),
    "expert_scale": Example(
        {"x": "all", "scales": "table", "expert": "kept"},
        {"y": "x", "total": "f32"},
        "y = x * scales[expert]; total = sum(y)",
        expert_scale,
        dtypes={"expert": "i32"},
    ),
    "dropout": Example(
        {"x": "all", "seed": "kept"},
        {"y": "x"},
        "y = centred(x * (random(seed) >= p) * (index & period != 0))",
        dropout,
        {"p": 0.25, "period": {"i64": 3}},
        {"seed": "i64"},
    ),
    "to_int8": Example(
        {"x": "all", "smooth": "weights"},
        {"q": "i8"},
        "q = rounded(x * smooth, x) * 100",
        lambda x, smooth: ((x * smooth).half().double() * 100,),
    ),
}


def define(name):
    example = EXAMPLES[name]
    return ckgen.formula(name, example.inputs, example.outputs, example.body, example.params)


def problem_for(name, shape, **row):
    operands = {operand: {"dtype": dtype} for operand, dtype in EXAMPLES[name].dtypes.items()}
    return problem_of({"op": name, "dtype": "f16", "shape": list(shape), "operands": operands} | row)
