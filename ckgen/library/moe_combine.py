"""Adds up what a token's experts have made of it. Each choice is a gather of its own, so all load at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import MAX_ENTRIES
from ckgen.library.functions import function
from ckgen.operators.addressing import Listed, Table
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand
from ckgen.operators.options import Options
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_OPERANDS = (
    Operand("y", leads=True, addressing=Table(), accepts=REALS),
    Operand(
        "rows",
        "kept",
        default="i32",
        addressing=Listed(),
        accepts=WIDE_INTEGERS,
        domain=lambda t, v: v.xp.floor(abs(t) % 1 * (v._space.entries + 1)) - 1,
    ),
    Operand("weights", "kept", default="wide", addressing=Listed(), accepts=REALS),
    Operand("combined", output=True, default="y"),
)


@dataclass(frozen=True)
class Choices(Options):
    top: bool = True
    count: int = 2
    follows_shapes = True

    def __post_init__(self) -> None:
        if not self.top or not 0 < self.count <= MAX_ENTRIES:
            raise InputError(f"a token may have from 1 to {MAX_ENTRIES} rows; it has {self.count}")

    def fitted(self, given: Mapping[str, Any]) -> "Choices":
        rows = given.get("rows")
        return (
            replace(self, count=int(rows.shape[-1])) if isinstance(rows, TensorSpec) and rows.shape else self
        )


def _maths(options: Choices) -> Maths:
    """A skipped choice hides both of its factors, so that neither gradient meets a NaN."""
    lines = ["combined = 0"]
    for choice in range(options.count):
        lines.append(f"row = _entry(rows, {choice})")
        lines.append(f"weight = where(row < 0, 0, _entry(weights, {choice}))")
        lines.append("combined = combined + weight * where(row < 0, 0, y[row])")
    return Maths(_OPERANDS, "\n".join(lines), partial(_space, options), keywords={})


def _space(options: Choices, y: TensorSpec, rows: TensorSpec | None = None) -> Space:
    """A workload row that does not give `rows` has a token for each of y's."""
    if len(y.shape) != 2:
        raise InputError(f"y must be [rows, hidden]; it has shape {y.shape}")
    tokens = rows.shape[:-1] if rows else y.shape[:1]
    last = (len(tokens),)
    return Space((*tokens, y.shape[1]), last, last, any_order=True, listed=options.count, entries=y.shape[0])


@function(_maths, Choices())
def moe_combine(y: Tensor, rows: Tensor, weights: Tensor, **shared: Any) -> Choice:
    """Gives the sum over k of `weights[t, k] * y[rows[t, k]]`. A negative row adds nothing."""
    return Choice(Choices())
