"""Checks and times the instances that can run a problem."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import inf

from ckgen.builder.cache import compile_ahead
from ckgen.errors import CkgenError, UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.problems.problem import Problem
from ckgen.selection.registry import Registry
from ckgen.timing.choice_of_fixture import fixture_for
from ckgen.timing.fixture import Fixture, bytes_moved


@dataclass(frozen=True)
class Timing:
    instance: Instance
    status: str  # ok, refused or failed
    bytes: int  # that the operator must move
    time_us: float | None = None  # of the whole plan, with all its parts
    copy_us: float | None = None
    reason: str | None = None

    @property
    def score(self) -> float | None:
        """Its speed as a share of a copy's."""
        return self.copy_us / self.time_us if self.copy_us and self.time_us else None

    @property
    def gb_per_s(self) -> float | None:
        return self.bytes / self.time_us / 1e3 if self.time_us else None


def reason_of(error: Exception) -> str:
    return str(error) if isinstance(error, CkgenError) else f"{type(error).__name__}: {error}".strip()[:600]


def candidates(registry: Registry, problem: Problem, pattern: str | None = None) -> list[Instance]:
    """The supported instances whose names match a glob, starting with the registry's choice."""
    return [i for i in registry.supported(problem) if pattern is None or fnmatchcase(i.name, pattern)]


def precompile(
    registry: Registry,
    work: Iterable[tuple[Problem, Iterable[Instance]]],
    progress: Callable[[int, int], None] | None = None,
    jobs: int | None = None,
) -> dict[Instance, str]:
    """Compiles, on all cores, what timing these instances on these problems needs. Gives the failures."""
    if not registry.compiles:
        return {}
    needed: dict[Instance, None] = {}
    for problem, instances in work:
        for instance in instances:
            with suppress(UnsupportedProblem):
                needed |= dict.fromkeys(task.instance for task in registry.plan(problem, instance).tasks)
    return compile_ahead(needed, jobs=jobs, progress=progress)


def profile(
    registry: Registry,
    problem: Problem,
    instances: Iterable[Instance] | None = None,
    *,
    fixture: Fixture | None = None,
) -> list[Timing]:
    """A row for each instance (by default those supported): the fastest first, then failures and refusals.

    An instance that is several times slower than an earlier one is timed by a single launch.
    """
    problem = registry.prepare(problem)
    chosen = registry.supported(problem) if instances is None else list(instances)
    uncompiled = precompile(registry, [(problem, chosen)])
    size = bytes_moved(problem)
    fixture = fixture or fixture_for(problem, registry.target)
    rows = []
    best = inf
    for instance in chosen:
        try:
            plan = registry.plan(problem, instance)
            if reason := uncompiled.get(instance) or fixture.check(plan):
                rows.append(Timing(instance, "failed", size, reason=reason))
                continue
            time_us = fixture.time(plan, give_up_us=4 * best + 50)
            rows.append(Timing(instance, "ok", size, time_us, fixture.copy_us))
            best = min(best, time_us)
        except UnsupportedProblem as error:
            rows.append(Timing(instance, "refused", size, reason=str(error)))
        except Exception as error:  # the device's and PyTorch's too: the rows so far must not be lost
            rows.append(Timing(instance, "failed", size, reason=reason_of(error)))
    return sorted(rows, key=lambda row: (row.time_us or inf, row.status))
