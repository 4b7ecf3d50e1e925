"""Each operator as a PyTorch user would write it: the peers' code and, in float64, the reference.

A form's `run` closes over plain values only, so that torch.compile traces it whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
import torch.nn.functional as F

from ckgen.dtypes import LONG_NAMES
from ckgen.problems import Problem
from ckgen.timing.torch_functors import Function, formula, functions

Tensors = dict[str, Any]
aten = torch.ops.aten


@dataclass(frozen=True)
class Form:
    run: Callable[[Tensors], Tensors]  # results by name, in any shape with the right order of elements
    prepare: Callable[[Tensors], Tensors] = dict  # not timed: what a model would hold ready


def torch_dtype(name: str) -> Any:
    return getattr(torch, LONG_NAMES[name])


def _epilogue_params(problem: Problem) -> dict[str, float]:
    return {k.removeprefix("epilogue_"): v for k, v in problem.scalars.items() if k.startswith("epilogue_")}


def _epilogue(problem: Problem) -> Function:
    epilogue = problem.operator.epilogue
    return functions(epilogue, _epilogue_params(problem))[0] if epilogue else lambda y: y


def _to_the_end(problem: Problem) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The reduced axes, and as many last ones."""
    axes, rank = problem.space.reduced, len(problem.space.lengths)
    return axes, tuple(range(rank - len(axes), rank))


def _plain(problem: Problem) -> bool:
    """Whether the reduced axes exist and no weight or statistic is given in a shape that broadcasts."""
    space = problem.space
    shaped = all(problem.tensors[o.name].shape == space.shape_of(o) for o in problem.operands)
    return shaped and bool(space.reduced or space.weights)


def _in_space(problem: Problem) -> Callable[[Tensors], Tensors]:
    """Reshapes tensors to broadcast against each other, in f32 at least."""
    lengths = {name: view[0] for name, view in problem.views.items()}
    return lambda t: {
        name: t[name].reshape(lengths[name]).to(torch.promote_types(t[name].dtype, torch.float32))
        for name in lengths
        if name in t
    }


def _widened(t: Tensors) -> Tensors:
    """Batchnorm's vectors, which PyTorch keeps in f32 beside an input of 16 bits."""
    wide = torch.promote_types(t["x"].dtype, torch.float32)
    return {name: tensor if name in ("x", "dy") else tensor.to(wide) for name, tensor in t.items()}


def _layernorm(problem: Problem) -> Form | None:
    (axes, last), eps, epilogue = _to_the_end(problem), problem.scalars["eps"], _epilogue(problem)
    shape, centred = [problem.space.shape[axis] for axis in axes], problem.op == "layernorm"
    stored, stats = torch_dtype(problem.dtypes.get("residual", "f32")), "inv_std" in problem.tensors

    def run(t: Tensors) -> Tensors:
        x, results = t["x"], {}
        if "residual" in t:
            results["sum"] = (x + t["residual"]).to(stored)
            x = results["sum"].to(x.dtype)
        x = x.movedim(axes, last)
        if centred and stats:
            y, results["mean"], results["inv_std"] = torch.native_layer_norm(
                x, shape, t.get("gamma"), t.get("beta"), eps
            )
        elif centred:
            y = F.layer_norm(x, shape, t.get("gamma"), t.get("beta"), eps)
        else:
            y = F.rms_norm(x, shape, t.get("gamma"), eps)
            if stats:
                wide = x.to(torch.promote_types(x.dtype, torch.float32))
                results["inv_std"] = (wide.square().mean(last) + eps).rsqrt()
        return {"y": epilogue(y.movedim(last, axes)), **results}

    return Form(run) if _plain(problem) else None


def _groupnorm(problem: Problem) -> Form | None:
    assert problem.space.split
    (axis, groups), eps, epilogue = problem.space.split, problem.scalars["eps"], _epilogue(problem)
    stats = "inv_std" in problem.tensors

    def run(t: Tensors) -> Tensors:
        x, results = t["x"].movedim(axis, 1), {}
        if stats:
            sizes = x.shape[0], x.shape[1], prod(x.shape[2:]), groups
            y, results["mean"], results["inv_std"] = torch.native_group_norm(
                x.contiguous(), t.get("gamma"), t.get("beta"), *sizes, eps
            )
        else:
            y = F.group_norm(x, groups, t.get("gamma"), t.get("beta"), eps)
        return {"y": epilogue(y.movedim(1, axis)), **results}

    return Form(run) if _plain(problem) else None


def _channel_axis(problem: Problem) -> int | None:
    channels = problem.space.weights or problem.space.kept
    return channels[0] if len(channels) == 1 < len(problem.space.shape) and _plain(problem) else None


