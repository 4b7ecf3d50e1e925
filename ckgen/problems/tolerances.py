"""How far a result may be from the reference, and the comparison. Both serve NumPy and PyTorch."""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ckgen.problems.problem import Problem
from ckgen.problems.references import NUMPY, Arithmetic, Array, out_of_space, values_of
from ckgen.tensors.dtypes import DTYPES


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
    xp, magnitudes = arithmetic.xp, problem.operator.magnitudes
    scales = magnitudes(values_of(problem, arrays, arithmetic)) if magnitudes else {}
    bounds = {}
    for operand in problem.operands:
        if not operand.written:
            continue
        name, dtype = operand.name, DTYPES[problem.tensors[operand.name].dtype]
        # An f64 result that is computed in f32 is held to f32's tolerance, and an integer is exact.
        tolerance = dtype.tolerance and max(dtype.tolerance, DTYPES[problem.dtypes["compute"]].tolerance)
        allowed = finite(abs(right[name]), xp) * tolerance
        if name in scales:
            absolute = (finite(scales[name], xp) * tolerance).clip(dtype.smallest)
            allowed += out_of_space(problem, operand, absolute, xp)
        else:
            allowed += tolerance
        bounds[name] = Bound(right[name], allowed)
    return bounds


@np.errstate(all="ignore")
def first_outside(
    bounds: Mapping[str, Bound], results: Mapping[str, Array], xp: ModuleType = np
) -> str | None:
    """Describes the first element that is out of bounds. `results` has each written tensor by name."""
    for name, (right, allowed) in bounds.items():
        stored = results.get(name)
        if stored is None or stored.shape != right.shape:
            return f"{name} should have shape {right.shape}; it is {getattr(stored, 'shape', 'missing')}"
        wrong = ~(abs(xp.asarray(stored, dtype=right.dtype) - right) <= allowed)
        if wrong.any():  # NaN must meet NaN, and an infinity its like or a value that rounds to it
            same = xp.isinf(stored) & (stored == xp.asarray(right, dtype=stored.dtype))
            wrong &= ~(same | (xp.isnan(stored) & xp.isnan(right)) | xp.isinf(allowed))
        if wrong.any():
            first = int(xp.asarray(wrong, dtype=xp.uint8).argmax())
            index = tuple(map(int, np.unravel_index(first, tuple(wrong.shape))))
            return (
                f"{name}{list(index)} is {float(stored[index]):.9g};"
                f" it should be {float(right[index]):.9g} within {float(allowed[index]):.2g}"
                f" ({int(wrong.sum())} of {np.prod(wrong.shape, dtype=int)} elements are wrong)"
            )
    return None
