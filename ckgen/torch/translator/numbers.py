"""PyTorch's types in a formula's, which are one type of reals and one of integers."""

from functools import cache

import torch

from ckgen.errors import InputError
from ckgen.tensors.dtypes import dtype_name
from ckgen.tensors.torch_private import on_plain_tensors
from ckgen.torch.translator.terms import Arithmetic


def converted(terms: Arithmetic, step: int, old: torch.dtype, new: torch.dtype) -> int:
    """A value as PyTorch casts it."""
    if old == new:
        return step
    if new == torch.bool:
        return terms.form("v != 0", v=step)
    if new == torch.int32 and old.is_floating_point:  # A GPU saturates here, and wraps round in a byte.
        return terms.form(f"clamp(_integer(v), {-(2**31)}, {2**31 - 1})", v=stored(terms, step, old))
    if not new.is_floating_point:
        fits = not old.is_floating_point and torch.promote_types(old, new) == new
        return terms.form("_integer(v)", v=step) if fits else wrapped(terms, stored(terms, step, old), new)
    if old.is_floating_point and old.itemsize < new.itemsize:
        return step
    if new.itemsize == 1:
        step = terms.form(_before_one_byte(new), v=step)
    is_exact = old.itemsize == 1 < new.itemsize
    return terms.add("rounded", step, atom=dtype_name(torch.float32 if is_exact else new))


def wrapped(terms: Arithmetic, step: int, dtype: torch.dtype) -> int:
    """A value as an integer, less the bits that its type lacks."""
    step = terms.form("_integer(v)", v=step)
    if dtype.itemsize == 8:
        return step
    least, span = -torch.iinfo(dtype).min, 256**dtype.itemsize
    return terms.form(f"(v + {least}) % {span} - {least}", v=step)


def stored(terms: Arithmetic, step: int, dtype: torch.dtype) -> int:
    """Between casts a formula keeps f32. This is a value as a tensor of 16 bits would have held it."""
    is_computed = terms.steps[step].kind not in ("input", "number", "rounded")
    is_narrow = dtype.is_floating_point and dtype.itemsize == 2
    return terms.add("rounded", step, atom=dtype_name(dtype)) if is_narrow and is_computed else step


@cache
def _before_one_byte(dtype: torch.dtype) -> str:
    """A formula saturates. Whether PyTorch does depends on the type, and on its release."""
    info = torch.finfo(dtype)
    with on_plain_tensors():
        neighbours = torch.tensor([info.max], device="cpu").to(dtype).view(torch.uint8)
        step = info.max - (neighbours - 1).view(dtype).item()
        tie = info.max + step / 2
        at_tie, beyond = torch.tensor([tie, 2 * tie], device="cpu").to(dtype).tolist()
    if beyond == float("inf") or info.min > 0:
        raise InputError(f"ckgen rounds to {dtype} in another way")
    return "v" if beyond == info.max else f"where(abs(v) {'>' if at_tie == info.max else '>='} {tie}, nan, v)"
