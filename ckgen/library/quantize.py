"""Quantisation, alone or as the last lines of another operator's formula."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bodies import MAX_GROUP
from ckgen.library.definition import X, Y, function_of, switch
from ckgen.operators.families import Arguments, Variant, word_of
from ckgen.operators.operator import Operand
from ckgen.operators.space import Space, integer
from ckgen.problems.problem import number
from ckgen.tensors.aliases import DTypeLike, Quantization, Tensor
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import DTYPES, FLOATS, dtype_name

CODES = ("f8e4m3", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "i8")
_HALVES = ("f16", "bf16")
# The scale is found for each row or each group, or else it is given as a number or a tensor.
QUANTIZED = r"(?P<quantized>_qnumber|_qtensor|_q(?:row|group[1-9]\d{0,7})(?:_pow2)?(?:_half)?)"
_OPTIONS = ("group", "scale", "limit", "scale_dtype", "power_of_two")


def finished(variant: Variant, quantized: str | None, largest: str = "max(abs(v))") -> Variant:
    """Makes y of the body's `v`, and the scale the last result. `largest` is a row's largest |v|."""
    if not quantized:
        return replace(variant, body=f"{variant.body}\ny = v")
    operands = [replace(o, default=CODES[0], accepts=CODES) if o == Y else o for o in variant.operands]
    keywords = {**variant.keywords, "limit": inf}
    lines = [variant.body, "top = min(limit, largest(y))"]
    if quantized == "_qnumber":
        keywords["scale"] = 1.0
    elif quantized == "_qtensor":
        operands.append(
            Operand("scale", "kept", default="f32", accepts=(*FLOATS, "e8m0"), domain=(0.01, 0.1))
        )
    else:
        group = re.search(r"group(\d+)", quantized)
        accepts = _HALVES if "half" in quantized else ("f32", "f64", "e8m0")
        operands.append(
            Operand("scale", "kept", True, default=accepts[0], listed=bool(group), accepts=accepts)
        )
        lines += _scale(f"group_max(abs(v), {group[1]})" if group else largest, quantized)
    # A scale that was found, and was not rounded down by much, keeps every value within the limit.
    may_exceed = quantized in ("_qnumber", "_qtensor") or "half" in quantized
    inverse = "v * (1 / scale)"
    lines.append(
        f"y = rounded(clamp({inverse}, -top, top), y)" if may_exceed else f"y = rounded({inverse}, y)"
    )

    def space(usual: Callable[..., Space], **arguments: Any) -> Space:
        own = variant.space(usual, **arguments) if variant.space else usual(**arguments)
        scale = arguments.get("scale")
        return replace(own, axes={"scale": (0,) * len(scale.shape)}) if scale and scale.size == 1 else own

    return Variant(operands, "\n".join(lines), keywords, space)


def _scale(largest: str, quantized: str) -> list[str]:
    lines = [f"exact = max({largest} / top, 1e-10)"]
    if "pow2" in quantized:
        lines.append("exact = rounded(exact, e8m0)")
    if "half" in quantized:
        lines.append(f"exact = where(rounded(exact, scale) == 0, {DTYPES['f16'].smallest}, exact)")
    return [*lines, "scale = rounded(exact, scale)"]


def quantizing(arguments: Arguments, quantize: Quantization) -> Arguments:
    """A variant's arguments, with those that `quantize=` stands for."""
    match quantize:
        case None:
            return arguments
        case [dtype, Mapping() as options]:
            for key in options.keys() - set(_OPTIONS):
                raise unknown("option of quantize", key, _OPTIONS)
            return _quantizing(arguments, dtype, **options)
        case list() | tuple() | Mapping():
            raise InputError(
                f"quantize must be a dtype or (dtype, {{option: value}}); it is {quantize!r:.80}"
            )
    return _quantizing(arguments, quantize)


def _quantizing(
    arguments: Arguments,
    dtype: DTypeLike,
    group: int | None = None,
    scale: Tensor = None,
    limit: float | None = None,
    scale_dtype: DTypeLike = "f32",
    power_of_two: bool = False,
) -> Arguments:
    code = dtype_name(dtype)
    if code not in CODES:
        raise InputError(f"a quantised result is one of {', '.join(CODES)}; {code} was asked for")
    if arguments.get("out_dtype") is not None and dtype_name(arguments["out_dtype"]) != code:
        raise InputError(f"out_dtype is {arguments['out_dtype']}, but the result is quantised to {code}")
    own: Arguments = {"out_dtype": code}
    if limit is not None:
        own["limit"] = number("limit", limit)
        if not 0 < own["limit"] <= DTYPES[code].largest:
            raise InputError(
                f"limit must be over 0, and at most {DTYPES[code].largest:g} for {code}; it is {limit}"
            )
    with naming("scale_dtype"):
        scale_dtype = dtype_name(scale_dtype)
    is_rounded_up = switch("power_of_two", power_of_two)
    if scale is None:
        if group is not None and not 0 < integer("group", group) <= MAX_GROUP:
            raise InputError(f"group must be from 1 to {MAX_GROUP}; it is {group}")
        own["scale_dtype"] = scale_dtype
        span = "qrow" if group is None else f"qgroup{int(group)}"
        word = word_of(span=span, pow2=is_rounded_up, half=scale_dtype in _HALVES)
    elif group is not None or is_rounded_up or scale_dtype != "f32":
        raise InputError(
            "group, power_of_two and scale_dtype are for a scale that is found; this one is given"
        )
    else:
        own["scale"] = scale
        word = "qnumber" if isinstance(scale, Real) else "qtensor"
    return arguments | own | {"functor": word_of(before=arguments.get("functor"), quantized=word)}


@function_of(QUANTIZED, lambda quantized: finished(Variant((X, Y), "v = x", {}), quantized), "qrow")
def quantize(
    x: Tensor,
    dtype: DTypeLike = "f8e4m3",
    *,
    group: int | None = None,
    scale: Tensor = None,
    limit: float | None = None,
    scale_dtype: DTypeLike = "f32",
    power_of_two: bool = False,
    **options: Any,
) -> Arguments:
    """Gives (q, scale) by row or by `group`, with x about q * scale; q alone if given `scale`."""
    return _quantizing({"x": x, **options}, dtype, group, scale, limit, scale_dtype, power_of_two)
