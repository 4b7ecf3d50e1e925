"""Finds the fastest instance for each of a list of problems, and keeps it in a tuning file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ckgen.catalog.tuning import Tuning, problem_key, save_entry
from ckgen.kernels.instances import Instance
from ckgen.problems.problem import Problem
from ckgen.selection.registry import Registry
from ckgen.timing.fixture import device_name
from ckgen.timing.profiler import Timing, candidates, precompile, profile

Work = list[tuple[Problem, list[Instance]]]


@dataclass(frozen=True)
class Tuned:
    problem: Problem
    timings: list[Timing]  # the fastest first; empty if no instance supports the problem
    guessed: Instance | None  # the heuristic's choice

    @property
    def winner(self) -> Timing | None:
        return self.timings[0] if self.timings and self.timings[0].status == "ok" else None

    @property
    def guess(self) -> Timing | None:
        return next((timing for timing in self.timings if timing.instance == self.guessed), None)

    @property
    def gap(self) -> float | None:
        """The time of the heuristic's choice over the winner's."""
        if self.guess and self.guess.time_us and self.winner and self.winner.time_us:
            return self.guess.time_us / self.winner.time_us
        return None


def pending(
    registry: Registry,
    problems: Iterable[Problem],
    out: Path,
    pattern: str | None = None,
    again: bool = False,
) -> tuple[Work, int]:
    """The distinct problems and parts of plans that `out` has no valid entry for, and how many it has."""
    distinct: dict[str, Problem] = {}
    for problem in problems:
        if not all(spec.size for spec in problem.tensors.values()):
            continue  # it launches nothing, or next to nothing
        way = registry.way(problem)
        others = (part for part in (problem.second_reduction, *way.parts) if part and part is not way.main)
        for part in (*filter(registry.candidates, others), problem):
            distinct.setdefault(problem_key(part), part)
    done = Tuning.read(out) if out.exists() else Tuning()
    device = device_name(registry.target)
    work = []
    for problem in distinct.values():
        able = candidates(registry, problem, pattern)
        name = done.choice(device, registry.target, problem)
        unlisted = registry.pool.spelt(name) if name and fnmatchcase(name, pattern or "*") else None
        if unlisted and unlisted not in able and not unlisted.why_not(problem):
            able.append(unlisted)
        if again or all(instance.name != name for instance in able):
            work.append((problem, able))
    return work, len(distinct) - len(work)


def tune(
    registry: Registry,
    work: Work,
    out: Path,
    *,
    jobs: int | None = None,
    compiling: Callable[[int, int], None] | None = None,
) -> Iterator[Tuned]:
    """Each winner is saved before it is yielded, so an interruption loses one problem at most."""
    device = device_name(registry.target)
    precompile(registry, work, compiling, jobs)
    for problem, able in work:
        order = registry.untuned(problem)
        ranked = sorted(able, key=lambda instance: order.index(instance) if instance in order else len(order))
        result = Tuned(problem, profile(registry, problem, ranked), next(iter(ranked), None))
        if result.winner and result.winner.time_us:
            save_entry(
                out, device, registry.target, problem, result.winner.instance.name, result.winner.time_us
            )
        yield result
