"""The usual variants of the fused operators, as a user of PyTorch writes them.

The others run their formula's steps, which torch.compile fuses less well.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ckgen.library.cross_entropy import Loss
from ckgen.library.gated import Gate
from ckgen.library.layer_norms import Norm
from ckgen.library.rotary import Rotation
from ckgen.library.scales import Scale
from ckgen.library.softmax import Softmax
from ckgen.library.topk_softmax import Routing
from ckgen.problems.problem import Problem
from ckgen.problems.references import values_of
from ckgen.timing.peers.forms import Tensors, torch_dtype
from ckgen.torch.references import arithmetic

Run = Callable[[Tensors], Tensors]  # on tensors that lie along the axes of the space


def own_run(problem: Problem) -> Run | None:
    options = problem.operator.options
    is_by_rows = problem.space.reduced == (len(problem.space.shape) - 1,)
    run = _RUNS.get(type(options))
    return run(problem, options) if run and is_by_rows else None


def _softmax(problem: Problem, options: Softmax) -> Run | None:
    if options.blended or options.causal:
        return None
    scale = problem.scalars["scale"]

    def run(t: Tensors) -> Tensors:
        z = t["x"] * scale
        if "mask" in t:
            z = z.where(t["mask"], -torch.inf) if t["mask"].dtype == torch.bool else z + t["mask"]
        return {"y": z.softmax(-1)}

    return run


def _cross_entropy(problem: Problem, options: Loss) -> Run | None:
    scalars = problem.scalars
    if options.capped or scalars["z_loss"]:
        return None
    ignored = int(scalars["ignore_index"])
    smoothing = scalars.get("label_smoothing", 0.0)
    compute = torch_dtype(problem.dtypes["compute"])

    def run(t: Tensors) -> Tensors:
        logits = t["logits"].reshape(-1, t["logits"].shape[-1]).to(compute)
        target = t["target"].flatten().long()
        loss = F.cross_entropy(
            logits, target, ignore_index=ignored, reduction="none", label_smoothing=smoothing
        )
        if not options.gradient:
            return {"loss": loss}
        count = logits.shape[1]
        is_target = torch.arange(count, device=logits.device) == target[:, None]
        slopes = logits.softmax(-1) - torch.where(is_target, 1 - smoothing, 0) - smoothing / count
        d_logits = slopes.where(target[:, None] != ignored, 0)
        return {"loss": loss, "d_logits": d_logits.to(t["logits"].dtype)}

    return run


def _topk_softmax(problem: Problem, options: Routing) -> Run | None:
    if problem.op != "topk_softmax":
        return None
    k = problem.space.listed
    compute = torch_dtype(problem.dtypes["compute"])

    def run(t: Tensors) -> Tensors:
        x = t["x"].to(compute)
        scores = x.sigmoid() if options.score == "sigmoid" else x.softmax(-1)
        keys = scores + t["bias"] if "bias" in t else scores
        if options.grouped:
            groups = keys.unflatten(-1, (options.groups, -1))
            best = groups.topk(1 + options.biased).values.sum(-1).topk(options.top_groups).indices
            is_out = torch.ones_like(groups[..., 0], dtype=torch.bool).scatter(-1, best, False)
            keys = groups.masked_fill(is_out[..., None], -torch.inf).flatten(-2)
        weights, ids = keys.topk(k)
        weights = scores.gather(-1, ids) if "bias" in t else weights
        weights = weights / weights.sum(-1, keepdim=True) if options.renormalized else weights
        weights = weights * problem.scalars["scale"] if options.scaled else weights
        return {"weights": weights, "ids": ids.int()}

    return run


def _rotary(problem: Problem, options: Rotation) -> Run | None:
    if options.layout != "halves" or options.partly or not options.placed:
        return None
    compute = torch_dtype(problem.dtypes["compute"])

    def run(t: Tensors) -> Tensors:
        x = t["x"].to(compute)
        x = _normalized(problem, x, t["gamma"]) if options.normed else x
        cos, sin = (t[name].flatten(1)[t["positions"][..., 0]] for name in ("cos", "sin"))
        first, second = x.chunk(2, -1)
        y = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        return {"y": y.to(torch_dtype(problem.dtypes["y"]))}

    return run


def _normalized(problem: Problem, x: torch.Tensor, gamma: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + problem.scalars["eps"]) * gamma


def _quantizing(problem: Problem, options: Scale | Gate | Norm) -> Run | None:
    """To fp8 by rows or by whole groups: x itself, its gated halves, or its sum with a residual, normed."""
    scale = options if isinstance(options, Scale) else options.scale
    if not scale or scale.is_given or problem.op == "layernorm":
        return None
    if scale != Scale(scale.source, scale.group, plain=scale.plain):
        return None
    code = torch_dtype(problem.dtypes["y"])
    is_usual = options in (scale, Gate(scale=scale), Norm(scale=scale), Norm(add=True, scale=scale))
    if not is_usual or not code.is_floating_point or "inv_std" in problem.tensors:
        return None
    length = problem.tensors["y"].shape[-1]
    group = scale.group or length
    if length % group or problem.dtypes["scale"] == "e8m0":
        return None
    compute = torch_dtype(problem.dtypes["compute"])
    top = min(problem.scalars["limit"], torch.finfo(code).max)
    activation = values_of(problem, {}, arithmetic(None, compute)).epilogue

    def run(t: Tensors) -> Tensors:
        total = {"sum": t["x"] + t["residual"]} if "residual" in t else {}
        v = total.get("sum", t["x"]).to(compute)
        if problem.op == "rmsnorm":
            v = _normalized(problem, v, t.get("gamma", 1))
        if problem.op == "gated":
            gate, up = v.chunk(2, -1)
            v = activation(gate) * up
        groups = v.unflatten(-1, (-1, group))
        scale = (groups.abs().amax(-1, keepdim=True) / top).clamp(min=torch.finfo().tiny)
        return {"y": (groups / scale).to(code), "scale": scale, **total}

    return run


_RUNS: dict[type, Callable[[Problem, Any], Run | None]] = {  # by the class of a problem's options
    Softmax: _softmax,
    Loss: _cross_entropy,
    Routing: _topk_softmax,
    Rotation: _rotary,
    **dict.fromkeys((Scale, Gate, Norm), _quantizing),
}
