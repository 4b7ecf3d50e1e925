"""Looks for the mistakes that come naturally in an operator that reduces, and that usual data hides."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.checks.case import Case
from ckgen.checks.data import Change, make_arrays
from ckgen.launch.plans import Plan
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem
from ckgen.problems.references import expected, into_space
from ckgen.problems.tolerances import Bound, finite
from ckgen.tensors.dtypes import numpy_dtype

_LARGE = 1000.37  # exp overflows, a square swallows a variance, and no sum is exact
_ROUNDINGS = 4  # how far inputs are moved, in epsilons of the compute type, to see what that does to a result
_MARGIN = 8  # how many times that effect a result may be off


def _masked(problem: Problem, operand: Operand, values: np.ndarray) -> np.ndarray:
    """Rows take turns to lose all but their last element, every second element, and their second half."""
    if operand == problem.operator.lead:
        view = into_space(problem, operand, values)
        axes = problem.space.reduced
        place = np.ones([n if axis in axes else 1 for axis, n in enumerate(view.shape)], int)
        place = place.cumsum().reshape(place.shape)
        turn = np.ones([1 if axis in axes else n for axis, n in enumerate(view.shape)], int)
        turn = (turn.cumsum().reshape(turn.shape) - 1) % 3
        view[np.choose(turn, [place < place.size, place % 2 == 1, 2 * place > place.size])] = -np.inf
    return values


_CHANGES: dict[str, Change] = {
    "masked (-inf) elements": _masked,
    "a large mean in every input": lambda problem, operand, values: values + _LARGE,
    "a large negative mean": lambda problem, operand, values: (
        values - _LARGE * (operand == problem.operator.lead)
    ),
    "rows of zeros": lambda problem, operand, values: values * (operand != problem.operator.lead),
}


class _HardCase(Case):
    """Allows the error that rounding the inputs would cause, and anything for a NaN or infinity."""

    @cached_property
    def bounds(self) -> dict[str, Bound]:
        generator = np.random.default_rng(0)
        step = _ROUNDINGS * float(np.finfo(numpy_dtype(self.problem.dtypes["compute"])).eps)
        moved = {
            name: array
            if array.dtype.kind in "iub"
            else array * generator.uniform(1 - step, 1 + step, array.shape)
            for name, array in self.arrays.items()
        }
        nearby = expected(self.problem, moved)
        bounds = {}
        for name, (right, allowed) in super().bounds.items():
            with np.errstate(all="ignore"):
                effect = 0 if right.dtype.kind == "i" else abs(finite(nearby[name] - right)).max(initial=0)
            bounds[name] = Bound(right, np.where(np.isfinite(right), allowed + _MARGIN * effect, np.inf))
        return bounds


def probe_among(problems: Sequence[Problem]) -> Problem | None:
    """The smallest that has the most operands, and a few rows of some length. None if none reduces."""

    def merit(problem: Problem) -> tuple[int, ...]:
        rows, length = problem.terms["kept.size"], problem.terms["reduced.size"]
        return len(problem.tensors), min(length, 32), min(rows, 3), -rows * length

    return max((problem for problem in problems if problem.space.reduced), key=merit, default=None)


def first_mistake(plan: Plan) -> str | None:
    """What is wrong with a plan's operator, or with its results on hard data."""
    problem = plan.problem
    if mistake := _undeclared_domain(problem) or _other_weight_sums(problem):
        return mistake
    for name, change in _CHANGES.items():
        if fault := _HardCase(problem, make_arrays(problem, change=change)).run(plan):
            return f"with {name}, {fault}"
    return None


def _undeclared_domain(problem: Problem) -> str | None:
    """NaN meets NaN, so a result that is NaN throughout would pass unchecked."""
    for name, right in expected(problem, make_arrays(problem)).items():
        if right.size and not np.isfinite(right).any():
            return f"the reference gives no finite {name}, so nothing is checked; give the inputs a `domain`"
    return None


def _other_weight_sums(problem: Problem) -> str | None:
    """Whether the operator that is named in `weight_sums` computes other sums. No kernel runs."""
    operator = problem.operator
    if not operator.weight_sums:
        return None
    whole = problem_of(row_of(problem) | {o.when: True for o in operator.summed if o.when})
    if not (second := whole.second_reduction):
        return None
    case = Case(whole)
    arrays = {
        o.name: into_space(whole, o, case.arrays[o.name]) for o in whole.operands if o.name in case.arrays
    }
    sums = expected(second, {o.name: arrays[o.name] for o in second.operands if o.name in arrays})
    results = {name: bound.right for name, bound in case.bounds.items()}
    results |= {name: array.reshape(results[name].shape) for name, array in sums.items()}
    fault = case.first_wrong(results)
    return fault and f"its weight_sums, {second.op}, has another reference: {fault}"
