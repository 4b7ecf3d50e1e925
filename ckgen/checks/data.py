"""Inputs that suit an operator, and on which a wrong kernel shows."""

from collections.abc import Callable

import numpy as np

from ckgen.language.formulas import to_numpy as compute
from ckgen.ops.operator import Domain, Operand
from ckgen.problems.problem import Problem
from ckgen.problems.references import values_of
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.overlap import overlaps_itself
from ckgen.tensors.specs import TensorSpec

Change = Callable[[Problem, Operand, np.ndarray], np.ndarray]  # from an input's usual values to others
_INTERVALS = ((-2.0, 2.0), (0.1, 0.9), (1.1, 3.0), (-3.0, -1.1))


def make_arrays(problem: Problem, seed: int = 0, change: Change | None = None) -> dict[str, np.ndarray]:
    """Each input by name, and the old value of an output that is blended into; each is row-major.

    `change` is applied to those whose domain is not an interval.
    """
    generator = np.random.default_rng(seed)
    arrays = {}
    for operand in problem.operands:
        if not operand.output or (operand.prior and problem.scalars[operand.prior]):
            spec = problem.tensors[operand.name]
            values = np.asarray(_values(problem, operand, generator, change)).astype(numpy_dtype(spec.dtype))
            arrays[operand.name] = _as_stored(values, spec) if overlaps_itself(spec) else values
    return arrays


def domain_of(problem: Problem, operand: Operand) -> Domain | None:
    if problem.operator.formula:
        return _functors_interval(problem)
    if operand.kind == "index" and not operand.domain:
        return 0, values_of(problem, {}).count - 0.5  # a store drops the fraction
    return operand.domain


def _values(
    problem: Problem, operand: Operand, generator: np.random.Generator, change: Change | None
) -> np.ndarray:
    spec, domain = problem.tensors[operand.name], domain_of(problem, operand)
    values = generator.random(spec.shape, np.float64 if spec.dtype == "f64" else np.float32)
    if not spec.size:
        return values
    values *= 2
    values -= 1
    context = values_of(problem, {})
    reach = 1  # no value is further from 0
    if operand.spans == "all" and problem.space.reduced:
        if any(output.kind == "index" for output in problem.outputs):
            reach = 3  # each extreme occurs about twice in a row, anywhere
            values = np.where(abs(values) * context.count < 4, np.copysign(reach, values), values)
        else:
            reach = 2
            _add_waves(values)
    if isinstance(domain, tuple):
        low, high = domain
        return low + (values / reach + 1) * ((high - low) / 2)
    if change:
        values = change(problem, operand, values)
    return domain(values, context) if domain else values


def _add_waves(values: np.ndarray) -> None:
    """Makes rows, and the parts of a row, differ in their statistics."""
    for axis, size in enumerate(values.shape):
        wave = np.cos(np.linspace(0, 4, size, dtype=values.dtype)) / values.ndim
        values += wave.reshape(-1, *[1] * (values.ndim - axis - 1))


def _functors_interval(problem: Problem) -> tuple[float, float]:
    """The first range of inputs on which the functor is finite."""
    functor = problem.operator.formula
    assert functor
    with np.errstate(all="ignore"):
        for low, high in _INTERVALS:
            names = {**problem.scalars, **dict.fromkeys(functor.inputs, np.linspace(low, high, 17))}
            if all(np.isfinite(compute(functor.tree(text), names)).all() for text in functor.exprs):
                return low, high
    return _INTERVALS[0]


def _as_stored(values: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """What reads back from a tensor whose elements share memory, as with a zero stride."""
    low, high = spec.span
    strides = [stride * values.itemsize for stride in spec.strides]
    view = np.ndarray(spec.shape, values.dtype, np.empty(high - low, np.uint8), -low, strides)
    view[...] = values
    return view.copy()
