"""What a registry chooses for a problem with open rows, worked out once for each class of counts."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod

from ckgen.errors import CkgenError, InputError, UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Task, second_reduction_after, support_of, task_for
from ckgen.language.integers.symbols import Count, Number, Symbol, largest
from ckgen.problems.openings import FEW_ROWS, Opening, class_top, class_width, counting_axis
from ckgen.problems.problem import Problem
from ckgen.selection.selector import Selector

_DEVICE_BYTES = 2**39  # more than any device holds


@dataclass(frozen=True, eq=False)
class Choice:
    """Instances for the counts of a class. The first choice whose conditions hold is the registry's."""

    count: Count
    problem: Problem  # in terms of the count
    instance: Instance
    second: Instance | None  # for the second reduction
    supports: tuple[Number, ...]

    def tasks(self) -> list[Task]:
        main = task_for(self.instance, self.problem)
        if self.second and self.problem.second_reduction:
            return [task_for(self.second, self.problem.second_reduction), main]
        return [main]


class OpenRows:
    """A registry's choices at every count, or with `instance`, its choices of a second reduction."""

    def __init__(self, registry: Selector, opening: Opening, instance: Instance | None = None) -> None:
        self.registry = registry
        self.opening = opening
        self.instance = instance
        lengths = list(opening.problem.space.shape)
        del lengths[opening.axis]
        row_size = max(1, prod(lengths))
        # A tuned choice is for one count, so a closed plan looks it up.
        self.tuned_counts = {size // row_size for size in registry.tuned_sizes if size % row_size == 0}

    def tasks_at(self, count: int) -> list[Task]:
        return self.registry.tasks(self.opening.at(count), self.instance)

    def choices(self, top: int) -> list[Choice]:
        """For the class that ends at `top`. Where no choice holds, only a closed plan can tell."""
        count = Count(top - class_width(top) + 1, top, typical=top - 1)
        try:
            return list(self._choices(count))
        except Exception:  # a user's operator may do anything with a length that is not an int
            return []

    def _choices(self, count: Count) -> Iterator[Choice]:
        problem, judged = self.opening.at(count.symbol), self.opening.at(count.high)
        ranking = [self.instance] if self.instance else self.registry.ranking(judged)
        if not (self.instance or self.registry.compiles):
            with suppress(UnsupportedProblem):
                self.registry.select(judged)  # a build warns if it lacks a much faster tile for this class
        seconds: list[tuple[Instance, Number]] = []
        for instance, support in _able(ranking, problem, count):
            second_problem = second_reduction_after(instance, problem)
            if not (second_problem and judged.second_reduction):
                yield Choice(count, problem, instance, None, (support,))
                continue
            if not seconds:
                source = self.registry.source_of_second(judged.second_reduction)
                seconds = list(_able(source.ranking(judged.second_reduction), second_problem, count))
                if not largest(0, *(also for _, also in seconds)):
                    return
            for second, also in seconds:
                yield Choice(count, problem, instance, second, (support, also))

    def instances(self, most_rows: int | None = None) -> list[Instance]:
        """All that a count up to `most_rows` can need; by default, up to what no device holds."""
        if most_rows is None:
            most_rows = self.opening.most_rows(_DEVICE_BYTES)
        elif type(most_rows) is not int or most_rows < 0:
            raise InputError(f"most_rows must be a count; it is {most_rows!r:.80}")
        needed: list[Instance | None] = []
        for count in (*range(FEW_ROWS + 1), *sorted(self.tuned_counts)):
            with suppress(CkgenError):  # a call with that count will say why
                tasks = self.tasks_at(count) if count <= most_rows else []
                needed += [task.instance for task in tasks if task.launches]
        top = FEW_ROWS
        while top < most_rows:
            top = class_top(top + 1)
            choices = self.choices(top)
            needed += [instance for choice in choices for instance in (choice.instance, choice.second)]
            if not choices or choices[0].count.guards:
                needed += self._any_able(top)
        return list(dict.fromkeys(filter(None, needed)))

    def _any_able(self, top: int) -> Iterator[Instance]:
        """Those that closed plans could take in a class, as far as its smallest and largest counts show."""
        low = top - class_width(top) + 1
        for count in (low, top):
            with suppress(CkgenError):
                problem = self.opening.at(count)
                yield from [self.instance] if self.instance else self.registry.supported(problem)
                if second := problem.second_reduction:
                    yield from self.registry.source_of_second(second).supported(second)


def _able(ranking: Iterable[Instance], problem: Problem, count: Count) -> Iterator[tuple[Instance, Number]]:
    """Those that support some of a class, each with its condition, up to one that supports all of it."""
    axis = counting_axis(problem)
    if axis is None or problem.space.shape[axis] is not count.symbol:
        raise InputError("the heuristic does not judge this problem by the class of its count")
    for spec in problem.tensors.values():
        _ = spec.dense  # a representative depends on it, so a guard must keep it the same
    for instance in ranking:
        support = support_of(instance, problem)
        if isinstance(support, Symbol):
            yield instance, support
        elif support:
            yield instance, True
            return
