"""Workload rows for an instance: so many rows of such a length, laid out in memory in several ways."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import inf, isqrt, prod
from typing import Any

from ckgen.kernels.instances import Instance
from ckgen.operators.addressing import USUAL_ENTRIES, Dense
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Part
from ckgen.operators.roles import unusual_dtypes
from ckgen.operators.windows import window_space
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import dense_strides

Row = dict[str, Any]
Layout = Callable[[int, int], Row]  # from the number of rows and their length

# Each has a window, a stride, a padding and a dilation. Between them they take every tile, both ways.
_WINDOWS: list[tuple[list[int], Any, Any, Any]] = [
    *(
        ([n, n], stride, (n - 1) // 2, 1)
        for n, stride in ((2, 2), (3, 1), (3, 2), (3, 3), (4, 4), (5, 1), (7, 2))
    ),
    ([2, 2], 1, [[1, 0], [0, 1]], 1),
    ([2, 2], 2, [[3, 0], [1, 4]], 1),
    ([3, 2], [2, 3], [[2, 0], [1, 2]], 2),
    ([5], 2, 2, 3),
    ([2, 3, 2], [1, 2, 3], 1, 1),
]


def layouts(operator: Operator) -> list[Layout]:
    """The first two have rows along and across memory; the others have more axes."""
    found = _layouts(operator)
    if isinstance(operator.options, Part):
        if operator.group:  # Groups lie along the last axis, though a part's space does not insist on it.
            found = [
                layout
                for layout in found
                if (row := layout(2, 2)).get("dims", [-1]) in ([-1], [len(row["shape"]) - 1])
            ]
        kinds = product((False, True), range(1, 2 + bool(operator.summed)))
        return [partial(_broadcast, operator, *kind, layout) for kind in kinds for layout in found]
    return [partial(_doubled, layout) for layout in found] if operator.lead.addressing.parts else found


def _broadcast(operator: Operator, varies: bool, summed: int, layout: Layout, rows: int, length: int) -> Row:
    """A part's inputs get the shapes that their accesses ask for, and its sums one of the last two axes."""
    row = layout(rows, length)
    axes = range(len(row["shape"]))
    others = axes[:-1] if varies else ()
    spanned: dict[str, Sequence[int]] = {o.name: axes[-summed:][:1] for o in operator.summed}
    for operand in operator.inputs:
        if operand.access:
            spanned[operand.name] = [*others] if operand.access.stride == 0 else [*others[:1], axes[-1]]
    shapes = {
        name: {"shape": [n if axis in own else 1 for axis, n in enumerate(row["shape"])]}
        for name, own in spanned.items()
    }
    return row | {"operands": row.get("operands", {}) | shapes}


def _doubled(layout: Layout, rows: int, length: int) -> Row:
    return layout(rows, 2 * length)


