"""The routing of a mixture of experts. A choice is no formula, so it has a template and a kernel."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ckgen.errors import InputError, unknown
from ckgen.language.formula.reductions import Array
from ckgen.library.definition import X, function_of, switch
from ckgen.operators.derived import with_signature
from ckgen.operators.families import Arguments, Variant, optional, word_of
from ckgen.operators.gradient_rules import ByReference, Call, Rule, Step, Tensors
from ckgen.operators.operator import Operand, Operator, Values
from ckgen.operators.space import Space, axis_of, integer
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_SCORES = ("softmax", "sigmoid")
_BIAS = Operand("bias", "weights", default="wide", early=True, accepts=REALS, domain=(-0.1, 0.1))
_WEIGHTS = Operand("weights", "kept", default="wide", listed=True, accepts=REALS)
_IDS = Operand("ids", "kept", default="i32", listed=True, accepts=WIDE_INTEGERS)
_SAMPLES = ((1, 1, 1), (5, 19, 15), (37, 128, 8), (3, 64, 64), (9, 99, 40), (2, 777, 3), (4096, 256, 8))


def _space(x: TensorSpec, k: int = 1, bias: TensorSpec | None = None) -> Space:
    last = axis_of("the experts' axis", -1, x)
    if not 0 < integer("k", k) <= x.shape[last] < 2**31:
        raise InputError(f"k must be from 1 to the {x.shape[last]} experts, who are under 2^31; it is {k}")
    return Space(x.shape, reduced=(last,), weights=(last,), listed=int(k))


def _ranked(v: Values) -> tuple[Array, Array, Array]:
    """The experts, best first; and in that order their scores, and the keys that they are chosen by."""
    xp = v.xp
    powers = xp.exp(v.x - xp.amax(v.x, -1, keepdims=True))
    scores = 1 / (1 + xp.exp(-v.x)) if "sigmoid" in v.functor else powers / powers.sum(-1, keepdims=True)
    keys = scores + v.bias if "bias" in v.given else v.x
    keys = xp.where(xp.isnan(keys), -xp.inf, keys)
    order = np.argsort(-keys, -1, "stable") if xp is np else xp.argsort(-keys, dim=-1, stable=True)
    take = np.take_along_axis if xp is np else xp.take_along_dim
    return order, take(scores, order, -1), take(keys, order, -1)


def _reference(v: Values) -> dict[str, Array]:
    order, scores, _ = _ranked(v)
    weights = scores[..., : v.entries]
    if "renormalized" in v.functor:
        total = weights.sum(-1, keepdims=True)
        weights = weights / v.xp.where(total == 0, 1, total)
    return {"weights": weights, "ids": order[..., : v.entries]}


def _magnitudes(v: Values) -> dict[str, Array]:
    """With a bias the keys are rounded, so any choice will do in a row where two are within rounding."""
    keys = _ranked(v)[2][..., : v.entries + 1]
    gaps = keys[..., :-1] - keys[..., 1:]
    is_close = (gaps > 0) & (gaps < v._tolerance * (1 + abs(keys[..., 1:])) / 10)
    slack = is_close.any(-1)[..., None] * ("bias" in v.given) * v.count / v._tolerance
    return {"weights": 1 + slack, "ids": slack}


def _samples(params: Mapping[str, Any]) -> list[Arguments]:
    rows = [{"shape": [tokens, experts], "k": k} for tokens, experts, k in _SAMPLES]
    return [{"shape": [2, 7, 24], "strides": [-400, 1, 9], "k": 5}, *rows]


def _gradients(step: Step, seeds: Tensors, call: Call, by_reference: ByReference) -> Tensors:
    word = step.keywords["functor"].replace("_biased", "")
    return {"x": call("topk_softmax_backward", functor=word, d_weights=seeds["weights"], **step.tensors)}


def _forward(score: str, biased: str | None, renormalized: str | None) -> Operator:
    inputs = (X, optional(_BIAS, bool(biased)))
    return Operator(
        "topk_softmax",
        "ops/topk_softmax.hip",
        (*inputs, replace(_WEIGHTS, output=True), replace(_IDS, output=True)),
        with_signature(partial(_space), inputs, {"k": 1}),
        _reference,
        kernels=("choice",),
        state_size=2,
        magnitudes=_magnitudes,
        samples=_samples,
        gradient=Rule(lambda step: ("x", "weights", "ids"), _gradients),
    )


def _word(score: str, biased: bool, renormalize: bool) -> str:
    if score not in _SCORES:
        raise unknown("score", score, _SCORES)
    return word_of(score=score, biased=biased, renormalized=switch("renormalize", renormalize))


@function_of(
    r"_(?P<score>softmax|sigmoid)(?P<biased>_biased)?(?P<renormalized>_renormalized)?", _forward, "softmax"
)
def topk_softmax(
    x: Tensor,
    k: int,
    *,
    score: str = "softmax",
    bias: Tensor = None,
    renormalize: bool = False,
    **options: Any,
) -> Arguments:
    """Gives (weights, ids) of each row's k best experts, best first. `bias` counts only for the choice."""
    return options | {"x": x, "bias": bias, "k": k, "functor": _word(score, bias is not None, renormalize)}


def _backward(score: str, renormalized: str | None) -> Variant:
    """Whatever a row's weights are divided by passes `through` back, to each expert by its share."""
    share = "chosen" if renormalized else "softmax(x)" if score == "softmax" else "0"
    body = f"""
        chosen = _placed(weights, ids)
        pull = chosen * _placed(d_weights, ids)
        through = sum(pull)
        dx = (pull - {share} * through) * {"sigmoid(-x)" if score == "sigmoid" else 1}
    """
    ids = replace(_IDS, domain=lambda t, v: v.xp.floor(abs(t) % 1 * v.count))
    d_weights = replace(_WEIGHTS, name="d_weights", field="d_weights", role="d_weights")
    return Variant(
        (d_weights, X, _WEIGHTS, ids, Operand("dx", output=True, default="x")), body, {}, _backward_space
    )


def _backward_space(usual: Callable[..., Space], x: TensorSpec, **lists: TensorSpec) -> Space:
    """A workload row that gives no list has a k of 2."""
    k = next((spec.shape[-1] for spec in reversed(lists.values()) if spec.shape), 2)
    return replace(usual(x=x), listed=k, any_order=False)


@function_of(r"_(?P<score>softmax|sigmoid)(?P<renormalized>_renormalized)?", _backward, "softmax")
def topk_softmax_backward(
    d_weights: Tensor,
    x: Tensor,
    weights: Tensor,
    ids: Tensor,
    *,
    score: str = "softmax",
    renormalize: bool = False,
    **options: Any,
) -> Arguments:
    """Gives dx, from topk_softmax's input and results."""
    tensors = {"d_weights": d_weights, "x": x, "weights": weights, "ids": ids}
    return options | tensors | {"functor": _word(score, False, renormalize)}
