"""Translates some nodes of a graph into calls of formulas. The result is data, and nothing is run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from operator import getitem
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ckgen.errors import InputError
from ckgen.operators.formulas import Formula, read_formula
from ckgen.operators.functors import MAX_TENSORS
from ckgen.problems.terms import MAX_RANK
from ckgen.tensors.dtypes import dtype_name
from ckgen.tensors.torch_private import tree_leaves
from ckgen.torch.translator.axes import Axis, View, hint, leaves, lengths, size, views_between
from ckgen.torch.translator.regions import Input, Number, Region, Value
from ckgen.torch.translator.rules import RULES, name_of, seen_of
from ckgen.torch.translator.terms import printed


class Refusal(Exception):
    """The first node that cannot be translated together with those before it."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node
        self.reason = reason


class Call(NamedTuple):
    formula: Formula
    dims: tuple[int, ...]
    compute_dtype: str
    inputs: list[tuple[Node | int, list[View]]]  # each source, as of an Input, and its views as an operand
    scalars: list[Number]
    outputs: list[tuple[Node, list[View]]]  # each node, and the views that make it of the formula's result
    has_sums: bool  # whether a later launch may read the inputs again, to sum onto a broadcast shape


def translate(nodes: Sequence[Node], outputs: Sequence[Node], is_gradient: bool = False) -> list[Call]:
    """Gives one call for all the outputs that have the same axes. Raises a Refusal if there is none."""
    region = Region(is_gradient)
    for node in nodes:
        with _blaming(node):
            _add(region, node)
    tensors = [t for node in region.values for t in tree_leaves(node.meta["val"])]
    largest = max((hint(tensor.numel()) for tensor in tensors), default=1)
    for node in nodes:
        values = region.values[node]
        for value in values if type(values) is list else [values]:
            if hint(size(_space_of(region, value))) > largest:
                raise Refusal(node, "it would repeat a reduction for each element of another axis")
    groups: dict[object, dict[Node, Value]] = {}
    for node in outputs:
        value = region.values[node]
        value = region.total(value) if region.is_row(value.summed) else value
        groups.setdefault((_space_of(region, value), node.meta["val"].device), {})[node] = value
    is_wide = any(t.dtype == torch.float64 for node in nodes for t in _computed_in(node))
    return [_Layout(region, group).call("f64" if is_wide else "f32", nodes) for group in groups.values()]


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(node, str(error)) from None


def _add(region: Region, node: Node) -> None:
    if node.target is getitem and node.args[0] in region.values:
        region.values[node] = region.values[node.args[0]][node.args[1]]  # type: ignore[index]
        return
    seen = seen_of(node) if name_of(node) else None
    if not seen or seen.name not in RULES or not seen.results:
        raise InputError("it is no pointwise step, cast, view or reduction that a formula has")
    for result in seen.results:
        dtype_name(result.dtype)
        if result.layout != torch.strided or not hint(result.numel()):
            raise InputError("its result is sparse or empty")
    values = RULES[seen.name](region, seen)
    region.values[node] = values[0] if isinstance(node.meta["val"], Tensor) else values
    region.shapes.update((*value.axes, *value.summed) for value in values)
    if any(len(set(own)) < len(own) for own in map(leaves, region.shapes)):
        raise InputError("it uses one axis of a tensor as two")


def _computed_in(node: Node) -> list[Tensor]:
    """Its results, and its operands. One with no axes does not decide the type of a step."""
    operands = tree_leaves([operand.meta["val"] for operand in node.all_input_nodes])
    results = tree_leaves(node.meta["val"])
    return results + [t for t in operands if isinstance(t, Tensor) and (t.dim() or not results[0].dim())]


def _space_of(region: Region, value: Value) -> frozenset[Axis]:
    """The leaves that a kernel must walk to give a value."""
    sources = (region.inputs[place].axes for place, _ in region.sources_of(value.step))
    row = region.row or () if region.terms.steps[value.step].stage else ()
    return frozenset(leaves(axis for axes in (value.axes, value.summed, row, *sources) for axis in axes))