def _batchnorm(problem: Problem) -> Form | None:
    axis, epilogue, training = _channel_axis(problem), _epilogue(problem), problem.op == "batchnorm_train"
    names = ("running_mean", "running_variance") if training else ("mean", "variance")
    settings = training, problem.scalars.get("momentum", 0.0), problem.scalars["eps"]
    stats = "inv_std" in problem.tensors

    def run(t: Tensors) -> Tensors:
        x, weights = t["x"].movedim(axis, 1), (t.get("scale"), t.get("bias"))
        held = t.get(names[0]), t.get(names[1])
        results = {name: t[name] for name in names if training and name in t}
        if stats or x.dtype == torch.float64:  # the reference does without cuDNN
            y, results["mean"], results["inv_std"] = torch.native_batch_norm(x, *weights, *held, *settings)
        else:
            y = F.batch_norm(x, *held, *weights, *settings)
        return {"y": epilogue(y.movedim(1, axis)), **results}

    paired = (names[0] in problem.tensors) == (names[1] in problem.tensors)
    return Form(run, _widened) if axis is not None and paired else None


def _blend(problem: Problem) -> Callable[[Any, Tensors], Any]:
    alpha, beta = problem.scalars.get("alpha", 1.0), problem.scalars.get("beta", 0.0)

    def blend(y: Any, t: Tensors) -> Any:
        y = y if alpha == 1 else alpha * y
        return y.reshape(t["y"].shape) + beta * t["y"] if beta else y

    return blend


def _softmax(problem: Problem) -> Form | None:
    (axes, last), blend, softmax = _to_the_end(problem), _blend(problem), getattr(torch, problem.op)

    def run(t: Tensors) -> Tensors:
        if len(axes) == 1:
            return {"y": blend(softmax(t["x"], axes[0]), t)}
        x = t["x"].movedim(axes, last)
        return {"y": blend(softmax(x.flatten(last[0]), -1).reshape(x.shape).movedim(last, axes), t)}

    return Form(run) if axes else None


