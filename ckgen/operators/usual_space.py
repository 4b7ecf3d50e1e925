"""The space of a formula, from its steps and the shapes of its inputs."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.programs import Program
from ckgen.operators.addressing import USUAL_ENTRIES, Shape
from ckgen.operators.operand import Operand
from ckgen.operators.space import Space, axes_of, axis_of, broadcast_shape
from ckgen.operators.windows import window_space
from ckgen.tensors.aliases import Axes
from ckgen.tensors.dtypes import F4
from ckgen.tensors.specs import TensorSpec

_TIED_TO_ROWS = ("table", "packed", "windows", "blocks")


def needs_rows(program: Program, operands: Sequence[Operand]) -> bool:
    """Whether a kernel must walk whole rows. If not, a flat walk will do."""
    pieces = [piece for operand in operands for piece in operand.pieces]
    return (
        any(
            piece.spans == "kept" or piece.addressing.is_paired or piece.addressing.kind in _TIED_TO_ROWS
            for piece in pieces
        )
        or program.stages > 0
        or program.uses("index", "count", "index_along", "count_along", "group_max")
    )


def usual_space(program: Program, operands: Sequence[Operand], /, dims: Axes = -1, **tensors: Any) -> Space:
    """A formula's space: the full-size inputs among `tensors` broadcast, and `dims` make a row."""
    given = {o: tensors[o.name] for o in operands if not o.output and o.name in tensors}
    full = {o: _walked(o, spec) for o, spec in given.items() if o.spans == "all"}
    shape = broadcast_shape({f"an entry of {o.name}" if o.is_table else o.name: full[o] for o in full})
    table = next((o for o in given if o.spans == "all" and o.is_table), None)
    entries = given[table].shape[0] if table else USUAL_ENTRIES
    if table and not table.is_gathered:
        shape = _gathered_shape(shape, given, dims, entries)
    has_rows = needs_rows(program, operands)
    has_parts = any(operand.addressing.parts for operand in operands)
    if not has_rows and not has_parts and all(operand.spans != "weights" for operand in operands):
        return Space(shape, broadcast=True)
    whole = TensorSpec(shape, "f32")
    axes = axes_of("dims", dims, whole)
    if (has_parts or program.group) and axes != (len(shape) - 1,):
        raise InputError(f"parts and groups lie along the last axis alone; dims are {axes} of {shape}")
    is_packed = any(operand.is_packed for operand in operands)
    if is_packed and (axes != (len(shape) - 1,) or shape[-1] % 2 or program.group % 2):
        raise InputError(
            f"{F4} lies in pairs, so a row must be the last axis, and it and any group must be even; "
            f"dims are {axes} of {shape}"
        )
    _check_axes(program, whole, axes)
    has_places = program.uses("argmax", "argmin")
    if has_places and any(shape[axis] == 0 for axis in axes):
        raise InputError(f"a row of no elements has no extreme: the shape is {shape} and dims are {axes}")
    rows = prod(length for axis, length in enumerate(shape) if axis not in axes)
    return Space(
        shape,
        reduced=axes if has_rows else (),
        weights=axes,
        broadcast="all",
        any_order=not has_places and not program.uses("index"),
        cut=shape[-1] if has_parts else 0,
        listed=-(-shape[-1] // program.group) if program.group else 0,
        entries=rows + 2 if program.uses("put") else entries,  # By default, a scatter has room for every row.
    )


def space_of_windows(
    program: Program, lead: str, /, window: Any, stride: Any, padding: Any, dilation: Any, **tensors: Any
) -> Space:
    """The space of a formula whose input `lead` is seen through windows."""
    space = window_space(tensors[lead].shape, window, stride, padding, dilation)
    _check_axes(program, TensorSpec(space.shape, "f32"), space.reduced)
    return space


def _check_axes(program: Program, whole: TensorSpec, axes: Shape) -> None:
    for axis in map(int, program.atoms("count_along")):
        axis_of("count_along", axis, whole)
    for axis in map(int, program.atoms("index_along")):
        if axis_of("index_along", axis, whole) in axes:
            raise InputError(f"index_along({axis}) must name a kept axis, but dims are {axes}; write index")


def _gathered_shape(entry: Shape, given: Mapping[Operand, TensorSpec], dims: Axes, entries: int) -> Shape:
    """With no full-size input, the "kept" ones give the rows, and the tables' entries give the row."""
    kept = {o.name: spec for o, spec in given.items() if o.spans == "kept" and not o.is_seed}
    shape = (*(broadcast_shape(kept) if kept else (entries,)), *entry)
    if axes_of("dims", dims, TensorSpec(shape, "f32")) != tuple(range(len(shape) - len(entry), len(shape))):
        raise InputError(f"dims must name the axes of an entry, which are the last {len(entry)} of {shape}")
    return shape


def _walked(operand: Operand, spec: TensorSpec) -> TensorSpec:
    """What a kernel walks of a tensor: one entry of a table, and one of two parts."""
    if len(spec.shape) < operand.addressing.indexed:
        raise InputError(
            f"the table {operand.name} has too few axes for its indices; its shape is {spec.shape}"
        )
    spec = TensorSpec(spec.shape[operand.addressing.indexed :], spec.dtype)
    if not operand.addressing.parts:
        return spec
    if not spec.shape or spec.shape[-1] % 2:
        raise InputError(f"{operand.name} is cut in two, so its last axis must be even; it has {spec.shape}")
    return TensorSpec((*spec.shape[:-1], spec.shape[-1] // 2), spec.dtype)
