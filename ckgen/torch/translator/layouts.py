"""Lays out the axes of some outputs, and of all that they read, as the space of one formula."""

from collections import Counter
from collections.abc import Sequence

from torch.fx import Node

from ckgen.errors import InputError
from ckgen.problems.terms import MAX_RANK
from ckgen.torch.translator.axes import Axis, View, hint, leaves, lengths, size, views_between
from ckgen.torch.translator.regions import Region, Value


class Layout:
    def __init__(self, region: Region, outputs: Sequence[Value]) -> None:
        self.region = region
        read = sorted({place for value in outputs for place, _ in region.sources_of(value.step)})
        self.inputs = {place: region.inputs[place] for place in read}
        self.reduces = any(region.terms.steps[value.step].stage for value in outputs)
        self.row = leaves(region.row or ()) if self.reduces else []
        self.space = self._ordered(outputs)
        if self.reduces and not self.row:
            self.row = [Axis(1)]
            self.space += self.row
        self.kept = [axis for axis in self.space if axis not in self.row]
        self.kinds = self._kinds()
        if "all" not in self.kinds.values() or len(self.space) > MAX_RANK:
            raise InputError(f"it reads no tensor of full size, or has more than {MAX_RANK} axes")

    def _ordered(self, outputs: Sequence[Value]) -> list[Axis]:
        """The largest tensor gives the order, so that it needs no view. An output goes before an input."""
        shapes = [*(value.axes for value in outputs), *(each.axes for each in self.inputs.values())]
        shapes.sort(key=lambda axes: -hint(size(axes)))
        others = [self.row, *(value.summed for value in outputs)]
        space = list(dict.fromkeys(leaves(axis for axes in (*shapes, *others) for axis in axes)))
        runs = [leaves([axis]) or [axis] for axis in shapes[0]]  # These keep the axes of length 1.
        if leaves(shapes[0]) == space and all(len(run) == 1 for run in runs):
            space = [axis for (axis,) in runs]
        row = iter(self.row)
        return [next(row) if self.region.has_places and axis in self.row else axis for axis in space]

    def _kinds(self) -> dict[int, str]:
        """What each input spans. One is of full size, so that a single row gets the formula of many."""
        axes = {place: set(leaves(each.axes)) for place, each in self.inputs.items()}
        row = set(leaves(self.row))
        holders = [place for place, own in axes.items() if own >= row]
        lead = max(holders, key=lambda place: len(axes[place]), default=None)

        def kind(place: int) -> str:
            if row and axes[place].isdisjoint(row):
                return "kept"
            return "weights" if row and axes[place] == row and place != lead else "all"

        return {place: kind(place) for place in axes}

    def input_views(self, place: int) -> list[View]:
        """The largest input of full size is repeated along any axis that none of them has."""
        given = self.inputs[place]
        own = leaves(given.axes)
        axes = [axis if axis in own else Axis(1) for axis in self.space]
        views = [*given.views, *views_between(given.axes, axes)]
        full = [other for other, kind in self.kinds.items() if kind == "all"]
        if place == max(full, key=lambda other: hint(size(self.inputs[other].axes))):
            spanned = leaves(axis for other in full for axis in self.inputs[other].axes)
            lacking = [axis for axis in leaves(self.space) if axis not in spanned]
            widened = [new if new in lacking else old for old, new in zip(axes, self.space, strict=True)]
            return [*views, ("expand", (lengths(widened),))] if lacking else views
        # A formula takes an operand at a lower rank too, which spares a view.
        lower = {
            "all": axes[len(axes) - len(given.axes) :],
            "weights": [axis for axis in self.space if axis in self.row],
            "kept": [new for new, old in zip(axes, self.space, strict=True) if old not in self.row],
        }[self.kinds[place]]
        is_spared = len(leaves(lower)) == len(own) and not views_between(given.axes, lower)
        return [*given.views] if is_spared else views

    def output(self, value: Value, name: str) -> tuple[str, list[Axis]]:
        """An output's text, in which its step has this name, and the axes of the formula's result."""
        own = leaves(value.axes)
        walked = {*own, *leaves(value.summed)}
        is_of_elements = walked == set(leaves(self.space))
        if not is_of_elements and walked != set(leaves(self.kept)):
            raise InputError("a formula gives a value for each element or for each row, and this has neither")
        is_of_row = self.reduces and self.region.axes_of(value.step).isdisjoint(self.row)
        is_spread = is_of_elements and (is_of_row or not self.region.sources_of(value.step))
        text = f"_each({name})" if is_spread else name
        if not value.summed:
            return text, self.space if is_of_elements else self.kept
        onto = [place for place, axis in enumerate(self.space, -len(self.space)) if axis in own]
        first = len(self.space) + min(onto, default=0) if is_of_elements else 0
        axes = [axis if axis in own else Axis(1) for axis in self.space[first:]]
        return f"_sum_onto({', '.join([text, *map(str, onto)])})", axes

    def replaceable(self, value: Value, outputs: Sequence[Value]) -> list[Node | int]:
        """The sources that an output may overwrite, since each value is read before it is replaced."""
        if any(each.summed for each in outputs):  # A later launch may read the inputs again.
            return []
        others = [each for each in outputs if each is not value]
        read_by_others = {place for each in others for place, _ in self.region.sources_of(each.step)}
        is_of_elements = set(leaves(value.axes)) == set(leaves(self.space))
        reads = Counter(each.source for each in self.inputs.values())
        return [
            each.source
            for place, each in self.inputs.items()
            if reads[each.source] == 1
            and not each.views
            and leaves(each.axes) == leaves(value.axes)
            and (self.kinds[place] == "all" if is_of_elements else place not in read_by_others)
        ]
