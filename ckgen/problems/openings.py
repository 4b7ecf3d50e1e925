"""The same problem with another number of rows, and the classes into which those numbers fall."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import gcd

from ckgen.errors import InputError
from ckgen.language.integers.symbols import Number
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem, unranked_problem
from ckgen.problems.terms import NOMINAL_ROWS
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import TensorSpec, dense_strides

_MOST_BYTES = 2**48  # of a tensor with open rows: any address space, and far from overflow
FEW_ROWS = 8  # each count up to this one is a class of its own


class FixedRows(InputError):
    def __str__(self) -> str:
        return f"the rows cannot be left open: {self.args[0]}"


def class_width(count: int) -> int:
    """Past FEW_ROWS, an octave has four classes."""
    return 1 << ((count - 1).bit_length() - 3) if count > FEW_ROWS else 1


def class_top(count: int) -> int:
    """The largest count of a class: 10, 12, 14, 16, 20, 24 and so on."""
    return count + -count % class_width(count)


def first_axis(problem: Problem) -> int:
    """The axis of the space that is the caller's axis 0."""
    if not problem.space.shape:
        raise FixedRows("the shape has no axis")
    lead = problem.operator.lead
    return 0 if lead.is_table else (problem.space.axes.get(lead.name) or (0,))[0]


def counting_axis(problem: Problem) -> int | None:
    """The space's axis whose length is expected to change: the first, or the tokens of [1, tokens, n]."""
    space = problem.space
    if not space.shape or (problem.batch_invariant and not space.kept):
        return None
    if len(space.shape) == 1 and (space.cut or space.listed):
        return None
    is_rearranged = space.split or problem.operator.lead.name in space.axes
    if len(space.shape) > 2 and space.shape[0] == 1 and not is_rearranged:
        alike = all((0 in axes) == (1 in axes) for axes in (space.reduced, space.weights))
        return 1 if alike else 0
    return first_axis(problem)


def representative(problem: Problem) -> Problem:
    """What the heuristic judges in a problem's place, so that its order is the same over a class."""
    space = problem.space
    lengths = {}
    batch = []
    if (axis := counting_axis(problem)) is not None:
        lengths[axis] = class_top(space.shape[axis])
    if problem.batch_invariant and space.reduced:  # every number of rows is then of one class
        unsplit = range(space.split[0] if space.split else len(space.shape))
        batch = [axis for axis in unsplit if axis not in (*space.reduced, *space.weights)]
        lengths |= dict.fromkeys(batch, 1) | dict.fromkeys(batch[-1:], NOMINAL_ROWS)
    for axis, length in lengths.items():
        with suppress(InputError):
            problem = problem if length == space.shape[axis] else Opening(problem, axis).at(length)
    return _from_any_row(problem, batch[-1]) if batch else problem


def _from_any_row(problem: Problem, axis: int) -> Problem:
    """No better aligned than a batch that starts at any place along this axis."""
    tensors = {}
    for name, spec in problem.tensors.items():
        _, strides = problem.views[name]
        tensors[name] = replace(spec, alignment=gcd(spec.alignment, strides[axis] * BYTES[spec.dtype]))
    return replace(problem, tensors=tensors)


@dataclass(frozen=True)
class Follower:
    """A tensor whose length along `axis` is the count."""

    spec: TensorSpec  # with a count of 1
    axis: int
    scaled: tuple[bool, ...]  # which of its strides grow with the count

    def at(self, count: Number) -> TensorSpec:
        strides = zip(self.spec.strides, self.scaled, strict=True)
        return replace(
            self.spec,
            shape=_with(self.spec.shape, self.axis, count),
            strides=tuple(stride * (count or 1) if scaled else stride for stride, scaled in strides),
        )


