"""The choice among one target's instances. A Registry adds the ways to open them, and plans."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from math import inf
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ckgen.backends import chips, found_gpu, resolve
from ckgen.backends.protocol import Launch
from ckgen.errors import CkgenError, InputError, UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Task, parts_with, tasks_for
from ckgen.operators.table import split_name
from ckgen.paths import INSTANCES
from ckgen.plugins import on_redefinition
from ckgen.problems.problem import Problem
from ckgen.problems.ways import Way, least_bytes, ways_of
from ckgen.selection import heuristic
from ckgen.selection.candidates import Candidates
from ckgen.selection.heuristic import compared_on, ranked

if TYPE_CHECKING:
    from ckgen.builder.manifest import Build

FilePath = str | os.PathLike[str]
_NO_MODEL = 1e30  # microseconds, for an instance whose kernel has no cost model


def path_of(name: str, path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be a path; it is {path!r:.80}")
    return Path(path)


def _compiled(instance: Instance) -> bytes:
    from ckgen.builder.cache import compiled

    return compiled(instance)


class Advice(Protocol):
    """What tells a user of the tiles that a build lacks."""

    def warn_if_slow(self, chosen: Instance, problem: Problem) -> None: ...
    def remedy(self, problem: Problem) -> str | None: ...


class Selector:
    def __init__(
        self,
        pool: Candidates,
        tuning: FilePath | None,
        batch_invariant: bool,
        build: "Build | None" = None,
    ) -> None:
        """Without a `build`, it compiles on demand."""
        self.pool = pool
        self.target = pool.target
        self.batch_invariant = batch_invariant
        self.compiles = build is None
        self.code = build.code if build else cache(_compiled)
        self._gaps: Advice | None = None
        self._tuning = None
        if tuning := tuning or os.environ.get("CKGEN_TUNING"):
            from ckgen.catalog.tuning import Tuning

            self._tuning = Tuning.read(path_of("tuning", tuning))

    @cached_property
    def device_name(self) -> str | None:
        """The first device here that runs this target, which keys tuning entries."""
        devices = resolve(self.target)[0].devices() if self.target.startswith("cpu") or found_gpu() else []
        able = (d for d in devices if chips.runs_on(self.target, d.target) or self.target.startswith("cpu"))
        return next((device.name for device in able), None)

    def instances(self, op: str | None = None) -> list[Instance]:
        """The listed instances, of one operator or functor or of all."""
        if op is None or (isinstance(op, str) and self.pool.listed(op)):
            return list(self.pool.listed(op))
        name, functor = split_name(op)
        return [instance for instance in self.pool.listed(name) if functor in (None, instance.functor)]

    def candidates(self, problem: Problem) -> list[Instance]:
        """The listed and derived instances that compute what the problem asks, whatever its shapes.

        Of a plan with several parts, they compute the main one.
        """
        return self.pool.matching(self.way(self.prepare(problem)).main)

    def prepare(self, problem: Problem) -> Problem:
        """The problem as this registry judges it."""
        if not isinstance(problem, Problem):
            raise InputError(f"expected the result of ckgen.problem(); got {problem!r:.80}")
        invariant = self.batch_invariant and not problem.batch_invariant
        return replace(problem, batch_invariant=True) if invariant else problem

    def ranking(self, part: Problem) -> list[Instance]:
        """A part's candidates, in the heuristic's order for the class of its count of rows."""
        if self not in part.shared:
            part.shared[self] = ranked(self.pool.matching(part), part)
        return part.shared[self]

    def _able(self, part: Problem) -> Iterator[Instance]:
        return (instance for instance in self.ranking(part) if instance.supports(part))

    def way(self, problem: Problem) -> Way:
        """The fastest by estimate. One that moves too much to win is not looked at."""
        ways = ways_of(problem)
        best, least = ways[0], inf
        for way in sorted(ways, key=least_bytes) if len(ways) > 1 else ():
            # The tile sets serve every part, so the operator as it was declared is only for other registries.
            is_fallback = self.pool.tiles and way.main is problem and way is ways[-1]
            if heuristic.least_time(way, self.target) < least and not (is_fallback and least < inf):
                best, least = min((best, least), (way, self.estimate(way)), key=itemgetter(1))
        return best

    def estimate(self, way: Way, main: Instance | None = None) -> float:
        """Microseconds for all its parts; inf if one has no instance."""
        total = 0.0
        for part in way.parts:
            source = self.source_of(part, way.main)
            instance = main if main and part is way.main else next(source._able(part), None)
            total += (
                min(heuristic.duration(instance, compared_on([instance], part)), _NO_MODEL)
                if instance
                else inf
            )
        return total

    @cached_property
    def tuned_sizes(self) -> set[int]:
        """How many elements each tuned problem has."""
        return self._tuning.sizes() if self._tuning else set()

    def _tuned(self, problem: Problem) -> Instance | None:
        # A tuned choice is for one number of rows, so it would make a row's bits depend on the batch.
        if self._tuning is None or problem.batch_invariant:
            return None
        name = self._tuning.choice(self.device_name, self.target, problem)
        if not name:
            return None
        known = (instance for way in ways_of(problem) for instance in self.pool.matching(way.main))
        found = next((instance for instance in known if instance.name == name), None) or self.pool.spelt(name)
        if found and not found.why_not(problem):
            return found
        warnings.warn(
            f"the tuned choice for {problem}, {name}, is stale; using the heuristic's", stacklevel=3
        )
        return None

    def supported(self, problem: Problem) -> list[Instance]:
        """The instances that can run the problem, or its plan's main part. `select`'s is first."""
        problem = self.prepare(problem)
        able, tuned = self.untuned(problem), self._tuned(problem)
        return [tuned, *(instance for instance in able if instance.name != tuned.name)] if tuned else able

    def untuned(self, problem: Problem) -> list[Instance]:
        """The supported instances in the heuristic's order."""
        chosen = self.way(problem)
        others = (way for way in ways_of(problem) if way is not chosen and self.estimate(way) < inf)
        ways = [chosen, *sorted(others, key=self.estimate)]
        return list(dict.fromkeys(instance for way in ways for instance in self._able(way.main)))

    def select(self, problem: Problem) -> Instance:
        """The tuned choice, else the heuristic's. A build warns if it lacks a much faster tile."""
        problem = self.prepare(problem)
        if tuned := self._tuned(problem):
            return tuned
        main = self.way(problem).main
        best = next(self._able(main), None)
        if best is None:
            raise self.refusal(problem)
        if self._gaps:
            self._gaps.warn_if_slow(best, main)
        return best

    def refusal(self, problem: Problem) -> UnsupportedProblem:
        """The error for a problem that no instance supports."""
        reasons = [
            str(instance.why_not(problem)) for instance in self.pool.nearest(self.way(problem).main)[:5]
        ]
        remedy = self._gaps and self._gaps.remedy(problem)
        if remedy:
            reasons.append(f"the build lacks a tile for it; {remedy}")
        elif not reasons:
            reasons.append(
                f"the registry has none of {problem.op}. List some in an instances.yaml, make a registry"
                " of it or of its build, and for the functions pass that to ckgen.use"
            )
        return UnsupportedProblem(
            "\n  ".join([f"no instance for {self.target} supports {problem}:", *reasons])
        )

    def why(self, problem: Problem) -> str:
        """Why `select` chooses as it does."""
        problem = self.prepare(problem)
        winner = self.select(problem)
        if self._tuned(problem):
            return "it was the fastest when tuned"
        main = winner.part_of(problem)
        able = list(islice(self._able(main), 2))
        return heuristic.justify(winner, next(iter(able[1:]), None), compared_on(able, main))

    def way_with(self, problem: Problem, main: Instance) -> Way:
        """The fastest way whose main part this instance computes."""
        ways = [way for way in ways_of(problem) if not main.variant_refusal(way.main)]
        if not ways:
            raise UnsupportedProblem(f"{main.name} computes a part of {problem}, but not the main one")
        return min(ways, key=lambda way: self.estimate(way, main)) if len(ways) > 1 else ways[0]

    def tasks(self, problem: Problem, instance: Instance | str | None = None) -> tuple[list[Task], Instance]:
        """The work of a plan for a prepared problem, in order, and the instance of its main part."""
        main = self.select(problem) if instance is None else self._named(problem, instance)
        way = self.way_with(problem, main)
        parts = parts_with(main, way)
        instances = [main if p is way.main else self.source_of(p, problem).select(p) for p in parts]
        tasks = tasks_for(problem, parts, instances)
        for each in (problem, *parts):
            each.shared.clear()  # a plan may live long, and needs none of it
        return tasks, main

    def source_of(self, part: Problem, whole: Problem) -> "Selector":
        """A registry that compiles on demand need not list a part that is another operator's."""
        if (
            self.compiles
            and part.op != whole.op
            and not (self.pool.matching(part) or self.pool.listed(part.op))
        ):
            return _shipped(self.target)
        return self

    def _named(self, problem: Problem, instance: Instance | str) -> Instance:
        if isinstance(instance, Instance) and self.compiles:
            found = instance if instance.target == self.target else replace(instance, target=self.target)
        else:
            found = self.pool.named(str(getattr(instance, "name", instance)), problem)
        if reason := found.why_not(problem):
            raise UnsupportedProblem(reason)
        return found

    def preload(self, device: int = 0, *, instances: Sequence[Instance] | None = None) -> None:
        """Loads the code of these instances, or of all listed, on a device, as graph capture may need."""
        backend = resolve(self.target)[0]
        instances = self.instances() if instances is None else instances
        if not (present := [found.index for found in backend.devices()]):
            raise CkgenError(f"no {self.target} device was found; `ckgen doctor` shows what there is")
        if device not in present:
            raise InputError(f"device must be one of {present}; it is {device!r:.80}")
        if self.compiles:
            from ckgen.builder.cache import compile_ahead

            if failures := compile_ahead(instances):
                raise CkgenError("\n".join(failures.values()))
        for instance in instances:
            backend.load(Launch(self.code(instance), instance.symbol, (1, 1, 1), 1, 0, bytearray(8)), device)


@cache
def _shipped(target: str) -> Selector:
    from ckgen.catalog.instances import InstancesFile

    file = InstancesFile(INSTANCES)
    return Selector(Candidates(target, file.instances, file.tiles), None, False)


on_redefinition.append(_shipped.cache_clear)
