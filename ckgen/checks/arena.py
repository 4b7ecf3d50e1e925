"""Memory that shows stray accesses: every tensor lies in poison, between pages that the CPU cannot touch."""

import ctypes
import mmap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from ckgen.backends import resolve
from ckgen.simulator import Extent, Simulator
from ckgen.tensors import HOST, DeviceArray
from ckgen.tensors.device_array import empty, wrap
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.library import view_of
from ckgen.tensors.specs import WIDEST_ACCESS, TensorSpec

_PAGE = mmap.PAGESIZE
# NaNs in every float type. They differ, so that copying from one guard zone to another shows.
_AROUND_INPUTS, _AROUND_OUTPUTS = 0xFFF9, 0xFFFB
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


class Arena:
    """Each tensor has its own pages, and lies as near to their start, or end, as its alignment allows."""

    def __init__(self, specs: Mapping[str, TensorSpec], written: Iterable[str], at_end: bool) -> None:
        self.specs = specs
        self.written = set(written)
        self.pages: dict[str, range] = {}  # a tensor's own, without the guard page on either side
        self.origins: dict[str, int] = {}  # of first elements
        size = 0
        for name, spec in specs.items():
            low, high = spec.span
            start = size + _PAGE
            end = start + -(-(high - low + 2 * WIDEST_ACCESS) // _PAGE) * _PAGE
            period = min(2 * spec.alignment, WIDEST_ACCESS)  # no better aligned than the spec promises
            first, last = start - low, end - high
            first = first + (spec.alignment - first) % period
            last = last - (last - spec.alignment) % period
            self.pages[name] = range(start, end)
            self.origins[name] = last if at_end else first
            size = end + _PAGE
        self.memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        for name, pages in self.pages.items():
            poison = _AROUND_OUTPUTS if name in self.written else _AROUND_INPUTS
            self.memory[pages.start - _PAGE : pages.stop + _PAGE].view(np.uint16).fill(poison)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._view(self.memory, name)

    def _view(self, memory: np.ndarray, name: str) -> np.ndarray:
        spec = self.specs[name]
        return view_of(spec, memory, self.origins[name])

    @contextmanager
    def on(self, target: str, device: int) -> Iterator[dict[str, DeviceArray]]:
        """The tensors on a device. Afterwards this arena holds what the device left."""
        backend = resolve(target)[0]
        address = self.memory.ctypes.data
        size = self.memory.size
        self._before = self.memory.copy()

        def tensors(base: int) -> dict[str, DeviceArray]:
            return {n: wrap(base + self.origins[n], spec, backend, device) for n, spec in self.specs.items()}

        if backend.dlpack_device == HOST[0]:
            self._guard(0)
            try:
                yield tensors(address)
            finally:
                self._guard(mmap.PROT_READ | mmap.PROT_WRITE)
        elif isinstance(backend, Simulator):
            with backend.mapped(map(self._extent, self.specs)):
                yield tensors(address)
        else:
            block = empty(TensorSpec((size // 4,), "f32"), backend, device)
            backend.copy(block.pointer, address, size, device)
            yield tensors(block.pointer)
            backend.synchronize(device)
            backend.copy(address, block.pointer, size, device)

    def _extent(self, name: str) -> Extent:
        origin = self.memory.ctypes.data + self.origins[name]
        low, high = self.specs[name].span
        return Extent(name, range(origin + low, origin + high), writable=name in self.written)

    def _guard(self, access: int) -> None:
        address = self.memory.ctypes.data
        for pages in self.pages.values():
            for page in (pages.start - _PAGE, pages.stop):
                _protect(address + page, _PAGE, access)

    def stray_write(self) -> str | None:
        """The first change, since `on`, to anything but the elements of a written tensor."""
        for name in self.written:
            self._view(self._before, name)[...] = self[name]
        changed = self._before.view(np.uint16) != self.memory.view(np.uint16)
        if not changed.any():
            return None
        byte = 2 * int(changed.argmax())
        name = next(name for name, pages in self.pages.items() if byte < pages.stop + _PAGE)
        offset = (byte - self.origins[name]) // BYTES[self.specs[name].dtype]
        what = f"outside {name}" if name in self.written else f"to the input {name}, or beside it"
        return f"it wrote {what}, at offset {offset} from its first element"
