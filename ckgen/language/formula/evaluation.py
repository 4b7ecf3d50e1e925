"""Runs a program on arrays, NumPy's or PyTorch's, and bounds what rounding may do to its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ckgen.language.formula.parts import REST, places_of, split_key
from ckgen.language.formula.primitives import PRIMITIVES
from ckgen.language.formula.programs import Level, Program, Step
from ckgen.language.formula.randomness import uniform_bits
from ckgen.language.formula.reductions import REDUCTIONS, Array
from ckgen.language.formula.windows import Slide

Value = Array | float  # a constant stays a float, as it would in a user's PyTorch code
_ROUNDINGS = 8  # one step may be off by the compute type's tolerance over this


class Arithmetic(NamedTuple):
    """An array library: its module, and its form of each function of the language."""

    xp: ModuleType
    functions: Mapping[str, Callable[..., Array]]
    placement: Mapping[str, object]  # the keywords that give a new array its dtype and device


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: np.asarray(function(*operands), np.float64)


NUMPY = Arithmetic(
    np, {kind: _in_float64(row.numpy) for kind, row in PRIMITIVES.items()}, {"dtype": np.float64}
)


@dataclass(frozen=True)
class Types:
    """What a program may ask of types, by a dtype's or an operand's name, or "compute"."""

    largest: Mapping[str, float]
    least: Mapping[str, float]  # the least value whose reciprocal the compute type holds, and that is normal
    rounded: Callable[[Array, str, ModuleType], Array]


@dataclass(frozen=True)
class Evaluator:
    """Arrays broadcast along the axes of the space. A table has more axes in front."""

    arithmetic: Arithmetic = NUMPY
    lengths: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()  # those of a row
    types: Types | None = None  # a functor needs none of these three
    cut: int = 0  # the length of a half, where rows have parts
    rest: int = 0
    whole_count: int = 1
    window: tuple[Slide, ...] = ()  # The last axes are its taps, and those before them count the windows.

    @property
    def count(self) -> int:
        return prod([self.lengths[axis] for axis in self.axes])

    @property
    def _kept_axes(self) -> list[int]:
        return [axis for axis in range(len(self.lengths)) if axis not in self.axes]

    def results(self, program: Program, names: Mapping[str, Value]) -> list[Value]:
        values = self._values(program, names)
        return [values[index] for index in program.outputs]

    def assembled(self, program: Program, keys: Sequence[str], results: Sequence[Value]) -> dict[str, Value]:
        """Results or errors by output: parts are joined, and a group's value is there once."""
        parts: dict[str, dict[str, Value]] = {}
        for key, index, result in zip(keys, program.outputs, results, strict=True):
            name, part = split_key(key)
            is_grouped = program.steps[index].level == Level.GROUP
            value = self.whole_rows(result)[..., :: program.group] if is_grouped else result
            parts.setdefault(name, {})[part] = value
        return {name: own[""] if "" in own else self._joined(own) for name, own in parts.items()}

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
            elif step.kind == "group_max":
                error = self._group_max(slack[0], program.group)
            elif step.kind == "put":
                error = slack[0]
            elif step.kind in PRIMITIVES or step.kind == "rounded":
                error = self._pointwise_error(step, operands, slack, value, tolerance / _ROUNDINGS)
            else:
                error = abs(self.rounded(value, "compute") - value)
            errors.append(self._without_nan(error))
        for index in program.outputs:
            if (step := program.steps[index]).kind in ("_pivot", "_offset") and self.count:
                terms, off = (each[step.operands[0]] for each in (values, errors))
                errors[index] = errors[index] + self._play_of_pivot(terms, off, tolerance)
        return [errors[index] for index in program.outputs]

    def _play_of_pivot(self, value: Value, error: Value, tolerance: float) -> Value:
        """A kernel may take any pivot among a row's values. The offset then makes up the mean."""
        terms = self._rows(value)
        largest = REDUCTIONS["_max"].fold
        xp = self.arithmetic.xp
        spread = largest(xp, terms) + largest(xp, -terms)
        return self._kept(spread + largest(xp, self._rows(error) + tolerance * abs(terms)))

    def _pointwise_error(
        self, step: Step, operands: list[Value], errors: list[Value], value: Value, share: float
    ) -> Value:
        """Moves each operand by its error, both ways, so that a jump counts only where it can happen."""
        is_exact = step.kind == "rounded" or PRIMITIVES[step.kind].is_exact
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
        for index, step in enumerate(program.steps):
            if quotient := program.quotient(index):
                values.append(self._apply("/", *(values[operand] for operand in quotient)))
            else:
                values.append(self._value(step, [values[operand] for operand in step.operands], names))
        return values

    def _value(self, step: Step, operands: list[Value], names: Mapping[str, Any]) -> Value:
        if step.kind in ("input", "parameter"):
            name, part = split_key(step.atom)
            return self._part(names[name], part) if part else names[name]
        if step.kind == "number":
            return float(step.atom)
        if step.kind == "count":
            return self._length(self.count)
        if step.kind in ("largest", "_least"):
            assert self.types
            return (self.types.largest if step.kind == "largest" else self.types.least)[step.atom]
        if step.kind == "index":
            return self._index(self.axes)
        if step.kind == "index_along":
            return self._index([int(step.atom) % len(self.lengths)])
        if step.kind == "_row_number":
            return self._index(self._kept_axes)
        if step.kind == "random":
            return self._random(operands[0], int(step.atom))
        if step.kind == "count_along" and step.atom == "None":
            return self._length(self.whole_count)
        if step.kind == "count_along":
            whole = (*self.lengths[:-1], 2 * self.cut + self.rest or self.lengths[-1])
            return self._length(whole[int(step.atom) % len(whole)])
        if step.kind == "group_max":
            return self._group_max(operands[0], int(step.atom))
        if step.kind == "_placed":
            values, places = (self.filled(names[name])[..., None] for name in step.atom.split())
            return self.arithmetic.xp.where(places == self._index(self.axes)[..., None, :], values, 0).sum(-2)
        if step.kind == "item":
            return self._item(operands[0], operands[1:])
        if step.kind == "put":
            return operands[0]
        if step.kind == "_inside":
            return self._entry(names[split_key(step.atom)[0]], operands)[1] * self._single(1)
        if step.kind == "_entries":
            name, axis = step.atom.split()
            return self._length(names[name].shape[int(axis)])
        if step.kind in ("inside", "_covered", "_image_index"):
            return self._of_the_window(step, operands)
        if step.kind in REDUCTIONS:
            found = self._reduced(step.kind, operands[0])
            is_pooled = step.kind == "_pooled_at"
            return self._apply("max", found, self._reduced("argmax", self._inside())) if is_pooled else found
        return self._pointwise(step, operands)

    def _reduced(self, kind: str, value: Value) -> Value:
        reduction = REDUCTIONS[kind]
        return (
            self._kept(reduction.fold(self.arithmetic.xp, self._rows(value)))
            if self.count
            else reduction.empty
        )

    def _of_the_window(self, step: Step, operands: list[Value]) -> Value:
        if step.kind == "inside":
            return self._inside()
        if step.kind == "_covered":
            return self._reduced("sum", self._inside(with_padding=step.atom == "padded"))
        flat: Array = 0
        for slide, place in zip(self.window, self._image_places(), strict=True):
            flat = flat * slide.length + place
        is_chosen = self._index(self.axes) == operands[0]
        return self._reduced("sum", (flat + 1) * self._inside() * is_chosen) - 1

    def _image_places(self) -> list[Array]:
        """Where each tap lies along each axis of the image."""
        rank = len(self.window)
        return [
            self._index([axis - rank]) * slide.stride + self._index([axis]) * slide.dilation - slide.before
            for axis, slide in zip(self.axes, self.window, strict=True)
        ]

    def _inside(self, with_padding: bool = False) -> Array:
        found = self._single(1)
        for slide, place in zip(self.window, self._image_places(), strict=True):
            before, after = (slide.before, slide.after) if with_padding else (0, 0)
            found = found * ((place >= -before) & (place < slide.length + after))
        return found

    def _pointwise(self, step: Step, operands: list[Value]) -> Value:
        return (
            self.rounded(operands[0], step.atom)
            if step.kind == "rounded"
            else self._apply(step.kind, *operands)
        )

    def _apply(self, kind: str, *operands: Value) -> Value:
        if all(isinstance(operand, float) for operand in operands):
            return float(NUMPY.functions[kind](*operands))
        if kind == "where" and isinstance(operands[0], float):
            return operands[1] if operands[0] else operands[2]
        return self.arithmetic.functions[kind](*operands)

    def rounded(self, value: Value, operand: str) -> Value:
        assert self.types
        if isinstance(value, float):
            return float(self.types.rounded(np.asarray(value), operand, np))
        return self.types.rounded(value, operand, self.arithmetic.xp)

    def filled(self, value: Value) -> Array:
        """An array with the space's rank."""
        return self._single(value) if isinstance(value, float) else value

    def _length(self, length: int) -> Value:
        """A tracer's length is a symbol, which `float` would fix at its present value."""
        return float(length) if isinstance(length, int) else self._single(length)

    def _single(self, number: float) -> Array:
        return self.arithmetic.xp.full((1,) * len(self.lengths), number, **self.arithmetic.placement)

    def _index(self, axes: Sequence[int], **placement: object) -> Array:
        shape = [length if axis in axes else 1 for axis, length in enumerate(self.lengths)]
        return self.arithmetic.xp.arange(prod(shape), **{**self.arithmetic.placement, **placement}).reshape(
            shape
        )

    def _random(self, seed: Array, stream: int) -> Array:
        """No real type holds every seed and position, so they stay integers."""
        xp = self.arithmetic.xp
        rows, places = (self._index(axes, dtype=xp.int64) for axes in (self._kept_axes, self.axes))
        bits = uniform_bits(xp.asarray(seed, dtype=xp.int64), stream, rows * self.count + places)
        return bits * self._single(2.0**-24)

    def whole_rows(self, value: Value) -> Array:
        return self.arithmetic.xp.broadcast_to(self.filled(value), self.lengths)

    def _padded(self, array: Array, length: int, value: float) -> Array:
        xp = self.arithmetic.xp
        if array.shape[-1] == length:
            return array
        padding = xp.full((*array.shape[:-1], length - array.shape[-1]), value, **self.arithmetic.placement)
        return xp.concatenate([array, padding], -1)

    def _part(self, array: Array, part: str) -> Array:
        return self._padded(array[..., places_of(part, self.cut)], self.lengths[-1], 0.0)

    def _joined(self, parts: Mapping[str, Value]) -> Array:
        xp = self.arithmetic.xp
        both = [self.whole_rows(value)[..., : self.cut] for part, value in parts.items() if part != REST]
        joined = xp.stack(both, -1 if "even" in parts else -2).reshape(*self.lengths[:-1], 2 * self.cut)
        if REST not in parts:
            return joined
        return xp.concatenate([joined, self.whole_rows(parts[REST])[..., : self.rest]], -1)

    def _group_max(self, value: Value, size: int) -> Array:
        """Gives each element the maximum of its group."""
        xp = self.arithmetic.xp
        *kept, length = self.lengths
        size = max(1, min(size, length))
        groups = -(-length // size)
        grouped = self._padded(self.whole_rows(value), groups * size, -xp.inf).reshape(*kept, groups, size)
        peaks = xp.broadcast_to(xp.amax(grouped, -1)[..., None], grouped.shape)
        return peaks.reshape(*kept, groups * size)[..., :length]

    def _entry(self, table: Array, indices: Sequence[Value]) -> tuple[Array, Array]:
        """The number of each row's entry, or else 0; and whether the table has that entry."""
        xp = self.arithmetic.xp
        entry: Array = 0
        is_inside: Array = True
        for index, length in zip(map(self.filled, indices), table.shape, strict=False):
            is_inside = is_inside & (index >= 0) & (index < length)
            entry = entry * length + xp.asarray(xp.where(is_inside, index, 0), dtype=xp.int64)
        return xp.where(is_inside, entry, 0), is_inside

    def _item(self, table: Array, indices: Sequence[Value]) -> Array:
        xp = self.arithmetic.xp
        entry, is_inside = self._entry(table, indices)
        entries, shape = table.shape[: len(indices)], table.shape[len(indices) :]
        places = xp.arange(prod(shape), **{**self.arithmetic.placement, "dtype": xp.int64})
        taken = table.reshape(prod(entries), prod(shape))[entry, places.reshape(shape)]
        return xp.where(is_inside, taken, xp.nan)

    def scattered(self, table: Array, indices: Sequence[Value], value: Value) -> Array:
        """A copy of a table, with each row's value in its entry."""
        xp = self.arithmetic.xp
        entries, shape = prod(table.shape[: len(indices)]), table.shape[len(indices) :]
        rows = [1 if axis in self.axes else length for axis, length in enumerate(self.lengths)]
        entry, is_inside = self._entry(table, indices)
        entry = xp.broadcast_to(xp.where(is_inside, entry, entries), rows).reshape(-1)
        values = xp.broadcast_to(self.filled(value), [a * b for a, b in zip(rows, shape, strict=True)])
        old = table.reshape(entries, prod(shape))
        new = xp.concatenate([old, old[:1]])  # The last entry takes the rows that have none.
        new[entry] = self._row_last(values).reshape(len(entry), prod(shape))
        return new[:entries].reshape(table.shape)

    def is_contested(self, table: Array, indices: Sequence[Value]) -> Array:
        """Whether several rows write each entry of a table. Any of their values may then stay."""
        last, count = self._index(self._kept_axes), prod(self.lengths[axis] for axis in self._kept_axes)
        backwards = [self.arithmetic.xp.flip(self.filled(index), tuple(self._kept_axes)) for index in indices]
        blank = self.arithmetic.xp.zeros_like(table)
        return self.scattered(blank, indices, last) != self.scattered(blank, backwards, count - 1 - last)

    def _row_last(self, array: Array) -> Array:
        return self.arithmetic.xp.moveaxis(array, self.axes, tuple(range(len(self._kept_axes), array.ndim)))

    def _rows(self, value: Value) -> Array:
        """The kept axes, and then the row as one axis."""
        xp = self.arithmetic.xp
        array = self.filled(value)
        shape = [self.lengths[axis] if axis in self.axes else n for axis, n in enumerate(array.shape)]
        moved = self._row_last(xp.broadcast_to(array, shape))
        rows = moved.reshape([*moved.shape[: len(self._kept_axes)], self.count])
        return np.ascontiguousarray(rows) if xp is np else rows  # NumPy sums in pairs only along memory.

    def _kept(self, folded: Array) -> Array:
        """A value for each of `_rows`, along the axes of the space again."""
        lengths = list(folded.shape[:-1])
        for axis in self.axes:
            lengths.insert(axis, 1)
        return folded.reshape(lengths)
