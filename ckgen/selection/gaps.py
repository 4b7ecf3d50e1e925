"""What a build lacks of the tiles that the functions have, and the command that adds it."""

import json
import os
import shlex
import warnings
from collections.abc import Sequence
from functools import cached_property
from math import inf

from ckgen.builder.manifest import Build
from ckgen.errors import UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.paths import INSTANCES
from ckgen.problems.problem import Problem
from ckgen.selection import heuristic
from ckgen.selection.candidates import Candidates
from ckgen.selection.heuristic import compared_on, ranked
from ckgen.selection.selector import Selector

WORTH_A_WARNING = 1.25  # the estimated time of the build's choice over that of a tile which it lacks


class Gaps:
    """Compares one target of a build with the shipped tile sets, and with those of the build's own file."""

    def __init__(self, build: Build, held: Candidates) -> None:
        self._build = build
        self._held = held
        self._warned: dict[str, object] = {}

    @cached_property
    def _possible(self) -> Selector:
        from ckgen.catalog.instances import InstancesFile

        shipped = InstancesFile(INSTANCES)
        tiles = (*shipped.tiles, *self._build.manifest.tiles)
        return Selector(Candidates(self._held.target, shipped.instances, tiles), None, False)

    def warn_if_slow(self, chosen: Instance, problem: Problem) -> None:
        """Warns once for each tile that is lacking. A choice with no cost model is left alone."""
        better = self._best_lacking(problem)
        if better is None or not problem.has_work:
            return
        judged = compared_on((chosen, better), problem)
        ratio = heuristic.cost(chosen, judged) / heuristic.cost(better, judged)
        token = object()  # of several threads, only the one whose token stays warns
        if WORTH_A_WARNING < ratio < inf and self._warned.setdefault(better.name, token) is token:
            warnings.warn(
                f"the build runs {problem} on {chosen.name}, estimated {ratio:.2f} times slower than a tile"
                f" that it lacks; {self.remedy(problem, better)}",
                stacklevel=3,
            )

    def remedy(self, problem: Problem, wanted: Instance | None = None) -> str | None:
        """How to add `wanted`, or the best tile for a problem, and any that its other parts lack."""
        try:
            tasks, main = self._possible.tasks(problem, wanted)
        except UnsupportedProblem:
            return None
        names = [
            task.instance.name for task in tasks if task.instance == main or not self._runs(task.problem)
        ]
        advice = f"add it with `{shlex.join(self._command(problem, names))}`"
        if problem.operator.folder and not self._instances_file():
            advice += f", given also the instances.yaml that loads {problem.op}"
        return advice

    def _runs(self, part: Problem) -> bool:
        return any(instance.supports(part) for instance in self._held.matching(part))

    def _best_lacking(self, problem: Problem) -> Instance | None:
        held = {instance.name for instance in self._held.matching(problem)}
        lacking = [
            i for i in self._possible.pool.matching(problem) if i.name not in held and i.supports(problem)
        ]
        return next(iter(ranked(lacking, problem)), None)

    def _command(self, problem: Problem, names: Sequence[str]) -> list[str]:
        from ckgen.catalog.definitions import KEYS, definitions_of, users_in

        words = ["ckgen", "build", *filter(None, [self._instances_file()])]
        for name in names:
            words += ["--instance", name]
        words += ["--out", str(self._build.path), "--target", self._held.target]
        manifest = self._build.manifest
        used = users_in(problem)
        is_held = {*manifest.functors, *manifest.formulas}.issuperset(
            used[-1:]
        )  # a formula holds its functors
        definitions = {} if is_held else definitions_of(used)
        for key in KEYS:
            if own := {name: definition for (kind, name), definition in definitions.items() if kind == key}:
                words += [f"--{key}", json.dumps(own)]
        return words

    def _instances_file(self) -> str | None:
        """The file that brought the build its operators and templates, if it is still there."""
        relative = self._build.manifest.instances_file
        path = relative and os.path.normpath(self._build.path / relative)
        return path if path and os.path.isfile(path) else None
