"""For each kind of operator, the arithmetic and the axes of its results, from those of its operands.

A sum that is not over the row waits: its terms are carried through linear steps, so a weight's gradient
becomes an output that the plan sums onto its shape. A slice moves to the inputs and a `cat` is a choice, so
the parts of a row need no kernel of their own.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ckgen.errors import InputError
from ckgen.language.expressions import names_in
from ckgen.tensors.torch_private import parameters_of, tree_leaves
from ckgen.torch.translator import forms
from ckgen.torch.translator.axes import Axis, broadcast, hint, join, leaves, merged, size
from ckgen.torch.translator.numbers import converted, stored, wrapped
from ckgen.torch.translator.regions import Region, Value, number_of

_MOST_PARTS = 4  # of a `cat`, whose every element reads them all


class Seen(NamedTuple):
    """A node, as a rule needs it."""

    node: Node
    name: str  # its key among the forms
    nodes: dict[str, Any]  # its arguments by name
    arguments: dict[str, Any]  # the same, with a fake tensor or a symbol for each node
    results: list[Tensor]

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    @property
    def shape(self) -> torch.Size:
        return self.results[0].shape


def name_of(node: Node) -> str:
    """It is empty for all but the operators of ATen, and the few primitives that Inductor's graphs hold."""
    packet = getattr(node.target, "overloadpacket", None)
    return packet.__name__ if packet and getattr(node.target, "namespace", "") in ("aten", "prims") else ""


def seen_of(node: Node) -> Seen:
    schema = parameters_of(node.target)
    nodes = {each.name: each.default_value for each in schema} | dict(node.kwargs)
    nodes |= zip((each.name for each in schema), node.args, strict=False)
    options = [option for key in forms.OPTIONS if (option := nodes.pop(key, None))]
    name = " ".join((name_of(node), *options))
    return Seen(node, name, nodes, dict(number_of(nodes)), tree_leaves(node.meta["val"]))


def _pointwise(region: Region, seen: Seen) -> list[Value]:
    name, terms = seen.name, region.terms
    dtype = torch.bool if name.startswith("logical") else seen.dtype
    if name in forms.TESTS:
        dtype = _common_dtype(seen.arguments["self"], seen.arguments["other"])
    form = _form_of(seen, dtype)
    operands = {key: _operand(region, seen, key, dtype) for key in sorted(names_in(form))}
    linear = _linear_operands(seen, operands)
    operands = {key: value if key in linear else region.total(value) for key, value in operands.items()}
    axes = broadcast((value.axes for value in operands.values()), seen.shape)
    summed = tuple(dict.fromkeys(leaf for value in operands.values() for leaf in leaves(value.summed)))
    steps = {key: value.step for key, value in operands.items()}
    for key in sorted(linear):  # Its terms are repeated along the axes that only the other is summed over.
        repeats = size(leaf for leaf in summed if leaf not in leaves(operands[key].summed))
        steps[key] = terms.apply("*", steps[key], region.real(1 / repeats))
    is_sign = name in forms.TESTS and terms.number(0) in steps.values()
    if name in forms.JUMPS and not is_sign:
        steps = {key: stored(terms, step, dtype) for key, step in steps.items()}
    if name == "div":
        steps["other"] = region.count_for(steps["self"], seen.arguments["other"], steps["other"])
    step = terms.form(form, **steps)
    if terms.steps[step].kind == "**" and not dtype.is_floating_point:
        raise InputError("ckgen takes integers only to a constant power of at most 3")
    return [Value(_typed(region, step, name, seen.dtype), axes, summed)]


def _form_of(seen: Seen, dtype: torch.dtype) -> str:
    is_special = not dtype.is_floating_point and dtype != torch.bool and seen.name in forms.OF_INTEGERS
    form = (forms.OF_INTEGERS if is_special else forms.POINTWISE)[seen.name]
    if others := seen.arguments.keys() - names_in(form) - forms.SHAPING:
        raise InputError(f"ckgen does not take its argument {min(others)}")
    return form


def _operand(region: Region, seen: Seen, key: str, dtype: torch.dtype) -> Value:
    """A tensor or a number, in the type that the operator computes in."""
    given = seen.arguments.get(key)
    if not isinstance(given, Tensor):
        return Value(_number(region, seen.name, key, given, dtype), ())
    return _as_type(
        region,
        region.value_of(seen.nodes[key]),
        given.dtype,
        torch.bool if key in forms.CONDITIONS else dtype,
    )


def _as_type(region: Region, value: Value, old: torch.dtype, new: torch.dtype) -> Value:
    if value.summed and new.is_floating_point and new.itemsize > 1:
        return value  # Its terms need no rounding.
    value = region.total(value)
    return value._replace(step=converted(region.terms, value.step, old, new))


def _common_dtype(*operands: Any) -> torch.dtype:
    plain = (each if isinstance(each, Tensor | int | float) else hint(each) for each in operands)
    return torch.result_type(*plain)


