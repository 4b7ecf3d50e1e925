"""Calls that differ only in their number of rows. One is checked in full, and the others derived from it."""

import os
from collections.abc import Hashable
from typing import Any

from ckgen.errors import CkgenError
from ckgen.launch.bindings import Binding
from ckgen.launch.devices import demands
from ckgen.launch.prepared import Call
from ckgen.problems.openings import FEW_ROWS, class_top
from ckgen.selection.open_rows import Choice, OpenRows
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.library import Pattern

Key = tuple[Any, ...]  # a tag, then each tensor's signature: its kind, shape, strides and more


def surname(key: Key) -> Hashable:
    """The same for all the keys of a family, and for few others."""
    shape = key[1][1] if key[1] else ()
    return key[0], len(key), len(shape), shape[2:] if shape and shape[0] == 1 else shape[1:]


class Family:
    def __init__(self, key: Key, tensors: tuple[Tensor, ...], binding: Binding, rows: OpenRows) -> None:
        """`tensors` have this key and more than FEW_ROWS, and were checked for this binding."""
        self.calls: dict[int, Call] = {}  # by their count; the cache fills it, and keeps it small
        self._key = key
        self._arguments = binding.arguments
        self._place = binding.place
        self._rows = rows
        self._choices: dict[int, list[Choice]] = {}  # by the top of their class
        self._bindings: dict[Choice, Binding] = {}
        self._patterns = []
        for place, operand in enumerate(binding.arguments.operands):
            follower = rows.opening.followers.get(operand.name)
            if follower and tensors[place] is not None:
                self._patterns.append(Pattern(place, key[1 + place], follower.axis, follower.scaled))
        self.match = binding.library.open_matcher(tensors, self._patterns)

    def count_in(self, key: Key) -> int | None:
        """None unless a key of this surname is the family's own in all but the count."""
        first = self._patterns[0]
        try:
            count = key[1 + first.place][1][first.axis]
        except (TypeError, IndexError):  # that tensor is absent, or has fewer axes
            return None
        expected = list(self._key)
        for pattern in self._patterns:
            expected[1 + pattern.place] = pattern.signature(count)
        return count if tuple(expected) == key else None

    def derive(self, count: int) -> Call | None:
        """None where it takes a closed plan, to choose or to say what is wrong."""
        if count <= FEW_ROWS or count in self._rows.tuned_counts:
            return None
        top = class_top(count)
        choices = self._choices.get(top)
        if choices is None:
            if os.environ.get("CKGEN_RECORD"):  # closed plans record each count
                return None
            choices = self._choices[top] = self._rows.choices(top)
        for choice in choices:
            try:
                binding = self._bindings.get(choice) or self._bind(choice)
                numbers = binding.program.run(count)
            except (CkgenError, ArithmeticError):
                return None
            if numbers:
                return Call(binding, numbers)
        return None

    def _bind(self, choice: Choice) -> Binding:
        tasks = choice.tasks()
        fits = [demand.needed <= demand.limit for demand in demands(tasks, self._place)]
        conditions = [*choice.supports, *fits]
        binding = Binding(self._arguments, tasks, self._rows.registry.code, choice.count, conditions)
        self._bindings[choice] = binding
        return binding