class Opening:
    """Which tensors of a problem follow an axis of its space. Dense ones stay so, but for `strides_fixed`."""

    def __init__(self, problem: Problem, axis: int, strides_fixed: Collection[str] = ()) -> None:
        self.problem = problem
        self.axis = axis
        self.count = problem.space.shape[axis]
        self.followers: dict[str, Follower] = {}
        # No one axis of these outputs is the count. The space gives their shapes.
        self.recast = [
            o for o in problem.outputs if o.addressing.is_recast and _is_row_major(problem.tensors[o.name])
        ]
        for operand in (operand for operand in problem.operands if operand not in self.recast):
            own_axis = self._own_axis(operand)
            if own_axis is not None:
                spec = problem.tensors[operand.name]
                self.followers[operand.name] = _follower(spec, own_axis, operand.name in strides_fixed)

    def at(self, count: Number) -> Problem:
        """The problem, checked anew. The count may be a Symbol."""
        old = self.problem
        tensors = {**old.tensors, **{name: follower.at(count) for name, follower in self.followers.items()}}
        arguments = {**old.keywords, **{o.name: tensors.get(o.name) for o in old.operator.inputs}}
        for operand in self.recast:
            shape = old.operator.space_for(arguments).shape_of(operand)
            tensors[operand.name] = replace(tensors[operand.name], shape=shape, strides=dense_strides(shape))
        options = {
            "out": tuple(tensors[operand.name] for operand in old.outputs),
            "compute_dtype": old.dtypes["compute"],
            "stats_dtype": old.dtypes.get("stats"),
        }
        problem = unranked_problem(old.operator, {**arguments, **old.scalars, **options}, old.batch_invariant)
        if problem.space.shape != _with(old.space.shape, self.axis, count):
            raise InputError(f"the space of {problem.op} does not follow the length of its tensors")
        return problem

    def check(self) -> None:
        """Raises if very many rows make the problem invalid, as they do where an output would overlap."""
        try:
            self.at(self.most_rows())
        except InputError as error:
            raise FixedRows(error) from None

    def most_rows(self, most_bytes: int = _MOST_BYTES) -> int:
        """How many rows make the largest tensor about this big."""
        specs = (follower.at(2) for follower in self.followers.values())
        row_bytes = max((max(spec.size, spec.span[1] - spec.span[0]) // 2 for spec in specs), default=0)
        return max(self.count, min(most_bytes // max(1, row_bytes), self.problem.space.most_rows))

    def _own_axis(self, operand: Operand) -> int | None:
        """The tensor's axis that is the open one: that which it may lengthen, and step along."""
        space = self.problem.space
        spec = self.problem.tensors[operand.name]
        if self.count == 1 and operand.spans == "weights" and self.axis not in space.weights:
            return None  # it is broadcast
        longer = replace(space, shape=_with(space.shape, self.axis, self.count + 2))
        for axis in (axis for axis, length in enumerate(spec.shape) if length == self.count):
            steps = _with((0,) * len(spec.shape), axis, 1)
            probe = TensorSpec(_with(spec.shape, axis, self.count + 2), spec.dtype, steps)
            with suppress(InputError):
                if longer.view(operand, probe)[1][self.axis]:
                    return axis
        return None


def _is_row_major(spec: TensorSpec) -> bool:
    return spec.strides == dense_strides(spec.shape)


def _with(values: Sequence[int], index: int, value: Number) -> tuple[int, ...]:
    return (*values[:index], value, *values[index + 1 :])


def _follower(spec: TensorSpec, axis: int, strides_fixed: bool) -> Follower:
    count = spec.shape[axis]
    row = replace(spec, shape=_with(spec.shape, axis, 1))
    if count == 0 and not any(spec.strides):  # as NumPy describes an empty array
        row = replace(row, strides=dense_strides(row.shape))
    if count <= 1 and axis == 0 and row.dense:  # its stride along that axis means little, and may be anything
        strides = _with(row.strides, 0, max(row.strides[0], row.size))
        return Follower(replace(row, strides=strides), axis, (False,) * len(strides))
    count = max(count, 1)
    grows = not strides_fixed and (spec if spec.size else row).dense
    covered = count * row.strides[axis]
    scaled = tuple(
        grows and other != axis and stride >= covered > 0 and stride % count == 0
        for other, stride in enumerate(row.strides)
    )
    strides = tuple(step // count if grown else step for step, grown in zip(row.strides, scaled, strict=True))
    return Follower(replace(row, strides=strides), axis, scaled)