def _layouts(operator: Operator) -> list[Layout]:
    keywords = operator.keywords
    if "groups" in keywords:
        return [
            lambda m, k: {"shape": [1, m, k], "groups": m},
            lambda m, k: {"shape": [1, k, m], "groups": m, "channel_dim": -1},
            lambda m, k: {"shape": [2, 3 * m, k], "groups": m},
            lambda m, k: {"shape": [2, k, 10 * m], "groups": m, "channel_dim": -1},
            lambda m, k: {"shape": [2, 3, k * m], "groups": m, "channel_dim": -1},
            lambda m, k: {"shape": [m, 3, k], "groups": 1},
            lambda m, k: {"shape": [m, k, 8], "groups": 4, "channel_dim": -1},
            lambda m, k: {"shape": [m, k, 9], "groups": 3, "channel_dim": -1},
        ]
    if operator.has_windows:
        return [partial(_images, operator, *each) for each in product(_WINDOWS, ("nhwc", "nchw"))]
    if operator.has_blocks:
        return [
            lambda m, k: {"shape": [m, k], "block": [4, 32]},
            lambda m, k: {"shape": [k, m], "strides": [1, k], "block": [3, 5]},
            lambda m, k: {"shape": [2, m, k], "block": [128, 128]},
        ]
    if operator.lead.is_gathered:
        return [partial(_choosing, operator, *each) for each in product((0, 1), (False, True))]
    if operator.lead.is_table:
        return _gathering(operator)
    if {"map", "tile"} & set(operator.kernels):
        return _pointwise(operator)

    def reducing(shape: Sequence[int], *axes: int) -> Row:
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        named = {key: value for key, value in (("dims", axes), ("channel_dims", kept)) if key in keywords}
        if not named and len(axes) == 1 and axes[0] < len(shape) - 1:
            return _with_row_last(shape, (*kept, *axes))
        return {"shape": list(shape), **{key: list(value) for key, value in named.items()}}

    weights = [o for o in operator.inputs if o.spans == "weights"]

    def shaped(*shape: int) -> Row:
        return {
            "operands": {
                o.name: {"shape": [USUAL_ENTRIES] * o.addressing.indexed + list(shape)} for o in weights
            }
        }

    # Weights that keep their value along the fastest axis: a group's statistics, and a channel's weights.
    steady: list[Layout] = [
        lambda m, k: reducing([2, m, k], 0, 2) | shaped(2, 1, 1),
        lambda m, k: reducing([m, 3, k], 1, 2) | shaped(1, 3, 1),
    ]
    return [
        lambda m, k: reducing([m, k], 1),
        lambda m, k: reducing([k, m], 0),
        lambda m, k: reducing([2, 3, m, k], 1, 3),
        lambda m, k: reducing([2, 3, k, m], 0, 2),
        lambda m, k: reducing([3, m, k], 2) | {"strides": [-(m + 1) * (k + 16), k + 16, 1]},
        lambda m, k: reducing([m, k], 1) | {"strides": [k + 16, 1]},
        lambda m, k: reducing([3, k, m], 1),
        lambda m, k: reducing([3, m, k], 0, 2),
        *(steady if weights else []),
    ]


