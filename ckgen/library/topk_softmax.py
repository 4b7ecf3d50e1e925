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
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

Score = Literal["softmax", "sigmoid"]

_BIAS = Operand("bias", "weights", default="wide", early=True, accepts=REALS, domain=(-0.1, 0.1))
_WEIGHTS = Operand("weights", "kept", default="wide", addressing=Listed(), accepts=REALS)
_IDS = Operand("ids", "kept", default="i32", addressing=Listed(), accepts=WIDE_INTEGERS)
_MOST_GROUPS = 32  # Each needs a lane of the wave.
_SAMPLES = ((1, 1, 1), (5, 19, 15), (37, 128, 8), (3, 64, 64), (9, 99, 40), (2, 777, 3), (4096, 256, 8))


@dataclass(frozen=True)
class Routing(Options):
    score: Score = "softmax"
    biased: bool = False
    renormalized: bool = False
    scaled: bool = False
    grouped: bool = False
    groups: int = 0
    top: bool = False
    top_groups: int = 0

    def __post_init__(self) -> None:
        has_counts = 0 < self.top_groups < self.groups <= _MOST_GROUPS
        if len({self.grouped, self.top, has_counts, bool(self.groups or self.top_groups)}) > 1:
            raise ValueError("groups come with a smaller count of top groups")

    @property
    def keywords(self) -> dict[str, float]:
        return {"scale": 1.0} if self.scaled else {}


def _space(options: Routing, x: TensorSpec, k: int = 1) -> Space:
    last = axis_of("the experts' axis", -1, x)
    if not 0 < integer("k", k) <= x.shape[last] < 2**31:
        raise InputError(f"k must be from 1 to the {x.shape[last]} experts, who are under 2^31; it is {k}")
    if options.grouped:
        size, rest = divmod(x.shape[last], options.groups)
        if rest or size < 1 + options.biased:
            least = ", of two or more" * options.biased
            raise InputError(f"{x.shape[last]} experts do not make {options.groups} equal groups{least}")
        if k > size * options.top_groups:
            raise InputError(f"k is {k}, but the top groups have only {size * options.top_groups} experts")
    return Space(x.shape, reduced=(last,), weights=(last,), listed=int(k))


def _scores(options: Routing, v: Values) -> tuple[Array, Array]:
    """The experts' scores, and the keys that they are chosen by."""
    xp = v.xp
    powers = xp.exp(v.x - xp.amax(v.x, -1, keepdims=True))
    scores = 1 / (1 + xp.exp(-v.x)) if options.score == "sigmoid" else powers / powers.sum(-1, keepdims=True)
    return scores, scores + v.bias if options.biased else v.x


