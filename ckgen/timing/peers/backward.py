"""PyTorch's forms of the backward operators."""

from collections.abc import Callable
from math import prod

import torch

from ckgen.problems.problem import Problem
from ckgen.timing.peers.forms import (
    Form,
    Tensors,
    channel_axis,
    epilogue_params,
    into_space,
    is_plain,
    to_the_end,
    widened,
)
from ckgen.timing.peers.functors import function

aten = torch.ops.aten


def _softmax_backward(problem: Problem) -> Form | None:
    axes = problem.space.reduced
    backward = getattr(aten, f"_{problem.op}_data")
    return (
        Form(lambda t: {"dx": backward(t["dy"], t["y"], axes[0], t["y"].dtype)}) if len(axes) == 1 else None
    )


def _gradient_terms(problem: Problem) -> Callable[[Tensors], tuple[torch.Tensor, torch.Tensor]]:
    """From tensors in the space: the normalized input, and the gradient before the epilogue."""
    epilogue = problem.operator.epilogue
    slope = function(epilogue.slope, epilogue.inputs, epilogue_params(problem)) if epilogue else None

    def terms(s: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
        normal = (s["x"] - s["mean"] if "mean" in s else s["x"]) * s["inv_std"]
        if not slope:
            return normal, s["dy"]
        return normal, s["dy"] * slope(normal * s.get("gamma", 1.0) + s.get("beta", 0.0))

    return terms


def _gradient_formula(problem: Problem) -> Form | None:
    """Any normalization's gradients, step by step."""
    in_space, terms = into_space(problem), _gradient_terms(problem)
    axes = problem.space.reduced
    summed = problem.weight_axes
    wanted = [o.name for o in problem.outputs]

    def run(t: Tensors) -> Tensors:
        s = in_space(t)
        normal, dy = terms(s)
        results = {}
        for name in wanted:
            if name == "dx":
                g = dy * s.get("gamma", s.get("scale", 1.0))
                centred = g - g.mean(axes, keepdim=True) if "mean" in s else g
                result = s["inv_std"] * (centred - normal * (g * normal).mean(axes, keepdim=True))
            else:
                result = (dy * normal if name in ("dgamma", "dscale") else dy).sum(summed)
            results[name] = result.to(t["x"].dtype)
        return results

    return Form(run) if axes and summed else None


def _layernorm_backward(problem: Problem) -> Form | None:
    axes, last = to_the_end(problem)
    if axes != last or "gamma" not in problem.tensors or not is_plain(problem):
        return _gradient_formula(problem)
    shape = [problem.space.shape[axis] for axis in axes]
    weights = "dgamma" in problem.tensors
    names = [o.name for o in problem.outputs]
    kept = problem.views["inv_std"][0]
    steps = _gradient_formula(problem)

    def prepare(t: Tensors) -> Tensors:
        """On the CPU, PyTorch keeps the statistics in gamma's type."""
        return t if t["x"].is_cuda else t | {k: t[k].to(t["gamma"].dtype) for k in ("mean", "inv_std")}

    def layer(t: Tensors) -> Tensors:
        stats = (t["mean"].reshape(kept), t["inv_std"].reshape(kept))
        mask = [True, weights, weights]
        # beta lends only its shape, so gamma can stand for it.
        found = aten.native_layer_norm_backward(t["dy"], t["x"], shape, *stats, t["gamma"], t["gamma"], mask)
        return {name: found[index] for index, name in enumerate(names)}

    def rms(t: Tensors) -> Tensors:
        if torch.compiler.is_compiling() or not t["x"].is_cuda or not fused:
            return steps.run(t)  # type: ignore[union-attr]
        found = fused(t["dy"], t["x"], shape, t["inv_std"].reshape(kept), t["gamma"], [True, weights])
        return {name: found[index] for index, name in enumerate(names)}

    fused = getattr(aten, "_fused_rms_norm_backward", None)  # for GPUs only, and not in every release
    if steps is None:
        return None
    return Form(layer, prepare) if problem.op == "layernorm_backward" else Form(rms)


def _groupnorm_backward(problem: Problem) -> Form | None:
    assert problem.space.split
    axis, groups = problem.space.split
    steps = _gradient_formula(problem)
    in_space = into_space(problem)
    swish = problem.epilogue in ("swish", "silu") and epilogue_params(problem).get("beta", 1.0) == 1
    usual = axis == 1 and "gamma" in problem.tensors and is_plain(problem) and (swish or not problem.epilogue)
    if not steps or not usual:
        return steps
    shape = problem.space.shape
    weights = "dgamma" in problem.tensors
    names = [o.name for o in problem.outputs]
    sizes = (shape[0], shape[1], prod(shape[2:]), groups)
    by_steps = steps.run

    def prepare(t: Tensors) -> Tensors:
        """What autograd keeps of the forward pass: a row-major x, statistics of its type, swish's input."""
        x = t["x"].contiguous()
        s = in_space(t)
        saved = {"saved_x": x, "saved_mean": t["mean"].to(x.dtype), "saved_inv_std": t["inv_std"].to(x.dtype)}
        if swish:
            y = (s["x"] - s["mean"]) * s["inv_std"] * s["gamma"] + s.get("beta", 0.0)
            saved["saved_y"] = y.reshape(shape).to(x.dtype).contiguous()
        return t | saved

    def run(t: Tensors) -> Tensors:
        if torch.compiler.is_compiling():  # the aten operator would force row-major copies on it
            return by_steps(t)
        dy = (aten.silu_backward(t["dy"], t["saved_y"]) if swish else t["dy"]).contiguous()
        saved = t["saved_x"], t["saved_mean"], t["saved_inv_std"], t["gamma"]
        found = aten.native_group_norm_backward(dy, *saved, *sizes, [True, weights, weights])
        return dict(zip(names, found, strict=False))

    return Form(run, prepare)


def _batchnorm_backward(problem: Problem) -> Form | None:
    if channel_axis(problem) != 1 or "scale" not in problem.tensors:
        return _gradient_formula(problem)

    def run(t: Tensors) -> Tensors:
        saved = t["x"], t["scale"], None, None, t["mean"], t["inv_std"]
        dx, dscale, dbias = aten.native_batch_norm_backward(t["dy"], *saved, True, 1e-5, [True, True, True])
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    return Form(run, widened)


FORMS: dict[str, Callable[[Problem], Form | None]] = {
    **dict.fromkeys(("softmax_backward", "log_softmax_backward"), _softmax_backward),
    **dict.fromkeys(("layernorm_backward", "rmsnorm_backward"), _layernorm_backward),
    "groupnorm_backward": _groupnorm_backward,
    "batchnorm_backward": _batchnorm_backward,
    "weight_gradient": _gradient_formula,
}
