"""A problem's canonical form, and the terms of it that rules, recipes and the heuristic read."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from math import inf, prod
from typing import Any, NamedTuple

from ckgen.errors import InputError
from ckgen.language.formula.windows import Slide
from ckgen.language.integers.symbols import apply, gcd, largest, same
from ckgen.operators.operand import Operand
from ckgen.operators.space import Space
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import TensorSpec

MAX_RANK = 8
NOMINAL_ROWS = 256  # what `rows` is under batch_invariant


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # one for each operand


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    merged = list(axes[:1])
    for axis in axes[1:]:
        last = merged[-1]
        if axis.strides == tuple(stride * last.length for stride in last.strides):
            merged[-1] = Axis(last.length * axis.length, last.strides)
        else:
            merged.append(axis)
    return merged


def _stride(spec: TensorSpec | None, axis: int) -> int:
    return spec.strides[axis] if spec and spec.shape[axis] > 1 else 0


def _packed(axes: Sequence[Axis], operands: int) -> tuple[int, ...]:
    """The words of a kernel's `Axes`; templates/kernels/axes.hip explains them."""
    if len(axes) > MAX_RANK:
        raise InputError(f"a kernel walks at most {MAX_RANK} axes; this problem has {len(axes)}")
    words = [len(axes), prod(axis.length for axis in axes)]
    previous = Axis(1, (0,) * operands)
    for axis in axes or [previous]:
        length = max(axis.length, 1)
        shift = apply("shift", length)
        words += (length, apply("magic", length, shift), shift)
        words += (a - previous.length * b for a, b in zip(axis.strides, previous.strides, strict=True))
        previous = axis
    return (*words, *[0] * (2 + MAX_RANK * (3 + operands) - len(words)))


