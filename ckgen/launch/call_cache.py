"""Finds the call that was prepared for some tensors."""

from collections import deque
from typing import Any

from ckgen.errors import InputError
from ckgen.launch.prepared import Call
from ckgen.tensors import LIBRARIES
from ckgen.tensors.aliases import Tensor

# A program whose shapes never repeat must not grow without end, so the oldest entry makes room.
MOST_CALLS = 4096

Key = tuple[Any, ...]  # each tensor's signature: its kind, shape, strides and more
Found = tuple[Call | None, list[int]]  # a call, if there is one, and the tensors' addresses


def read(tensors: tuple[Tensor, ...]) -> tuple[Key | None, list[int]]:
    """A key, equal for tensors that one Call can serve (None if one is unreadable), and their addresses."""
    key = []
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
    """Calls by their tensors. Threads may share it."""

    def __init__(self) -> None:
        self.latest: Call | None = None  # Its matcher recognises tensors sooner than a key does.
        self._by_key: dict[Key | None, Call] = {}
        self._planned_keys: deque[Key] = deque()  # in the order of arrival

    def find(self, tensors: tuple[Tensor, ...]) -> Found:
        call = self.latest
        if call and (pointers := call.match(tensors)):
            return call, pointers
        return self.search(tensors)

    def search(self, tensors: tuple[Tensor, ...]) -> Found:
        """As `find`, for tensors that are not the latest call's."""
        key, pointers = read(tensors)
        call = self._by_key.get(key)
        return call and self._repeat(call, tensors), pointers

    def add(self, tensors: tuple[Tensor, ...], call: Call) -> Key:
        """Keeps a call whose tensors have been checked."""
        key = read(tensors)[0]
        if key is None:
            raise InputError(f"a tensor of this {call.binding.problem.op} has no address that can be read")
        self._keep(key, call, self._planned_keys)
        return key

    def _repeat(self, call: Call, tensors: tuple[Tensor, ...]) -> Call:
        if not call.repeated:
            call.match = call.binding.library.matcher(tensors) or call.match
            call.repeated = True
        self.latest = call
        return call

    def _keep(self, key: Key, call: Call, arrivals: deque[Key]) -> None:
        self._by_key[key] = call
        arrivals.append(key)
        if len(arrivals) > MOST_CALLS:
            self._by_key.pop(arrivals.popleft(), None)