def _linear_operands(seen: Seen, operands: dict[str, Value]) -> set[str]:
    """The operands whose sums can wait for this operator, since it is linear in them and spreads none."""
    waiting = {key for key, value in operands.items() if value.summed}
    count = hint(seen.results[0].numel())
    if waiting and all(hint(seen.arguments[key].numel()) == count for key in waiting):
        return next((keys for keys in forms.LINEAR.get(seen.name, ()) if keys >= waiting), set())
    return set()


def _number(region: Region, name: str, key: str, number: Any, dtype: torch.dtype) -> int:
    terms = region.terms
    number = forms.WHEN_ABSENT[key] if number is None else number
    if isinstance(number, complex):
        raise InputError("ckgen has no complex numbers")
    if not dtype.is_floating_point:
        step = terms.number(int(bool(number) if dtype == torch.bool else number))
        return step if name in forms.ARITHMETIC or dtype == torch.bool else wrapped(terms, step, dtype)
    step = region.real(number, is_literal=key in ("exponent", "correction"))
    is_kept = name in forms.ARITHMETIC or (isinstance(number, int | float) and number in (0, 1))
    return step if is_kept else converted(terms, step, torch.float64, dtype)


def _typed(region: Region, step: int, name: str, dtype: torch.dtype) -> int:
    """A result, made to be of its type if that is no real one."""
    if dtype.is_floating_point or name in forms.TESTS or (name in forms.LOGIC and dtype == torch.bool):
        return step
    if dtype == torch.bool:
        return region.terms.form("v != 0", v=step)
    return wrapped(region.terms, step, dtype if name in forms.WRAPPING else torch.int64)


def _reduced_axes(seen: Seen, value: Value) -> tuple[list[Axis], tuple[Axis, ...]]:
    """The axes that a reduction takes, and those of its results."""
    dims = seen.arguments.get("dim")
    chosen = {dim % len(value.axes) for dim in tree_leaves(dims) if dim is not None and value.axes}
    is_none = dims == [] and seen.name in ("any", "all")
    taken = [axis for dim, axis in enumerate(value.axes) if dim in chosen or not (chosen or is_none)]
    kept = [axis for axis in value.axes if axis not in taken]
    if len(seen.shape) == len(value.axes):
        kept = [Axis(1) if axis in taken else axis for axis in value.axes]
    return taken, tuple(kept)


def _over_a_row(region: Region, seen: Seen) -> list[Value]:
    key = next(iter(seen.nodes))
    value = region.total(region.value_of(seen.nodes[key]))
    row, axes = _reduced_axes(seen, value)
    texts = forms.OVER_A_ROW[seen.name][: len(seen.results)]
    has_places = "arg" in texts[-1]
    if not region.take_as_row(row, has_places):
        raise InputError("it reduces other axes than the row's")
    old = seen.arguments[key].dtype
    new = seen.dtype if seen.name in ("prod", "logsumexp") else old
    names = {"self": converted(region.terms, value.step, old, new)}
    if has_places:
        names["self"] = stored(region.terms, names["self"], old)
    if "correction" in seen.arguments:
        names["correction"] = _number(region, "sub", "correction", seen.arguments["correction"], new)
    steps = (region.terms.form(text, **names) for text in texts)
    return [
        Value(_typed(region, step, seen.name, own.dtype), axes)
        for step, own in zip(steps, seen.results, strict=True)
    ]


def _summed(region: Region, seen: Seen) -> list[Value]:
    """A sum of reals waits, unless it is over the row. An output can then be its sum onto any shape."""
    value = _as_type(region, region.value_of(seen.nodes["self"]), seen.arguments["self"].dtype, seen.dtype)
    taken, axes = _reduced_axes(seen, value)
    terms = region.terms
    if not seen.dtype.is_floating_point:
        total = region.total(Value(value.step, axes, tuple(leaves(taken))))
        return [Value(_typed(region, total.step, "sum", seen.dtype), axes)]
    varying = [leaf for leaf in leaves(taken) if leaf in region.axes_of(value.step)]
    repeats = region.real(size(leaf for leaf in leaves(taken) if leaf not in varying))
    value = Value(terms.apply("*", value.step, repeats), axes, (*value.summed, *varying))
    may_be_row = not region.is_gradient or _is_spread(seen.node, region.nodes)
    if value.summed and may_be_row and region.take_as_row(value.summed):
        value = region.total(value)
    count = size(taken) if seen.name == "mean" else 1
    divisor = region.count_for(value.step, count, region.real(count))
    return [value._replace(step=terms.apply("/", value.step, divisor))]


def _is_spread(node: Node, nodes: Collection[Node]) -> bool:
    """Whether a node's value reaches a larger tensor among these nodes before it reaches a sum."""
    reached = [node]
    for each in reached:
        users = (user for user in each.users if user in nodes and user not in reached)
        reached += [user for user in users if name_of(user) not in forms.SUMS]
    counts = [hint(tensor.numel()) for tensor in tree_leaves([each.meta["val"] for each in reached])]
    return max(counts) > counts[0]


