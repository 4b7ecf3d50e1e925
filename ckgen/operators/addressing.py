"""How an operand's values lie in its tensor. Each kind has its shape, its view and its kernel arguments.

A kernel sees a part of a row, or each index of a table, as an operand of its own. A row looks up its entries
once and moves those operands' offsets, so gathers and scatters keep their vectors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from math import prod
from types import ModuleType
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from ckgen.errors import InputError
from ckgen.language.formula.parts import LEADING, PAIRS, REST, places_of, with_use
from ckgen.language.formula.reductions import Array
from ckgen.language.formula.windows import Slide
from ckgen.tensors.specs import TensorSpec, dense_strides

Shape = tuple[int, ...]
USUAL_ENTRIES = 16  # of a table whose shape a workload row does not give


class Access(NamedTuple):
    """How a broadcast input lies under a vector of the full-size operands."""

    stride: int | None  # along their fastest axis: 0, 1, or None for any other
    is_whole: bool = False  # No vector crosses the end of that axis, and the input's own vectors are aligned.
    is_steady: bool = False  # It is the same in all of a row's lines, so `column` keeps it in registers.


class Extents(Protocol):
    """What a Space says of the axes that operands have beside its own."""

    @property
    def lengths(self) -> Shape: ...
    @property
    def kept(self) -> Shape: ...
    @property
    def cut(self) -> int: ...
    @property
    def rest(self) -> int: ...
    @property
    def listed(self) -> int: ...
    @property
    def entries(self) -> int: ...
    @property
    def most_entries(self) -> int | None: ...
    @property
    def whole_count(self) -> int: ...
    @property
    def window(self) -> tuple[Slide, ...]: ...


@dataclass(frozen=True)
class Dense:
    """It has a value for each place along the axes that it spans. A formula may cut its rows into parts."""

    kind: ClassVar[str] = "dense"
    is_recast: ClassVar[bool] = False  # Its tensor's axes are none of the space's.
    parts: tuple[str, ...] = ()
    part: str = ""
    lacks_rest: bool = False  # It has only the two halves of rows that go on after them.

    @property
    def indexed(self) -> int:
        """How many more axes its tensor has in front."""
        return 0

    @property
    def pieces(self) -> list["Dense"]:
        """A kernel sees each of them as an operand of its own."""
        return [replace(self, part=part) for part in self.parts] or [self]

    @property
    def suffix(self) -> str:
        """What follows its operand's name in a program."""
        return f".{self.part}".rstrip(".")

    @property
    def is_paired(self) -> bool:
        return self.part in PAIRS

    @property
    def may_be_short(self) -> bool:
        """Whether its parts may end before the row does."""
        return REST in self.parts or LEADING in self.parts or self.lacks_rest

    @property
    def has_own_last_axis(self) -> bool:
        """Whether its tensor's last axis is not the space's."""
        return bool(self.parts)

    @property
    def arguments(self) -> dict[str, str]:
        """What any kernel needs to find its values, each with the term of the operand that gives it."""
        return ({"start": "start"} if self.part else {}) | ({"length": "length"} if self.may_be_short else {})

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        """Its tensor's shape, from that of the axes which it spans."""
        if not self.parts:
            return spanned
        width = (
            space.cut if LEADING in self.parts else 2 * space.cut + (space.rest if REST in self.parts else 0)
        )
        return (*spanned[:-1], width)

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        """The tensor of its first values along the axes that it spans, and what an error should call that."""
        if not self.parts:
            return name, spec
        _check_last_axis(name, spec, usual)
        return name, replace(spec, shape=(*spec.shape[:-1], space.lengths[-1]))

    def width(self, shape: Shape, space: Extents) -> int:
        """How many values a row has in a tensor of this shape, if it `has_own_last_axis`."""
        return shape[-1]

    def arranged(self, values: Array, shape: Shape, xp: ModuleType) -> Array:
        """Values in the order of the space, as a tensor of this shape holds them."""
        return values.reshape(shape)

    def strides(self, spanning: Sequence[int], space: Extents) -> Shape:
        """A kernel's strides along the space, from those of the `spanning` tensor."""
        return (*spanning[:-1], 2 * spanning[-1]) if self.is_paired else tuple(spanning)

    def start(self, spec: TensorSpec, space: Extents) -> int:
        """Where its part lies in the tensor."""
        return places_of(self.part, space.cut).start * spec.strides[-1] if self.part else 0

    def length(self, space: Extents) -> int:
        """How many values its part has in a row."""
        return space.rest if self.part == REST else space.cut


