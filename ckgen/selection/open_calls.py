"""Calls that differ only in their number of rows. One is checked in full, and the others derived from it."""

import os
from collections import deque
from collections.abc import Hashable

from ckgen.errors import CkgenError
from ckgen.launch.bindings import Binding
from ckgen.launch.call_cache import MOST_CALLS, CallCache, Found, Key, read
from ckgen.launch.devices import demands
from ckgen.launch.prepared import Call
from ckgen.problems.openings import FEW_ROWS, class_top
from ckgen.selection.open_rows import ClassChoice, OpenRows
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.library import Pattern

_MOST_LAYOUTS = 512
_MOST_OPEN_CALLS = 16  # whose keys are alike but for the count of rows


def _key_without_row_count(key: Key) -> Hashable:
    """All the keys of an open call have this part in common, and few other keys do."""
    shape = key[0][1] if key[0] else ()
    return len(key), len(shape), shape[2:] if shape and shape[0] == 1 else shape[1:]


class OpenCall:
    """The calls whose tensors differ only in their number of rows."""

    def __init__(self, key: Key, tensors: tuple[Tensor, ...], binding: Binding, rows: OpenRows) -> None:
        """`tensors` have this key and more than FEW_ROWS, and were checked for this binding."""
        self.calls: dict[int, Call] = {}  # by their count; the cache fills it, and keeps it small
        self._key = key
        self._arguments = binding.arguments
        self._place = binding.place
        self._rows = rows
        self._choices: dict[int, list[ClassChoice]] = {}  # by the top of their class
        self._bindings: dict[ClassChoice, Binding] = {}
        self._patterns = []
        for place, operand in enumerate(binding.arguments.operands):
            follower = rows.opening.followers.get(operand.name)
            if follower and tensors[place] is not None:
                self._patterns.append(Pattern(place, key[place], follower.axis, follower.scaled))
        self.match = binding.library.open_matcher(tensors, self._patterns)

    def count_in(self, key: Key) -> int | None:
        """A key's count of rows; None unless the key is this call's own in all else."""
        first = self._patterns[0]
        try:
            count = key[first.place][1][first.axis]
        except (TypeError, IndexError):  # that tensor is absent, or has fewer axes
            return None
        expected = list(self._key)
        for pattern in self._patterns:
            expected[pattern.place] = pattern.signature(count)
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

    def _bind(self, choice: ClassChoice) -> Binding:
        tasks = choice.tasks()
        fits = [demand.needed <= demand.limit for demand in demands(tasks, self._place)]
        conditions = [*choice.supports, *fits]
        binding = Binding(
            self._arguments, choice.problem, tasks, self._rows.registry.code, choice.count, conditions
        )
        self._bindings[choice] = binding
        return binding


class OpenCallCache(CallCache):
    """It also derives a call from one that has another count of rows."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[Hashable, tuple[OpenCall, ...]] = {}
        self._changing: OpenCall | None = None  # the one that last met a new count
        # Each is in the order of arrival. A flood of counts must not push out what is dear to plan again.
        self._repeated_keys: deque[Key] = deque()
        self._derived: deque[tuple[OpenCall, int]] = deque()
        self._layouts: deque[Hashable] = deque()

    def search(self, tensors: tuple[Tensor, ...]) -> Found:
        changing = self._changing
        if changing and changing.match and (found := changing.match(tensors)):
            count, pointers = found
            if known := changing.calls.get(count):
                return self._repeat(known, tensors), pointers
            self.latest = None  # The next new count then does not pay for its matcher.
            if derived := self._derive(changing, count):
                return derived, pointers
        key, pointers = read(tensors)
        if call := self._by_key.get(key):
            self._changing = None  # Calls that take turns then do not pay for its matcher.
            return self._repeat(call, tensors), pointers
        return self._find_relative(key, tensors) if key else None, pointers

    def open(self, key: Key, tensors: tuple[Tensor, ...], call: Call, rows: OpenRows) -> None:
        """Lets a call that was added serve other counts too. Its own must be over FEW_ROWS."""
        given = (
            o
            for o, tensor in zip(call.binding.arguments.operands, tensors, strict=False)
            if tensor is not None
        )
        if any(operand in rows.opening.recast for operand in given):  # No pattern could check its shape.
            return
        layout = _key_without_row_count(key)
        alike = self._open.get(layout, ())
        if not any(other.count_in(key) for other in alike):
            self._open[layout] = (OpenCall(key, tensors, call.binding, rows), *alike)[:_MOST_OPEN_CALLS]
        if not alike:
            self._layouts.append(layout)
            if len(self._layouts) > _MOST_LAYOUTS:
                self._open.pop(self._layouts.popleft(), None)

    def _find_relative(self, key: Key, tensors: tuple[Tensor, ...]) -> Call | None:
        for relative in self._open.get(_key_without_row_count(key), ()):
            if count := relative.count_in(key):
                if call := relative.calls.get(count):
                    self._keep(key, call, self._repeated_keys)
                    return self._repeat(call, tensors)
                self._changing = relative
                self.latest = None
                return self._derive(relative, count)
        return None

    def _derive(self, relative: OpenCall, count: int) -> Call | None:
        if call := relative.derive(count):
            relative.calls[count] = call
            self._derived.append((relative, count))
            if len(self._derived) > MOST_CALLS:
                owner, oldest = self._derived.popleft()
                owner.calls.pop(oldest, None)
        return call
