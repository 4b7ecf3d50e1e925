"""For each kind of operator, the arithmetic and the axes of its results, from those of its operands."""

from collections.abc import Callable, Sequence
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from ckgen.errors import InputError
from ckgen.language.expressions import names_in
from ckgen.tensors.dtypes import dtype_name
from ckgen.torch.translator import forms
from ckgen.torch.translator.axes import Axis, broadcast, join
from ckgen.torch.translator.terms import Terms

Source = Callable[[Sequence[Tensor]], Tensor]  # gives a tensor from a call's, with no arithmetic


class Value(NamedTuple):
    step: int
    axes: list[Axis]
    source: Source | None = None


class Seen(NamedTuple):
    """An operator that has run."""

    op: OpOverload
    name: str  # its key among the forms
    arguments: dict[str, Any]
    operands: dict[str, Value]  # of the arguments that are tensors
    results: list[Tensor]


class Graph:
    def __init__(self) -> None:
        self.terms = Terms()
        self.inputs: list[Value] = []
        self.rows: list[tuple[str, list[Axis]]] = []  # of each reduction, with its name

    def input(self, tensor: Tensor, source: Source) -> Value:
        step = self.terms.add("input", atom=str(len(self.inputs)))
        self.inputs.append(Value(step, [Axis(length) for length in tensor.shape], source))
        return self.inputs[-1]

    def write(self, form: str, seen: Seen) -> int:
        reals = [seen.arguments[key].is_floating_point() for key in seen.operands]
        _check_dtype(seen.name, seen.results[0].dtype, any(reals))
        is_exact = not any(reals) and not seen.results[0].is_floating_point()
        steps = {key: value.step for key, value in seen.operands.items()}
        for key in sorted(names_in(form) & seen.arguments.keys() - steps.keys()):
            number = forms.WHEN_ABSENT[key] if seen.arguments[key] is None else seen.arguments[key]
            if seen.name == "div" and self.rows and number == prod(axis.length for axis in self.rows[0][1]):
                steps[key] = self.terms.count
            else:
                steps[key] = self.terms.scalar(number, is_exact or key == "exponent")
        return self.terms.write_form(form, **steps)


def _check_dtype(name: str, dtype: torch.dtype, from_reals: bool) -> None:
    is_logic = dtype == torch.bool and name not in ("add", "sub", "rsub", "sum")
    wraps = name in forms.WRAPPING and not dtype.is_floating_point and (dtype.itemsize < 4 or from_reals)
    if dtype.is_complex or (not is_logic and (wraps or name.startswith("bitwise"))):
        raise InputError(f"ckgen does not compute it in {dtype}")


def _pointwise(graph: Graph, seen: Seen) -> list[Value]:
    form = forms.POINTWISE[seen.name]
    used = names_in(form)
    if others := seen.arguments.keys() - used - forms.SHAPING - {"self"}:
        raise InputError(f"ckgen does not take its argument {min(others)}")
    operands = (value.axes for key, value in seen.operands.items() if key in used)
    return [Value(graph.write(form, seen), broadcast(operands, seen.results[0].shape))]


def _over_a_row(graph: Graph, seen: Seen) -> list[Value]:
    shape = next(iter(seen.arguments.values())).shape
    axes = broadcast((value.axes for value in seen.operands.values()), shape)
    dims = seen.arguments.get("dim")
    if "normalized_shape" in seen.arguments:
        dims = list(range(-len(seen.arguments["normalized_shape"]), 0))
    chosen = [axes[dim] for dim in tree_leaves(dims) if dim is not None and axes]
    row = [axis for axis in axes if axis in chosen or not chosen]
    graph.rows.append((seen.name, row))
    own = axes if seen.results[0].dim() == len(axes) else [axis for axis in axes if axis not in row]
    pairs = zip(forms.OVER_A_ROW[seen.name], seen.results, strict=False)
    return [Value(graph.write(form, seen), broadcast([own], result.shape)) for form, result in pairs]


def _reshaped(graph: Graph, seen: Seen) -> list[Value]:
    if "dtype" in seen.arguments:
        raise InputError("it reads a tensor's bits as another type")
    step, old, source = seen.operands["self"]
    shape = seen.results[0].shape
    new = [Axis(length) for length in shape]
    join(new, old)
    if seen.name == "detach":
        return [Value(graph.terms.apply("detached", step), new, _then(source, Tensor.detach))]
    return [Value(step, new, _then(source, Tensor.reshape, shape))]


def _cast(graph: Graph, seen: Seen) -> list[Value]:
    ((key, value),) = seen.operands.items()
    old = seen.arguments[key]
    new = seen.results[0]
    if old.device != new.device and old.dim():
        raise InputError("it moves a tensor to another device")
    is_widened = old.is_floating_point() and new.is_floating_point() and old.itemsize < new.itemsize
    if old.dtype == new.dtype or is_widened:
        return [value]
    if new.dtype == torch.bool:
        return [Value(graph.terms.write_form("self != 0", self=value.step), value.axes)]
    is_truncated = old.is_floating_point() and not new.is_floating_point()
    step = graph.terms.write_form(forms.TRUNCATED, self=value.step) if is_truncated else value.step
    return [Value(graph.terms.add("rounded", step, atom=dtype_name(new.dtype)), value.axes)]


def _permuted(graph: Graph, seen: Seen) -> list[Value]:
    step, axes, source = seen.operands["self"]
    _, *rest = seen.arguments.values()
    numbered = torch.empty(tuple(range(len(axes))))  # Each axis is as long as its number.
    order = seen.op(numbered, *rest).shape
    return [Value(step, [axes[axis] for axis in order], _then(source, Tensor.permute, order))]


def _sliced(graph: Graph, seen: Seen) -> list[Value]:
    """A part of an input is an input."""
    whole, *rest = seen.arguments.values()
    value = seen.operands["self"]
    if seen.results[0].shape == whole.shape:
        return [value]
    if value.source is None:
        raise InputError("it takes part of a result, and only an input can be cut")
    parts = _then(_then(value.source, seen.op, *rest), tree_leaves)
    return [graph.input(part, _then(parts, itemgetter(place))) for place, part in enumerate(seen.results)]


def _then(source: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    return source and (lambda tensors: function(source(tensors), *arguments))


RULES: dict[str, Callable[[Graph, Seen], list[Value]]] = {
    **dict.fromkeys(forms.POINTWISE, _pointwise),
    **dict.fromkeys(forms.OVER_A_ROW, _over_a_row),
    **dict.fromkeys(forms.RESHAPES, _reshaped),
    **dict.fromkeys(forms.CASTS, _cast),
    **dict.fromkeys(forms.PERMUTATIONS, _permuted),
    **dict.fromkeys(forms.SLICES, _sliced),
}