@dataclass(frozen=True)
class Table(Dense):
    """It has more axes in front, along which each row takes one entry for each of its `uses`."""

    kind: ClassVar[str] = "table"
    indices: int = 1
    uses: int = 1
    use: int = 0

    @property
    def indexed(self) -> int:
        return self.indices

    @property
    def pieces(self) -> list[Dense]:
        return [replace(self, part=part, use=use) for use in range(self.uses) for part in self.parts or [""]]

    @property
    def suffix(self) -> str:
        return with_use(super().suffix, self.use)

    @property
    def arguments(self) -> dict[str, str]:
        terms = product((("entries", "shape"), ("pitch", "strides")), range(self.indices))
        return {f"{name}{axis or ''}": f"{term}[{axis}]" for (name, term), axis in terms} | super().arguments

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        return (space.entries, *[USUAL_ENTRIES] * (self.indices - 1), *super().shape(spanned, space))

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        for axis in range(self.indices):
            if axis >= len(spec.shape) or not spec.shape[axis]:
                raise InputError(
                    f"the table {name} needs an entry along axis {axis}; its shape is {spec.shape}"
                )
        if space.most_entries and prod(spec.shape[: self.indices]) > space.most_entries:
            raise InputError(
                f"the table {name} may have {space.most_entries} entries; its shape is {spec.shape}"
            )
        entry = replace(spec, shape=spec.shape[self.indices :], strides=spec.strides[self.indices :])
        return super().spanning(f"each entry of {name}", entry, usual[self.indices :], space)


@dataclass(frozen=True)
class Gathered(Table):
    """A table of which each element takes an entry. An entry broadcasts as a full-size input does."""

    kind: ClassVar[str] = "gathered"


@dataclass(frozen=True)
class Listed(Dense):
    """It spans the kept axes, and has one more axis at the end: of groups, or of choices."""

    kind: ClassVar[str] = "listed"

    @property
    def has_own_last_axis(self) -> bool:
        return True

    @property
    def arguments(self) -> dict[str, str]:
        return {"entries": "shape[-1]", "pitch": "strides[-1]"}

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        return (*spanned, space.listed)

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        _check_last_axis(name, spec, usual)
        return name, replace(spec, shape=spec.shape[:-1], strides=spec.strides[:-1])


@dataclass(frozen=True)
class Swizzled(Listed):
    """The scales of groups, as one matrix that is padded with zeros and reordered for a tensor core."""

    kind: ClassVar[str] = "swizzled"
    is_recast: ClassVar[bool] = True
    # Rows and columns are each cut into an outer axis and ones of these lengths. All then take this order.
    rows: Shape = ()
    columns: Shape = ()
    order: Shape = ()
    row_multiple: int = 1

    @property
    def arguments(self) -> dict[str, str]:
        return {"entries": "shape[-1]", "rows": "shape[0]"}

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        rows = prod(space.lengths[axis] for axis in space.kept)
        return rows + -rows % self.row_multiple, space.listed + -space.listed % prod(self.columns)

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        if spec.shape != usual or (spec.size and spec.strides != dense_strides(usual)):
            raise InputError(f"{name} must be contiguous, and have shape {usual}")
        rows = tuple(space.lengths[axis] for axis in space.kept)
        return name, TensorSpec(rows, spec.dtype, (0,) * len(rows))

    def width(self, shape: Shape, space: Extents) -> int:
        return space.listed

    def arranged(self, values: Array, shape: Shape, xp: ModuleType) -> Array:
        rows, columns = prod(values.shape[:-1]), values.shape[-1]
        padded = np.zeros(shape) if xp is np else values.new_zeros(shape)
        padded[:rows, :columns] = values.reshape(rows, columns)
        cut = padded.reshape(
            shape[0] // prod(self.rows), *self.rows, shape[1] // prod(self.columns), *self.columns
        )
        return xp.moveaxis(cut, self.order, tuple(range(cut.ndim))).reshape(shape)

    def offset(self, row: str, column: str, columns: str) -> str:
        """Where a scale lies, in C++."""
        places = [*_digits(row, self.rows), *_digits(column, self.columns)]
        lengths = ["0", *self.rows, f"({columns} / {prod(self.columns)})", *self.columns]
        return reduce(lambda text, axis: f"({text}) * {lengths[axis]} + {places[axis]}", self.order, "0")


