"""How far a result may be from the reference, and the comparison. Both serve NumPy and PyTorch."""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ckgen.language.formula.evaluation import NUMPY, Arithmetic
from ckgen.language.formula.reductions import Array
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem
from ckgen.problems.references import out_of_space, values_of
from ckgen.tensors.dtypes import DTYPES, FLOATS, INTEGERS, VALUE_TYPES, saturated, unpacked


class Bound(NamedTuple):
    right: Array
    allowed: Array  # how far from it each element may be; where that is infinite, any result will do


def finite(array: Array, xp: ModuleType = np) -> Array:
    """A copy with 0 in place of each NaN and infinity."""
    return xp.nan_to_num(array, nan=0, posinf=0, neginf=0)


@np.errstate(all="ignore")
def bounds_of(
    problem: Problem, arrays: Mapping[str, Array], right: Mapping[str, Array], arithmetic: Arithmetic = NUMPY
) -> dict[str, Bound]:
    """For each written tensor: rtol times its reference, plus atol times the operator's magnitude for it."""
    magnitudes = problem.operator.magnitudes
    scales = magnitudes(values_of(problem, arrays, arithmetic)) if magnitudes else {}
    written = (operand for operand in problem.operands if operand.written)
    return {o.name: _bound(problem, o, right[o.name], scales.get(o.name), arithmetic) for o in written}


def _bound(
    problem: Problem, operand: Operand, right: Array, scale: Array | None, arithmetic: Arithmetic
) -> Bound:
    xp = arithmetic.xp
    name = operand.value_type(problem.tensors[operand.name].dtype)
    dtype = VALUE_TYPES[name]
    if operand.kind == "index":
        return Bound(right, right * 0)
    # A result is never held to less than the compute type's tolerance.
    tolerance = max(dtype.tolerance, DTYPES[problem.dtypes["compute"]].tolerance)
    right = saturated(right, name, xp)
    size = finite(abs(right), xp)
    absolute: Array = tolerance
    if scale is not None:
        least = dtype.smallest if name in FLOATS else 0
        shaped = out_of_space(problem, operand, xp.asarray(scale, **arithmetic.placement), xp)
        absolute = (finite(shaped, xp) * tolerance).clip(least)
    if name in INTEGERS:
        return Bound(right, 0.5 + absolute + size * tolerance * (scale is None))
    if name in FLOATS:
        return Bound(right, size * tolerance + absolute)
    step = (2 ** xp.floor(xp.log2(size)) * dtype.epsilon).clip(dtype.smallest)  # between two codes
    return Bound(right, step / 2 + size * tolerance + absolute)


@np.errstate(all="ignore")
def first_outside(
    bounds: Mapping[str, Bound], results: Mapping[str, Array], xp: ModuleType = np
) -> str | None:
    """Describes the first element that is out of bounds. `results` has each written tensor by name."""
    for name, (right, allowed) in bounds.items():
        stored = results.get(name)
        if stored is not None and stored.dtype == xp.uint8 and stored.shape[-1:] < right.shape[-1:]:
            stored = unpacked(stored, xp)
        if stored is None or stored.shape != right.shape:
            return f"{name} should have shape {right.shape}; it is {getattr(stored, 'shape', 'missing')}"
        wide = xp.asarray(stored, dtype=right.dtype)
        wrong = ~(abs(wide - right) <= allowed)
        if wrong.any():  # NaN must meet NaN, and an infinity an allowed value that rounds to it
            furthest = right + xp.copysign(allowed, wide)
            rounded = xp.asarray(xp.asarray(furthest, dtype=stored.dtype), dtype=right.dtype)
            wrong &= ~(
                (xp.isinf(wide) & (wide == rounded)) | (xp.isnan(wide) & xp.isnan(right)) | xp.isinf(allowed)
            )
        if wrong.any():
            first = int(xp.asarray(wrong, dtype=xp.uint8).argmax())
            index = tuple(map(int, np.unravel_index(first, tuple(wrong.shape))))
            return (
                f"{name}{list(index)} is {float(wide[index]):.9g};"
                f" it should be {float(right[index]):.9g} within {float(allowed[index]):.2g}"
                f" ({int(wrong.sum())} of {np.prod(wrong.shape, dtype=int)} elements are wrong)"
            )
    return None
