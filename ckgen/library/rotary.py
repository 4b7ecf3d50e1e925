"""Rotary position embedding, with an optional RMSnorm of each head before it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.parts import HALVES, PAIRS, REST
from ckgen.library.definition import X, Y, function_of, shape_of, switch
from ckgen.operators.families import Arguments, Variant, optional, word_of
from ckgen.operators.operator import Operand
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_PATTERN = r"_(?P<layout>halves|pairs)(?P<partly>_partly)?(?P<placed>_placed)?(?P<normed>_normed)?"
_TABLES = [
    Operand(name, "weights", role="cos", default="wide", table=True, accepts=REALS) for name in ("cos", "sin")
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


def _variant(layout: str, partly: str | None, placed: str | None, normed: str | None) -> Variant:
    a, b = HALVES if layout == "halves" else PAIRS
    parts = (a, b, REST) if partly else (a, b)
    entry = f"{'.leading' if partly else ''}[{'positions' if placed else 'index_along(-3)'}]"
    if normed:
        squares = " + ".join(f"x.{part} * x.{part}" for part in parts)
        lines = [f"inv_std = rsqrt(sum({squares}) / count_along(-1) + eps)"]
        lines += [f"{part} = x.{part} * inv_std * gamma.{part}" for part in parts]
    else:
        lines = [f"{part} = x.{part}" for part in parts]
    lines.append(f"y.{a} = {a} * cos{entry} - {b} * sin{entry}")
    lines.append(f"y.{b} = {b} * cos{entry} + {a} * sin{entry}")
    if partly:
        lines.append(f"y.{REST} = {REST}")
    operands = (X, *_TABLES, optional(_POSITIONS, bool(placed)), optional(_GAMMA, bool(normed)), Y)
    return Variant(operands, "\n".join(lines), {"eps": 1e-6}, partial(_space, bool(partly), bool(placed)))


def _space(
    is_partial: bool,
    is_placed: bool,
    usual: Callable[..., Space],
    x: TensorSpec,
    cos: TensorSpec | None = None,
    sin: TensorSpec | None = None,
    **others: TensorSpec,
) -> Space:
    """A workload row need not give the tables. They then have a row for each token, and turn all or half."""
    if len(x.shape) < 3:
        raise InputError(f"x must be [..., tokens, heads, D]; it has shape {x.shape}")
    *_, tokens, _, width = x.shape
    table = cos or sin
    shape = table.shape if table else (max(tokens, 1), width // (4 if is_partial else 2))
    if len(shape) != 2 or not 0 < 2 * shape[1] <= width:
        raise InputError(
            f"cos must be [positions, R / 2], with R from 2 to D = {width}; it has shape {shape}"
        )
    if sin and sin.shape != shape:
        raise InputError(f"sin must have cos's shape {shape}; it has {sin.shape}")
    entries, cut = shape
    rest = width - 2 * cut
    if bool(2 * cut < width) != is_partial:
        raise InputError(f"cos turns {2 * cut} of a head's {width} elements, which is another variant's work")
    if not is_placed and entries < tokens:
        raise InputError(f"without positions, cos needs a row for each of {tokens} tokens; it has {entries}")
    last = len(x.shape) - 1
    return Space(
        (*x.shape[:-1], max(cut, rest)),
        reduced=(last,),
        weights=(last,),
        broadcast="all",
        axes={"positions": tuple(range(last - 1))},
        cut=cut,
        rest=rest,
        entries=entries,
    )


@function_of(_PATTERN, _variant, "halves")
def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor = None,
    *,
    interleaved: bool = False,
    gamma: Tensor = None,
    eps: float = 1e-6,
    **options: Any,
) -> Arguments:
    """Turns the first R elements of each head of x [..., tokens, heads, D] by tables [positions, R / 2]."""
    word = word_of(
        layout="pairs" if switch("interleaved", interleaved) else "halves",
        partly=2 * sum(shape_of("cos", cos)[-1:]) < sum(shape_of("x", x)[-1:]),
        placed=positions is not None,
        normed=gamma is not None,
    )
    tensors = {"x": x, "cos": cos, "sin": sin, "positions": positions, "gamma": gamma}
    return options | tensors | {"eps": eps, "functor": word}
