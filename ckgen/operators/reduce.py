"""Reductions to one value for each row."""

from collections.abc import Collection

from ckgen.errors import InputError
from ckgen.language.formula.reductions import Array
from ckgen.operators.declared import declare
from ckgen.operators.operator import Operand, Values
from ckgen.operators.softmax import SPELLINGS
from ckgen.operators.space import Space, axes_of
from ckgen.tensors.aliases import Axes
from ckgen.tensors.specs import TensorSpec

_FOLDS = {
    "sum": "sum(x)",
    "mean": "mean(x)",
    "prod": "prod(x)",
    "min": "min(x)",
    "max": "max(x)",
    "amax": "max(abs(x))",
    "norm1": "sum(abs(x))",
    "norm2": "_norm(x)",
}
_PICKS = {
    "min": "value = _at_argmin(x); indices = argmin(x)",
    "max": "value = _at_argmax(x); indices = argmax(x)",
    "amax": "value = _at_argmax(abs(x)); indices = argmax(abs(x))",
}


def _text(name: str | None, operands: Collection[str]) -> str:
    assert name
    lines = [_PICKS[name] if "indices" in operands else f"value = {_FOLDS[name]}"]
    if name in ("sum", "mean"):
        lines.append(f"y_magnitude = abs(alpha) * {name}(abs(x)) + abs(beta * y)")
    lines.append("y = alpha * value + beta * y")
    return "\n".join(lines)


def _space(name: str, x: TensorSpec, dims: Axes, keepdims: bool, indices: bool) -> Space:
    axes = axes_of("dims", range(len(x.shape)) if dims is None else dims, x)
    if indices and name not in _PICKS:
        raise InputError(f"indices=True is for min, max and amax, not {name}")
    if name in _PICKS and any(x.shape[axis] == 0 for axis in axes):
        raise InputError(f"{name} of no elements has no value: x has shape {x.shape} and dims are {axes}")
    return Space(x.shape, axes, keepdims=bool(keepdims), any_order=not indices)


def _domain(t: Array, v: Values) -> Array:
    """A product gets signs, and so few other factors that it stays near 1."""
    if v.functor != "prod":
        return t
    chance = abs(t) * v.count  # below n about n times in a row
    return v.xp.copysign(v.xp.where(chance < 8, 0.9 + chance / 40, 1), t)


declare(
    "reduce",
    (
        Operand("x", domain=_domain),
        Operand("y", "kept", output=True, prior="beta"),
        Operand("indices", "kept", output=True, kind="index", when="indices", variant=True),
    ),
    _space,
    _text,
    scalars=("alpha", "beta"),
    state_size=1,
    functors=tuple(_FOLDS),
    spellings=SPELLINGS | {"SaveMeanInvStdDstVectorSize": "OutDstVectorSize"},
)
