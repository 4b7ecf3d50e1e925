"""Finds the call that was prepared for some tensors, or derives one from a call with another count."""

from collections import deque
from collections.abc import Hashable

from ckgen.errors import InputError
from ckgen.launch.prepared import Call
from ckgen.problems.openings import FEW_ROWS
from ckgen.selection.open_calls import Family, Key, surname
from ckgen.selection.open_rows import OpenRows
from ckgen.tensors import LIBRARIES
from ckgen.tensors.aliases import Tensor

# A program whose shapes never repeat must not grow without end, so the oldest entry makes room.
MOST_CALLS = 4096  # of each kind: planned, derived, and derived and then repeated
MOST_SURNAMES = 512
MOST_FAMILIES = 16  # of one surname


def read(tensors: tuple[Tensor, ...], tag: Hashable) -> tuple[Key | None, list[int]]:
    """A key, equal for tensors that one Call can serve (None if one is unreadable), and their addresses."""
    key = [tag]
    pointers = []
    try:
        for tensor in tensors:
            signature, pointer = (None, 0) if tensor is None else LIBRARIES[type(tensor)].read(tensor)
            key.append(signature)
            pointers.append(pointer)
    except Exception:  # the slow path names the argument and the cause
        return None, []
    return tuple(key), pointers


class CallCache:
    """Calls by their tensors and a tag for all else that they depend on. Threads may share it."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Starts with new containers, since another thread may be in the middle of using the old."""
        self._by_key: dict[Key | None, Call] = {}
        self._latest: dict[Hashable, Call] = {}  # by tag: recognising its tensors costs less than a key
        self._families: dict[Hashable, tuple[Family, ...]] = {}  # by surname
        self._changing: dict[Hashable, Family] = {}  # by tag: the family that last met a new count
        # Each in the order of arrival. A flood of counts must not push out what is dear to plan again.
        self._planned_keys: deque[Key] = deque()
        self._repeated_keys: deque[Key] = deque()
        self._derived: deque[tuple[Family, int]] = deque()
        self._surnames: deque[Hashable] = deque()

    def find(self, tensors: tuple[Tensor, ...], tag: Hashable) -> tuple[Call | None, list[int]]:
        """The call for these tensors, if there is one, and their addresses."""
        call = self._latest.get(tag)
        if call and call.match and (pointers := call.match(tensors)):
            return call, pointers
        family = self._changing.get(tag) if self._changing else None
        if family and family.match and (found := family.match(tensors)):
            count, pointers = found
            if known := family.calls.get(count):
                return self._repeat(known, tensors, tag), pointers
            if call:  # so that the next new count does not pay for its matcher
                self._latest.pop(tag, None)
            if derived := self._derive(family, count):
                return derived, pointers
        key, pointers = read(tensors, tag)
        if call := self._by_key.get(key):
            if family:  # so that calls which take turns do not pay for its matcher
                self._changing.pop(tag, None)
            if not call.repeated:
                self._repeat(call, tensors, tag)
            self._latest[tag] = call
        elif key and tensors:
            call = self._find_relative(key, tensors)
        return call, pointers

    def _repeat(self, call: Call, tensors: tuple[Tensor, ...], tag: Hashable) -> Call:
        if not call.repeated:
            call.match = call.binding.library.matcher(tensors)
            call.repeated = True
        self._latest[tag] = call
        return call

    def _find_relative(self, key: Key, tensors: tuple[Tensor, ...]) -> Call | None:
        for family in self._families.get(surname(key), ()):
            if count := family.count_in(key):
                if call := family.calls.get(count):
                    self._keep(key, call, self._repeated_keys)
                    return self._repeat(call, tensors, key[0])
                self._changing[key[0]] = family
                self._latest.pop(key[0], None)
                return self._derive(family, count)
        return None

    def _derive(self, family: Family, count: int) -> Call | None:
        if call := family.derive(count):
            family.calls[count] = call
            arrivals = self._derived
            arrivals.append((family, count))
            if len(arrivals) > MOST_CALLS:
                owner, oldest = arrivals.popleft()
                owner.calls.pop(oldest, None)
        return call

    def add(
        self, tensors: tuple[Tensor, ...], tag: Hashable, call: Call, rows: OpenRows | None = None
    ) -> None:
        """Keeps a call whose tensors have been checked. With `rows`, it serves other counts too."""
        key = read(tensors, tag)[0]
        if key is None:
            raise InputError(f"a tensor of this {call.binding.problem.op} has no address that can be read")
        self._keep(key, call, self._planned_keys)
        if rows is None or call.binding.problem.space.shape[rows.opening.axis] <= FEW_ROWS:
            return
        name = surname(key)
        families = self._families.get(name, ())
        if not any(family.count_in(key) for family in families):
            self._families[name] = (Family(key, tensors, call.binding, rows), *families)[:MOST_FAMILIES]
        if not families:
            arrivals = self._surnames
            arrivals.append(name)
            if len(arrivals) > MOST_SURNAMES:
                self._families.pop(arrivals.popleft(), None)

    def _keep(self, key: Key, call: Call, arrivals: deque[Key]) -> None:
        self._by_key[key] = call
        arrivals.append(key)
        if len(arrivals) > MOST_CALLS:
            oldest = arrivals.popleft()
            self._by_key.pop(oldest, None)
            self._latest.pop(oldest[0], None)
            self._changing.pop(oldest[0], None)