class Terms(dict[str, Any]):
    """Computes a term when it is first asked for. docs/extending.md lists them.

    Axes of length 1 are dropped, the rest are ordered fastest first, and neighbours merge where every
    operand allows. The groups `kept` and `reduced` are the canonical form; the other groups regroup it.

    With open rows, lengths and strides are symbols (language/integers/symbols.py). Operators, `prod` and
    `sorted` work on those; `math.gcd` and `max` have counterparts there, and `apply` has the rest.
    """

    def __init__(
        self,
        space: Space,
        operands: Sequence[Operand],
        tensors: Mapping[str, TensorSpec],
        strides: Mapping[str, tuple[int, ...]],
        batch_invariant: bool,
    ) -> None:
        self.space = space
        self.operands = operands
        self.specs = [tensors.get(operand.name) for operand in operands]
        self.ids = {operand.field: index for index, operand in enumerate(operands)}
        no_rows = any(space.lengths[axis] == 0 for axis in space.kept)  # nothing will be launched
        axes = {
            axis: Axis(length, tuple(strides[operand.field][axis] for operand in operands))
            for axis, length in reversed(list(enumerate(space.lengths)))
            if length != 1 and (length or not no_rows)
        }
        full = [index for index, operand in enumerate(operands) if operand.spans == "all"]
        unbroadcast = (i for i in full if all(axis.strides[i] for axis in axes.values()))
        self.lead = next(unbroadcast, max(full, key=lambda index: operands[index].is_gathered))
        order = sorted(axes, key=lambda axis: self._step(axes[axis]))
        logical = not space.any_order  # indices count in the axes' own order
        self.kept = _merged([axes[axis] for axis in order if axis not in space.reduced])
        self.reduced = _merged([axes[axis] for axis in (axes if logical else order) if axis in space.reduced])
        inner = self.reduced[:1]
        if inner and self.kept and self._step(self.kept[0]) < self._step(inner[0]):
            inner = []
        self.groups = {
            "kept": self.kept,
            "reduced": self.reduced,
            "line": inner + self.kept,
            "depth": self.reduced[len(inner) :],
            "fast": self.kept[:1],
            "cross": sorted(self.kept[1:], key=self._crossing),
            "stored": _merged(sorted(self.kept, key=lambda axis: abs(axis.strides[full[-1]]))),
        }
        if space.window:
            first_axes = len(space.lengths) - 2 * len(space.window)
            self.groups["planes"] = _merged([axes[axis] for axis in order if axis < first_axes])
            self.groups |= self._window_groups(axes)
        self["interleave"] = inner[0].length if inner else 1
        self["batch_invariant"] = batch_invariant
        self["rows"] = NOMINAL_ROWS if batch_invariant else self["kept.size"]

    def _window_groups(self, axes: Mapping[int, Axis]) -> dict[str, list[Axis]]:
        """They have an axis for each of the image's, from the last. An image steps along `image` alone."""
        rank, window = len(self.space.lengths), self.space.window
        images = [spec if o.is_image else None for o, spec in zip(self.operands, self.specs, strict=True)]
        unit = Axis(1, (0,) * len(images))
        backwards = range(-1, -1 - len(window), -1)
        return {
            "image": [Axis(window[a].length, tuple(_stride(spec, a) for spec in images)) for a in backwards],
            "windows": [axes.get(rank - len(window) + axis, unit) for axis in backwards],
            "taps": [axes.get(rank + axis, unit) for axis in backwards],
        }

    def _step(self, axis: Axis) -> float:
        return abs(axis.strides[self.lead]) or inf

    def _crossing(self, axis: Axis) -> int:
        """Puts first the fastest axis of the last full-size operand that does not share the lead's."""
        for index in reversed(range(len(self.operands))):
            steps = [abs(other.strides[index]) for other in self.kept]
            if all(steps) and min(steps) != steps[0]:
                return abs(axis.strides[index]) != min(steps)
        return 0

    @cached_property
    def key(self) -> str:
        """The canonical problem as text: lengths, then each operand's strides and alignment."""
        axes = self.kept + self.reduced
        lengths = "/".join(
            "x".join(str(axis.length) for axis in group) for group in (self.kept, self.reduced)
        )
        return lengths + "".join(
            f" {operand.field}:{spec.dtype}"
            f"[{','.join(str(axis.strides[i]) for axis in axes)}]@{spec.alignment}"
            for i, (operand, spec) in enumerate(zip(self.operands, self.specs, strict=True))
            if spec
        )

    def __missing__(self, name: str) -> Any:
        self[name] = value = self._term(name)
        return value

    def _term(self, name: str) -> Any:
        match name.split("."):
            case ["extent"]:  # the largest index or offset, in elements
                present = ((o, s) for o, s in zip(self.operands, self.specs, strict=True) if s)
                spans = ((s.span[1] - s.span[0]) // BYTES[s.dtype] * (1 + o.is_packed) for o, s in present)
                padded = (slide.padded_length + slide.after for slide in self.space.window)
                return largest(self["kept.size"] * self["reduced.size"], *spans, *padded)
            case ["space", "entries" | "listed" as what]:
                return getattr(self.space, what)
            case ["slide", what]:  # along each axis of an image, from the last
                slides = (*reversed(self.space.window), Slide(), Slide())
                return tuple(getattr(slide, what) for slide in slides)
            case [field, "count"]:  # of its elements
                return spec.size if (spec := self.specs[self.ids[field]]) else 0
            case [field, "alignment"]:
                return spec.alignment if (spec := self.specs[self.ids[field]]) else 16
            case [field, "start"]:  # where a part lies in its tensor
                return self._start(self.ids[field])
            case [field, "length"]:  # of a part, or of the axis that an index counts
                return self.operands[self.ids[field]].addressing.length(self.space)
            case [field, "follows"]:
                return self._follows(self.ids[field])
            case [group, "lengths"]:
                return (*(axis.length for axis in self.groups[group]), *[1] * MAX_RANK)[:MAX_RANK]
            case [field, group, "strides"]:
                index = self.ids[field]
                return (*(axis.strides[index] for axis in self.groups[group]), *[0] * MAX_RANK)[:MAX_RANK]
            case [field, group, "period"]:  # after how many of the group's elements its values start over
                axes = list(self.groups[group])
                while axes and axes[-1].strides[self.ids[field]] == 0:
                    axes.pop()
                return prod(axis.length for axis in axes)
            case [group, "size"]:
                return prod(axis.length for axis in self.groups[group])
            case [group, "rank"]:
                return len(self.groups[group])
            case [group, "span"]:  # a vector may cross from the first axis into the second, and no further
                return prod(axis.length for axis in self.groups[group][:2])
            case [group, "axes"]:
                return _packed(self.groups[group], len(self.operands))
            case [field, "shape" | "strides" as what]:
                return getattr(self.specs[self.ids[field]], what)
            case [field, group, "stride"]:
                return self.groups[group][0].strides[self.ids[field]] if self.groups[group] else 0
            case [field, group, "repeat"]:  # how many neighbours share each of its values
                index = self.ids[field]
                same = takewhile(lambda axis: axis.strides[index] == 0, self.groups[group][:2])
                return prod(axis.length for axis in same) if self.specs[index] else 0
            case [field, group, "run" | "align" as what]:
                run, align = self._run(self.ids[field], self.groups[group])
                self[f"{field}.{group}.run"], self[f"{field}.{group}.align"] = run, align
                return run if what == "run" else align
        raise KeyError(name)

    def _start(self, index: int) -> int:
        spec = self.specs[index]
        return self.operands[index].addressing.start(spec, self.space) if spec else 0

    def _follows(self, index: int) -> bool:
        """Whether an operand is absent, or else dense and in the lead's order."""
        if self.operands[index].is_table:
            return False
        step = 1
        for axis in sorted(self.kept + self.reduced, key=self._step) if self.specs[index] else ():
            if axis.strides[index] != step or axis.strides[self.lead] != step:
                return False
            step *= axis.length
        return True

    def _run(self, index: int, group: Sequence[Axis]) -> tuple[int, int]:
        """The length of an operand's contiguous runs along a group, and the alignment of their starts."""
        spec = self.specs[index]
        if spec is None:
            return 0, 16  # an absent operand suits every vector
        operand = self.operands[index]
        run = 1
        step = 2 if operand.addressing.is_paired else 1  # a vector of pairs holds both of their parts
        walked = self.kept + self.reduced
        if group is self.groups.get("planes"):
            walked = [axis for name in ("planes", "image", "windows", "taps") for axis in self.groups[name]]
        others = [axis.strides[index] for axis in walked]
        others += spec.strides[: operand.addressing.indexed]
        others += [] if operand.addressing.is_paired else [self._start(index)]
        for axis in group[:2]:
            if axis.strides[index] != step * run:
                break
            del others[next(i for i, stride in enumerate(others) if same(stride, step * run))]
            run *= axis.length
        return run, gcd(spec.alignment, *(stride * BYTES[spec.dtype] for stride in others))
