"""`quantize`, and the options that it shares with the `quantize=` of other functions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any, Literal

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bodies import MAX_GROUP
from ckgen.library.functions import X, Y, function, switch
from ckgen.library.scales import CODES, HALVES, LAYOUTS, SCALES, Scale, finished
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.space import Space, integer
from ckgen.operators.windows import Blocked, block_space
from ckgen.problems.scalars import number
from ckgen.tensors.aliases import Axes, DTypeLike, PerAxis, Quantization, Tensor
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import F4, VALUE_TYPES, dtype_name, value_type_name
from ckgen.tensors.specs import TensorSpec

_OPTIONS = (
    *("group", "scale", "limit", "scale_dtype", "power_of_two"),
    *("scale_rounding", "scale_layout", "global_scale", "with_plain"),
)
_ROUNDINGS = ("up", "floor", "even")

Arguments = dict[str, Any]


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
    if scale_dtype not in SCALES:
        raise InputError(f"scale_dtype must be one of {', '.join(SCALES)}; it is {scale_dtype}")
    if scale_rounding not in _ROUNDINGS:
        raise unknown("scale_rounding", scale_rounding, _ROUNDINGS)
    if isinstance(scale_layout, list):  # A workload row reads 128x4 as it would a shape.
        scale_layout = "x".join(map(str, scale_layout))
    if scale_layout not in (None, *LAYOUTS):
        raise unknown("scale_layout", scale_layout, LAYOUTS)
    if scale_layout and group is None:
        raise InputError("scale_layout is for the scales of groups, and no group is given")
    is_byte = scale_dtype == "f8e4m3"
    if (global_scale is not None and not is_byte) or (is_byte and power_of_two):
        raise InputError('scale_dtype="f8e4m3" is the one that takes a global_scale, and is no power_of_two')
    if scale_rounding != "up" and (scale_dtype != "e8m0" or (scale_rounding == "even" and code != F4)):
        raise InputError(f'scale_rounding is for scale_dtype="e8m0", and "even" only for {F4}')
    codes = Scale(f4=code == F4, limited=code == F4 and limit is not None)
    is_rounded_up = switch("power_of_two", power_of_two)
    if scale is not None:
        if group is not None or is_rounded_up or scale_dtype != "f32":
            raise InputError(
                "group, power_of_two and scale_dtype are for a scale that is found; this one is given"
            )
        return replace(codes, source="qnumber" if isinstance(scale, Real) else "qtensor"), own | {
            "scale": scale
        }
    if group is not None and not 0 < integer("group", group) <= MAX_GROUP:
        raise InputError(f"group must be from 1 to {MAX_GROUP}; it is {group}")
    found = replace(
        codes,
        source="qrow" if group is None else "qgroup",
        group=int(group or 0),
        pow2=is_rounded_up and scale_rounding == "up",
        half=scale_dtype in HALVES,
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


def _space_of_blocks(x: TensorSpec, block: PerAxis) -> Space:
    return block_space(x.shape, block)


def _maths(scale: Scale) -> Maths:
    if not scale.blocked:
        return finished(Maths((X, Y), "v = x", _space, {"dims": -1}), scale)
    maths = finished(Maths((X, Y), "v = x", _space_of_blocks, {"block": (128, 128)}), scale)
    return replace(
        maths, operands=[replace(o, addressing=Blocked()) if o.spans == "all" else o for o in maths.operands]
    )


@function(_maths, Scale())
def quantize(
    x: Tensor,
    dtype: DTypeLike = "f8e4m3",
    *,
    dims: Axes | None = -1,
    group: int | tuple[int, int] | None = None,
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
    is_blocked = isinstance(group, list | tuple)
    if is_blocked and (dims != -1 or scale is not None or scale_layout or value_type_name(dtype) == F4):
        raise InputError(f"a group of two axes goes with none of dims, scale, scale_layout and {F4}")
    options, arguments = _quantizing(
        shared,
        dtype,
        None if isinstance(group, list | tuple) else group,
        scale,
        limit,
        scale_dtype,
        power_of_two,
        scale_rounding,
        scale_layout,
        global_scale,
    )
    if is_blocked:
        return Choice(replace(options, blocked=True), **arguments, block=group)
    return Choice(options, **arguments, **({"dims": "all"} if dims is None else {}))
