"""Inputs that suit an operator, and on which a wrong kernel shows."""

from math import prod

import numpy as np

from ckgen.language.formulas import to_numpy as compute
from ckgen.ops.operator import Operand
from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.overlap import overlaps_itself
from ckgen.tensors.specs import TensorSpec

_RANGES = {"variance": (0.5, 2.0), "running_variance": (0.5, 2.0), "inv_std": (0.5, 1.0), "mean": (-0.5, 0.5)}
_DOMAINS = ((-2.0, 2.0), (0.1, 0.9), (1.1, 3.0), (-3.0, -1.1))


def make_arrays(problem: Problem, seed: int = 0) -> dict[str, np.ndarray]:
    """Each input by name, and the old value of an output that is blended into; each is row-major."""
    generator, arrays = np.random.default_rng(seed), {}
    for operand in problem.operands:
        if not operand.output or (operand.prior and problem.scalars[operand.prior]):
            spec = problem.tensors[operand.name]
            values = np.asarray(_values(problem, operand, generator)).astype(numpy_dtype(spec.dtype))
            arrays[operand.name] = _as_stored(values, spec) if overlaps_itself(spec) else values
    return arrays


def _values(problem: Problem, operand: Operand, generator: np.random.Generator) -> np.ndarray:
    spec, space = problem.tensors[operand.name], problem.space
    low, high = _domain(problem) if problem.operator.formula else _RANGES.get(operand.name, (-1.0, 1.0))
    values = generator.random(spec.shape, np.float64 if spec.dtype == "f64" else np.float32)
    values *= high - low
    values += low
    if operand.spans != "all" or not space.reduced or not spec.size:
        return values
    length = prod(space.lengths[axis] for axis in space.reduced)
    if problem.op == "softmax_backward" and operand.name == "y":
        return (values + 1) / length
    if problem.op == "log_softmax_backward" and operand.name == "y":
        return values - np.log(length)
    chance = np.abs(values) * length  # below n about n times in a row
    if problem.functor == "prod":  # signs, and so few other factors that the product stays near 1
        return np.copysign(np.where(chance < 8, 0.9 + chance / 40, 1), values)
    if "i64" in problem.dtypes.values():  # each extreme occurs about twice in a row, anywhere
        return np.where(chance < 4, np.copysign(3, values), values)
    for axis, size in enumerate(
        spec.shape
    ):  # so that rows, and the parts of a row, differ in their statistics
        wave = np.cos(np.linspace(0, 4, size, dtype=values.dtype)) / len(spec.shape)
        values += wave.reshape(-1, *[1] * (len(spec.shape) - axis - 1))
    return values


def _domain(problem: Problem) -> tuple[float, float]:
    """The first range of inputs on which the functor is finite."""
    functor = problem.operator.formula
    assert functor
    with np.errstate(all="ignore"):
        for low, high in _DOMAINS:
            names = {**problem.scalars, **dict.fromkeys(functor.inputs, np.linspace(low, high, 17))}
            if all(np.isfinite(compute(functor.tree(text), names)).all() for text in functor.exprs):
                return low, high
    return _DOMAINS[0]


def _as_stored(values: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """What reads back from a tensor whose elements share memory, as with a zero stride."""
    low, high = spec.span
    strides = [stride * values.itemsize for stride in spec.strides]
    view = np.ndarray(spec.shape, values.dtype, np.empty(high - low, np.uint8), -low, strides)
    view[...] = values
    return view.copy()
