"""What is known of the nodes that are being translated together: each one's arithmetic and axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ckgen.errors import InputError
from ckgen.language.formula.reductions import REDUCTIONS
from ckgen.tensors.dtypes import DTYPES, dtype_name
from ckgen.torch.translator.axes import Axis, View, hint, join, leaves, merged, size, views_between
from ckgen.torch.translator.terms import Arithmetic

Number = Any  # Python's, or a symbol for one
_LITERALS = (0, 0.5, 1)  # The rewrites look for these.


class Value(NamedTuple):
    step: int
    axes: tuple[Axis, ...]
    summed: tuple[Axis, ...] = ()  # The value is the step's sum over these, which is still to be taken.


class Input(NamedTuple):
    source: Node | int  # A number stands for a tensor of bytes that counts up to it.
    views: tuple[View, ...]
    axes: tuple[Axis, ...]  # after those views


class Region:
    def __init__(self, nodes: Sequence[Node], is_gradient: bool) -> None:
        """In a gradient, most sums are onto a broadcast input and are no row."""
        self.nodes = set(nodes)
        self.is_gradient = is_gradient
        self.terms = Arithmetic()
        self.values: dict[Node, Any] = {}  # a Value, or a list of them
        self.inputs: list[Input] = []
        self.shapes: set[tuple[Axis, ...]] = set()  # of every value
        self.parameters: dict[str, Number] = {}
        self.row: Sequence[Axis] | None = None
        self.has_places = False  # whether the order of the row's axes matters
        self._sources: dict[int, frozenset[tuple[int, bool]]] = {}
        self._slices: dict[object, Any] = {}

    def value_of(self, node: Node) -> Value:
        """A node that has not been translated is an input."""
        if node not in self.values:
            tensor = node.meta["val"]
            dtype_name(tensor.dtype)
            self.values[node] = self.input(node, (), tuple(map(Axis, tensor.shape)))
        return self.values[node]

    def input(self, source: Node | int, views: tuple[View, ...], axes: tuple[Axis, ...]) -> Value:
        self.inputs.append(Input(source, views, axes))
        self.shapes.add(axes)
        return Value(self.terms.add("input", atom=str(len(self.inputs) - 1)), axes)

    def real(self, number: Number, is_literal: bool = False) -> int:
        """Most numbers become parameters, so that functions which differ only in those share a kernel."""
        if isinstance(number, int | float):
            number = float(number)
            if is_literal or abs(number) in _LITERALS or not abs(number) < DTYPES["f32"].largest:
                return self.terms.number(int(number) if number in (0, 1, 2) else number)
        self.parameters[str(number)] = number
        return self.terms.add("parameter", atom=str(number))

    def count_for(self, dividend: int, divisor: Any, step: int) -> int:
        """The step for a divisor. One that makes a mean of a row's value is the row's count."""
        is_length = isinstance(divisor, int | float | torch.SymInt) and self.terms.steps[dividend].stage
        is_count = (
            is_length
            and hint(size(self.row or ())) > 1
            and statically_known_true(size(self.row or ()) == divisor)
        )
        return self.terms.count if is_count else step

    def axes_of(self, step: int) -> set[Axis]:
        """The leaves along which a step changes."""
        row = set(leaves(self.row or ()))
        own = ((set(leaves(self.inputs[place].axes)), reduced) for place, reduced in self.sources_of(step))
        return set().union(*(axes - row if reduced else axes for axes, reduced in own))

    def sources_of(self, step: int) -> frozenset[tuple[int, bool]]:
        """The inputs that a step reads, each with whether it does so through a reduction."""
        for index in range(len(self._sources), step + 1):
            kind, operands, atom, *_ = self.terms.steps[index]
            found = [(int(atom), False)] if kind == "input" else []
            found += [pair for operand in operands for pair in self._sources[operand]]
            self._sources[index] = frozenset(
                (place, reduced or kind in REDUCTIONS) for place, reduced in found
            )
        return self._sources[step]

    def is_row(self, axes: Sequence[Axis]) -> bool:
        return self.row is not None and set(leaves(axes)) == set(leaves(self.row))

    def take_as_row(self, axes: Sequence[Axis], has_places: bool = False) -> bool:
        """False if there is another row. Two that have not met, as in `a.sum(1) * b.sum(1)`, become one."""
        if self.row is None or (self.is_row(axes) and not self.has_places):
            self.row = axes
        elif set(leaves(axes)).isdisjoint(leaves(self.row)) and hint(size(axes)) == hint(size(self.row)):
            join(self.row, axes)
        self.has_places |= has_places
        return leaves(axes) == leaves(self.row) if has_places else self.is_row(axes)

    def total(self, value: Value) -> Value:
        """The value with its sum taken."""
        if not value.summed:
            return value
        if not self.take_as_row(value.summed):
            raise InputError("it needs a sum over other axes than the row's")
        if not self.is_gradient:
            return Value(self.terms.form("sum(v)", v=value.step), value.axes)
        row = leaves(value.summed)
        return Value(
            self.terms.early_sum(value.step, lambda step: self.axes_of(step).isdisjoint(row)), value.axes
        )

    def sliced(self, value: Value, dim: int, bounds: tuple[Any, ...], length: Any) -> Value:
        """A slice of a value is the same arithmetic on slices of its inputs."""
        cut = leaves([value.axes[dim]])
        axis, done = self._slices.setdefault((*cut, str(bounds)), (Axis(length), {}))

        def of_step(step: int) -> int:
            kind, operands, atom, *_ = self.terms.steps[step]
            if step in done or self.axes_of(step).isdisjoint(cut):
                return done.get(step, step)
            if kind in REDUCTIONS and not set(cut).isdisjoint(leaves(self.row or ())):
                raise InputError("it cuts across the rows")
            if kind == "input":
                done[step] = self._sliced_input(self.inputs[int(atom)], cut, bounds, axis)
            else:
                done[step] = self.terms.add(kind, *map(of_step, operands), atom=atom)
            return done[step]

        return Value(of_step(value.step), (*value.axes[:dim], axis, *value.axes[dim + 1 :]), value.summed)

    def _sliced_input(self, whole: Input, cut: list[Axis], bounds: tuple[Any, ...], axis: Axis) -> int:
        own = leaves(whole.axes)
        if not set(own).issuperset(cut):
            raise InputError("it cuts an axis of which an operand has only a part")
        others = [leaf for leaf in own if leaf not in cut]
        dim = min(map(own.index, cut))
        views = views_between(whole.axes, [*others[:dim], merged(cut), *others[dim:]])
        slicing = ("slice", (dim, *bounds))
        return self.input(
            whole.source, (*whole.views, *views, slicing), (*others[:dim], axis, *others[dim:])
        ).step

    def places(self, count: int) -> Value:
        """A new axis, and each element's place along it."""
        return self.input(count, (), (Axis(count),))


def number_of(argument: Any) -> Any:
    """An operator's argument, with the symbols that its nodes stand for."""
    return torch.fx.map_arg(argument, lambda node: node.meta["val"])
