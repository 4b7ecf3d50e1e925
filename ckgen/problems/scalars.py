"""The run-time numbers of a call, and their checks."""

from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.operators.formulas import whole_number
from ckgen.operators.operator import Whole
from ckgen.tensors.arguments import needs_gradient

_F32_LIMIT = 2.0**128 - 2.0**103  # from here on, a number rounds to infinity


def check_scalars(known: Mapping[str, float], given: Mapping[str, Any]) -> dict[str, float]:
    """The known scalars, with those given in their place."""
    scalars = dict(known)
    for name, value in given.items():
        if name not in known:
            raise unknown("parameter", name, known)
        if isinstance(known[name], Whole):
            scalars[name] = float(whole_number(name, _plain(value)))
        else:
            scalars[name] = value if type(value) is float else number(name, value)
    return scalars


def number(name: str, value: Any) -> float:
    """A real number, or a tensor with no axes that holds one."""
    if needs_gradient((value,)):
        raise InputError(
            f"{name} is a tensor that needs a gradient, which a number does not get; "
            "make it an input of a formula, or pass its .detach()"
        )
    plain = _plain(value)
    if not isinstance(plain, Real):
        raise InputError(f"{name} must be a number; it is {value!r:.80}")
    try:
        return float(plain)
    except OverflowError:
        raise InputError(f"{name} is too large for a float") from None


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def check_range(scalars: Mapping[str, float], compute: str) -> None:
    for name, value in scalars.items():
        if compute == "f32" and _F32_LIMIT <= abs(value) < inf:
            raise InputError(f'{name} ({value}) is too large for f32; pass compute_dtype="f64"') from None