def _reduce(problem: Problem) -> Form | None:
    (axes, last), blend, name = _to_the_end(problem), _blend(problem), str(problem.functor)
    indices = "indices" in problem.tensors
    folds: dict[str, Function] = {
        **{"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax},
        "amax": lambda x, axes: torch.linalg.vector_norm(x, torch.inf, axes),
        "norm1": lambda x, axes: torch.linalg.vector_norm(x, 1, axes),
        "norm2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes),
    }

    def run(t: Tensors) -> Tensors:
        if name != "prod" and not indices:
            return {"y": blend(folds[name](t["x"], axes), t)}
        x, axis = (t["x"], axes[0]) if len(axes) == 1 else (t["x"].movedim(axes, last).flatten(last[0]), -1)
        if name == "prod":
            return {"y": blend(x.prod(axis), t)}
        y, index = x.min(axis) if name == "min" else (x.abs() if name == "amax" else x).max(axis)
        return {"y": blend(y, t), "indices": index}

    return Form(run) if axes else None


def _permute(problem: Problem) -> Form:
    places, scale = problem.space.axes["x"], problem.scalars["scale"]
    order = [places.index(axis) for axis in range(len(places))]

    def run(t: Tensors) -> Tensors:
        y = t["x"].permute(order).clone(memory_format=torch.contiguous_format)
        return {"y": y if scale == 1 else y.mul_(scale)}

    return Form(run)


def _elementwise(problem: Problem) -> Form:
    functor = problem.operator.formula
    assert functor
    names, inputs = [o.name for o in problem.outputs], functor.inputs
    outputs = dict(zip(names, functions(functor, problem.scalars), strict=True))
    return Form(lambda t: {name: f(*[t[key] for key in inputs]) for name, f in outputs.items()})


def _softmax_backward(problem: Problem) -> Form | None:
    axes, backward = problem.space.reduced, getattr(aten, f"_{problem.op}_data")
    return (
        Form(lambda t: {"dx": backward(t["dy"], t["y"], axes[0], t["y"].dtype)}) if len(axes) == 1 else None
    )


def _gradient_terms(problem: Problem) -> Callable[[Tensors], tuple[Any, Any]]:
    """From tensors in the space: the normalized input, and the gradient before the epilogue."""
    epilogue = problem.operator.epilogue
    slope = formula(epilogue, str(epilogue.derivative), _epilogue_params(problem)) if epilogue else None

    def terms(s: Tensors) -> tuple[Any, Any]:
        normal = (s["x"] - s["mean"] if "mean" in s else s["x"]) * s["inv_std"]
        return normal, s["dy"] * slope(normal * s.get("gamma", 1.0) + s.get("beta", 0.0)) if slope else s[
            "dy"
        ]

    return terms


def _gradient_formula(problem: Problem) -> Form | None:
    """Any normalization's gradients, step by step."""
    in_space, terms = _in_space(problem), _gradient_terms(problem)
    axes, summed = problem.space.reduced, problem.weight_axes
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
    axes, last = _to_the_end(problem)
    if axes != last or "gamma" not in problem.tensors or not _plain(problem):
        return _gradient_formula(problem)
    shape, weights = [problem.space.shape[axis] for axis in axes], "dgamma" in problem.tensors
    names, kept = [o.name for o in problem.outputs], problem.views["inv_std"][0]
    steps = _gradient_formula(problem)

    def prepare(t: Tensors) -> Tensors:
        """On the CPU, PyTorch keeps the statistics in gamma's type."""
        return t if t["x"].is_cuda else t | {k: t[k].to(t["gamma"].dtype) for k in ("mean", "inv_std")}

    def layer(t: Tensors) -> Tensors:
        stats, mask = (t["mean"].reshape(kept), t["inv_std"].reshape(kept)), [True, weights, weights]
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
    (axis, groups), steps, in_space = problem.space.split, _gradient_formula(problem), _in_space(problem)
    swish = problem.epilogue in ("swish", "silu") and _epilogue_params(problem).get("beta", 1.0) == 1
    usual = axis == 1 and "gamma" in problem.tensors and _plain(problem) and (swish or not problem.epilogue)
    if not steps or not usual:
        return steps
    shape, weights = problem.space.shape, "dgamma" in problem.tensors
    names, sizes = [o.name for o in problem.outputs], (shape[0], shape[1], prod(shape[2:]), groups)
    by_steps = steps.run

    def prepare(t: Tensors) -> Tensors:
        """What autograd keeps of the forward pass: a row-major x, statistics of its type, swish's input."""
        x, s = t["x"].contiguous(), in_space(t)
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
    if _channel_axis(problem) != 1 or "scale" not in problem.tensors:
        return _gradient_formula(problem)

    def run(t: Tensors) -> Tensors:
        saved = t["x"], t["scale"], None, None, t["mean"], t["inv_std"]
        dx, dscale, dbias = aten.native_batch_norm_backward(t["dy"], *saved, True, 1e-5, [True, True, True])
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    return Form(run, _widened)


_FORMS: dict[str, Callable[[Problem], Form | None]] = {
    **dict.fromkeys(("layernorm", "rmsnorm"), _layernorm),
    "groupnorm": _groupnorm,
    **dict.fromkeys(("batchnorm_infer", "batchnorm_train"), _batchnorm),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    "reduce": _reduce,
    "permute": _permute,
    "elementwise": _elementwise,
    **dict.fromkeys(("softmax_backward", "log_softmax_backward"), _softmax_backward),
    **dict.fromkeys(("layernorm_backward", "rmsnorm_backward"), _layernorm_backward),
    "groupnorm_backward": _groupnorm_backward,
    "batchnorm_backward": _batchnorm_backward,
    "weight_gradient": _gradient_formula,
}


def form_of(problem: Problem) -> Form | None:
    """None if PyTorch has no form of the problem."""
    return _FORMS[problem.op](problem) if problem.op in _FORMS else None


def magnitudes(problem: Problem, t: Tensors, expected: Tensors) -> Tensors:
    """The operators' `magnitudes`, which scale the absolute tolerance, along the axes of the space."""
    if not problem.operator.magnitudes:
        return {}
    in_space, axes = _in_space(problem), problem.space.reduced
    s = in_space(t)
    if problem.op == "softmax":
        return {"y": in_space(expected)["y"].abs().amax(axes, keepdim=True)}
    if problem.op == "reduce":
        if problem.functor not in ("sum", "mean"):
            return {}
        alpha, beta = problem.scalars["alpha"], problem.scalars["beta"]
        total = getattr(torch, problem.functor)(s["x"].abs(), axes, keepdim=True)
        return {"y": abs(alpha) * total + abs(beta * s.get("y", 0.0))}
    if problem.op == "softmax_backward":
        return {"dx": s["y"].abs() * (s["dy"].abs() + (s["dy"] * s["y"]).abs().sum(axes, keepdim=True))}
    if problem.op == "log_softmax_backward":
        return {"dx": s["dy"].abs() + s["y"].exp() * s["dy"].abs().sum(axes, keepdim=True)}
    normal, dy = _gradient_terms(problem)(s)
    scale, shift = (term.abs().sum(problem.weight_axes, keepdim=True) for term in (dy * normal, dy))
    return {"dgamma": scale, "dscale": scale, "dbeta": shift, "dbias": shift}
