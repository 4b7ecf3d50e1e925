"""Translates some nodes of a graph into calls of formulas. The result is data, and nothing is run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from operator import getitem
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ckgen.calls.sites import Site, site_of
from ckgen.errors import InputError
from ckgen.operators.formulas import Formula, read_formula
from ckgen.operators.functors import MAX_TENSORS
from ckgen.operators.users import definition_of
from ckgen.tensors.dtypes import dtype_name
from ckgen.tensors.torch_private import tree_leaves
from ckgen.torch.translator.axes import Axis, View, hint, leaves, size, views_between
from ckgen.torch.translator.layouts import Layout
from ckgen.torch.translator.regions import Number, Region, Value
from ckgen.torch.translator.rules import RULES, name_of, seen_of
from ckgen.torch.translator.terms import printed

UNKNOWN = "it is no pointwise step, cast, view or reduction that a formula has"
_MOST_PARAMETERS = MAX_TENSORS // 2  # Further constants are written out, which leaves room for symbols.


class Refusal(Exception):
    """The first node that cannot be translated together with those before it."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node
        self.reason = reason


class Output(NamedTuple):
    node: Node
    views: list[View]  # They make the node of the formula's result.
    as_result: list[View]  # They make the formula's result of the node.
    may_replace: list[Node | int]  # the sources of those inputs that it can be written over


class FormulaCall(NamedTuple):
    formula: Formula
    dims: tuple[int, ...]
    compute_dtype: str
    inputs: list[tuple[Node | int, list[View]]]  # each source, as of an Input, and its views as an operand
    scalars: list[Number]
    outputs: list[Output]

    @property
    def site(self) -> Site:
        operator = definition_of(self.formula).operator()
        settings = {"dims": self.dims or -1, "compute_dtype": self.compute_dtype}
        return site_of(operator, settings, tuple(operand.name for operand in operator.inputs))


def translate(nodes: Sequence[Node], outputs: Sequence[Node], is_gradient: bool = False) -> list[FormulaCall]:
    """Gives one call for all the outputs that have the same axes. Raises a Refusal if there is none."""
    region = Region(nodes, is_gradient)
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
    return [
        _call(region, group, "f64" if is_wide else "f32", nodes[len(nodes) // 2]) for group in groups.values()
    ]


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
        raise InputError(UNKNOWN)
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


def _call(region: Region, outputs: dict[Node, Value], compute_dtype: str, middle: Node) -> FormulaCall:
    with _blaming(next(iter(outputs))):
        layout = Layout(region, [*outputs.values()])
    dtypes = [dtype_name(node.meta["val"].dtype) for node in outputs]
    steps = (
        region.terms.unrounded(value.step, dtype)
        for value, dtype in zip(outputs.values(), dtypes, strict=True)
    )
    program = region.terms.finished([*steps])
    names = {("input", str(number)): f"in{place}" for place, number in enumerate(layout.inputs)}
    scalars: dict[str, Number] = {}
    for atom in program.atoms("parameter"):
        if len(scalars) < _MOST_PARAMETERS or not isinstance(region.parameters[atom], float):
            names["parameter", atom] = name = f"p{len(scalars)}"
            scalars[name] = region.parameters[atom]
    lines = printed(program, names)
    results = []
    for place, (node, value) in enumerate(outputs.items()):
        with _blaming(node):
            text, axes = layout.output(value, f"t{program.outputs[place]}")
        lines.append(f"out{place} = {text}")
        views = views_between(axes, value.axes), views_between(value.axes, axes)
        results.append(Output(node, *views, layout.replaceable(value, [*outputs.values()])))
    with _blaming(middle):  # It is too large, and half of it may not be.
        formula = _formula([*layout.kinds.values()], dtypes, "\n".join(lines), [*scalars])
    return FormulaCall(
        formula,
        dims=tuple(sorted(map(layout.space.index, layout.row))),
        compute_dtype=compute_dtype,
        inputs=[(each.source, layout.input_views(place)) for place, each in layout.inputs.items()],
        scalars=[*scalars.values()],
        outputs=results,
    )


def _formula(kinds: list[str], dtypes: list[str], body: str, params: list[str]) -> Formula:
    """Its name follows from its text, so a build that was made for it serves it again."""
    name = f"traced_{sha256(repr((kinds, dtypes, body)).encode()).hexdigest()[:12]}"
    inputs = {f"in{place}": kind for place, kind in enumerate(kinds)}
    outputs = {f"out{place}": dtype for place, dtype in enumerate(dtypes)}
    return read_formula(name, inputs, outputs, body, dict.fromkeys(params, 1.0))[0]