def _reshaped(region: Region, seen: Seen) -> list[Value]:
    if "dtype" in seen.arguments:
        raise InputError("it reads a tensor's bits as another type")
    value = region.value_of(seen.nodes["self"])
    return [_in_shape(value, seen.shape)]


def _restrided(region: Region, seen: Seen) -> list[Value]:
    """PyTorch's own decompositions write some reshapes in this way."""
    old, new = seen.arguments["self"], seen.results[0]
    is_alike = old.numel() == new.numel() and old.storage_offset() == new.storage_offset()
    if not (is_alike and old.is_contiguous() and new.is_contiguous()):
        raise InputError("it reads memory by strides")
    return _reshaped(region, seen)


def _in_shape(value: Value, shape: Sequence[Any]) -> Value:
    axes = tuple(map(Axis, shape))
    join(axes, value.axes)
    return value._replace(axes=axes)


def _expanded(region: Region, seen: Seen) -> list[Value]:
    value = region.value_of(seen.nodes["self"])
    value = region.total(value) if hint(size(value.axes)) < hint(seen.results[0].numel()) else value
    return [value._replace(axes=broadcast([value.axes], seen.shape))]


def _cast(region: Region, seen: Seen) -> list[Value]:
    key = next(iter(seen.nodes))
    old, value = seen.arguments[key], region.value_of(seen.nodes[key])
    if old.device != seen.results[0].device:
        raise InputError("it moves a tensor to another device")
    # A decomposition's own casts stand for no rounding but that of its result, which a formula need not do.
    origin = getattr(seen.node.meta.get("original_aten"), "overloadpacket", None)
    is_inner = origin is not None and origin.__name__ not in forms.CASTS
    is_of_reals = old.is_floating_point() and seen.dtype.is_floating_point and seen.dtype.itemsize > 1
    return [value if is_inner and is_of_reals else _as_type(region, value, old.dtype, seen.dtype)]


def _permuted(region: Region, seen: Seen) -> list[Value]:
    value = region.value_of(seen.nodes["self"])
    order = list(seen.arguments.get("dims", range(len(value.axes))))
    if seen.name != "permute" and order:
        a, b = seen.arguments.get("dim0", 0), seen.arguments.get("dim1", -1)
        order[a], order[b] = order[b], order[a]
    return [value._replace(axes=tuple(value.axes[dim] for dim in order))]


def _sliced(region: Region, seen: Seen) -> list[Value]:
    value = region.value_of(seen.nodes["self"])
    dim = seen.arguments["dim"] % len(value.axes)
    whole = value.axes[dim].length
    drops_axis = seen.name in ("select", "unbind")
    counts = [1 if drops_axis else result.shape[dim] for result in seen.results]
    first = seen.arguments.get("index", 0)
    starts = accumulate(counts, initial=first + whole if first < 0 else first)
    values = []
    for start, count, result in zip(starts, counts, seen.results, strict=False):
        bounds = (start, start + count, 1)
        if seen.name == "slice":
            bounds = (seen.arguments["start"], seen.arguments["end"], seen.arguments["step"])
        part = value if statically_known_true(count == whole) else region.sliced(value, dim, bounds, count)
        values.append(_in_shape(part, result.shape) if drops_axis else part)
    return values


def _joined(region: Region, seen: Seen) -> list[Value]:
    """Parts of one length lie along a new axis. Each element computes them all, and takes its own."""
    dim = seen.arguments["dim"] % len(seen.shape)
    first, *others = tensors = seen.arguments["tensors"]
    if len(tensors) > _MOST_PARTS or any(other.shape != first.shape for other in others):
        raise InputError(f"a formula joins at most {_MOST_PARTS} parts, of one length")
    parts = [region.total(region.value_of(node)) for node in seen.nodes["tensors"]]
    axes = broadcast((part.axes for part in parts), first.shape)
    terms, places = region.terms, region.places(len(parts))
    steps = [
        converted(terms, part.step, own.dtype, seen.dtype) for part, own in zip(parts, tensors, strict=True)
    ]

    def choice(earlier: int, place: int) -> int:
        return terms.form(
            f"where(places == {place}, v, earlier)", places=places.step, v=steps[place], earlier=earlier
        )

    step = reduce(choice, range(1, len(parts)), steps[0])
    return [Value(step, (*axes[:dim], merged([*places.axes, axes[dim]]), *axes[dim + 1 :]))]


RULES: dict[str, Callable[[Region, Seen], list[Value]]] = {
    **dict.fromkeys(forms.POINTWISE, _pointwise),
    **dict.fromkeys(forms.OVER_A_ROW, _over_a_row),
    **dict.fromkeys(forms.SUMS, _summed),
    **dict.fromkeys((*forms.RESHAPES, *forms.COPIES), _reshaped),
    **dict.fromkeys(forms.BROADCASTS, _expanded),
    **dict.fromkeys(forms.CASTS, _cast),
    **dict.fromkeys(forms.PERMUTATIONS, _permuted),
    **dict.fromkeys(forms.SLICES, _sliced),
    "as_strided": _restrided,
    "cat": _joined,
}
