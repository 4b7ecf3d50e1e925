"""Element types. A dtype is its short name, such as f16, f8e4m3 or i32."""

from collections.abc import Iterable
from contextlib import suppress
from sys import float_info
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ckgen.errors import InputError, unknown
from ckgen.language.formula.reductions import Array
from ckgen.tensors.aliases import DTypeLike


class Dtype(NamedTuple):
    bytes: int
    long_name: str  # as NumPy and PyTorch spell it
    dlpack_code: int
    largest: float
    smallest: float = 1.0  # the least positive value
    epsilon: float = 0.0  # the step from 1 to the next value; 0 for an integer
    tolerance: float = 0.0  # rtol and atol against the reference; 0 for a type that saturates
    aliases: tuple[str, ...] = ()


DTYPES = {
    "f16": Dtype(2, "float16", 2, 65504.0, 2.0**-24, 2.0**-10, 1e-3, ("fp16", "half")),
    "bf16": Dtype(2, "bfloat16", 4, 255 * 2.0**120, 2.0**-133, 2.0**-7, 8e-3),
    "f32": Dtype(
        4, "float32", 2, 2.0**128 - 2.0**104, 2.0**-149, 2.0**-23, 1e-5, ("fp32", "float", "single")
    ),
    "f64": Dtype(8, "float64", 2, float_info.max, 2.0**-1074, 2.0**-52, 1e-12, ("fp64", "double")),
    "f8e4m3": Dtype(1, "float8_e4m3fn", 10, 448.0, 2.0**-9, 2.0**-3),
    "f8e4m3fnuz": Dtype(1, "float8_e4m3fnuz", 11, 240.0, 2.0**-10, 2.0**-3),
    "f8e5m2": Dtype(1, "float8_e5m2", 12, 57344.0, 2.0**-16, 2.0**-2),
    "f8e5m2fnuz": Dtype(1, "float8_e5m2fnuz", 13, 57344.0, 2.0**-17, 2.0**-2),
    "e8m0": Dtype(1, "float8_e8m0fnu", 14, 2.0**127, 2.0**-127, 1.0, aliases=("ue8m0",)),
    "i8": Dtype(1, "int8", 0, 127),
    "u8": Dtype(1, "uint8", 1, 255),
    "i32": Dtype(4, "int32", 0, 2**31 - 1),
    "i64": Dtype(8, "int64", 0, 2**63 - 1),
    "bool": Dtype(1, "bool", 6, 1),
}
F4 = "f4e2m1"  # No tensor has this type. Its values lie two to a byte in one of u8.
VALUE_TYPES = DTYPES | {F4: Dtype(1, "float4_e2m1fn", 17, 6.0, 0.5, 0.5)}
BYTES = {name: dtype.bytes for name, dtype in DTYPES.items()}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.tolerance)  # of 16 bits or more
INTEGERS = tuple(name for name, dtype in DTYPES.items() if not dtype.epsilon)
REALS = tuple(name for name in DTYPES if name not in INTEGERS)
WIDE_INTEGERS = ("i32", "i64")  # f32 does not hold all their values
LONG_NAMES = {name: dtype.long_name for name, dtype in DTYPES.items()}
SPELLINGS = {
    **{name: name for name in DTYPES},
    **{long_name: name for name, long_name in LONG_NAMES.items()},
    **{alias: name for name, dtype in DTYPES.items() for alias in dtype.aliases},
}


def dtype_name(dtype: DTypeLike) -> str:
    """The short name of a dtype given as text, or as NumPy's, CuPy's or PyTorch's object."""
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        raise InputError(f"dtype {dtype} is not in this machine's byte order")
    text = str(dtype)
    if isinstance(dtype, type):
        with suppress(TypeError):  # an abstract type, such as np.floating
            text = np.dtype(dtype).name
    if name := SPELLINGS.get(text.strip().lower().removeprefix("torch.")):
        return name
    raise (
        unknown("dtype", text, DTYPES)
        if isinstance(dtype, str)
        else InputError(f"dtype {text} is not supported; use one of {', '.join(DTYPES)}")
    )


def value_type_name(dtype: DTypeLike) -> str:
    """As `dtype_name`, for an output that may be packed."""
    long_name = VALUE_TYPES[F4].long_name
    text = str(getattr(dtype, "__name__", dtype)).strip().lower().removeprefix("torch.")
    return F4 if text in (F4, long_name, f"{long_name}_x2") else dtype_name(dtype)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, LONG_NAMES[name]) or name == "bool":
        return np.dtype(LONG_NAMES[name])
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, LONG_NAMES[name]))


def least_scale(name: str, compute: str) -> float:
    """A type's least normal value, or else the least power of two whose reciprocal the compute type holds."""
    own, computed = (
        VALUE_TYPES[each].smallest / (VALUE_TYPES[each].epsilon or 1) for each in (name, compute)
    )
    return max(own, computed / 2)


def saturated(values: Array, name: str, xp: ModuleType = np) -> Array:
    """Reals, NumPy's or PyTorch's, as a store to this type limits them before it rounds."""
    largest = float(VALUE_TYPES[name].largest)
    if name == F4:
        return xp.nan_to_num(values).clip(-largest, largest)
    if name in FLOATS:
        return values
    if name == "e8m0":  # it alone rounds up
        powers = 2 ** xp.ceil(xp.log2(values.clip(DTYPES[name].smallest, largest)))
        return xp.where(values == xp.inf, xp.nan, powers)
    if name in REALS:
        return values.clip(-largest, largest)
    if name == "bool":
        return xp.asarray(values != 0, dtype=values.dtype)
    return xp.nan_to_num(values).clip(0 if name == "u8" else -largest - 1, largest)


def stored(values: Array, name: str, xp: ModuleType = np) -> Array:
    """Reals as a kernel would store them, in an array of this type if there is one."""
    limited = saturated(values, name, xp)
    if name == F4:
        step = (2 ** xp.floor(xp.log2(abs(limited).clip(1)))) / 2
        return (limited / step).round() * step
    rounded = limited.round() if name in INTEGERS else limited
    return np.asarray(rounded, numpy_dtype(name)) if xp is np else rounded.to(getattr(xp, LONG_NAMES[name]))


def unpacked(packed: Array, xp: ModuleType = np) -> Array:
    """The values of f4e2m1 in some bytes. The even element is the low half."""
    codes = xp.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])
    exponent, mantissa = 1.0 * (codes >> 1 & 3), 0.5 * (codes & 1)
    return xp.where(exponent == 0, mantissa, (1 + mantissa) * 2 ** (exponent - 1)) * (1 - 2.0 * (codes >> 3))


def category(name: str) -> int:
    """In a promotion, a real type comes before an integer, and an integer before bool."""
    return (name != "bool") + (name in REALS)


def promote(names: Iterable[str]) -> str:
    """As in PyTorch: any real type before an integer, and then the least type that holds them all."""
    given = set(names)
    distinct = given & set(FLOATS) or given & set(REALS) or given - {"bool"} or given
    if len(distinct) == 1:
        return distinct.pop()
    if distinct <= set(INTEGERS):
        return "i64" if "i64" in distinct else "i32"
    return "f64" if "f64" in distinct else "f32"
