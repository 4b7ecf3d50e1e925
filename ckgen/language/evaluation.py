"""Runs a program on arrays, NumPy's or PyTorch's, and bounds what rounding may do to its results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ckgen.language.formulas import EXACT, FUNCTIONS
from ckgen.language.programs import Program, Step
from ckgen.language.reductions import REDUCTIONS, Array

Value = Array | float  # a constant stays a float, as it would in a user's PyTorch code
_ROUNDINGS = 8  # one step may be off by the compute type's tolerance over this


class Arithmetic(NamedTuple):
    """An array library: its module, and its form of each function of the language."""

    xp: ModuleType
    functions: Mapping[str, Callable[..., Array]]
    placement: Mapping[str, object]  # the keywords that give a new array its dtype and device


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: np.asarray(function(*operands), np.float64)


NUMPY = Arithmetic(np, {kind: _in_float64(f) for kind, (_, f) in FUNCTIONS.items()}, {"dtype": np.float64})


@dataclass(frozen=True)
class Types:
    """What a program may ask of types, by a dtype's or an operand's name, or "compute"."""

    largest: Mapping[str, float]
    rounded: Callable[[Array, str, ModuleType], Array]


@dataclass(frozen=True)
class Evaluator:
    """Arrays broadcast along the axes of the space. A table has one more axis in front."""

    arithmetic: Arithmetic = NUMPY
    lengths: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()  # those of a row
    types: Types | None = None  # a functor needs none of these three

    @property
    def count(self) -> int:
        return prod([self.lengths[axis] for axis in self.axes])

    def results(self, program: Program, names: Mapping[str, Value]) -> list[Value]:
        values = self._values(program, names)
        return [values[index] for index in program.outputs]

    def errors(self, program: Program, names: Mapping[str, Value], tolerance: float) -> list[Value]:
        """How far from `results` a kernel's may lie. Each step passes errors on, and adds its own."""
        values = self._values(program, names)
        errors: list[Value] = []
        for step, value in zip(program.steps, values, strict=True):
            operands = [values[operand] for operand in step.operands]
            slack = [errors[operand] for operand in step.operands]
            if step.kind in REDUCTIONS and self.count:
                terms = self._rows(operands[0])
                of_rows = REDUCTIONS[step.kind].error
                error = self._kept(of_rows(self.arithmetic.xp, terms, self._rows(slack[0]), tolerance))
            elif step.kind in FUNCTIONS or step.kind == "rounded":
                error = self._pointwise_error(step, operands, slack, value, tolerance / _ROUNDINGS)
            else:
                error = abs(self._rounded(value, "compute") - value)
            errors.append(self._without_nan(error))
        return [errors[index] for index in program.outputs]

    def _pointwise_error(
        self, step: Step, operands: list[Value], errors: list[Value], value: Value, share: float
    ) -> Value:
        """Moves each operand by its error, both ways, so that a jump counts only where it can happen."""
        is_exact = step.kind in EXACT or step.kind == "rounded"
        is_approximate = not is_exact and step.kind.isidentifier()  # it may round its argument on the way
        total = 0.0 if is_exact else share * abs(value)
        for place, (operand, error) in enumerate(zip(operands, errors, strict=True)):
            distance = error + share * abs(operand) if is_approximate else error
            moved = (
                [*operands[:place], operand + sign * distance, *operands[place + 1 :]] for sign in (-1, 1)
            )
            changes = (self._without_nan(abs(self._pointwise(step, each) - value)) for each in moved)
            total = total + self._apply("max", *changes)
        return total

    def _without_nan(self, value: Value) -> Value:
        return self._apply("where", self._apply("==", value, value), value, 0.0)

    def _values(self, program: Program, names: Mapping[str, Value]) -> list[Value]:
        values: list[Value] = []
        for step in program.steps:
            values.append(self._value(step, [values[operand] for operand in step.operands], names))
        return values

    def _value(self, step: Step, operands: list[Value], names: Mapping[str, Value]) -> Value:
        if step.kind in ("input", "parameter"):
            return names[step.atom]
        if step.kind == "number":
            return float(step.atom)
        if step.kind == "count":
            return float(self.count)
        if step.kind == "largest":
            assert self.types
            return self.types.largest[step.atom]
        if step.kind == "index":
            return self._index()
        if step.kind == "item":
            return self._item(*operands)
        if step.kind in REDUCTIONS:
            reduction = REDUCTIONS[step.kind]
            rows = self._rows(operands[0])
            return self._kept(reduction.fold(self.arithmetic.xp, rows)) if self.count else reduction.empty
        return self._pointwise(step, operands)

    def _pointwise(self, step: Step, operands: list[Value]) -> Value:
        return (
            self._rounded(operands[0], step.atom)
            if step.kind == "rounded"
            else self._apply(step.kind, *operands)
        )

    def _apply(self, kind: str, *operands: Value) -> Value:
        if all(isinstance(operand, float) for operand in operands):
            return float(NUMPY.functions[kind](*operands))
        if kind == "where" and isinstance(operands[0], float):
            return operands[1] if operands[0] else operands[2]
        return self.arithmetic.functions[kind](*operands)

    def _rounded(self, value: Value, operand: str) -> Value:
        assert self.types
        if isinstance(value, float):
            return float(self.types.rounded(np.asarray(value), operand, np))
        return self.types.rounded(value, operand, self.arithmetic.xp)

    def filled(self, value: Value) -> Array:
        """An array with the space's rank."""
        if not isinstance(value, float):
            return value
        return self.arithmetic.xp.full((1,) * len(self.lengths), value, **self.arithmetic.placement)

    def _index(self) -> Array:
        shape = [length if axis in self.axes else 1 for axis, length in enumerate(self.lengths)]
        return self.arithmetic.xp.arange(self.count, **self.arithmetic.placement).reshape(shape)

    def _item(self, table: Array, entry: Value) -> Array:
        xp = self.arithmetic.xp
        entry = self.filled(entry)
        is_inside = (entry >= 0) & (entry < len(table))
        chosen = xp.asarray(xp.where(is_inside, entry, 0), dtype=xp.int64)
        take = np.take_along_axis if xp is np else xp.take_along_dim
        return xp.where(is_inside, take(table, chosen[None], 0)[0], xp.nan)

    def _rows(self, value: Value) -> Array:
        """The kept axes, and then the row as one axis."""
        xp = self.arithmetic.xp
        array = self.filled(value)
        shape = [self.lengths[axis] if axis in self.axes else n for axis, n in enumerate(array.shape)]
        kept = len(shape) - len(self.axes)
        moved = xp.moveaxis(xp.broadcast_to(array, shape), self.axes, tuple(range(kept, len(shape))))
        return moved.reshape([*moved.shape[:kept], self.count])

    def _kept(self, folded: Array) -> Array:
        """A value for each of `_rows`, along the axes of the space again."""
        lengths = list(folded.shape[:-1])
        for axis in self.axes:
            lengths.insert(axis, 1)
        return folded.reshape(lengths)
