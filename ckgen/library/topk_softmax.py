"""The routing of a mixture of experts. A choice is no formula, so it has a template and a kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np

from ckgen.calls.gradients import Forward, Tensors
from ckgen.errors import InputError, unknown
from ckgen.language.formula.reductions import Array
from ckgen.library.functions import X, function, switch
from ckgen.operators.addressing import Listed
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, Values, optional
from ckgen.operators.operator import GradientRule, Operator
from ckgen.operators.options import Options
from ckgen.operators.space import Space, axis_of, integer
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

Score = Literal["softmax", "sigmoid"]

_BIAS = Operand("bias", "weights", default="wide", early=True, accepts=REALS, domain=(-0.1, 0.1))
_WEIGHTS = Operand("weights", "kept", default="wide", addressing=Listed(), accepts=REALS)
_IDS = Operand("ids", "kept", default="i32", addressing=Listed(), accepts=WIDE_INTEGERS)
_SAMPLES = ((1, 1, 1), (5, 19, 15), (37, 128, 8), (3, 64, 64), (9, 99, 40), (2, 777, 3), (4096, 256, 8))


@dataclass(frozen=True)
class Routing(Options):
    score: Score = "softmax"
    biased: bool = False
    renormalized: bool = False


def _space(x: TensorSpec, k: int = 1) -> Space:
    last = axis_of("the experts' axis", -1, x)
    if not 0 < integer("k", k) <= x.shape[last] < 2**31:
        raise InputError(f"k must be from 1 to the {x.shape[last]} experts, who are under 2^31; it is {k}")
    return Space(x.shape, reduced=(last,), weights=(last,), listed=int(k))


def _ranked(options: Routing, v: Values) -> tuple[Array, Array, Array]:
    """The experts, best first; and in that order their scores, and the keys that they are chosen by."""
    xp = v.xp
    powers = xp.exp(v.x - xp.amax(v.x, -1, keepdims=True))
    scores = 1 / (1 + xp.exp(-v.x)) if options.score == "sigmoid" else powers / powers.sum(-1, keepdims=True)
    keys = scores + v.bias if options.biased else v.x
    order = np.argsort(-keys, -1, "stable") if xp is np else xp.argsort(-keys, dim=-1, stable=True)
    return order, _taken(xp, scores, order), _taken(xp, keys, order)


def _taken(xp: ModuleType, values: Array, order: Array) -> Array:
    return (np.take_along_axis if xp is np else xp.take_along_dim)(values, order, -1)


def _reference(options: Routing, v: Values) -> dict[str, Array]:
    xp = v.xp
    order, scores, _ = _ranked(options, v)
    ids, weights = order[..., : v.entries], scores[..., : v.entries]
    if options.renormalized:  # It takes the scores' logarithms, since the scores themselves may all vanish.
        x = _taken(xp, v.x, ids)
        logarithms = -xp.logaddexp(xp.zeros_like(x), -x) if options.score == "sigmoid" else x + 0 * weights
        relative = xp.exp(logarithms - xp.amax(logarithms, -1, keepdims=True).clip(xp.finfo(x.dtype).min))
        total = relative.sum(-1, keepdims=True)
        weights = relative / xp.where(total == 0, 1, total)
    return {"weights": weights, "ids": ids}


def _magnitudes(options: Routing, v: Values) -> dict[str, Array]:
    """With a bias the keys are rounded, so any choice will do in a row where two are within rounding."""
    keys = _ranked(options, v)[2][..., : v.entries + 1]
    gaps = keys[..., :-1] - keys[..., 1:]
    is_close = (gaps > 0) & (gaps < v._tolerance * (1 + abs(keys[..., 1:])) / 10)
    slack = is_close.any(-1)[..., None] * options.biased * v.count / v._tolerance
    return {"weights": 1 + slack, "ids": slack}


def _samples(params: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = [{"shape": [tokens, experts], "k": k} for tokens, experts, k in _SAMPLES]
    return [{"shape": [2, 7, 24], "strides": [-400, 1, 9], "k": 5}, *rows]


def _gradients(forward: Forward, seeds: Tensors) -> Tensors:
    options = forward.site.operator.options
    assert isinstance(options, Routing)
    chosen = {"score": options.score, "renormalize": options.renormalized, "stream": forward.stream}
    return {"x": topk_softmax_backward(seeds["weights"], **forward.passed("x", "weights", "ids"), **chosen)}


def _operator(options: Routing) -> Operator:
    return Operator(
        "topk_softmax",
        "ops/topk_softmax.hip",
        (X, optional(_BIAS, options.biased), replace(_WEIGHTS, output=True), replace(_IDS, output=True)),
        _space,
        partial(_reference, options),
        kernels=("choice",),
        state_size=2,
        magnitudes=partial(_magnitudes, options),
        samples=_samples,
        gradient=GradientRule(_reads, _gradients),
    )


def _reads(forward: Forward) -> tuple[str, ...]:
    return "x", "weights", "ids"


def _choose(score: Any, is_biased: bool, renormalize: bool) -> Choice:
    if score not in get_args(Score):
        raise unknown("score", score, get_args(Score))
    return Choice(Routing(score, is_biased, switch("renormalize", renormalize)))


@function(_operator, Routing())
def topk_softmax(
    x: Tensor,
    k: int,
    *,
    score: str = "softmax",
    bias: Tensor = None,
    renormalize: bool = False,
    **shared: Any,
) -> Choice:
    """Gives (weights, ids) of each row's k best experts, best first. `bias` counts only for the choice."""
    return _choose(score, bias is not None, renormalize)


def _backward_maths(options: Routing) -> Maths:
    """Whatever a row's weights are divided by passes `through` back, to each expert by its share."""
    score = options.score
    share = "chosen" if options.renormalized else "softmax(x)" if score == "softmax" else "0"
    body = f"""
        chosen = _placed(weights, ids)
        pull = chosen * _placed(d_weights, ids)
        through = sum(pull)
        dx = (pull - {share} * through) * {"sigmoid(-x)" if score == "sigmoid" else 1}
    """
    ids = replace(_IDS, domain=lambda t, v: v.xp.floor(abs(t) % 1 * v.count))
    d_weights = replace(_WEIGHTS, name="d_weights", field="d_weights", role="d_weights")
    operands = (d_weights, X, _WEIGHTS, ids, Operand("dx", output=True, default="x"))
    return Maths(operands, body, _backward_space, keywords={})


def _backward_space(usual: Callable[..., Space], x: TensorSpec, **lists: TensorSpec) -> Space:
    """A workload row that gives no list has a k of 2."""
    k = next((spec.shape[-1] for spec in reversed(lists.values()) if spec.shape), 2)
    return replace(usual(x=x), listed=k, any_order=False)


@function(_backward_maths, Routing())
def topk_softmax_backward(
    d_weights: Tensor,
    x: Tensor,
    weights: Tensor,
    ids: Tensor,
    *,
    score: str = "softmax",
    renormalize: bool = False,
    **shared: Any,
) -> Choice:
    """Gives dx, from topk_softmax's input and results."""
    return _choose(score, False, renormalize)
