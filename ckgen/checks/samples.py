"""The problems that an instance is checked on. They follow from its own tile, rules and launch recipe."""

import json
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from math import prod

from ckgen.catalog.workload_rows import problem_of
from ckgen.checks.layouts import Layout, complete, layouts
from ckgen.checks.paths import has_one_path, is_made_for, paths_of
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.language.integers.rules import evaluate
from ckgen.problems.problem import Problem

_WIDEST = 16  # elements in a vector
_ROWS = (1, 3, 75, 601, 4801)
_LENGTHS = (3, *((1 << shift) + 3 for shift in range(3, 24)))
_MOST_ELEMENTS = 9 << 20


@lru_cache(maxsize=4096)  # neighbouring instances probe the same rows
def _problem(row: str) -> Problem | None:
    with suppress(InputError):
        return problem_of(json.loads(row))
    return None


def samples(instance: Instance) -> list[Problem]:
    """Distinct problems that the instance supports; the same in every run."""
    operator = instance.definitions()[0].operator
    if operator.samples:
        given = (problem_of(complete(instance, row)) for row in operator.samples(instance.params))
        return [problem for problem in given if not instance.why_not(problem)]
    drawers = _drawers(instance)
    thorough = drawers[:1] + [drawer for drawer in drawers if drawer.optional][:1]
    found = (p for drawer in drawers for p in (drawer.whole() if drawer in thorough else drawer.brief()))
    problems = list(dict.fromkeys(filter(None, found)))
    return problems if has_one_path(instance) else problems + _for_other_paths(instance, drawers, problems)


def _for_other_paths(
    instance: Instance, drawers: Sequence["_Drawer"], drawn: Sequence[Problem]
) -> list[Problem]:
    """The smallest problems that take the paths which those already drawn do not."""
    met = {path for problem in drawn for path in paths_of(instance, problem)}
    ladders = (problem for drawer in drawers for problem in drawer.ladder())
    needed = []
    for problem in sorted(ladders, key=size_of):
        new = paths_of(instance, problem) - met
        problem.shared.clear()  # the problem stays in the cache, and would keep every instance's values
        if new:
            needed.append(problem)
            met |= new
    return needed


def size_of(problem: Problem) -> int:
    return prod(problem.space.shape)


def _largest(problem: Problem) -> int:
    """A table may have far more elements than the space."""
    return max(size_of(problem), *(spec.size for spec in problem.tensors.values()))


def typical(instance: Instance) -> Problem | None:
    """A problem of the kind that an instance is made for: many rows, each of which fills its tile."""
    for drawer in [] if instance.definitions()[0].operator.samples else _drawers(instance)[:1]:
        if problem := drawer.at(4096, _rounded(drawer.tile()[1], _WIDEST)):
            return problem
    return next(reversed(samples(instance)), None)


def _drawers(instance: Instance) -> list["_Drawer"]:
    """For each layout that it takes, with optional operands if it can. The one it is made for is first."""
    drawers: list[_Drawer] = []
    for layout in layouts(instance.definitions()[0].operator):
        tried = (_Drawer(instance, layout, optional) for optional in (True, False))
        drawers += islice((drawer for drawer in tried if drawer.at(_WIDEST, _WIDEST)), 1)
    return sorted(drawers, key=_Drawer.fitness, reverse=True)


@dataclass(frozen=True)
class _Drawer:
    """Draws an instance's problems in one layout. A size that the instance refuses gives None."""

    instance: Instance
    layout: Layout
    optional: bool = True  # whether problems have the optional operands, unless they are asked for `bare`

    def at(
        self, rows: int, length: int, bare: bool = False, misaligned: Sequence[str] = ()
    ) -> Problem | None:
        if min(rows, length) < 1:
            return None
        row = complete(self.instance, self.layout(rows, length), self.optional and not bare, misaligned)
        problem = _problem(json.dumps(row))
        fits = problem and not self.instance.variant_refusal(problem) and self.instance.supports(problem)
        return problem if fits else None

    def fitness(self) -> tuple[bool, ...]:
        """Whether the instance takes long rows here, and whether this is what its kernel is made for."""
        problem = self.at(_WIDEST, _WIDEST)
        suits = bool(problem and is_made_for(self.instance, problem))
        return bool(self.at(_WIDEST, 8192)), suits, self.optional

    def steps(self) -> tuple[int, int]:
        """What the number of rows, and their length, must be multiples of."""
        widths = (1, 2, 4, 8)
        step = next((width for width in widths if self.at(_WIDEST, 3 * width)), _WIDEST)
        return next((width for width in widths if self.at(3 * width, 3 * step)), _WIDEST), step

    def tile(self, length: int = _WIDEST) -> tuple[int, int]:
        """Its tile, for rows of this length."""
        problem = self.at(256, length) or self.at(_WIDEST, _WIDEST)
        rows, elements = (self._value(problem, text) for text in self.instance.definitions()[1].block_takes)
        return rows or 8, elements or self._longest

    def _value(self, problem: Problem | None, text: str) -> int:
        return evaluate(text, self.instance.scope(problem)) if problem and text else 0

    @cached_property
    def _longest(self) -> int:
        """The longest row that it takes; a middling one, if it has no limit."""
        step = self.steps()[1]
        lengths = range(step, 1 << 16, step)
        if self.at(_WIDEST, lengths[-1]):
            return 256
        return step * max(1, bisect(lengths, False, key=lambda length: not self.at(_WIDEST, length)))

    def brief(self) -> Iterator[Problem | None]:
        row_step, step = self.steps()
        yield self.at(5 * row_step, 13 * step) or self.at(_WIDEST, _WIDEST)
        if any(launch.cluster != "1" for launch in self.instance.recipe.steps):
            yield self.at(row_step, 521 * step)

    def whole(self) -> Iterator[Problem | None]:
        row_step, step = self.steps()
        most_rows, length = self.tile()
        length = max(length // step, 1) * step
        rows = max(self.tile(length)[0] // row_step, 1) * row_step
        yield self.at(row_step, step)
        yield self.at(max(rows - row_step, row_step), length - step)
        yield self.at(rows, length, bare=True)
        yield self.at(rows + row_step, length + step)
        yield self.at((most_rows // row_step + 1) * row_step, 3 * step, bare=True)
        middling = 2 * rows + row_step, min(2 * length // step + 3, 515) * step
        if not self.at(*middling):
            middling = middling[0], (length // step // 2 + 1) * step
        yield self.at(*middling)
        names = [operand.name for operand in self.instance.definitions()[0].operands]
        yield self.at(3 * row_step, 37 * step, misaligned=names[:1]) or self.at(3 * row_step, 37 * step)
        yield self.at(*middling, misaligned=names) or self.at(*middling, misaligned=names[1:2])

    def ladder(self) -> Iterator[Problem]:
        """Problems of many sizes, which are odd where the instance allows."""
        row_step, step = self.steps()
        for rows in _ROWS:
            for length in _LENGTHS:
                problem = self.at(_rounded(rows, row_step), _rounded(length, step))
                if not problem or _largest(problem) > _MOST_ELEMENTS:
                    break
                yield problem
                # Some tiles ask only that the product be even.
                if row_step > 1 and (problem := self.at(rows, _rounded(length, row_step))):
                    yield problem


def _rounded(size: int, step: int) -> int:
    return -(-size // step) * step
