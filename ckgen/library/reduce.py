"""Reductions to one value for each row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.reductions import Array
from ckgen.library.functions import X, Y, defaults_of, function, switch
from ckgen.library.softmax import SPELLINGS
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, Values, present
from ckgen.operators.options import Named
from ckgen.operators.space import Space, axes_of
from ckgen.tensors.aliases import Axes, Tensor
from ckgen.tensors.specs import TensorSpec

_FOLDS = {
    "sum": "sum(x)",
    "mean": "mean(x)",
    "prod": "prod(x)",
    "min": "_shared_min(x)",
    "max": "_shared_max(x)",
    "amax": "_shared_max(abs(x))",
    "norm1": "sum(abs(x))",
    "norm2": "_root(sum(x * x))",
    "logsumexp": "logsumexp(x)",
}
_PICKS = {
    "min": "value = _at_argmin(x); indices = argmin(x)",
    "max": "value = _at_argmax(x); indices = argmax(x)",
    "amax": "value = _at_argmax(abs(x)); indices = argmax(abs(x))",
}
_INDICES = Operand("indices", "kept", output=True, kind="index", when="indices", variant=True)


@dataclass(frozen=True)
class ReduceOptions(Named):
    indices: bool = False

    @property
    def label(self) -> str:
        return self.name

    def fitted(self, given: Mapping[str, Any]) -> "ReduceOptions":
        return replace(self, indices=bool(given.get("indices")))


def _maths(options: ReduceOptions) -> Maths:
    name = options.name
    if options.indices and name not in _PICKS:
        raise InputError(f"indices=True is for min, max and amax, not {name}")
    lines = [_PICKS[name] if options.indices else f"value = {_FOLDS[name]}"]
    if name in ("sum", "mean"):
        lines.append(f"y_magnitude = abs(alpha) * {name}(abs(x)) + abs(beta * y)")
    lines.append("y = alpha * value + beta * y")
    x = replace(X, domain=_factors) if name == "prod" else X
    operands = present(x, replace(Y, spans="kept", prior="beta"), options.indices and _INDICES)
    keywords = defaults_of(reduce, "dims", "keepdims", "indices", "alpha", "beta")
    spellings = SPELLINGS | {"SaveMeanInvStdDstVectorSize": "OutDstVectorSize"}
    declared = None if name == "logsumexp" else {"spellings": spellings}
    return Maths(operands, "\n".join(lines), partial(_space, options), keywords, declared=declared)


def _space(options: ReduceOptions, x: TensorSpec, dims: Axes | None, keepdims: bool) -> Space:
    axes = axes_of("dims", range(len(x.shape)) if dims is None else dims, x)
    if options.name in _PICKS and any(x.shape[axis] == 0 for axis in axes):
        raise InputError(
            f"{options.name} of no elements has no value: x has shape {x.shape} and dims are {axes}"
        )
    return Space(x.shape, axes, keepdims=bool(keepdims), any_order=not options.indices)


def _factors(t: Array, v: Values) -> Array:
    """Signs, and so few other factors that a row's product stays near 1."""
    chance = abs(t) * v.count  # It is below n about n times in a row.
    return v.xp.copysign(v.xp.where(chance < 8, 0.9 + chance / 40, 1), t)


@function(_maths, ReduceOptions("sum"), tuple(_FOLDS))
def reduce(
    name: str,
    x: Tensor,
    dims: Axes | None = None,
    *,
    keepdims: bool = False,
    indices: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    **shared: Any,
) -> Choice:
    """sum, mean, prod, min, max, amax, norm1, norm2 or logsumexp over `dims`."""
    return Choice(ReduceOptions(str(name).lower(), indices is not None and switch("indices", indices)))
