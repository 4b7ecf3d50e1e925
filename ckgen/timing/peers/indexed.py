"""PyTorch's forms of the operators that have windows or indices."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ckgen.problems.problem import Problem
from ckgen.timing.peers.forms import Form, Tensors


def _pool(problem: Problem) -> Form | None:
    options: Any = problem.operator.options
    _, size, stride, dilation, before, after, _ = zip(*problem.space.window, strict=True)
    if before != after or any(2 * pad > n for pad, n in zip(before, size, strict=True)):
        return None
    if options.name == "mean":
        mean, settings = getattr(F, f"avg_pool{len(size)}d"), (options.ceil, not options.unpadded)
        return (
            None
            if max(dilation) > 1
            else Form(lambda t: {"y": mean(t["x"], size, stride, before, *settings)})
        )
    largest, is_ceil, is_indexed = getattr(F, f"max_pool{len(size)}d"), options.ceil, options.indexed

    def run(t: Tensors) -> Tensors:
        found = largest(t["x"], size, stride, before, dilation, ceil_mode=is_ceil, return_indices=is_indexed)
        return {"y": found[0], "indices": found[1]} if is_indexed else {"y": found}

    return Form(run)


def _image_to_column(problem: Problem) -> Form:
    padding = [side for slide in reversed(problem.space.window) for side in (slide.before, slide.after)]
    slides = [(slide.span, slide.stride, slide.dilation) for slide in problem.space.window]

    def run(t: Tensors) -> Tensors:
        x = F.pad(t["x"], padding)
        for axis, (span, stride, dilation) in enumerate(slides, 2):
            x = x.unfold(axis, span, stride)[..., ::dilation]
        return {"columns": x.movedim(1, -1).contiguous()}

    return Form(run)


def _store_kv(problem: Problem) -> Form:
    """PyTorch's indexing can skip no slot, so those tokens are dropped beforehand."""
    pages, size = problem.tensors["k_cache"].shape[:2]
    scalars = dict(problem.scalars)

    def prepare(t: Tensors) -> Tensors:
        is_live = (t["slots"] >= 0) & (t["slots"] < pages * size) & (t["slots"] != scalars["skip"])
        return t | {name: t[name][is_live] for name in ("k", "v", "slots")}

    def run(t: Tensors) -> Tensors:
        for name in "kv":
            cache, key = t[f"{name}_cache"], f"{name}_scale"
            scale = t[key][..., None] if key in t else scalars[key]
            top = torch.finfo(cache.dtype).max
            value = (t[name].float() / scale).clamp(-top, top).to(cache.dtype)
            cache[t["slots"] // size, t["slots"] % size] = value
        return {name: t[name] for name in ("k_cache", "v_cache")}

    return Form(run, prepare)


def _moe_combine(problem: Problem) -> Form:
    def run(t: Tensors) -> Tensors:
        weights = t["weights"].where(t["rows"] >= 0, 0)
        return {"combined": (t["y"][t["rows"]] * weights[..., None]).sum(-2).to(t["y"].dtype)}

    return Form(run)


FORMS: dict[str, Callable[[Problem], Form | None]] = {
    "pool": _pool,
    "image_to_column": _image_to_column,
    "store_kv": _store_kv,
    "moe_combine": _moe_combine,
}
