"""A registry: the instances of a list or a build, the choice among them, and plans."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, overload

from ckgen.backends import chips, found_gpu, resolve
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.launch.plans import Plan
from ckgen.paths import INSTANCES
from ckgen.plugins import on_redefinition
from ckgen.problems.openings import Opening, first_axis
from ckgen.problems.problem import Problem
from ckgen.selection.candidates import Candidates, listing_of
from ckgen.selection.open_plans import OpenPlan
from ckgen.selection.open_rows import OpenRows
from ckgen.selection.selector import FilePath, Selector, path_of


def _target(name: str | None, built: Sequence[str] = ()) -> str:
    if name is None and (gpu := found_gpu()):
        name = chips.best_for(gpu[1].target, built)
    elif name is None:
        name = built[0] if len(built) == 1 else "cpu-wave64"
    return resolve(name)[1].name


class Registry(Selector):
    """One target's instances. Made by `load`, `from_yaml` or `from_instances`. Thread-safe."""

    @classmethod
    def load(
        cls,
        path: FilePath,
        target: str | None = None,
        *,
        tuning: FilePath | None = None,
        batch_invariant: bool = False,
    ) -> "Registry":
        """What `ckgen build` wrote to a folder. It never compiles."""
        from ckgen.builder.manifest import Build
        from ckgen.selection.gaps import Gaps

        build = Build.open(path_of("path", path))
        name = _target(target, build.targets)
        if name not in build.targets:
            raise InputError(f"{path} holds no build for {name}; it has {', '.join(build.targets) or 'none'}")
        tuning = tuning or os.environ.get("CKGEN_TUNING") or build.tuning
        registry = cls(Candidates(name, listing_of(build.instances(name))), tuning, batch_invariant, build)
        registry._gaps = Gaps(build, registry.pool)
        return registry

    @classmethod
    def from_yaml(
        cls,
        path: FilePath = INSTANCES,
        target: str | None = None,
        *,
        tuning: FilePath | None = None,
        batch_invariant: bool = False,
    ) -> "Registry":
        """A file's instances and tile sets, compiled on demand."""
        from ckgen.selection.listings import candidates_in

        pool = candidates_in(path_of("path", path), _target(target))
        return cls(pool, tuning, batch_invariant)

    @classmethod
    def from_instances(
        cls,
        instances: Iterable[Instance],
        target: str | None = None,
        *,
        tuning: FilePath | None = None,
        batch_invariant: bool = False,
    ) -> "Registry":
        """Exactly these instances, compiled on demand."""
        everything = list(instances) if isinstance(instances, Iterable) else [None]
        if not all(isinstance(instance, Instance) for instance in everything):
            raise InputError("from_instances takes a list of ckgen.instance(...)")
        return cls(Candidates(_target(target), listing_of(everything)), tuning, batch_invariant)

    def __repr__(self) -> str:
        return f"Registry(target={self.target!r})"

    @overload
    def plan(
        self, problem: Problem, instance: Instance | str | None = None, *, open_rows: Literal[True]
    ) -> OpenPlan: ...
    @overload
    def plan(
        self, problem: Problem, instance: Instance | str | None = None, *, open_rows: bool = False
    ) -> Plan: ...

    def plan(
        self, problem: Problem, instance: Instance | str | None = None, *, open_rows: bool = False
    ) -> Plan:
        """The launches for a problem, with `select`'s choice or this instance. Nothing is compiled yet.

        With `open_rows`, the plan takes any length of axis 0, and runs what a closed plan for it would.
        """
        problem = self.prepare(problem)
        if path := os.environ.get("CKGEN_RECORD"):
            from ckgen.catalog.workloads import record

            record(problem, Path(path), open_rows)
        tasks, main = self.tasks(problem, instance)
        if not open_rows:
            return Plan(problem, tasks, main, self.code)
        opening = Opening(problem, first_axis(problem))
        opening.check()
        return OpenPlan(tasks, main, OpenRows(self, opening, None if instance is None else main))


@cache
def shipped_registry(target: str) -> Registry:
    return Registry.from_yaml(INSTANCES, target)


on_redefinition.append(shipped_registry.cache_clear)
