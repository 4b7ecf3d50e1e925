"""Groups the tokens' choices by expert. A sort is no formula, so it has a kernel of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ckgen.calls.dispatch import call
from ckgen.calls.gradients import Forward, Tensors
from ckgen.errors import InputError
from ckgen.language.formula.reductions import Array
from ckgen.library.functions import function, switch
from ckgen.operators.addressing import Apart, Extents
from ckgen.operators.definition import Choice
from ckgen.operators.formulas import Formula
from ckgen.operators.operand import Operand, Values, optional, present
from ckgen.operators.operator import REQUIRED, GradientRule, Operator
from ckgen.operators.options import Options
from ckgen.operators.space import Space, integer
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_TOKEN_BITS = 24  # of a packed entry
# Tokens, choices, experts and the block. Most are from Composable Kernel's tests.
_SAMPLES = ((0, 2, 3, 4), (1, 1, 1, 32), (65, 2, 8, 32), (31, 15, 19, 1), (127, 19, 99, 48), (11, 5, 600, 16))
_MANY_ROUNDS = (4500, 15, 7, 32)


@dataclass(frozen=True)
class Sorting(Options):
    weighted: bool = False
    packed: bool = False


def _capacity(options: Sorting, space: Extents) -> int:
    """The space has the experts as its `entries`, and the block as `listed`."""
    spare = min(space.lengths[1], space.entries) if options.packed else space.entries
    return prod(space.lengths) + space.entries * space.listed - spare


def _space(options: Sorting, ids: TensorSpec, experts: int, block: int) -> Space:
    if len(ids.shape) != 2:
        raise InputError(f"ids must be [tokens, choices]; it has shape {ids.shape}")
    if integer("experts", experts) < 1 or integer("block", block) < 1:
        raise InputError(f"experts and block must be at least 1; they are {experts} and {block}")
    if options.packed and (ids.shape[0] >= 2**_TOKEN_BITS or ids.shape[1] >= 2 ** (31 - _TOKEN_BITS)):
        raise InputError(f"packed entries hold under 2^24 tokens and 128 choices; ids has shape {ids.shape}")
    room = 2**31 - 2**_TOKEN_BITS - int(experts) * int(block)
    most = min(room // max(1, ids.shape[1]), 2**_TOKEN_BITS - 1 if options.packed else room)
    space = Space(ids.shape, dense=True, entries=int(experts), listed=int(block), most_rows=most)
    if ids.shape[0] > most:
        raise InputError(f"the entries must number under 2^31; there would be {_capacity(options, space)}")
    return space


def _reference(options: Sorting, v: Values) -> dict[str, Array]:
    xp, space = v.xp, v._space
    (tokens, choices), experts, block = space.lengths, space.entries, space.listed
    counting = partial(xp.arange, **{**v._evaluator.arithmetic.placement, "dtype": xp.int64})
    ids = xp.broadcast_to(v.ids, space.lengths).reshape(-1)
    ids = xp.asarray(xp.where((ids >= 0) & (ids < experts), ids, experts), dtype=xp.int64)
    order = np.argsort(ids, stable=True) if xp is np else ids.argsort(stable=True)
    counts = xp.bincount(ids, minlength=experts + 1)
    padded = counts + -counts % block
    ends = padded.cumsum(0)
    skipped = (padded - counts).cumsum(0) - (padded - counts)  # the padding before each expert
    rows = xp.where(ids < experts, order.argsort() + skipped[ids], -1)

    places = counting(_capacity(options, space))
    choice_at = xp.full_like(counting(len(places) + 1), len(ids))
    choice_at[rows] = counting(len(ids))
    choice_at = choice_at[:-1]  # That one took the dropped choices.
    token, choice = choice_at // max(choices, 1), choice_at % max(choices, 1)
    packed = xp.where(
        choice_at < len(ids), token + (choice << _TOKEN_BITS), tokens + (choices << _TOKEN_BITS)
    )
    owners = xp.searchsorted(ends, counting(0, len(places), block), side="right")
    results = {
        "entries": packed if options.packed else choice_at,
        "block_experts": xp.where(owners < experts, owners, -1),
        "total": ends[experts - 1 : experts],
        "rows": rows.reshape(space.lengths),
    }
    if options.weighted:
        weights = xp.broadcast_to(v.weights, space.lengths).reshape(-1)
        results["sorted_weights"] = xp.concatenate([weights, xp.zeros_like(weights.sum()[None])])[choice_at]
    return results


def _samples(params: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = [{"shape": [t, k], "experts": e, "block": b} for t, k, e, b in (*_SAMPLES, _MANY_ROUNDS)]
    return [{"shape": [9, 3], "strides": [-1, 20], "experts": 5, "block": 2}, *rows]


def _some_ids(t: Array, v: Values) -> Array:
    """Ids to check a kernel on. They are uneven, and a few name no expert."""
    return v.xp.floor(t * t % 1 * (v._space.entries + 2) + 1) % (v._space.entries + 2) - 1


_UNSORT = Formula(
    "moe_unsort", (("t", "table"), ("row", "kept")), (("y", "t"),), "y = where(row < 0, 0, t[row])"
)


def _gradients(forward: Forward, seeds: Tensors) -> Tensors:
    rows = forward.tensors["rows"]
    return {"weights": call(_UNSORT, seeds["sorted_weights"], rows, dims=(), stream=forward.stream)}


def _operator(options: Sorting) -> Operator:
    def output(name: str, addressing: Apart, dtype: str = "i32") -> Operand:
        role = "weights" if dtype == "weights" else "entries"
        return Operand(name, "kept", output=True, role=role, default=dtype, addressing=addressing)

    entries = Apart(size=partial(_capacity, options))
    blocks = Apart(size=lambda space: -(-_capacity(options, space) // space.listed))
    operands = present(
        Operand("ids", leads=True, accepts=WIDE_INTEGERS, domain=_some_ids),
        optional(Operand("weights", default="f32", accepts=REALS), options.weighted),
        Operand("entries", "kept", output=True, default="i32", accepts=("i32",), addressing=entries),
        output("block_experts", blocks),
        output("total", Apart()),
        Operand("rows", output=True, role="entries"),
        options.weighted and output("sorted_weights", entries, "weights"),
    )
    return Operator(
        "moe_sort",
        "",
        operands,
        partial(_space, options),
        partial(_reference, options),
        kernels=("sorting",),
        samples=_samples,
        gradient=GradientRule(lambda forward: ("rows",), _gradients),
        own_keywords={"experts": REQUIRED, "block": REQUIRED},
    )


@function(_operator, Sorting())
def moe_sort(
    ids: Tensor, experts: int, block: int, *, weights: Tensor = None, packed: bool = False, **shared: Any
) -> Choice:
    """Sorts the choices `ids` [tokens, K] by expert, and pads each expert's to a multiple of `block`.

    It gives the entries, each block's expert, the padded total, each choice's row, and any sorted weights.
    """
    return Choice(Sorting(weights is not None, switch("packed", packed)))
