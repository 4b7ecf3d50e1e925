"""Lays the axes of a trace out as one space of rows, and runs its formula there."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from ckgen.calls.formula_function import FormulaFunction, formula
from ckgen.operators.table import find_operator, formula_named
from ckgen.problems.problem import problem
from ckgen.tensors.dtypes import dtype_name
from ckgen.torch.references import reference_of
from ckgen.torch.sites import spec_of
from ckgen.torch.translator.arguments import PLAIN
from ckgen.torch.translator.axes import Axis, View, join, leaves, views_between
from ckgen.torch.translator.graphs import Source, Value
from ckgen.torch.translator.tracing import Trace, Untranslatable


class _Input(NamedTuple):
    source: Source
    views: list[View]


class _Output(NamedTuple):
    views: list[View]
    strides: tuple[int, ...]  # as PyTorch lays it out


class Translation:
    """It serves tensors of the shapes, strides and dtypes that it was traced with."""

    def __init__(self, trace: Trace, returned: Any) -> None:
        flat, self._structure = tree_flatten(returned)
        for each in flat:
            if not isinstance(each, (Tensor, *PLAIN)):
                raise Untranslatable(
                    f"a result of type {type(each).__name__}", "return tensors, in tuples or dicts"
                )
        self._constants = [_RESULT if isinstance(each, Tensor) else each for each in flat]
        results = [each for each in flat if isinstance(each, Tensor)]
        values = [trace.value_of(result) for result in results]
        dtypes = [dtype_name(result.dtype) for result in results]
        terms = trace.graph.terms
        text = terms.text([terms.unrounded(v.step, dtype) for v, dtype in zip(values, dtypes, strict=True)])
        inputs = [trace.graph.inputs[number] for number in text.inputs]
        if not inputs:
            raise Untranslatable("the function", "it returns no tensor that depends on another")
        lead = max(inputs, key=_size)
        space, row = _space(trace, lead, inputs + values, text.has_places)
        kept = [axis for axis in space if axis not in row]
        axes = {"all": space, "weights": row, "kept": kept}
        kinds = [_kind(value, row) if value is not lead and trace.graph.rows else "all" for value in inputs]
        self.formula = _defined(kinds, dtypes, text.body, list(text.params))
        self._inputs = [
            _Input(value.source, views_between(value.axes, axes[kind], value is lead))
            for value, kind in zip(inputs, kinds, strict=True)
            if value.source
        ]
        self._lead = inputs.index(lead)
        self._keywords: dict[str, Any] = text.params | {
            "dims": tuple(map(space.index, row)),
            "compute_dtype": "f64" if trace.is_wide else "f32",
        }
        self._outputs = []
        for operand, value, result in zip(
            find_operator(self.formula.name).outputs, values, results, strict=True
        ):
            if set(leaves(axes[operand.spans])) - set(leaves(value.axes)):
                raise Untranslatable(f"a result of shape {list(result.shape)}", _LACKS_AXES)
            views = views_between(axes[operand.spans], value.axes, expands=True)
            self._outputs.append(_Output(views, torch.empty_like(result).stride()))

    def __call__(self, tensors: Sequence[Tensor], run: Callable[..., Any] | None = None) -> Any:
        inputs = [_viewed(source(tensors), views) for source, views in self._inputs]
        if not inputs[self._lead].is_cpu:  # PyTorch lets a number on the host join tensors on a device.
            inputs = [each.to(inputs[self._lead].device) if each.is_cpu else each for each in inputs]
        found = (run or self.formula)(*inputs, **self._keywords)
        if type(found) is not tuple:
            found = (found,)
        results = map(_laid_out, found, self._outputs)
        if self._structure.is_leaf():
            return next(results)
        return tree_unflatten(
            [next(results) if c is _RESULT else c for c in self._constants], self._structure
        )

    def by_reference(self, *inputs: Tensor, **keywords: Any) -> tuple[Tensor, ...]:
        """As a `run`, it compiles nothing."""
        named = dict(zip(dict(self.formula.definition.inputs), inputs, strict=True))
        described = problem(self.formula.name, *map(spec_of, inputs), **keywords)
        return tuple(reference_of(described, named, torch.float64).values())


_RESULT = object()
_LACKS_AXES = "a formula gives a value for each element or for each row, and this has neither"


def _size(value: Value) -> int:
    return torch.Size(axis.length for axis in value.axes).numel()


def _space(trace: Trace, lead: Value, values: list[Value], is_ordered: bool) -> tuple[list[Axis], list[Axis]]:
    """All the axes, and those of a row."""
    for value in values:
        _align(value, lead, trace)
    for op, axes in trace.shapes:
        if len(set(leaves(axes))) < len(leaves(axes)):
            raise Untranslatable(op, "it uses one axis of a tensor as two")
    rows = [(name, leaves(axes)) for name, axes in trace.graph.rows]
    reduced = rows[0][1] if rows else []
    space = list(dict.fromkeys([*leaves(axis for value in (lead, *values) for axis in value.axes), *reduced]))
    row = [axis for axis in space if axis in reduced]
    for name, axes in rows:
        if set(axes) != set(row) or (is_ordered and axes != row):
            raise Untranslatable(name, "all reductions must be over the same axes, in the same order")
    if not rows and space:
        return space, space[-1:]
    return (space, row) if row else ([*space, unit := Axis(1)], [unit])


def _align(value: Value, lead: Value, trace: Trace) -> None:
    """Axes that never meet, as in `a.sum(-1) * b.sum(-1)`, are walked together where they could broadcast."""
    for own, other in zip(reversed(value.axes), reversed(lead.axes), strict=False):
        ours, theirs = set(leaves([own])), set(leaves([other]))
        if own.length == other.length and ours.isdisjoint(leaves(lead.axes)):
            shapes = (leaves(axes) for _, axes in trace.shapes)
            if all(ours.isdisjoint(shape) or theirs.isdisjoint(shape) for shape in shapes):
                join([own], [other])


def _kind(value: Value, row: list[Axis]) -> str:
    own = set(leaves(value.axes))
    return "kept" if own.isdisjoint(row) else "weights" if own == set(row) else "all"


def _defined(kinds: list[str], dtypes: list[str], body: str, params: list[str]) -> FormulaFunction:
    """Its name follows from its text, so a build that was made for it serves it again."""
    name = f"traced_{sha256(repr((kinds, dtypes, body)).encode()).hexdigest()[:12]}"
    if known := formula_named(name):
        return FormulaFunction(known)
    inputs = {f"in{place}": kind for place, kind in enumerate(kinds)}
    outputs = {f"out{place}": dtype for place, dtype in enumerate(dtypes)}
    return formula(name, inputs, outputs, body, dict.fromkeys(params, 1.0))


def _viewed(tensor: Tensor, views: list[View]) -> Tensor:
    for method, argument in views:
        tensor = method(tensor, argument)
    return tensor


def _laid_out(result: Tensor, output: _Output) -> Tensor:
    """A later `view` may depend on the layout."""
    result = _viewed(result, output.views)
    if result.stride() == output.strides:
        return result
    places = zip(result.shape, result.stride(), output.strides, strict=True)
    if all(length == 1 or own == wanted for length, own, wanted in places):
        return result
    return result.new_empty_strided(result.shape, output.strides).copy_(result)
