"""The reference in PyTorch: a problem's form, and the scale of its tolerance."""

import torch

from ckgen.problems.problem import Problem
from ckgen.timing.peers import backward as torch_backward
from ckgen.timing.peers import forward as torch_forward
from ckgen.timing.peers.backward import gradient_terms
from ckgen.timing.peers.forms import Form, Tensors, into_space

_FORMS = torch_forward.FORMS | torch_backward.FORMS


def form_of(problem: Problem) -> Form | None:
    """None if PyTorch has no form of the problem."""
    return _FORMS[problem.op](problem) if problem.op in _FORMS else None


def magnitudes(problem: Problem, t: Tensors, expected: Tensors) -> Tensors:
    """The operators' `magnitudes`, which scale the absolute tolerance, along the axes of the space."""
    if not problem.operator.magnitudes:
        return {}
    in_space, axes = into_space(problem), problem.space.reduced
    s = in_space(t)
    if problem.op == "softmax":
        y, beta = in_space(expected)["y"], problem.scalars["beta"]
        terms = (y - beta * s["y"]).abs() + (beta * s["y"]).abs() if beta else y.abs()
        return {"y": terms.amax(axes, keepdim=True)}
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
    normal, dy = gradient_terms(problem)(s)
    scale, shift = (term.abs().sum(problem.weight_axes, keepdim=True) for term in (dy * normal, dy))
    return {"dgamma": scale, "dscale": scale, "dbeta": shift, "dbias": shift}
