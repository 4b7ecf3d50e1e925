"""The mathematics that ends a quantising operator: how its scale is found and laid out, and its codes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal

from ckgen.library.functions import Y
from ckgen.operators.addressing import Listed, Swizzled
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, packed
from ckgen.operators.operator import call_with
from ckgen.operators.options import Options
from ckgen.operators.space import Space
from ckgen.tensors.dtypes import FLOATS

CODES = ("f8e4m3", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "i8")
HALVES = ("f16", "bf16")
_WIDE_SCALES = ("f32", "f64", "e8m0")
SCALES = (*HALVES, *_WIDE_SCALES, "f8e4m3")
LAYOUTS = {
    "128x4": Swizzled(rows=(4, 32), columns=(4,), order=(0, 3, 2, 1, 4), row_multiple=128),
    "aiter": Swizzled(rows=(2, 16), columns=(2, 4), order=(0, 3, 5, 2, 4, 1), row_multiple=256),
}
_GLOBAL_SCALE = Operand("global_scale", "kept", default="f32", accepts=FLOATS, domain=(100.0, 400.0))
_GIVEN_SCALE = Operand("scale", "kept", default="f32", accepts=(*FLOATS, "e8m0"), domain=(0.01, 0.1))


@dataclass(frozen=True)
class Scale(Options):
    """A scale is found for each row or for each group, or else it is given as a number or as a tensor."""

    source: Literal["qrow", "qgroup", "qnumber", "qtensor"] = "qrow"
    group: int = 0
    pow2: bool = False  # It is rounded up to a power of two.
    half: bool = False  # It is stored in 16 bits.
    plain: bool = False  # The result is also given as it was before it was quantised.
    f4: bool = False  # The codes are f4e2m1.
    limited: bool = False  # Those codes are given a limit below the one at which they saturate.
    floor: bool = False  # The scale is a power of two by the rule of the OCP formats.
    even: bool = False  # The same, once the largest magnitude has been rounded.
    byte: bool = False  # It is stored as f8e4m3, after a global scale has multiplied it.
    gtensor: bool = False  # That global scale is a tensor.
    swizzled: bool = False  # The scales lie in the layout 128x4.
    shuffled: bool = False  # They lie in aiter's.
    blocked: bool = False  # A row is a block of the last two axes.

    def __post_init__(self) -> None:
        ways = self.is_given + (self.pow2 or self.half) + self.floor + self.even + self.byte
        layouts = self.swizzled + self.shuffled
        if (
            (self.source == "qgroup") != bool(self.group)
            or ways > 1
            or layouts > bool(self.group)
            or self.gtensor > self.byte
            or self.limited > self.f4
            or (self.blocked and (self.source != "qrow" or self.f4 or self.plain))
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
        accepts = ("f8e4m3",) if scale.byte else HALVES if scale.half else _WIDE_SCALES
        layout = LAYOUTS["128x4"] if scale.swizzled else LAYOUTS["aiter"] if scale.shuffled else Listed()
        found = Operand("scale", "kept", output=True, default=accepts[0], accepts=accepts)
        operands.append(replace(found, addressing=layout) if scale.group else found)
        lines += _found_scale(scale, f"group_max(abs(v), {scale.group})" if scale.group else largest)
    if scale.gtensor:
        operands.append(_GLOBAL_SCALE)
    elif scale.byte:
        keywords["global_scale"] = 1.0
    # A scale that was found, and was not rounded down by much, keeps every value within the limit.
    may_exceed = scale.is_given or scale.half or scale.floor or scale.even or scale.byte
    is_clamped = may_exceed and (scale.limited or not scale.f4)
    inverse = "v * (1 / scale)" if scale.is_given else "v * (1 / _normal(scale))"
    if scale.byte:
        inverse = "v * where(scale == 0, 0, global_scale / scale)"
    lines.append(
        f"y = rounded(clamp({inverse}, -top, top), y)" if is_clamped else f"y = rounded({inverse}, y)"
    )

    def space(usual: Callable[..., Space], **arguments: Any) -> Space:
        own = call_with(maths.space, {"usual": usual, **arguments}) if maths.space else usual(**arguments)
        given = {name: arguments.get(name) for name in ("scale", "global_scale")}
        single = {name: (0,) * len(spec.shape) for name, spec in given.items() if spec and spec.size == 1}
        return replace(own, axes={**own.axes, **single})

    return Maths(operands, "\n".join(lines), space, keywords)


def _found_scale(scale: Scale, largest: str) -> list[str]:
    if scale.byte:
        return [f"scale = rounded(global_scale * {largest} * (1 / _normal(top)), scale)"]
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