class _Layout:
    """Lays out the axes of some outputs, and of all that they read, as the space of one formula."""

    def __init__(self, region: Region, outputs: dict[Node, Value]) -> None:
        self.region = region
        self.outputs = outputs
        values = list(outputs.values())
        read = sorted({place for value in values for place, _ in region.sources_of(value.step)})
        self.inputs = {place: region.inputs[place] for place in read}
        self.reduces = any(region.terms.steps[value.step].stage for value in values)
        self.row = leaves(region.row or ()) if self.reduces else []

        # The largest tensors give the order, so that they need no views. An output goes before an input.
        shapes = [*(value.axes for value in values), *(each.axes for each in self.inputs.values())]
        shapes.sort(key=lambda axes: -hint(size(axes)))
        others = (*self.row, *(axis for value in values for axis in value.summed))
        self.space = list(dict.fromkeys(leaves([*(axis for axes in shapes for axis in axes), *others])))
        if [axis for axis in shapes[0] if leaves([axis])] == [a for a in shapes[0] if len(leaves([a])) == 1]:
            whole = len(leaves(shapes[0])) == len(self.space)
            self.space = [(leaves([axis]) or [axis])[0] for axis in shapes[0]] if whole else self.space
        if region.has_places:
            row = iter(self.row)
            self.space = [next(row) if axis in self.row else axis for axis in self.space]
        if self.reduces and not self.row:
            self.row = [Axis(1)]
            self.space += self.row
        self.kept = [axis for axis in self.space if axis not in self.row]

    def call(self, compute_dtype: str, nodes: Sequence[Node]) -> Call:
        first = next(iter(self.outputs))
        kinds = self._kinds()
        if "all" not in kinds.values() or len(self.space) > MAX_RANK:
            raise Refusal(first, f"it reads no tensor of full size, or has more than {MAX_RANK} axes")
        results = [self._result(node, value) for node, value in self.outputs.items()]
        program = self.region.terms.finished([step for step, *_ in results])
        names: dict[int, str] = {}
        scalars: dict[str, Number] = {}
        for index, (kind, _, atom, *_) in enumerate(program.steps):
            if kind == "input":
                names[index] = f"in{list(self.inputs).index(int(atom))}"
            number = self.region.parameters.get(atom) if kind == "parameter" else None
            if number is not None and (len(scalars) < MAX_TENSORS // 2 or not isinstance(number, float)):
                names[index] = f"p{len(scalars)}"
                scalars[names[index]] = number
        lines = printed(program, names)
        for place, (index, (_, text, _)) in enumerate(zip(program.outputs, results, strict=True)):
            lines.append(f"out{place} = {text.format(f't{index}')}")
        inputs = {f"in{place}": kind for place, kind in enumerate(kinds.values())}
        dtypes = {
            f"out{place}": dtype_name(node.meta["val"].dtype) for place, node in enumerate(self.outputs)
        }
        # Its name follows from its text, so a build that was made for it serves it again.
        name = f"traced_{sha256(repr((inputs, dtypes, lines)).encode()).hexdigest()[:12]}"
        with _blaming(nodes[len(nodes) // 2]):  # It is too large, and half of it may not be.
            formula = read_formula(name, inputs, dtypes, "\n".join(lines), dict.fromkeys(scalars, 1.0))[0]
        return Call(
            formula,
            tuple(sorted(map(self.space.index, self.row))),
            compute_dtype,
            self._operands(kinds),
            list(scalars.values()),
            [(node, views) for node, (*_, views) in zip(self.outputs, results, strict=True)],
            any(value.summed for value in self.outputs.values()),
        )

    def _kinds(self) -> dict[int, str]:
        """What each input spans. The largest is of full size, so that one row gets the formula of many."""
        axes = {place: set(leaves(each.axes)) for place, each in self.inputs.items()}
        lead = max(axes, key=lambda place: hint(size(axes[place])), default=None)
        row = set(leaves(self.row))
        kinds = dict.fromkeys(axes, "all")
        for place, own in axes.items() if row else ():
            if own.isdisjoint(row):
                kinds[place] = "kept"
            elif own == row and place != lead and axes[lead] >= row:  # type: ignore[index]
                kinds[place] = "weights"
        return kinds

    def _operands(self, kinds: dict[int, str]) -> list[tuple[Node | int, list[View]]]:
        """The first input of full size is repeated along any axis that none of them has."""
        full = [self.inputs[place] for place, kind in kinds.items() if kind == "all"]
        spanned = leaves(axis for each in full for axis in each.axes)
        operands = []
        for place, each in self.inputs.items():
            lacking = [axis for axis in self.space if axis not in spanned] if each is full[0] else []
            operands.append((each.source, [*each.views, *self._views(each, kinds[place], lacking)]))
        return operands

    def _views(self, given: Input, kind: str, lacking: list[Axis]) -> list[View]:
        own = leaves(given.axes)
        axes = [axis if axis in own else Axis(1) for axis in self.space]
        views = views_between(given.axes, axes)
        if leaves(lacking) or len(lacking) + len(given.axes) > len(self.space):
            shape = lengths(new if new in lacking else old for old, new in zip(axes, self.space, strict=True))
            return [*views, ("expand", (shape,))] if leaves(lacking) else views
        # A formula takes some operands at a lower rank too, which spares a view.
        lower = {
            "all": axes[len(axes) - len(given.axes) :] if not lacking else axes,
            "weights": [axis for axis in self.space if axis in self.row],
            "kept": [new for new, old in zip(axes, self.space, strict=True) if old not in self.row],
        }[kind]
        return [] if len(leaves(lower)) == len(own) and not views_between(given.axes, lower) else views

    def _result(self, node: Node, value: Value) -> tuple[int, str, list[View]]:
        """An output's step, the text around that, and the views of the formula's result."""
        own = leaves(value.axes)
        walked = {*own, *leaves(value.summed)}
        is_of_elements = walked == set(leaves(self.space))
        if not is_of_elements and walked != set(leaves(self.kept)):
            raise Refusal(
                node, "a formula gives a value for each element or for each row, and this has neither"
            )
        step = self.region.terms.steps[value.step]
        is_stored = (step.kind, step.atom) == ("rounded", dtype_name(node.meta["val"].dtype))
        index = step.operands[0] if is_stored and not value.summed else value.step
        is_spread = is_of_elements and (
            self.region.axes_of(index).isdisjoint(self.row) if self.reduces else False
        )
        text = "_each({})" if is_spread else "{}"
        axes = self.space if is_of_elements else self.kept
        if value.summed:
            onto = [place for place, axis in enumerate(self.space, -len(self.space)) if axis in own]
            text = f"_sum_onto({', '.join([text, *map(str, onto)])})"
            first = len(self.space) + min(onto, default=0) if is_of_elements else 0
            axes = [axis if axis in own else Axis(1) for axis in self.space[first:]]
        return index, text, views_between(axes, value.axes)
