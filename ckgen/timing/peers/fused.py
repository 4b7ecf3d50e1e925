"""The fused operators that PyTorch has functions for. The others run their formula's steps."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from ckgen.problems.problem import Problem
from ckgen.timing.peers.forms import Tensors, torch_dtype

Run = Callable[[Tensors], Tensors]  # on tensors that lie along the axes of the space


def own_run(problem: Problem) -> Run | None:
    words = str(problem.functor).split("_")
    is_by_rows = problem.space.reduced == (len(problem.space.shape) - 1,)
    if (
        problem.op not in _RUNS
        or not is_by_rows
        or {"backward", "blended", "causal", "gradient"} & set(words)
    ):
        return None
    return _RUNS[problem.op](problem, words)


def _softmax(problem: Problem, words: list[str]) -> Run:
    scale = problem.scalars["scale"]

    def run(t: Tensors) -> Tensors:
        z = t["x"] * scale
        if "mask" in t:
            z = z.where(t["mask"], -torch.inf) if t["mask"].dtype == torch.bool else z + t["mask"]
        return {"y": z.softmax(-1)}

    return run


def _cross_entropy(problem: Problem, words: list[str]) -> Run | None:
    scalars = problem.scalars
    if "capped" in words or scalars["z_loss"]:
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
        return {"loss": loss}

    return run


def _topk_softmax(problem: Problem, words: list[str]) -> Run:
    k = problem.space.listed
    compute = torch_dtype(problem.dtypes["compute"])

    def run(t: Tensors) -> Tensors:
        x = t["x"].to(compute)
        scores = x.sigmoid() if "sigmoid" in words else x.softmax(-1)
        weights, ids = (scores + t["bias"] if "bias" in t else scores).topk(k)
        weights = scores.gather(-1, ids) if "bias" in t else weights
        weights = weights / weights.sum(-1, keepdim=True) if "renormalized" in words else weights
        return {"weights": weights, "ids": ids.int()}

    return run


_RUNS: dict[str, Callable[[Problem, list[str]], Run | None]] = {
    "softmax": _softmax,
    "cross_entropy": _cross_entropy,
    "topk_softmax": _topk_softmax,
}
