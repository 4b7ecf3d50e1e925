"""The simulator as a back end. It compiles as HIP does, and its device's memory is the host's."""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ckgen import backends
from ckgen.backends.cpu import CpuBackend
from ckgen.backends.hip import HipBackend
from ckgen.backends.protocol import Device, Launch, Target
from ckgen.errors import CkgenError, InputError
from ckgen.simulator.interface import Outcome, Region, Variation
from ckgen.simulator.interpreter import library
from ckgen.simulator.kernel import LoadedKernel, loaded

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
_NEAR = 1 << 20  # A stray access within this many bytes of a tensor is described by its distance.


class Extent(NamedTuple):
    """Memory that kernels may use."""

    name: str
    addresses: range
    writable: bool


@dataclass
class Counts:
    """What launches have executed. Instructions are counted for every lane of a wave, active or not."""

    vector_instructions: int = 0
    vector_cost: int = 0  # Here a transcendental or a 32-bit multiply counts four times.
    serial_trips: int = 0  # It sums each launch's longest chain of waits for global memory.
    bytes_read: Counter[str] = field(default_factory=Counter)  # by the extent's name
    masked_read: str | None = None  # It is the first instruction that read a masked-off lane.


class Simulator(CpuBackend):
    """One simulated chip. Launches are synchronous, and one thread makes them."""

    dlpack_device = 12  # kDLExtDev
    suffix = HipBackend.suffix

    def __init__(self, name: str) -> None:
        self.chip = backends.resolve(name)[1]
        if self.chip.name not in TARGETS:
            raise InputError(f"the simulator does not know {name}; it knows {', '.join(TARGETS)}")
        self.variations = Variation(0)
        self.counts = Counts()
        self._extents: list[Extent] = []

    def prepare(self) -> None:
        """Compiles the interpreter now, if the cache lacks it, so that workers need not each do so."""
        library()

    def target(self, name: str) -> Target | None:
        return self.chip if HipBackend().target(name) == self.chip else None

    def compiler(self) -> str:
        return HipBackend().compiler()

    def compile(self, source: str, target: Target) -> bytes:
        return HipBackend().compile(source, target)

    def devices(self) -> list[Device]:
        return [Device(0, f"simulated {self.chip.name}", self.chip.name)]

    def allocate(self, size: int, device: int) -> int:
        pointer = super().allocate(size, device)
        self._extents.append(Extent("an allocation", range(pointer, pointer + size), writable=True))
        return pointer

    def free(self, pointer: int, device: int) -> None:
        self._extents = [extent for extent in self._extents if extent.addresses.start != pointer]
        super().free(pointer, device)

    @contextmanager
    def mapped(self, extents: Iterable[Extent]) -> Iterator[None]:
        """Lets kernels use this memory of the host for a while."""
        added = list(extents)
        self._extents += added
        try:
            yield
        finally:
            self._extents = [extent for extent in self._extents if extent not in added]

    def time(self, enqueue: Callable[[int], None], device: int, repeats: int) -> list[float]:
        raise CkgenError("the simulator does not model time")

    def load(self, launch: Launch, device: int) -> Callable[[int], None]:
        with _naming(launch.symbol):
            kernel = loaded(launch.code, launch.symbol, self.chip)

        def run(stream: int) -> None:
            with _naming(launch.symbol):
                self._run(kernel, launch)

        return run

    def _run(self, kernel: LoadedKernel, launch: Launch) -> None:
        kernel.check(launch)
        content = kernel.argument_segment(launch)
        segment = ctypes.create_string_buffer(content, len(content))
        extents = [
            *self._extents,
            Extent("the arguments", _addresses(segment), writable=False),
            Extent("the code object", _addresses(kernel.image), writable=False),
        ]
        regions = [
            Region(extent.addresses.start, extent.addresses.stop, extent.writable) for extent in extents
        ]
        dispatch = kernel.dispatch(launch, _addresses(segment))
        dispatch.regions = (Region * len(regions))(*regions)
        dispatch.region_count = len(regions)
        dispatch.variations = self.variations
        outcome = Outcome()
        has_ended = library().simulate(ctypes.byref(dispatch), ctypes.byref(outcome))

        counts = self.counts
        counts.vector_instructions += outcome.vector_instructions
        counts.vector_cost += outcome.vector_cost
        counts.serial_trips += outcome.serial_trips
        for place, extent in enumerate(extents):
            counts.bytes_read[extent.name] += dispatch.regions[place].bytes_read
        if outcome.masked_read >= 0 and not counts.masked_read:
            counts.masked_read = kernel.program.describe(outcome.masked_read)
        if not has_ended:
            fault = outcome.fault.decode()
            if fault.startswith(("a stray read", "a stray write")):
                fault += _whereabouts(outcome.address, extents)
            instruction = kernel.program.describe(outcome.instruction)
            raise CkgenError(
                f"{fault}, by {instruction}, in wave {outcome.wave} of block {tuple(outcome.block)}"
            )


@contextmanager
def simulating(target: str) -> Iterator[Simulator]:
    """Gives this process a simulated device for a while, which hides any real one of that target."""
    simulator = Simulator(target)
    backends.register_backend(simulator)
    try:
        yield simulator
    finally:
        backends.unregister_backend(simulator)


@contextmanager
def _naming(symbol: str) -> Iterator[None]:
    try:
        yield
    except CkgenError as error:
        raise CkgenError(f"{symbol}: {error}") from None


def _addresses(buffer: "ctypes.Array[ctypes.c_char]") -> range:
    return range(ctypes.addressof(buffer), ctypes.addressof(buffer) + len(buffer))


def _whereabouts(address: int, extents: list[Extent]) -> str:
    def distance(extent: Extent) -> int:
        return max(extent.addresses.start - address, address - extent.addresses.stop)

    nearest = min(extents, key=distance)
    if distance(nearest) > _NEAR:
        return f" at address {address:#x}"
    size = f"{len(nearest.addresses)} bytes{'' if nearest.writable else ', read-only'}"
    return f" at byte {address - nearest.addresses.start} of {nearest.name} ({size})"
