"""A plan's launches, tied to a device, a tensor library and a choice of outputs to allocate.

A binding serves one count of rows or a class of them. What differs by count is in its program's numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

from ckgen.errors import InputError
from ckgen.kernels.launches import Task
from ckgen.language.integers.partial import Getter, Numbers, SymbolEvaluator
from ckgen.language.integers.symbols import Count, Number, Symbol, largest
from ckgen.launch.hazards import pairs_at_risk
from ckgen.launch.launchers import BoundLaunch, Code, Launcher
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem
from ckgen.tensors import TensorFacts
from ckgen.tensors.library import Allocators
from ckgen.tensors.specs import TensorSpec


@dataclass(frozen=True)
class Arguments:
    """The tensors of a call, checked against its plan."""

    operands: Sequence[Operand]  # of each place, also of one that holds None
    found: Mapping[str, TensorFacts]


@dataclass(frozen=True, slots=True)
class Hazard:
    """A tensor that is written, and another that it must not overlap."""

    written: int  # both are places among the tensors
    other: int
    distances: tuple[int, int]  # the slots of two numbers; between them, the two spans of bytes meet
    same_view: bool  # whether they may be the very same view


class Binding:
    def __init__(
        self,
        arguments: Arguments,
        problem: Problem,
        tasks: Sequence[Task],
        code: Code,
        count: Count | None = None,
        conditions: Sequence[Number] = (),
    ) -> None:
        """With a `count`, the tasks are in terms of it, and its guards are conditions too."""
        self.arguments = arguments
        self.problem = problem
        first = next(iter(arguments.found.values()))
        self.library = first.library
        self.place = first.place
        self.current_stream = self.library.current_stream(self.place)

        made = [operand for operand in problem.outputs if operand.name not in arguments.found]
        for operand in made:
            if operand.is_scattered:
                raise InputError(operand.why_out_is_needed)
        self._places = {operand.name: place for place, operand in enumerate((*arguments.operands, *made))}
        self._workspace_place = len(arguments.operands) + len(made)
        self.results = itemgetter(*(self._places[operand.name] for operand in problem.outputs))
        self.blends = [(list(problem.scalars).index(o.prior), o) for o in made if o.prior]
        given = [operand for operand in arguments.operands if operand.name in arguments.found]
        marks = {self._places[o.name]: arguments.found[o.name].library.written for o in given if o.written}
        self.written = [(place, mark) for place, mark in marks.items() if mark]

        spans = {operand.name: problem.tensors[operand.name].span for operand in given}
        pairs = list(pairs_at_risk(problem, given, [task.sources for task in tasks]))
        self.program = program = SymbolEvaluator([*(count.guards if count else ()), *conditions])
        self.spans = {name: program.getter(span) for name, span in spans.items()}
        self._layouts = {name: self._layout(problem.tensors[name]) for name in problem.tensors}
        self.outputs: list[tuple[Allocators, Getter, Getter]] = [
            (self.library.allocators(problem.tensors[o.name].dtype, self.place), *self._layouts[o.name])
            for o in made
        ]
        self.hazards = [self._hazard(*pair) for pair in pairs]
        self.workspace_bytes = program.slot(largest(*(task.workspace_bytes for task in tasks)))
        self.workspaces = self.library.workspaces(self.place)
        self.constants = tuple(
            each for task in tasks for each in task.sources.scalars if not isinstance(each, str)
        )
        self.offsets: list[int] = []  # the slots of those in the workspace, but for 0
        launches = [
            BoundLaunch(task, geometry, self._head(task), program)
            for task in tasks
            for geometry in task.launches
        ]
        self.launcher = Launcher(launches, code, self.place[1])

    def spec(self, name: str, numbers: Numbers) -> TensorSpec:
        shape, strides = self._layouts[name]
        return TensorSpec(shape(numbers), self.problem.tensors[name].dtype, strides(numbers))

    def _layout(self, spec: TensorSpec) -> tuple[Getter, Getter]:
        return self.program.getter(spec.shape), self.program.getter(spec.strides)

    def _head(self, task: Task) -> list[int]:
        """Places in a call's list: addresses, the workspace, 0, the scalars, `constants` and `offsets`."""
        null = self._workspace_place + 1
        scalars = [*self.problem.scalars, *self.constants]

        def place(source: str | Number | None) -> int:
            if source is None or isinstance(source, str):
                return null if source is None else self._places[source]
            if not isinstance(source, Symbol) and source == 0:
                return self._workspace_place
            if (slot := self.program.slot(source)) not in self.offsets:
                self.offsets.append(slot)
            return null + 1 + len(scalars) + self.offsets.index(slot)

        pointers = map(place, (*task.sources.pointers, task.sources.workspace))
        return [*pointers, *(null + 1 + scalars.index(each) for each in task.sources.scalars)]

    def _hazard(self, written: Operand, other: Operand, same_view: bool) -> Hazard:
        written_low, written_high = self.problem.tensors[written.name].span
        other_low, other_high = self.problem.tensors[other.name].span
        return Hazard(
            written=self._places[written.name],
            other=self._places[other.name],
            distances=(
                self.program.slot(other_low - written_high),
                self.program.slot(other_high - written_low),
            ),
            same_view=same_view,
        )
