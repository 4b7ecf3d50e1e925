"""The ways to split a problem into the parts of a plan. A registry takes the fastest by estimate.

A part reduces one or more stages of the rows, or gives the elements' results, or sums onto broadcast shapes.
Where it can, it does several of these in one read. Rows' values and partial sums pass through the workspace.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import Literal, NamedTuple

from ckgen.errors import InputError
from ckgen.language.formula.parts import split_key
from ckgen.language.integers.symbols import Symbol
from ckgen.operators.operand import Operand
from ckgen.operators.options import Gradient, Named, Part
from ckgen.operators.plan_parts import (
    FULL,
    can_be_split,
    is_tied_to_rows,
    part_program,
    result_name,
    results_of,
    row_value,
    saved_by,
)
from ckgen.operators.roles import integer_inputs
from ckgen.operators.table import find_operator
from ckgen.problems.accesses import letters_of, suits_declaration
from ckgen.problems.problem import Problem, allocated, unranked_problem
from ckgen.tensors.specs import TensorSpec

Axes = frozenset[int]
_LEAST_SUMMED = 4  # A partial sum of fewer terms moves more bytes than a part of its own would.


class Way(NamedTuple):
    parts: tuple[Problem, ...]  # in the order in which they run
    main: Problem  # the one that a plan is named for


def way_like(other: Way, problem: Problem) -> Way:
    """The way that has the same parts as one for another count of rows."""

    def outline(way: Way) -> list[object]:
        return [(part.operator, part.space.reduced, part.sources) for part in way.parts]

    for way in ways_of(problem):
        if outline(way) == outline(other):
            return way
    raise InputError(f"at this count, {problem.op} is split into other parts")


def least_bytes(way: Way) -> int:
    """What its parts must move."""
    specs = (part.tensors[o.name] for part in way.parts for o in part.operands if not o.is_idle)
    return sum(spec.distinct_bytes for spec in specs)


class _Sum(NamedTuple):
    axes: Axes
    stage: int  # of its terms


def ways_of(problem: Problem) -> list[Way]:
    """The last is the problem as it was declared, if a kernel can run that."""
    if Way not in problem.shared:
        operator = problem.operator
        declared = [Way((problem,), problem)] if operator.kernels else []
        # A functor's kernels take any broadcast, and a batch-invariant row must not depend on the others.
        is_settled = declared and (type(operator.options) is Named or problem.batch_invariant)
        split = _Splitter(problem).ways() if can_be_split(operator) and not is_settled else ()
        problem.shared[Way] = list(dict.fromkeys([*split, *declared]))
    return problem.shared[Way]


class _Splitter:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.operator = operator = problem.operator
        assert operator.program
        self.program = program = operator.program
        self.lengths = problem.space.lengths
        self.rows = frozenset(axis for axis in problem.space.reduced if self.lengths[axis] != 1)
        self.specs = {operand.name: self._viewed(operand) for operand in problem.operands}
        self.full = self._full()
        self._parts: dict[object, Problem] = {}

        # Each result is one of these three. The first two give its stage.
        self.elements: dict[Operand, int] = {}
        self.row_results: dict[Operand, int] = {}
        self.sums: dict[Operand, _Sum] = {}
        is_gradient = isinstance(operator.options, Gradient)
        for operand, steps in results_of(operator).items():
            if operand.name not in problem.tensors:
                continue
            stage = max(program.steps[step].stage for step in steps)
            axes = frozenset(problem.summed_axes.get(operand.name, ()))
            if operand.spans != "kept" or operand.is_listed:
                if axes:
                    self.sums[operand] = _Sum(axes, stage)
                else:
                    self.elements[operand] = stage
            elif program.steps[steps[0]].kind == "sum" and self.rows and (is_gradient or operand.is_summed):
                self.sums[operand] = _Sum(axes | self.rows, stage - 1)
            else:
                self.row_results[operand] = stage
        stages = (
            *self.elements.values(),
            *self.row_results.values(),
            *(each.stage for each in self.sums.values()),
        )
        self.stages = max(stages)
        self.idle = self._idle_axes()

    def _idle_axes(self) -> Axes:
        """The axes along which the rows' values of the first stage are the same, if they are no results."""
        steps = self.program.steps
        needed = [
            steps[i] for i in self.program.needed(i for i in self.program.passed if steps[i].stage == 1)
        ]
        has_results = min(self.row_results.values(), default=2) < 2 or self.sums
        if has_results or not needed or is_tied_to_rows(self.operator, self.program):
            return frozenset()
        read = [self.specs[s.atom] for s in needed if s.kind == "input" and s.atom in self.specs]
        kept = (axis for axis in self.problem.space.kept if self.lengths[axis] != 1)
        return frozenset(axis for axis in kept if all(spec.shape[axis] == 1 for spec in read))

    def ways(self) -> Iterator[Way]:
        """They differ in how many stages run ahead on their own, and in which sums join the main part."""
        ahead = dict.fromkeys((0, max(0, self.stages - 1), self.stages))
        shared = dict.fromkeys(each.axes for each in self.sums.values() if self.elements and self.full.size)
        for first, axes, holds_longer in product(ahead, (*shared, None), (True, False)):
            if way := self._way(first, axes, holds_longer and first < self.stages):
                yield way

    def _way(self, first: int, shared: Axes | None, holds_longer: bool) -> Way | None:
        """With `holds_longer`, the main part holds its rows for one more stage, to sum over them."""
        last = self.stages
        over_rows = {
            o: each.stage + 1 for o, each in self.sums.items() if self.rows and each.axes >= self.rows
        }
        on_the_way = {operand: stage for operand, stage in over_rows.items() if stage <= last}
        riders = self._riders(shared, [o for o in self.sums if o not in on_the_way]) if shared else []
        if holds_longer:
            on_the_way = {operand: stage for operand, stage in over_rows.items() if operand not in riders}
        rest = [operand for operand in self.sums if operand not in (*on_the_way, *riders)]
        by_stage = {o: (max(1, stage), "k") for o, stage in self.row_results.items()}
        by_stage |= {operand: (stage, "r") for operand, stage in on_the_way.items()}

        parts = []
        for stage in range(1, first + 1):
            writes = {operand: letter for operand, (own, letter) in by_stage.items() if own == stage}
            parts.append(self._part("rows", self.rows, stage - 1, stage, writes))
        writes = {operand: letter for operand, (own, letter) in by_stage.items() if own > first}
        needs_rows = first < last or bool(writes) or self._is_tied_to_rows(riders)
        writes |= dict.fromkeys(self.elements, "a") | dict.fromkeys(riders, "w" if needs_rows else "r")
        if shared and not riders:
            return None
        if needs_rows:
            saves = max([first, *(self.sums[operand].stage for operand in rest)])
            parts.append(self._part("rows", self.rows, first, saves, writes, shared))
        elif writes:
            parts.append(
                self._part("sums" if shared else "flat", shared or frozenset(), first, first, writes)
            )
        main = parts[-1] if parts else None
        while rest:
            axes = min((self.sums[operand].axes for operand in rest), key=len)
            group = self._riders(axes, rest)
            known = max(self.sums[operand].stage for operand in group)
            kind: Literal["rows", "sums"] = "rows" if axes == self.rows else "sums"
            parts.append(self._part(kind, axes, known, known, dict.fromkeys(group, "r")))
            rest = [operand for operand in rest if operand not in group]
        present = [part for part in parts if part]
        totals = [total for part in present for total in self._totals(part)]
        return Way((*present, *totals), main or present[-1])

    def _riders(self, axes: Axes, operands: list[Operand]) -> list[Operand]:
        """The outputs whose sums are over these axes, or can start with a sum over them."""
        terms = prod(self.lengths[axis] for axis in axes)
        is_worth = isinstance(terms, Symbol) or terms >= _LEAST_SUMMED  # An open count is taken to be large.
        return [o for o in operands if self.sums[o].axes == axes or (is_worth and self.sums[o].axes > axes)]

    def _is_tied_to_rows(self, riders: list[Operand]) -> bool:
        """Whether the elements' results, or the terms of these sums, need their places in their rows."""
        writes = dict.fromkeys(self.elements, "a") | dict.fromkeys(riders, "r")
        part = Part(self.operator.options, "sums", self.stages, self.stages, "", self._letters(writes))
        return bool(writes) and is_tied_to_rows(self.operator, part_program(self.operator, part, {}))

    def _letters(self, writes: Mapping[Operand, str]) -> str:
        return "".join(writes.get(operand, "n") for operand in results_of(self.operator))

    def _part(
        self,
        kind: Literal["rows", "sums", "flat"],
        axes: Axes,
        known: int,
        saves: int,
        writes: Mapping[Operand, str],
        shared: Axes | None = None,
    ) -> Problem | None:
        """It reduces `axes`, and sums weights over `shared`. None if it would write nothing."""
        options = Part(self.operator.options, kind, known, saves, "", self._letters(writes))
        saved = saved_by(self.program, options)
        if not writes and not saved:
            return None
        options = options if saved else replace(options, saves=known)
        if (options, axes, shared) not in self._parts:
            self._parts[options, axes, shared] = self._problem(options, axes, writes, shared)
        return self._parts[options, axes, shared]

    def _problem(
        self, options: Part, axes: Axes, writes: Mapping[Operand, str], shared: Axes | None
    ) -> Problem:
        problem = self.problem
        dims = problem.space.reduced if options.kind == "rows" else tuple(sorted(axes))
        read = {split_key(atom)[0] for atom in part_program(self.operator, options, {}).atoms("input")}
        tensors = self.specs | self._row_values()
        is_first_alone = not writes and options.saves == 1
        full = (
            allocated(self._without(self.idle), self.full.dtype, self.full)
            if self.idle and is_first_alone
            else self.full
        )
        out = {}
        sources = {}
        for operand, letter in writes.items():
            name = result_name(operand)
            sources[name] = operand.name
            out[name] = self.specs[operand.name]
            summed = {"r": axes, "k": self.rows, "w": shared}.get(letter)
            if summed is not None and out[name].shape != self._without(summed):
                sources[name] = f"_sum_{operand.name}"
                out[name] = allocated(self._without(summed), problem.dtypes["compute"], self.full)
        out |= {row_value(index): tensors[row_value(index)] for index in saved_by(self.program, options)}

        inputs = {name: spec for name, spec in tensors.items() if name in read}
        declared = {operand.name: operand for operand in problem.operands}
        found = letters_of(full, inputs, out, declared, dims, options.kind == "flat")
        absent = {name: "f" for name in read if name not in tensors}
        reads = [(found | absent).get(operand.name, "n") for operand in self.operator.inputs]
        of_rows = {found[name] for name in inputs if name not in self.specs} or {"n"}
        reads.append(of_rows.pop() if len(of_rows) == 1 else "g")
        is_whole = (
            not options.known
            and not options.saves
            and len(writes) == len(self.elements | self.row_results | self.sums)
        )
        if is_whole and self.operator.kernels and suits_declaration(problem, found):
            return problem

        assert self.operator.variant
        operator = self.operator.variant(replace(options, reads="".join(reads)))
        arguments: dict[str, object] = {FULL.name: full, **inputs, **problem.scalars}
        for operand in operator.inputs[1:]:
            if operand.is_idle:
                arguments[operand.name] = TensorSpec((), problem.dtypes[self._role(operand.name)])
        arguments["out"] = [
            _squeezed(out[o.name], dims) if o.spans == "kept" and not o.is_listed else out[o.name]
            for o in operator.outputs
        ]
        arguments |= {
            "dims": dims,
            "whole_dims": problem.space.reduced,
            "compute_dtype": problem.dtypes["compute"],
        }
        return replace(unranked_problem(operator, arguments, problem.batch_invariant), sources=sources)

    def _role(self, name: str) -> str:
        return next(operand.role for operand in self.operator.operands if operand.name == name)

    def _totals(self, part: Problem) -> Iterator[Problem]:
        """The problems that add up a part's partial sums."""
        for name, source in part.sources.items():
            if source not in self.specs and (name, part) not in self._parts:
                partial = part.tensors[name]
                if len(partial.shape) != len(self.lengths):
                    partial = allocated(
                        self._without(frozenset(part.space.reduced)), partial.dtype, self.full
                    )
                result = self.specs[name]
                dims = tuple(axis for axis, length in enumerate(result.shape) if length == 1)
                arguments = {"x": partial, "dims": dims, "keepdims": True, "out": result}
                arguments["compute_dtype"] = partial.dtype
                total = unranked_problem(find_operator("reduce", "sum"), arguments, part.batch_invariant)
                self._parts[name, part] = replace(
                    total, sources={"x": source, "y": name} | dict.fromkeys(total.scalars, "")
                )
            if source not in self.specs:
                yield self._parts[name, part]

    def _row_values(self) -> dict[str, TensorSpec]:
        integers = self.program.integers(integer_inputs(self.operator, self.problem.dtypes))
        specs = {}
        for index in self.program.passed:
            lacking = self.rows | self.idle if self.program.steps[index].stage == 1 else self.rows
            dtype = "i64" if index in integers else self.problem.dtypes["compute"]
            specs[row_value(index)] = allocated(self._without(lacking), dtype, self.full)
        return specs

    def _without(self, axes: Axes) -> tuple[int, ...]:
        return tuple(1 if axis in axes else length for axis, length in enumerate(self.lengths))

    def _viewed(self, operand: Operand) -> TensorSpec:
        """A tensor with an axis for each of the space's."""
        spec = self.problem.tensors[operand.name]
        lengths, strides = self.problem.views[operand.name]
        if not operand.written:
            lengths = tuple(
                length if stride or not length else 1 for length, stride in zip(lengths, strides, strict=True)
            )
        if operand.is_table or operand.is_listed or operand.is_seed:
            return spec
        if operand.addressing.parts:
            lengths, strides = (*lengths[:-1], spec.shape[-1]), (*strides[:-1], spec.strides[-1])
        return replace(spec, shape=lengths, strides=strides)

    def _full(self) -> TensorSpec:
        """It is like the first full-size tensor that is not broadcast."""
        views = (self.problem.views[o.name] + (o,) for o in self.problem.operands if o.spans == "all")
        spec, strides = self.problem.tensors[self.operator.lead.name], None
        for _, steps, operand in views:
            if all(step or length == 1 for step, length in zip(steps, self.lengths, strict=True)):
                spec, strides = self.problem.tensors[operand.name], steps
                break
        return TensorSpec(self.lengths, spec.dtype, strides)


def _squeezed(spec: TensorSpec, axes: tuple[int, ...]) -> TensorSpec:
    kept = [axis for axis in range(len(spec.shape)) if axis not in axes]
    return replace(
        spec, shape=tuple(spec.shape[i] for i in kept), strides=tuple(spec.strides[i] for i in kept)
    )
