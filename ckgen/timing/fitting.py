"""Fits the heuristic's factors to timings, and measures its regret."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from ckgen.catalog.workloads import problem_of
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.problems.openings import representative
from ckgen.problems.problem import Problem
from ckgen.selection import heuristic
from ckgen.selection.heuristic import Factors
from ckgen.selection.registry import Registry
from ckgen.timing.calibration import Timed, parts_of

HELD_OUT_ONE_IN = 4
_STEPS = 1500
_RATE = 0.05
_SHARPNESS = 30  # a choice is modelled as random, with odds of 1 to e against a tile estimated 1/30 slower
_ACCURACY = 0.2  # how much the estimates' own errors count, beside the regret
_PRIOR = 2e-4  # how strongly a factor is held to 1; weaker ones suit an H100 no better, and other chips worse


@dataclass(frozen=True)
class Contest:
    """A problem as the registry judges it, with the measured time of each instance that has a model."""

    judged: Problem
    times_us: dict[Instance, float]


def contests(registry: Registry, problems: Iterable[Timed]) -> list[Contest]:
    """Timings of instances that the registry does not have are left out."""
    found = []
    for timed in problems:
        parts = parts_of(problem_of(timed.row))
        problem = parts[min(timed.part, len(parts) - 1)]
        judged = representative(problem)
        times_us = {
            instance: timed.times_us[instance.name]
            for instance in registry.pool.matching(problem)
            if instance.name in timed.times_us
            and instance.supports(judged)
            and heuristic.walk_of(instance, judged)
        }
        found += [Contest(judged, times_us)] if times_us else []
    return found


def split(problems: Sequence[Timed]) -> tuple[list[Timed], list[Timed]]:
    """The timings to fit to, and those held out."""
    fitted = [timed for i, timed in enumerate(problems) if i % HELD_OUT_ONE_IN]
    return fitted, list(problems[::HELD_OUT_ONE_IN])


def regret(contests: Iterable[Contest], factors: Factors) -> float:
    """How much longer the heuristic's choices take than the fastest, in geometric mean."""
    ratios = []
    for contest in contests:
        chosen = min(contest.times_us, key=lambda instance: heuristic.cost(instance, contest.judged, factors))
        ratios.append(contest.times_us[chosen] / min(contest.times_us.values()))
    return geometric_mean(ratios) - 1


def _line(instance: Instance, problem: Problem) -> dict[tuple[str, int, str], float]:
    """Its terms, by kernel, group and name."""
    walk = heuristic.walk_of(instance, problem)
    assert walk
    groups = enumerate(heuristic.terms(instance, problem, walk))
    family = heuristic.family_of(instance)
    return {(family, index, name): time for index, group in groups for name, time in group.items()}


class _Table:
    """A line for each timing, and a column for each term of each kernel."""

    def __init__(self, contests: Sequence[Contest]) -> None:
        lines = [_line(instance, contest.judged) for contest in contests for instance in contest.times_us]
        self.columns = sorted({column for line in lines for column, time in line.items() if time})
        self.terms = np.array([[line.get(column, 0) for column in self.columns] for line in lines])
        groups = np.array([group for _, group, _ in self.columns])
        self.in_group = [groups == group for group in range(len(heuristic.Times._fields))]
        self.contest = np.repeat(range(len(contests)), [len(c.times_us) for c in contests])
        self.measured = np.log([time for c in contests for time in c.times_us.values()])
        self.excess = self.measured - np.log([min(c.times_us.values()) for c in contests])[self.contest]

    def _totals(self, values: np.ndarray) -> np.ndarray:
        """For each line, the sum over its contest."""
        return np.bincount(self.contest, values)[self.contest]

    def gradient(self, factors: np.ndarray) -> np.ndarray:
        """Of the expected regret plus the estimates' squared errors, by the logarithms of the factors."""
        groups = [self.terms @ (factors * mask) for mask in self.in_group]
        *overlapping, launches = groups
        estimate = heuristic.combined(*groups)
        logarithm = np.log(estimate)

        mean = self._totals(logarithm) / self._totals(np.ones_like(logarithm))
        odds = np.exp(-_SHARPNESS * (logarithm - mean))
        chance = odds / self._totals(odds)
        by_regret = -_SHARPNESS * chance * (self.excess - self._totals(chance * self.excess))
        relevance = np.exp(-2 * self.excess)  # a far slower tile need only be known to be slow
        by_error = 2 * _ACCURACY * relevance * (logarithm - self.measured)
        by_estimate = (by_regret + by_error) / estimate / (self.contest[-1] + 1)

        slopes = [(time / (estimate - launches)) ** (heuristic.OVERLAP - 1) for time in overlapping]
        by_groups = zip(self.in_group, (*slopes, 1), strict=True)
        return factors * sum(mask * ((by_estimate * slope) @ self.terms) for mask, slope in by_groups)


def fit(contests: Sequence[Contest]) -> Factors:
    """By gradient descent, with steps scaled as in RMSProp. Factors are rounded to three digits."""
    if not contests:
        raise InputError("none of the timings is of an instance that the registry has")
    table = _Table(contests)
    logarithms = np.zeros(len(table.columns))
    squares = np.zeros_like(logarithms)
    for step in range(_STEPS):
        gradient = table.gradient(np.exp(logarithms)) + _PRIOR * logarithms
        squares += (gradient**2 - squares) / min(step + 1, 20)
        logarithms -= _RATE * (1 - step / _STEPS) * gradient / np.sqrt(squares + 1e-14)
    factors: dict[str, dict[str, float]] = {}
    for (kernel, _, term), factor in zip(table.columns, np.exp(logarithms), strict=True):
        factors.setdefault(kernel, {})[term] = float(f"{factor:.3g}")
    return factors


def encode(factors: Factors, device: str) -> bytes:
    """What `heuristic.read_factors` reads."""
    document = {"version": heuristic.VERSION, "device": device, "factors": factors}
    return json.dumps(document, indent=1).encode() + b"\n"