def _digits(index: str, lengths: Shape) -> list[str]:
    inner = (f"{index} / {prod(lengths[axis + 1 :])} % {length}" for axis, length in enumerate(lengths))
    return [f"{index} / {prod(lengths)}", *inner]


@dataclass(frozen=True)
class Apart(Dense):
    """It has one axis, which is none of the space's. Only its operator's own kernel can write it."""

    kind: ClassVar[str] = "apart"
    is_recast: ClassVar[bool] = True
    size: Callable[[Extents], int] = field(default=lambda space: 1, repr=False)

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        return (self.size(space),)

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        return name, TensorSpec((1,) * len(space.lengths), spec.dtype)


@dataclass(frozen=True)
class Packed(Dense):
    """Its values are f4e2m1, two to a byte along the last axis. A kernel's offsets count halves of bytes."""

    kind: ClassVar[str] = "packed"

    @property
    def has_own_last_axis(self) -> bool:
        return True

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        return (*spanned[:-1], spanned[-1] // 2)

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        _check_last_axis(name, spec, usual)
        if spec.shape[-1] > 1 and spec.strides[-1] not in (0, 1):  # A stride of 0 is refused as an overlap.
            raise InputError(f"{name} is packed, so its last axis must be contiguous")
        strides = (*(2 * stride for stride in spec.strides[:-1]), 1)
        return name, replace(spec, shape=(*spec.shape[:-1], space.lengths[-1]), strides=strides)

    def width(self, shape: Shape, space: Extents) -> int:
        return 2 * shape[-1]

    def arranged(self, values: Array, shape: Shape, xp: ModuleType) -> Array:
        """Packed codes stay one to an element, since a reference gives them so."""
        return values


@dataclass(frozen=True)
class Counter(Dense):
    """It has no memory. Its offset is the index along an axis."""

    kind: ClassVar[str] = "counter"
    axis: int | None = 0  # None stands for the rows of the operator of which this is a part.

    @property
    def arguments(self) -> dict[str, str]:
        return {"length": "length"}

    def strides(self, spanning: Sequence[int], space: Extents) -> Shape:
        return tuple(int(self.axis in (axis, axis - len(spanning))) for axis in range(len(spanning)))

    def length(self, space: Extents) -> int:
        """The length of its axis, before any row is cut."""
        if self.axis is None:
            return space.whole_count
        return (*space.lengths[:-1], 2 * space.cut + space.rest or space.lengths[-1])[self.axis]


@dataclass(frozen=True)
class RowNumber(Counter):
    """Its offset counts the rows, row-major over the kept axes."""

    axis: int | None = None

    def strides(self, spanning: Sequence[int], space: Extents) -> Shape:
        steps = dense_strides([n if axis in space.kept else 1 for axis, n in enumerate(space.lengths)])
        return tuple(step if axis in space.kept else 0 for axis, step in enumerate(steps))


@dataclass(frozen=True)
class Seed(Dense):
    """It has one value, in a tensor of any rank."""

    kind: ClassVar[str] = "seed"

    def shape(self, spanned: Shape, space: Extents) -> Shape:
        return (1,)

    def spanning(self, name: str, spec: TensorSpec, usual: Shape, space: Extents) -> tuple[str, TensorSpec]:
        if spec.size != 1:
            raise InputError(f"the seed {name} must have one element; its shape is {spec.shape}")
        return name, TensorSpec((1,) * len(space.lengths), spec.dtype)


def _check_last_axis(name: str, spec: TensorSpec, usual: Shape) -> None:
    if spec.shape[-1:] != usual[-1:]:
        raise InputError(f"{name} must have shape {usual}; it has {spec.shape}")
