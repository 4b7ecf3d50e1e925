"""Rotary position embedding, with an optional RMSnorm of each head before it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ckgen.errors import InputError
from ckgen.language.formula.parts import HALVES, PAIRS, REST
from ckgen.library.functions import X, Y, defaults_of, function, switch
from ckgen.operators.addressing import Dense, Table
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, optional
from ckgen.operators.options import Options
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_TABLES = [
    Operand(name, "weights", role="cos", default="wide", addressing=Table(), accepts=REALS)
    for name in ("cos", "sin")
]
_GAMMA = Operand("gamma", "weights", accepts=REALS)
_POSITIONS = Operand(
    "positions",
    "kept",
    default="i64",
    kind="real",
    accepts=WIDE_INTEGERS,
    domain=lambda t, v: v.xp.floor(abs(t) % 1 * v.entries),
)


@dataclass(frozen=True)
class Rotation(Options):
    layout: Literal["halves", "pairs"] = "halves"
    partly: bool = False  # The tables turn only the start of a head.
    placed: bool = False  # There are positions.
    normed: bool = False  # There is a gamma.
    batched: bool = False  # The tables are [batch, tokens, R], with a value for each element that they turn.
    follows_shapes = True

    def fitted(self, given: Mapping[str, Any]) -> "Rotation":
        x, table = given.get("x"), given.get("cos", given.get("sin"))
        if isinstance(x, TensorSpec) and isinstance(table, TensorSpec) and x.shape and table.shape:
            batched = len(table.shape) == 3
            return replace(self, partly=bool(table.shape[-1] * (2 - batched) < x.shape[-1]), batched=batched)
        return self


def _maths(options: Rotation) -> Maths:
    a, b = HALVES if options.layout == "halves" else PAIRS
    parts = (a, b, REST) if options.partly else (a, b)
    if options.batched:
        of_a, of_b = f".{a}", f".{b}"
        tables = [replace(table, addressing=Dense(lacks_rest=options.partly)) for table in _TABLES]
    else:
        entry = "positions" if options.placed else "index_along(-3)"
        of_a = of_b = f"{'.leading' if options.partly else ''}[{entry}]"
        tables = _TABLES
    if options.normed:
        squares = " + ".join(f"x.{part} * x.{part}" for part in parts)
        lines = [f"inv_std = rsqrt(sum({squares}) / count_along(-1) + eps)"]
        lines += [f"{part} = x.{part} * inv_std * gamma.{part}" for part in parts]
    else:
        lines = [f"{part} = x.{part}" for part in parts]
    lines.append(f"y.{a} = {a} * cos{of_a} - {b} * sin{of_a}")
    lines.append(f"y.{b} = {b} * cos{of_b} + {a} * sin{of_b}")
    if options.partly:
        lines.append(f"y.{REST} = {REST}")
    operands = (X, *tables, optional(_POSITIONS, options.placed), optional(_GAMMA, options.normed), Y)
    return Maths(operands, "\n".join(lines), partial(_space, options), defaults_of(rotary, "eps"))


def _space(
    options: Rotation, x: TensorSpec, cos: TensorSpec | None = None, sin: TensorSpec | None = None
) -> Space:
    """A workload row need not give the tables. They then have a row for each token, and turn all or half."""
    if len(x.shape) < 3:
        raise InputError(f"x must be [..., tokens, heads, D]; it has shape {x.shape}")
    *_, tokens, _, width = x.shape
    table = cos or sin
    last = len(x.shape) - 1
    axes = {"positions": tuple(range(last - 1))}
    if options.batched:
        shape = table.shape if table else (*x.shape[:2], width // (1 + options.partly))
        if last != 3 or options.placed or shape[2] % 2 or not 0 < shape[2] <= width:
            raise InputError(
                f"cos of shape {shape} is [batch, tokens, R], which needs an even R up to D, no positions, "
                f"and x [batch, tokens, heads, D]; x has shape {x.shape}"
            )
        entries, cut = tokens, shape[2] // 2
        axes = dict.fromkeys(("cos", "sin"), (0, 1, 3))
    else:
        shape = table.shape if table else (max(tokens, 1), width // (4 if options.partly else 2))
        if len(shape) != 2 or not 0 < 2 * shape[1] <= width:
            raise InputError(
                f"cos must be [positions, R / 2], with R from 2 to D = {width}; it has shape {shape}"
            )
        entries, cut = shape
    if sin and sin.shape != shape:
        raise InputError(f"sin must have cos's shape {shape}; it has {sin.shape}")
    if not options.placed and entries < tokens:
        raise InputError(f"without positions, cos needs a row for each of {tokens} tokens; it has {entries}")
    rest = width - 2 * cut
    return Space(
        (*x.shape[:-1], max(cut, rest)),
        reduced=(last,),
        weights=(last,),
        broadcast="all",
        axes=axes,
        cut=cut,
        rest=rest,
        entries=entries,
    )


@function(_maths, Rotation())
def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor = None,
    *,
    interleaved: bool = False,
    gamma: Tensor = None,
    eps: float = 1e-6,
    **shared: Any,
) -> Choice:
    """Turns the first R elements of each head of x [..., tokens, heads, D].

    The tables are [positions, R / 2], or [batch, tokens, R] as transformers has them.
    """
    is_paired = switch("interleaved", interleaved)
    return Choice(
        Rotation("pairs" if is_paired else "halves", placed=positions is not None, normed=gamma is not None)
    )
