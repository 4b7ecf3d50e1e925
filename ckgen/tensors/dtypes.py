"""Element types. A dtype is its short name: f16, bf16, f32, f64, and i64 for indices."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ckgen.errors import InputError, unknown

BYTES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8, "i64": 8}
FLOATS = ("f16", "bf16", "f32", "f64")
LONG_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i64": "int64"}
SPELLINGS = {
    **{name: name for name in BYTES},
    **{long: name for name, long in LONG_NAMES.items()},
    **{"fp16": "f16", "half": "f16", "fp32": "f32", "float": "f32", "single": "f32"},
    **{"fp64": "f64", "double": "f64"},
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
