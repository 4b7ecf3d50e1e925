"""When a DeviceArray's memory is freed.

A kernel on any stream may still be using it, so freeing must wait for the whole device, and would spoil a
graph's capture. Dropped memory is therefore only noted, and later freed in bulk.
"""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from ckgen.backends.protocol import Backend
from ckgen.errors import CkgenError
from ckgen.tensors.library import Place

MOST_DROPPED_BYTES = 256 << 20
MOST_DROPPED_BLOCKS = 256

Owner = TypeVar("Owner")


class _Block(NamedTuple):
    pointer: int
    size: int


stream = ContextVar("stream", default=0)  # It is that of the call which allocates.
_dropped: defaultdict[Place, deque[_Block]] = defaultdict(deque)


@contextmanager
def on_stream(handle: int) -> Iterator[None]:
    earlier = stream.set(handle)
    try:
        yield
    finally:
        stream.reset(earlier)


def has_graphs(backend: Backend) -> bool:
    return hasattr(backend, "is_capturing")


def is_capturing(backend: Backend, device: int) -> bool:
    ask = getattr(backend, "is_capturing", None)
    return ask is not None and ask(stream.get(), device)


def allocate(size: int, backend: Backend, device: int, owner_of: Callable[[int], Owner]) -> Owner:
    """Gives new memory to an owner. A graph may be replayed at any time, so it keeps its memory for good."""
    if is_capturing(backend, device):
        return owner_of(backend.allocate(size, device))
    dropped = _dropped[backend.dlpack_device, device]
    if len(dropped) > MOST_DROPPED_BLOCKS or sum(block.size for block in dropped.copy()) > MOST_DROPPED_BYTES:
        free_dropped(backend, device)
    try:
        pointer = backend.allocate(size, device)
    except CkgenError:
        free_dropped(backend, device)
        pointer = backend.allocate(size, device)
    owner = owner_of(pointer)
    weakref.finalize(owner, _drop, backend, device, _Block(pointer, size)).atexit = False
    return owner


def _drop(backend: Backend, device: int, block: _Block) -> None:
    _dropped[backend.dlpack_device, device].append(block)
    if not has_graphs(backend):
        with suppress(CkgenError):  # A device that has failed says so at its next use.
            free_dropped(backend, device)


def free_dropped(backend: Backend, device: int) -> None:
    """Waits for the device, if there is anything to free."""
    dropped = _dropped[backend.dlpack_device, device]
    blocks = []
    with suppress(IndexError):  # Other threads may be taking blocks too.
        while True:
            blocks.append(dropped.popleft())
    if blocks:
        backend.synchronize(device)
    for block in blocks:
        backend.free(block.pointer, device)
