"""Inputs that suit an operator, and on which a wrong kernel shows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ckgen.language.formula.windows import Slide
from ckgen.operators.addressing import USUAL_ENTRIES
from ckgen.operators.operand import DOMAINS_BY_NAME, Domain, Operand, distinct_entries
from ckgen.problems.problem import Problem
from ckgen.problems.references import evaluator_of, values_of
from ckgen.tensors.dtypes import INTEGERS, WIDE_INTEGERS, stored
from ckgen.tensors.library import view_of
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
        if not operand.output or problem.needs_old_value(operand):
            spec = problem.tensors[operand.name]
            values = stored(np.asarray(_values(problem, operand, generator, change)), spec.dtype)
            arrays[operand.name] = _as_stored(values, spec) if overlaps_itself(spec) else values
    return arrays


def domain_of(problem: Problem, operand: Operand) -> Domain | None:
    dtype = problem.tensors[operand.name].dtype
    is_users = problem.operator.formula
    if operand.domain and not (is_users and operand.name in DOMAINS_BY_NAME):
        return operand.domain
    if operand.kind == "index":
        return 0, values_of(problem, {}).count - 1
    if dtype == "bool":
        return lambda t, v: 1.0 * (t > 0)
    if dtype in WIDE_INTEGERS and operand.spans == "kept" and any(o.is_scattered for o in problem.outputs):
        return distinct_entries
    if dtype in INTEGERS:
        entries = problem.space.entries if problem.operator.lead.is_table else USUAL_ENTRIES
        return -2.0, entries + 1.0  # as a table's index, some are out of range
    return _finite_interval(problem) if is_users else None


def _values(
    problem: Problem, operand: Operand, generator: np.random.Generator, change: Change | None
) -> np.ndarray:
    spec = problem.tensors[operand.name]
    domain = domain_of(problem, operand)
    values = generator.random(spec.shape, np.float64 if spec.dtype == "f64" else np.float32)
    if not spec.size:
        return values
    values *= 2
    values -= 1
    context = values_of(problem, {})
    amplitude = 1  # no value is further from 0
    if operand.spans == "all" and problem.space.reduced:
        if any(output.kind == "index" for output in problem.outputs):
            amplitude = 3  # each extreme occurs about twice in a row, anywhere
            values = np.where(abs(values) * context.count < 4, np.copysign(amplitude, values), values)
        else:
            amplitude = 2
            _add_waves(values)
    if isinstance(domain, tuple):
        low, high = domain
        return low + (values / amplitude + 1) * ((high - low) / 2)
    if change:
        values = change(problem, operand, values)
    return domain(values, context) if domain else values


def _add_waves(values: np.ndarray) -> None:
    """Makes rows, and the parts of a row, differ in their statistics."""
    for axis, size in enumerate(values.shape):
        wave = np.cos(np.linspace(0, 4, size, dtype=values.dtype)) / values.ndim
        values += wave.reshape(-1, *[1] * (values.ndim - axis - 1))


def _finite_interval(problem: Problem) -> Domain | None:
    """The first range on which a program is finite. A formula that takes any real gets hard data too."""
    operator = problem.operator
    assert operator.program
    window = (Slide(length=17, size=17),) * operator.has_windows
    evaluator = replace(evaluator_of(problem), lengths=(1, 17), axes=(1,), cut=17, window=window)
    for interval in _INTERVALS:
        row = np.linspace(*interval, 17)
        inputs = {
            o.name: row[-1:] if o.spans == "kept" else np.tile(row, len(o.addressing.parts) or 1)
            for o in operator.inputs
        }
        for o in operator.inputs:
            entries = (USUAL_ENTRIES,) * o.addressing.indexed
            inputs[o.name] = np.broadcast_to(inputs[o.name], (*entries, 1, len(inputs[o.name])))
        with np.errstate(all="ignore"):
            results = evaluator.results(operator.program, {**problem.scalars, **inputs})
        if all(np.isfinite(result).all() for result in results):
            return interval if operator.name == "elementwise" or interval != _INTERVALS[0] else None
    return _INTERVALS[0]


def _as_stored(values: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """What reads back from a tensor whose elements share memory, as with a zero stride."""
    low, high = spec.span
    view = view_of(spec, np.empty(high - low, np.uint8), -low)
    view[...] = values
    return view.copy()