def _group_keys(options: Routing, xp: ModuleType, keys: Array) -> Array:
    """A group counts by its best key, or with a bias by the sum of its best two."""
    known = xp.where(keys == keys, keys, -xp.inf)
    groups = known.reshape(*keys.shape[:-1], options.groups, keys.shape[-1] // options.groups)
    return _taken(xp, groups, _best_first(xp, groups))[..., : 1 + options.biased].sum(-1)


def _ranked(options: Routing, xp: ModuleType, keys: Array) -> Array:
    """The experts, best first. Those outside the top groups come last."""
    order = _best_first(xp, keys)
    if not options.grouped:
        return order
    ranks = _best_first(xp, -_best_first(xp, _group_keys(options, xp, keys)))
    is_in_top = _taken(xp, ranks, order // (keys.shape[-1] // options.groups)) < options.top_groups
    return _taken(xp, order, _best_first(xp, 1 * is_in_top))


def _best_first(xp: ModuleType, keys: Array) -> Array:
    return np.argsort(-keys, -1, "stable") if xp is np else xp.argsort(-keys, dim=-1, stable=True)


def _taken(xp: ModuleType, values: Array, order: Array) -> Array:
    return (np.take_along_axis if xp is np else xp.take_along_dim)(values, order, -1)


def _reference(options: Routing, v: Values) -> dict[str, Array]:
    xp = v.xp
    scores, keys = _scores(options, v)
    ids = _ranked(options, xp, keys)[..., : v.entries]
    weights = _taken(xp, scores, ids)
    if options.renormalized:  # It takes the scores' logarithms, since the scores themselves may all vanish.
        x = _taken(xp, v.x, ids)
        logarithms = -xp.logaddexp(xp.zeros_like(x), -x) if options.score == "sigmoid" else x + 0 * weights
        relative = xp.exp(logarithms - xp.amax(logarithms, -1, keepdims=True).clip(xp.finfo(x.dtype).min))
        total = relative.sum(-1, keepdims=True)
        weights = relative / xp.where(total == 0, 1, total)
    return {"weights": weights * v.scale if options.scaled else weights, "ids": ids}


def _magnitudes(options: Routing, v: Values) -> dict[str, Array]:
    """With a bias the keys are rounded, so any choice will do in a row where two are within rounding."""
    xp = v.xp

    def has_close_pair(keys: Array, order: Array, chosen: int) -> Array:
        best = _taken(xp, keys, order)[..., : chosen + 1]
        gaps = best[..., :-1] - best[..., 1:]
        return ((gaps > 0) & (gaps < v._tolerance * (1 + abs(best[..., 1:])) / 10)).any(-1)

    keys = _scores(options, v)[1]
    is_close = has_close_pair(keys, _ranked(options, xp, keys), v.entries)
    if options.grouped:
        of_groups = _group_keys(options, xp, keys)
        is_close |= has_close_pair(of_groups, _best_first(xp, of_groups), options.top_groups)
    slack = is_close[..., None] * options.biased * v.count / v._tolerance
    return {"weights": (1 + slack) * (abs(v.scale) if options.scaled else 1), "ids": slack}


def _samples(options: Routing, params: Mapping[str, Any]) -> list[dict[str, Any]]:
    def row(tokens: list[int], experts: int, k: int) -> dict[str, Any]:
        if not options.grouped:
            return {"shape": [*tokens, experts], "k": k}
        size = max(2, experts // options.groups)
        return {"shape": [*tokens, size * options.groups], "k": min(k, size * options.top_groups)}

    strided = row([2, 7], 24, 5) | {"strides": [-800, 1, 9]}
    return [strided, *(row([tokens], experts, k) for tokens, experts, k in _SAMPLES)]


def _gradients(forward: Forward, seeds: Tensors) -> Tensors:
    options = forward.site.operator.options
    assert isinstance(options, Routing)
    chosen = {"score": options.score, "renormalize": options.renormalized, "stream": forward.stream}
    passed = forward.passed("x", "weights", "ids", "scale")
    return {"x": topk_softmax_backward(seeds["weights"], **passed, **chosen)}


def _operator(options: Routing) -> Operator:
    return Operator(
        "topk_softmax",
        "ops/topk_softmax.hip",
        (X, optional(_BIAS, options.biased), replace(_WEIGHTS, output=True), replace(_IDS, output=True)),
        partial(_space, options),
        partial(_reference, options),
        kernels=("choice",),
        state_size=2,
        magnitudes=partial(_magnitudes, options),
        samples=partial(_samples, options),
        own_keywords={"k": 1, **options.keywords},
        gradient=GradientRule(_reads, _gradients),
    )


def _reads(forward: Forward) -> tuple[str, ...]:
    return "x", "weights", "ids"


def _choose(
    score: Any, is_biased: bool, renormalize: bool, scale: float, groups: int = 1, top_groups: int = 1
) -> Choice:
    if score not in get_args(Score):
        raise unknown("score", score, get_args(Score))
    if not 1 <= integer("top_groups", top_groups) <= integer("groups", groups) <= _MOST_GROUPS:
        raise InputError(
            f"groups must be from 1 to {_MOST_GROUPS}, and top_groups from 1 to groups; "
            f"they are {groups} and {top_groups}"
        )
    options = Routing(score, is_biased, switch("renormalize", renormalize), number("scale", scale) != 1)
    if top_groups < groups:
        options = replace(options, grouped=True, groups=int(groups), top=True, top_groups=int(top_groups))
    return Choice(options, scale=scale)


@function(_operator, Routing())
def topk_softmax(
    x: Tensor,
    k: int,
    *,
    score: str = "softmax",
    bias: Tensor = None,
    renormalize: bool = False,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
    **shared: Any,
) -> Choice:
    """Gives (weights, ids) of each row's k best experts, best first. `bias` counts only for the choice.

    The experts make `groups` of neighbours, and only those in a row's `top_groups` can be chosen.
    """
    return _choose(score, bias is not None, renormalize, scale, groups, top_groups)


def _backward_maths(options: Routing) -> Maths:
    """Whatever a row's weights are divided by passes `through` back, to each expert by its share."""
    score = options.score
    unscaled = "where(scale == 0, 0, chosen / scale)" if options.scaled else "chosen"
    share = unscaled if options.renormalized else "softmax(x)" if score == "softmax" else "0"
    body = f"""
        chosen = _placed(weights, ids)
        pull = chosen * _placed(d_weights, ids)
        through = sum(pull)
        dx = (pull - {share} * through) * {"sigmoid(-x)" if score == "sigmoid" else 1}
    """
    ids = replace(_IDS, domain=lambda t, v: v.xp.floor(abs(t) % 1 * v.count))
    d_weights = replace(_WEIGHTS, name="d_weights", field="d_weights", role="d_weights")
    operands = (d_weights, X, _WEIGHTS, ids, Operand("dx", output=True, default="x"))
    return Maths(operands, body, _backward_space, keywords=options.keywords)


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
    scale: float = 1.0,
    **shared: Any,
) -> Choice:
    """Gives dx, from topk_softmax's input and results."""
    return _choose(score, False, renormalize, scale)
