"""Quantisation, alone or as the last lines of another operator's formula."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from typing import Any, Literal

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bodies import MAX_GROUP
from ckgen.library.functions import X, Y, function, switch
from ckgen.operators.addressing import Listed
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand
from ckgen.operators.operator import call_with
from ckgen.operators.options import Options
from ckgen.operators.space import Space, integer
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import DTypeLike, Quantization, Tensor
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import DTYPES, FLOATS, dtype_name

CODES = ("f8e4m3", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "i8")
_HALVES = ("f16", "bf16")
_WIDE_SCALES = ("f32", "f64", "e8m0")
_OPTIONS = ("group", "scale", "limit", "scale_dtype", "power_of_two", "with_plain")
_GIVEN_SCALE = Operand("scale", "kept", default="f32", accepts=(*FLOATS, "e8m0"), domain=(0.01, 0.1))

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Scale(Options):
    """A scale is found for each row or for each group, or else it is given as a number or as a tensor."""

    source: Literal["qrow", "qgroup", "qnumber", "qtensor"] = "qrow"
    group: int = 0
    pow2: bool = False  # It is rounded up to a power of two.
    half: bool = False  # It is stored in 16 bits.
    plain: bool = False  # The result is also given as it was before it was quantised.

    def __post_init__(self) -> None:
        if (self.source == "qgroup") != bool(self.group) or (self.is_given and (self.pow2 or self.half)):
            raise ValueError("these options of a scale do not go together")

    @property
    def is_given(self) -> bool:
        return self.source in ("qnumber", "qtensor")


def finished(maths: Maths, scale: Scale | None, largest: str = "max(abs(v))") -> Maths:
    """Makes y of the text's `v`, and any scale the last result. `largest` is a row's largest |v|."""
    if not scale:
        return replace(maths, text=f"{maths.text}\ny = v")
    operands = [replace(o, default=CODES[0], accepts=CODES) if o == Y else o for o in maths.operands]
    keywords = {**(maths.keywords or {}), "limit": inf}
    lines = [maths.text, "top = min(limit, largest(y))"]
    if scale.plain:
        operands.append(Operand("plain", output=True, default="x"))
        lines.append("plain = v")
    if scale.source == "qnumber":
        keywords["scale"] = 1.0
    elif scale.source == "qtensor":
        operands.append(_GIVEN_SCALE)
    else:
        accepts = _HALVES if scale.half else _WIDE_SCALES
        found = Operand("scale", "kept", output=True, default=accepts[0], accepts=accepts)
        operands.append(replace(found, addressing=Listed()) if scale.group else found)
        lines += _found_scale(scale, f"group_max(abs(v), {scale.group})" if scale.group else largest)
    # A scale that was found, and was not rounded down by much, keeps every value within the limit.
    may_exceed = scale.is_given or scale.half
    inverse = "v * (1 / scale)" if scale.is_given else "v * (1 / _normal(scale))"
    lines.append(
        f"y = rounded(clamp({inverse}, -top, top), y)" if may_exceed else f"y = rounded({inverse}, y)"
    )

    def space(usual: Callable[..., Space], **arguments: Any) -> Space:
        own = call_with(maths.space, {"usual": usual, **arguments}) if maths.space else usual(**arguments)
        given = arguments.get("scale")
        return replace(own, axes={"scale": (0,) * len(given.shape)}) if given and given.size == 1 else own

    return Maths(operands, "\n".join(lines), space, keywords)


def _found_scale(scale: Scale, largest: str) -> list[str]:
    exact = f"max({largest} / top, _least(scale))"
    if scale.half:  # A small scale of f16 is subnormal. Half a step more makes it cover its row.
        least = f"min(_least(scale), {largest} / top + {2.0**-25} + ({largest} == 0))"
        exact = f"max({largest} / top, {least})"
    return [f"scale = rounded({f'rounded({exact}, e8m0)' if scale.pow2 else exact}, scale)"]


def quantizing(quantize: Quantization, shared: Mapping[str, Any]) -> tuple[Scale | None, Arguments]:
    """The options that `quantize=` asks for, and the operator's arguments that it stands for."""
    match quantize:
        case None:
            return None, {}
        case [dtype, Mapping() as options]:
            for key in options.keys() - set(_OPTIONS):
                raise unknown("option of quantize", key, _OPTIONS)
            others = {key: value for key, value in options.items() if key != "with_plain"}
            scale, arguments = _quantizing(shared, dtype, **others)
            return replace(scale, plain=switch("with_plain", options.get("with_plain", False))), arguments
        case list() | tuple() | Mapping():
            raise InputError(
                f"quantize must be a dtype or (dtype, {{option: value}}); it is {quantize!r:.80}"
            )
    return _quantizing(shared, quantize)


def _quantizing(
    shared: Mapping[str, Any],
    dtype: DTypeLike,
    group: int | None = None,
    scale: Tensor = None,
    limit: float | None = None,
    scale_dtype: DTypeLike = "f32",
    power_of_two: bool = False,
) -> tuple[Scale, Arguments]:
    code = dtype_name(dtype)
    if code not in CODES:
        raise InputError(f"a quantised result is one of {', '.join(CODES)}; {code} was asked for")
    if shared.get("out_dtype") is not None and dtype_name(shared["out_dtype"]) != code:
        raise InputError(f"out_dtype is {shared['out_dtype']}, but the result is quantised to {code}")
    own: Arguments = {"out_dtype": code, "limit": inf if limit is None else number("limit", limit)}
    if limit is not None and not 0 < own["limit"] <= DTYPES[code].largest:
        raise InputError(
            f"limit must be over 0, and at most {DTYPES[code].largest:g} for {code}; it is {limit}"
        )
    with naming("scale_dtype"):
        scale_dtype = dtype_name(scale_dtype)
    if scale_dtype not in (*_HALVES, *_WIDE_SCALES):
        raise InputError(
            f"scale_dtype must be one of {', '.join((*_HALVES, *_WIDE_SCALES))}; it is {scale_dtype}"
        )
    is_rounded_up = switch("power_of_two", power_of_two)
    if scale is not None:
        if group is not None or is_rounded_up or scale_dtype != "f32":
            raise InputError(
                "group, power_of_two and scale_dtype are for a scale that is found; this one is given"
            )
        return Scale("qnumber" if isinstance(scale, Real) else "qtensor"), own | {"scale": scale}
    if group is not None and not 0 < integer("group", group) <= MAX_GROUP:
        raise InputError(f"group must be from 1 to {MAX_GROUP}; it is {group}")
    found = Scale(
        "qrow" if group is None else "qgroup", int(group or 0), is_rounded_up, scale_dtype in _HALVES
    )
    return found, own | {"scale_dtype": scale_dtype}


@function(lambda scale: finished(Maths((X, Y), "v = x"), scale), Scale())
def quantize(
    x: Tensor,
    dtype: DTypeLike = "f8e4m3",
    *,
    group: int | None = None,
    scale: Tensor = None,
    limit: float | None = None,
    scale_dtype: DTypeLike = "f32",
    power_of_two: bool = False,
    **shared: Any,
) -> Choice:
    """Gives (q, scale) by row or by `group`, with x about q * scale; q alone if given `scale`."""
    options, arguments = _quantizing(shared, dtype, group, scale, limit, scale_dtype, power_of_two)
    return Choice(options, **arguments)
