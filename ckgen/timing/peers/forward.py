"""PyTorch's forms of the forward operators."""

from collections.abc import Callable
from math import prod

import torch
import torch.nn.functional as F

from ckgen.operators.functors import Functor
from ckgen.problems.problem import Problem
from ckgen.timing.peers.forms import (
    Form,
    Tensors,
    channel_axis,
    epilogue_params,
    is_plain,
    to_the_end,
    torch_dtype,
    widened,
)
from ckgen.timing.peers.functors import functions
from ckgen.torch.references import TensorFunction


def _epilogue(problem: Problem) -> TensorFunction:
    epilogue = problem.operator.epilogue
    return functions(epilogue, epilogue_params(problem))[0] if epilogue else lambda y: y


def _layernorm(problem: Problem) -> Form | None:
    axes, last = to_the_end(problem)
    eps = problem.scalars["eps"]
    epilogue = _epilogue(problem)
    shape = [problem.space.shape[axis] for axis in axes]
    centred = problem.op == "layernorm"
    stored = torch_dtype(problem.dtypes.get("residual", "f32"))
    stats = "inv_std" in problem.tensors

    def run(t: Tensors) -> Tensors:
        x = t["x"]
        results = {}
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

    return Form(run) if is_plain(problem) else None


def _groupnorm(problem: Problem) -> Form | None:
    assert problem.space.split
    axis, groups = problem.space.split
    eps = problem.scalars["eps"]
    epilogue = _epilogue(problem)
    stats = "inv_std" in problem.tensors

    def run(t: Tensors) -> Tensors:
        x = t["x"].movedim(axis, 1)
        results = {}
        if stats:
            sizes = x.shape[0], x.shape[1], prod(x.shape[2:]), groups
            y, results["mean"], results["inv_std"] = torch.native_group_norm(
                x.contiguous(), t.get("gamma"), t.get("beta"), *sizes, eps
            )
        else:
            y = F.group_norm(x, groups, t.get("gamma"), t.get("beta"), eps)
        return {"y": epilogue(y.movedim(1, axis)), **results}

    return Form(run) if is_plain(problem) else None


def _batchnorm(problem: Problem) -> Form | None:
    axis = channel_axis(problem)
    epilogue = _epilogue(problem)
    training = problem.op == "batchnorm_train"
    names = ("running_mean", "running_variance") if training else ("mean", "variance")
    settings = training, problem.scalars.get("momentum", 0.0), problem.scalars["eps"]
    stats = "inv_std" in problem.tensors

    def run(t: Tensors) -> Tensors:
        x = t["x"].movedim(axis, 1)
        weights = (t.get("scale"), t.get("bias"))
        held = t.get(names[0]), t.get(names[1])
        results = {name: t[name] for name in names if training and name in t}
        if stats or x.dtype == torch.float64:  # the reference does without cuDNN
            y, results["mean"], results["inv_std"] = torch.native_batch_norm(x, *weights, *held, *settings)
        else:
            y = F.batch_norm(x, *held, *weights, *settings)
        return {"y": epilogue(y.movedim(1, axis)), **results}

    paired = (names[0] in problem.tensors) == (names[1] in problem.tensors)
    return Form(run, widened) if axis is not None and paired else None


def _blend(problem: Problem) -> Callable[[torch.Tensor, Tensors], torch.Tensor]:
    alpha, beta = problem.scalars.get("alpha", 1.0), problem.scalars.get("beta", 0.0)

    def blend(y: torch.Tensor, t: Tensors) -> torch.Tensor:
        y = y if alpha == 1 else alpha * y
        return y.reshape(t["y"].shape) + beta * t["y"] if beta else y

    return blend


def _softmax(problem: Problem) -> Form | None:
    axes, last = to_the_end(problem)
    blend = _blend(problem)
    softmax = getattr(torch, problem.op)

    def run(t: Tensors) -> Tensors:
        if len(axes) == 1:
            return {"y": blend(softmax(t["x"], axes[0]), t)}
        x = t["x"].movedim(axes, last)
        return {"y": blend(softmax(x.flatten(last[0]), -1).reshape(x.shape).movedim(last, axes), t)}

    return Form(run) if axes else None


def _reduce(problem: Problem) -> Form | None:
    axes, last = to_the_end(problem)
    blend = _blend(problem)
    name = str(problem.functor)
    indices = "indices" in problem.tensors
    folds: dict[str, TensorFunction] = {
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
    places = problem.space.axes["x"]
    scale = problem.scalars["scale"]
    order = [places.index(axis) for axis in range(len(places))]

    def run(t: Tensors) -> Tensors:
        y = t["x"].permute(order).clone(memory_format=torch.contiguous_format)
        return {"y": y if scale == 1 else y.mul_(scale)}

    return Form(run)


def _elementwise(problem: Problem) -> Form:
    functor = problem.operator.formula
    assert isinstance(functor, Functor)
    names = [o.name for o in problem.outputs]
    inputs = functor.inputs
    outputs = dict(zip(names, functions(functor, problem.scalars), strict=True))
    return Form(lambda t: {name: f(*[t[key] for key in inputs]) for name, f in outputs.items()})


FORMS: dict[str, Callable[[Problem], Form | None]] = {
    **dict.fromkeys(("layernorm", "rmsnorm"), _layernorm),
    "groupnorm": _groupnorm,
    **dict.fromkeys(("batchnorm_infer", "batchnorm_train"), _batchnorm),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    "reduce": _reduce,
    "permute": _permute,
    "elementwise": _elementwise,
}
