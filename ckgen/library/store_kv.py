"""Writes keys and values into a paged cache."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from ckgen.errors import InputError
from ckgen.library.functions import function
from ckgen.operators.addressing import USUAL_ENTRIES
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, distinct_entries
from ckgen.operators.operator import Whole
from ckgen.operators.options import Options
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.dtypes import REALS, WIDE_INTEGERS
from ckgen.tensors.specs import TensorSpec

_MOST_SLOTS = 2**31  # so that a slot's page takes only a short division
_SLOTS = Operand("slots", "kept", default="i64", kind="real", accepts=WIDE_INTEGERS, domain=distinct_entries)


@dataclass(frozen=True)
class Scales(Options):
    """Which scales are tensors, and not numbers."""

    ktensor: bool = False
    vtensor: bool = False


def _maths(options: Scales) -> Maths:
    inputs = [Operand("k", leads=True), Operand("v"), _SLOTS]
    caches = [Operand(f"{name}_cache", output=True, default=name) for name in "kv"]
    keywords: dict[str, float] = {"skip": Whole(-1)}
    lines = [f"slot = where(0 <= slots < {_MOST_SLOTS} and slots != skip, slots, {_MOST_SLOTS})"]
    for name, is_tensor in zip("kv", (options.ktensor, options.vtensor), strict=True):
        scale = f"{name}_scale"
        if is_tensor:
            inputs.append(Operand(scale, "weights", default="wide", accepts=REALS, domain=(0.5, 2.0)))
        else:
            keywords[scale] = 1.0
        lines.append(f"size = _entries({name}_cache, 1); page = _short_quotient(slot, size)")
        scaled = f"{name} / {scale}" if is_tensor else f"{name} * (1 / {scale})"  # Both are exact quotients.
        lines.append(f"{name}_cache[page, slot - page * size] = {scaled}")
    return Maths((*inputs, *caches), "\n".join(lines), _space, keywords)


def _space(usual: Callable[..., Space], k: TensorSpec, v: TensorSpec | None = None) -> Space:
    if len(k.shape) < 2 or (v and v.shape != k.shape):
        raise InputError(f"k and v must both be [tokens, heads, D]; they have {k.shape} and {(v or k).shape}")
    space = usual(k=k, dims=tuple(range(1, len(k.shape))))
    by_head = dict.fromkeys(("k_scale", "v_scale"), (1,))
    return replace(space, axes=by_head, entries=k.shape[0] // USUAL_ENTRIES + 1, most_entries=_MOST_SLOTS)


@function(_maths, Scales())
def store_kv(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    k_scale: Tensor = 1.0,
    v_scale: Tensor = 1.0,
    skip: int | None = None,
    **shared: Any,
) -> Choice:
    """Writes each token's k and v, over their scales, to its slot of caches [pages, page size, heads, D].

    A slot that is negative, out of range or equal to `skip` is left out. It gives the caches.
    """
    options = Scales(not isinstance(k_scale, Real), not isinstance(v_scale, Real))
    return Choice(options, skip=-1 if skip is None else skip)
