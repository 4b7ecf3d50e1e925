"""Reductions to one value for each row."""

from collections.abc import Callable
from math import prod
from types import ModuleType

from ckgen.errors import InputError
from ckgen.language.reductions import Array
from ckgen.ops.operator import Operand, Operator, Values, register_operator
from ckgen.ops.softmax import SPELLINGS, blend
from ckgen.ops.space import Space, axes_of
from ckgen.tensors.aliases import Axes
from ckgen.tensors.specs import TensorSpec

Fold = Callable[[ModuleType, Array], Array]  # over the last axis
_FOLDS: dict[str, Fold] = {
    "sum": lambda xp, x: x.sum(-1),
    "mean": lambda xp, x: x.sum(-1) / x.shape[-1],
    "prod": lambda xp, x: x.prod(-1),
    "min": lambda xp, x: xp.amin(x, -1),
    "max": lambda xp, x: xp.amax(x, -1),
    "amax": lambda xp, x: xp.amax(abs(x), -1),
    "norm1": lambda xp, x: abs(x).sum(-1),
    "norm2": lambda xp, x: xp.linalg.norm(x, axis=-1),
}
_PICKS: dict[str, Fold] = {
    "min": lambda xp, x: x.argmin(-1),
    "max": lambda xp, x: x.argmax(-1),
    "amax": lambda xp, x: abs(x).argmax(-1),
}


def _space(name: str, x: TensorSpec, dims: Axes, keepdims: bool, indices: bool) -> Space:
    axes = axes_of("dims", range(len(x.shape)) if dims is None else dims, x)
    if indices and name not in _PICKS:
        raise InputError(f"indices=True is for min, max and amax, not {name}")
    if name in _PICKS and any(x.shape[axis] == 0 for axis in axes):
        raise InputError(f"{name} of no elements has no value: x has shape {x.shape} and dims are {axes}")
    return Space(x.shape, axes, keepdims=bool(keepdims), any_order=not indices)


def _fold(v: Values, x: Array, fold: Fold) -> Array:
    shape = [1 if axis in v.axes else length for axis, length in enumerate(x.shape)]
    last = v.xp.moveaxis(x, v.axes, tuple(range(x.ndim - len(v.axes), x.ndim)))
    return fold(v.xp, last.reshape(prod(shape), v.count)).reshape(shape)


def _reference(v: Values) -> dict[str, Array]:
    indices = _fold(v, v.x, _PICKS[v.functor]) if v.functor in _PICKS else None
    return {"y": blend(v, _fold(v, v.x, _FOLDS[v.functor])), "indices": indices}


def _magnitudes(v: Values) -> dict[str, Array]:
    if v.functor not in ("sum", "mean"):
        return {}
    total = abs(v.x).sum(v.axes, keepdims=True)
    return {"y": abs(v.alpha) * (total / v.count if v.functor == "mean" else total) + abs(blend(v, 0.0))}


def _domain(t: Array, v: Values) -> Array:
    """A product gets signs, and so few other factors that it stays near 1."""
    if v.functor != "prod":
        return t
    chance = abs(t) * v.count  # below n about n times in a row
    return v.xp.copysign(v.xp.where(chance < 8, 0.9 + chance / 40, 1), t)


register_operator(
    Operator(
        "reduce",
        "ops/reduce.hip",
        (
            Operand("x", domain=_domain),
            Operand("y", "kept", output=True, prior="beta"),
            Operand("indices", "kept", output=True, kind="index", when="indices", variant=True),
        ),
        _space,
        _reference,
        state_size=1,
        magnitudes=_magnitudes,
        functors=tuple(_FOLDS),
        spellings=SPELLINGS | {"SaveMeanInvStdDstVectorSize": "OutDstVectorSize"},
    )
)
