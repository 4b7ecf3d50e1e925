"""Quantisation, alone or as the last lines of another operator's formula."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from typing import Any, Literal

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bodies import MAX_GROUP
from ckgen.library.functions import X, Y, function, switch
from ckgen.operators.addressing import Listed, Swizzled
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, packed
from ckgen.operators.operator import call_with
from ckgen.operators.options import Options
from ckgen.operators.space import Space, integer
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import Axes, DTypeLike, Quantization, Tensor
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import F4, FLOATS, VALUE_TYPES, dtype_name, value_type_name
from ckgen.tensors.specs import TensorSpec

CODES = ("f8e4m3", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "i8")
_HALVES = ("f16", "bf16")
_WIDE_SCALES = ("f32", "f64", "e8m0")
_SCALES = (*_HALVES, *_WIDE_SCALES, "f8e4m3")
_OPTIONS = (
    *("group", "scale", "limit", "scale_dtype", "power_of_two"),
    *("scale_rounding", "scale_layout", "global_scale", "with_plain"),
)
_ROUNDINGS = ("up", "floor", "even")
_LAYOUTS = {
    "128x4": Swizzled(rows=(4, 32), columns=(4,), order=(0, 3, 2, 1, 4), row_multiple=128),
    "aiter": Swizzled(rows=(2, 16), columns=(2, 4), order=(0, 3, 5, 2, 4, 1), row_multiple=256),
}
_GLOBAL_SCALE = Operand("global_scale", "kept", default="f32", accepts=FLOATS, domain=(100.0, 400.0))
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
    f4: bool = False  # The codes are f4e2m1.
    floor: bool = False  # The scale is a power of two by the rule of the OCP formats.
    even: bool = False  # The same, once the largest magnitude has been rounded.
    byte: bool = False  # It is stored as f8e4m3, after a global scale has multiplied it.
    gtensor: bool = False  # That global scale is a tensor.
    swizzled: bool = False  # The scales lie in the layout 128x4.
    shuffled: bool = False  # They lie in aiter's.

    def __post_init__(self) -> None:
        ways = self.is_given + (self.pow2 or self.half) + self.floor + self.even + self.byte
        layouts = self.swizzled + self.shuffled
        if (
            (self.source == "qgroup") != bool(self.group)
            or ways > 1
            or layouts > bool(self.group)
            or self.gtensor > self.byte
        ):
            raise ValueError("these options of a scale do not go together")

    @property
    def is_given(self) -> bool:
        return self.source in ("qnumber", "qtensor")


def finished(maths: Maths, scale: Scale | None, largest: str = "max(abs(v))") -> Maths:
    """Makes y of the text's `v`, and any scale the last result. `largest` is a row's largest |v|."""
    if not scale:
        return replace(maths, text=f"{maths.text}\ny = v")
    codes = packed(Y) if scale.f4 else replace(Y, default=CODES[0], accepts=CODES)
    operands = [codes if operand == Y else operand for operand in maths.operands]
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
        accepts = ("f8e4m3",) if scale.byte else _HALVES if scale.half else _WIDE_SCALES
        layout = _LAYOUTS["128x4"] if scale.swizzled else _LAYOUTS["aiter"] if scale.shuffled else Listed()
        found = Operand("scale", "kept", output=True, default=accepts[0], accepts=accepts)
        operands.append(replace(found, addressing=layout) if scale.group else found)
        lines += _found_scale(scale, f"group_max(abs(v), {scale.group})" if scale.group else largest)
    if scale.gtensor:
        operands.append(_GLOBAL_SCALE)
    elif scale.byte:
        keywords["global_scale"] = 1.0
    # A scale that was found, and was not rounded down by much, keeps every value within the limit.
    may_exceed = scale.is_given or scale.half or scale.floor or scale.even or scale.byte
    inverse = "v * (1 / scale)" if scale.is_given else "v * (1 / _normal(scale))"
    if scale.byte:
        inverse = "v * where(scale == 0, 0, global_scale / scale)"
    lines.append(
        f"y = rounded(clamp({inverse}, -top, top), y)" if may_exceed else f"y = rounded({inverse}, y)"
    )

    def space(usual: Callable[..., Space], **arguments: Any) -> Space:
        own = call_with(maths.space, {"usual": usual, **arguments}) if maths.space else usual(**arguments)
        given = {name: arguments.get(name) for name in ("scale", "global_scale")}
        single = {name: (0,) * len(spec.shape) for name, spec in given.items() if spec and spec.size == 1}
        return replace(own, axes={**own.axes, **single})

    return Maths(operands, "\n".join(lines), space, keywords)


def _found_scale(scale: Scale, largest: str) -> list[str]:
    if scale.byte:
        return [f"scale = rounded(global_scale * {largest} / top, scale)"]
    if scale.floor or scale.even:
        lines = [
            f"ratio = max({largest} / {_power_below('top')}, _least(scale))",
            f"power = {_power_below('ratio')}",
        ]
        return [
            *lines,
            "scale = where(ratio >= 1.75 * power, 2 * power, power)" if scale.even else "scale = power",
        ]
    exact = f"max({largest} / top, _least(scale))"
    if scale.half:  # A small scale of f16 is subnormal. Half a step more makes it cover its row.
        least = f"min(_least(scale), {largest} / top + {2.0**-25} + ({largest} == 0))"
        exact = f"max({largest} / top, {least})"
    return [f"scale = rounded({f'rounded({exact}, e8m0)' if scale.pow2 else exact}, scale)"]


def _power_below(value: str) -> str:
    return f"(rounded({value}, e8m0) * where(rounded({value}, e8m0) > {value}, 0.5, 1))"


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
    scale_rounding: str = "up",
    scale_layout: str | None = None,
    global_scale: Tensor = None,
) -> tuple[Scale, Arguments]:
    code = value_type_name(dtype)
    own = _codes(code, shared.get("out_dtype"), limit)
    with naming("scale_dtype"):
        scale_dtype = dtype_name(scale_dtype)
    if scale_dtype not in _SCALES:
        raise InputError(f"scale_dtype must be one of {', '.join(_SCALES)}; it is {scale_dtype}")
    if scale_rounding not in _ROUNDINGS:
        raise unknown("scale_rounding", scale_rounding, _ROUNDINGS)
    if isinstance(scale_layout, list):  # A workload row reads 128x4 as it would a shape.
        scale_layout = "x".join(map(str, scale_layout))
    if scale_layout not in (None, *_LAYOUTS):
        raise unknown("scale_layout", scale_layout, _LAYOUTS)
    if scale_layout and group is None:
        raise InputError("scale_layout is for the scales of groups, and no group is given")
    is_byte = scale_dtype == "f8e4m3"
    if (global_scale is not None and not is_byte) or (is_byte and power_of_two):
        raise InputError('scale_dtype="f8e4m3" is the one that takes a global_scale, and is no power_of_two')
    if scale_rounding != "up" and (scale_dtype != "e8m0" or (scale_rounding == "even" and code != F4)):
        raise InputError(f'scale_rounding is for scale_dtype="e8m0", and "even" only for {F4}')
    is_rounded_up = switch("power_of_two", power_of_two)
    if scale is not None:
        if group is not None or is_rounded_up or scale_dtype != "f32":
            raise InputError(
                "group, power_of_two and scale_dtype are for a scale that is found; this one is given"
            )
        return Scale("qnumber" if isinstance(scale, Real) else "qtensor", f4=code == F4), own | {
            "scale": scale
        }
    if group is not None and not 0 < integer("group", group) <= MAX_GROUP:
        raise InputError(f"group must be from 1 to {MAX_GROUP}; it is {group}")
    found = Scale(
        "qrow" if group is None else "qgroup",
        int(group or 0),
        pow2=is_rounded_up and scale_rounding == "up",
        half=scale_dtype in _HALVES,
        f4=code == F4,
        floor=scale_rounding == "floor",
        even=scale_rounding == "even",
        byte=is_byte,
        gtensor=global_scale is not None and not isinstance(global_scale, Real),
        swizzled=scale_layout == "128x4",
        shuffled=scale_layout == "aiter",
    )
    own |= {"global_scale": 1.0 if global_scale is None else global_scale} if is_byte else {}
    return found, own | {"scale_dtype": scale_dtype}


def _codes(code: str, out_dtype: DTypeLike, limit: float | None) -> Arguments:
    if code not in (*CODES, F4):
        raise InputError(f"a quantised result is one of {', '.join((*CODES, F4))}; {code} was asked for")
    held_in = "u8" if code == F4 else code
    if out_dtype is not None and value_type_name(out_dtype) not in (code, held_in):
        raise InputError(f"out_dtype is {out_dtype}, but the result is quantised to {code}")
    largest = VALUE_TYPES[code].largest
    if limit is not None and not 0 < number("limit", limit) <= largest:
        raise InputError(f"limit must be over 0, and at most {largest:g} for {code}; it is {limit}")
    return {"out_dtype": held_in, "limit": inf if limit is None else number("limit", limit)}


def _space(usual: Callable[..., Space], x: TensorSpec, dims: Axes | Literal["all"]) -> Space:
    return usual(x=x, dims=tuple(range(len(x.shape))) if isinstance(dims, str) and dims == "all" else dims)


@function(lambda scale: finished(Maths((X, Y), "v = x", _space, {"dims": -1}), scale), Scale())
def quantize(
    x: Tensor,
    dtype: DTypeLike = "f8e4m3",
    *,
    dims: Axes | None = -1,
    group: int | None = None,
    scale: Tensor = None,
    limit: float | None = None,
    scale_dtype: DTypeLike = "f32",
    power_of_two: bool = False,
    scale_rounding: str = "up",
    scale_layout: str | None = None,
    global_scale: Tensor = None,
    **shared: Any,
) -> Choice:
    """Gives (q, scale) by row or by `group`, with x about q * scale; q alone if given `scale`."""
    options, arguments = _quantizing(
        shared,
        dtype,
        group,
        scale,
        limit,
        scale_dtype,
        power_of_two,
        scale_rounding,
        scale_layout,
        global_scale,
    )
    return Choice(options, **arguments, **({"dims": "all"} if dims is None else {}))
