"""What a registry chooses for a problem with open rows, worked out once for each class of counts."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod

from ckgen.errors import CkgenError, InputError, UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Task, parts_with, support_of, tasks_for
from ckgen.language.integers.symbols import Count, Number, Symbol, largest
from ckgen.problems.openings import FEW_ROWS, Opening, class_top, class_width, counting_axis
from ckgen.problems.problem import Problem
from ckgen.problems.ways import way_like
from ckgen.selection.selector import Selector

_DEVICE_BYTES = 2**39  # more than any device holds


@dataclass(frozen=True, eq=False)
class ClassChoice:
    """Instances for the counts of a class. The first choice whose conditions hold is the registry's."""

    count: Count
    problem: Problem  # in terms of the count
    parts: tuple[Problem, ...]
    instances: tuple[Instance, ...]  # one for each part
    supports: tuple[Number, ...]

    def tasks(self) -> list[Task]:
        return tasks_for(self.problem, self.parts, self.instances)


class OpenRows:
    """A registry's choices at every count, or with `instance`, its choices for the other parts."""

    def __init__(self, registry: Selector, opening: Opening, instance: Instance | None = None) -> None:
        self.registry = registry
        self.opening = opening
        self.instance = instance
        lengths = list(opening.problem.space.shape)
        del lengths[opening.axis]
        row_size = max(1, prod(lengths))
        # A tuned choice is for one count, so a closed plan looks it up.
        self.tuned_counts = {size // row_size for size in registry.tuned_sizes if size % row_size == 0}

    def choices(self, top: int) -> list[ClassChoice]:
        """For the class that ends at `top`. Where no choice holds, only a closed plan can tell."""
        count = Count(top - class_width(top) + 1, top, typical=top - 1)
        try:
            return list(self._choices(count))
        except Exception:  # a user's operator may do anything with a length that is not an int
            return []

    def _choices(self, count: Count) -> Iterator[ClassChoice]:
        problem, judged = self.opening.at(count.symbol), self.opening.at(count.high)
        if (axis := counting_axis(problem)) is None or problem.space.shape[axis] is not count.symbol:
            raise InputError("the heuristic does not judge this problem by the class of its count")
        registry = self.registry
        if not (self.instance or registry.compiles):
            with suppress(UnsupportedProblem):
                registry.select(judged)  # a build warns if it lacks a much faster tile for this class
        judged_way = registry.way_with(judged, self.instance) if self.instance else registry.way(judged)
        way = way_like(judged_way, problem)
        ranking = [self.instance] if self.instance else registry.ranking(judged_way.main)
        for main in _able(ranking, way.main):
            parts = parts_with(main[0], way)
            able = [
                [main]
                if part is way.main
                else list(_able(registry.source_of(own, judged).ranking(own), part))
                for part, own in zip(parts, parts_with(main[0], judged_way), strict=True)
            ]
            others = (each for each, part in zip(able, parts, strict=True) if part is not way.main)
            if not all(largest(0, *(support for _, support in each)) for each in others):
                return
            for chosen in product(*able):
                instances, supports = zip(*chosen, strict=True)
                yield ClassChoice(count, problem, parts, instances, supports)

    def instances(self, most_rows: int | None = None) -> list[Instance]:
        """All that a count up to `most_rows` can need; by default, up to what no device holds."""
        if most_rows is None:
            most_rows = self.opening.most_rows(_DEVICE_BYTES)
        elif type(most_rows) is not int or most_rows < 0:
            raise InputError(f"most_rows must be a count; it is {most_rows!r:.80}")
        needed: list[Instance] = []
        for count in (*range(FEW_ROWS + 1), *sorted(self.tuned_counts)):
            with suppress(CkgenError):  # a call with that count will say why
                tasks = (
                    self.registry.tasks(self.opening.at(count), self.instance)[0]
                    if count <= most_rows
                    else []
                )
                needed += [task.instance for task in tasks if task.launches]
        top = FEW_ROWS
        while top < most_rows:
            top = class_top(top + 1)
            choices = self.choices(top)
            needed += [instance for choice in choices for instance in choice.instances]
            if not choices or choices[0].count.guards:
                needed += self._any_able(top)
        return list(dict.fromkeys(needed))

    def _any_able(self, top: int) -> Iterator[Instance]:
        """The instances that closed plans could take at a class's smallest and largest counts."""
        low = top - class_width(top) + 1
        for count in (low, top):
            with suppress(CkgenError):
                problem = self.opening.at(count)
                way = (
                    self.registry.way_with(problem, self.instance)
                    if self.instance
                    else self.registry.way(problem)
                )
                for part in filter(None, (*way.parts, problem.second_reduction)):
                    source = self.registry.source_of(part, problem)
                    able = (each for each in source.ranking(part) if each.supports(part))
                    yield from [self.instance] if self.instance and part is way.main else able


def _able(ranking: Iterable[Instance], problem: Problem) -> Iterator[tuple[Instance, Number]]:
    """The instances that support some of a class, with their conditions, up to one that supports all."""
    for spec in problem.tensors.values():
        _ = spec.dense  # a representative depends on it, so a guard must keep it the same
    for instance in ranking:
        support = support_of(instance, problem)
        if isinstance(support, Symbol):
            yield instance, support
        elif support:
            yield instance, True
            return
