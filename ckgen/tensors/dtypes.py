"""Element types. A dtype is its short name: f16, bf16, f32, f64, and i64 for indices."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ckgen.errors import InputError, unknown


class Dtype(NamedTuple):
    bytes: int
    long_name: str  # as NumPy and PyTorch spell it
    tolerance: float  # rtol and atol against the reference; 0 for an integer
    smallest: float  # the least positive value, which no absolute tolerance goes below; 0 for an integer
    aliases: tuple[str, ...] = ()


DTYPES = {
    "f16": Dtype(2, "float16", 1e-3, 2.0**-24, ("fp16", "half")),
    "bf16": Dtype(2, "bfloat16", 8e-3, 2.0**-133),
    "f32": Dtype(4, "float32", 1e-5, 2.0**-149, ("fp32", "float", "single")),
    "f64": Dtype(8, "float64", 1e-12, 2.0**-1074, ("fp64", "double")),
    "i64": Dtype(8, "int64", 0.0, 0.0),
}
BYTES = {name: dtype.bytes for name, dtype in DTYPES.items()}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.tolerance)
LONG_NAMES = {name: dtype.long_name for name, dtype in DTYPES.items()}
SPELLINGS = {
    **{name: name for name in DTYPES},
    **{long_name: name for name, long_name in LONG_NAMES.items()},
    **{alias: name for name, dtype in DTYPES.items() for alias in dtype.aliases},
}


def dtype_name(dtype: Any) -> str:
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
        unknown("dtype", text, FLOATS)
        if isinstance(dtype, str)
        else InputError(f"dtype {text} is not supported; use one of {', '.join(FLOATS)}")
    )


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bf16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(LONG_NAMES[name])


def promote(names: Iterable[str]) -> str:
    """PyTorch's promotion of float types: the widest, and f32 for f16 with bf16."""
    distinct = set(names)
    if len(distinct) == 1:
        return distinct.pop()
    return "f64" if "f64" in distinct else "f32"