def _images(operator: Operator, slides: Sequence[Any], layout: str, channels: int, places: int) -> Row:
    settings = dict(zip(("window", "stride", "padding", "dilation"), slides, strict=True))
    rank, side = len(slides[0]), isqrt(places)
    shape = [2, channels, *[[places + 9], [side + 4, places // side + 2], [3, side + 1, side + 2]][rank - 1]]
    space = window_space(tuple(shape), **settings).shape
    if operator.lead.is_image:
        others = [o for o in operator.inputs if o.spans == "all" and o.addressing == Dense()]
        channels_last = {"strides": list(dense_strides(space, (0, *range(2, len(space)), 1)))}
        operands = {o.name: channels_last for o in others if layout == "nhwc"}
        return {"shape": shape, "layout": layout, "operands": operands, **settings}
    images, _, *lengths = space
    columns = [images * prod(lengths[:rank]), channels * prod(lengths[rank:])]
    return {"shape": columns, "image": shape, **settings}


def _choosing(operator: Operator, padding: int, is_full: bool, width: int, choices: int) -> Row:
    """Each of three tokens has so many choices, among entries of that width."""
    shape = [*[USUAL_ENTRIES] * operator.lead.addressing.indexed, width]
    has_dims = "dims" in operator.keywords
    inputs = [o for o in operator.inputs if o.spans == "all" and not o.is_table]
    operands = {o.name: {"shape": [3, choices, *[width if is_full else 1] * has_dims]} for o in inputs}
    strides = dense_strides([*shape[:-1], width + padding])
    return {"shape": shape, "strides": list(strides), "operands": operands} | (
        {"dims": 1} if has_dims else {}
    )


def _gathering(operator: Operator) -> list[Layout]:
    """The row's shape is that of a table, and the other inputs say how many rows there are."""

    dense = [o for o in operator.inputs if o.addressing == Dense()]
    inputs, weights = ([o for o in dense if o.spans == kind] for kind in ("kept", "weights"))

    def row(kept: list[int], *entry: int, step: int = 1, padding: int = 0) -> Row:
        shape = [*[USUAL_ENTRIES if inputs else kept[-1]] * operator.lead.addressing.indexed, *entry]
        strides = [step * each for each in dense_strides([*shape[:-1], shape[-1] + padding])]
        dims = {"dims": [-2, -1]} if entry[1:] and "dims" in operator.keywords else {}
        return {
            "shape": shape,
            "strides": strides,
            "operands": {o.name: {"shape": kept} for o in inputs},
            **dims,
        }

    def steady(m: int, k: int) -> Row:
        """The weights keep their value along the fastest axis."""
        whole = row([m], 3, k)
        return whole | {"operands": whole["operands"] | {o.name: {"shape": [3, 1]} for o in weights}}

    return [
        lambda m, k: row([m], k),
        lambda m, k: row([m], k, step=2),
        lambda m, k: row([3, m], k, padding=16),
        lambda m, k: row([m], k, padding=1),
        lambda m, k: row([m], 3, k, padding=3),
        *([steady] if weights and "dims" in operator.keywords else []),
    ]


def _with_row_last(shape: Sequence[int], order: Sequence[int]) -> Row:
    """A view of a dense tensor, for an operator whose rows always lie along the last axis."""
    strides = dense_strides(shape)
    return {"shape": [shape[axis] for axis in order], "strides": [strides[axis] for axis in order]}


def _pointwise(operator: Operator) -> list[Layout]:
    keywords = operator.keywords

    def row(*shape: int, channels: int = -1, turned: Sequence[Operand] = ()) -> Row:
        rank = len(shape)
        named = {"channel_dims": channels, "dims": channels, "order": list(range(rank))}
        across = {"strides": list(dense_strides(shape, (*range(rank - 2), rank - 1, rank - 2)))}
        usual = {"strides": list(dense_strides(shape))}
        full = [o for o in operator.operands if o.spans == "all"] if turned else []
        operands = {o.name: across if o in turned else usual for o in full}
        return {
            "shape": list(shape),
            "operands": operands,
            **{k: v for k, v in named.items() if k in keywords},
        }

    second = [operand for operand in operator.inputs if operand.spans == "all"][1:2]
    return [
        lambda m, k: row(m, k),
        lambda m, k: row(m, k, turned=operator.outputs),
        lambda m, k: row(3, m, k, channels=1) | ({"other": [m, 1]} if second else {}),
        lambda m, k: row(3, m, k, turned=second or operator.outputs) | ({} if second else {"layout": "nhwc"}),
        lambda m, k: row(3, m, k) | {"strides": [-(m + 1) * (k + 16), k + 16, 1]},
        lambda m, k: row(m, 3, k, turned=second) | {"strides": [1, m, 3 * m]},
    ]


def _unusual_scalars(operator: Operator) -> dict[str, float]:
    """Values that differ from their defaults and from each other, and so show in a result. Even eps does."""
    integers = {name: operator.scalars[name] + 1 for name in operator.integer_scalars}
    reals = {
        name: (1.5 + index / 8) * (64 if default == inf else default if 0.01 <= abs(default) < inf else 0.25)
        for index, (name, default) in enumerate(operator.scalars.items())
    }
    return reals | integers


def complete(instance: Instance, row: Row, optional: bool = True, misaligned: Sequence[str] = ()) -> Row:
    """The row with what an instance computes: with every optional operand and unusual scalars, or with none.

    What `row` says stands. Weight gradients are left out where they would be another instance's work.
    """
    operator = instance.definitions()[0].operator
    dtypes = instance.dtypes
    head: Row = {"op": instance.op, "dtype": dtypes[operator.lead.role]}
    head |= {key: value for key in ("functor", "epilogue") if (value := getattr(instance, key))}
    if unusual := unusual_dtypes(operator, dtypes):
        head["compute_dtype"] = dtypes["compute"]
    if optional:
        head |= _unusual_scalars(operator)
    operands = dict(row.get("operands", {}))
    for operand in operator.operands:
        delegated = operand.output and operand.spans == "weights" and not instance.recipe.sums_weights
        present = operand.role in dtypes and not delegated and (optional or not operand.optional)
        if switch := operand.when if operand.output else operand.fill is not None and operand.name:
            head[switch] = present
        fields: Row = {"dtype": dtypes[operand.role]} if unusual and present else {}
        if present and operand.name in misaligned:
            fields["alignment"] = BYTES[dtypes[operand.role]]
        if not present:
            operands.pop(operand.name, None)
        if fields and row.get(switch or "", True):
            operands[operand.name] = fields | operands.get(operand.name, {})
    rest = {key: value for key, value in row.items() if key != "operands"}
    return head | rest | ({"operands": operands} if operands else {})
