"""What a back end is, and the values that pass through one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ckgen.errors import CkgenError


@dataclass(frozen=True)
class Target:
    """A chip's properties. Known from the name alone, so planning needs no GPU and no compiler."""

    name: str
    prelude: str  # the template that holds what differs by vendor
    wave_size: int
    compute_units: int
    threads_per_unit: int
    shared_per_block: int  # bytes
    shared_per_unit: int
    cluster_size: int = 1  # the most blocks that can reach each other's shared memory
    # It issues few instructions for each byte that it moves, so kernels take the forms that save some.
    scarce_arithmetic: bool = False
    # These are for the heuristic, and default to an H100's.
    registers_per_unit: int = 65_536
    bytes_per_us: int = 23_000  # that a compute unit gets when all of them stream
    instructions_per_us: int = 225_000  # that a compute unit issues, counted for each thread
    resident_units: int = 0  # those that a launch may fill with blocks which wait for each other


@dataclass(frozen=True)
class Device:
    index: int
    name: str  # as the vendor sells it
    target: str
    integrated: bool = False  # it is part of the processor, and yields to a discrete GPU


@dataclass(frozen=True)
class Launch:
    """One kernel launch. The kernel takes one struct by value, and `arguments` holds its bytes."""

    code: bytes
    symbol: str
    grid: tuple[int, int, int]
    block: int
    shared_bytes: int
    arguments: bytearray
    cluster: int = 1  # consecutive blocks along x that form a cluster
    resident: bool = False  # Its blocks wait for each other, so all must be on the device at once.


class Refused(CkgenError):
    """The blocks of a resident launch would not all fit the device. Nothing has been enqueued."""


class Backend(Protocol):
    """Compiles for a family of targets and runs on their devices. Failures raise CkgenError.

    It may also have `finish(stream, device)`, which waits for one stream and returns True, or returns False
    at once if the stream is being captured in a graph. Without it, `synchronize` is used. With
    `is_capturing(stream, device)`, dropped memory is freed later and in bulk. With `largest_cluster(target)`
    and `resident_units(target)`, plans keep to what the device in use allows.
    """

    dlpack_device: int  # the DLDeviceType of its memory
    suffix: str  # of a code object's file

    def target(self, name: str) -> Target | None:
        """The properties of one of this back end's targets; None if the name is not its own."""

    def compiler(self) -> str:
        """Identifies the compiler and its options, cheaply. If it is missing, says how to get it."""

    def compile(self, source: str, target: Target) -> bytes:
        """The code object; the same input gives the same bytes. Runs in a worker, since it may crash."""

    def devices(self) -> list[Device]:
        """The devices that are present. With no driver there are none."""

    def load(self, launch: Launch, device: int) -> Callable[[int], None]:
        """Loads the code, once for each device and for good, and returns a function of a stream handle.

        That function enqueues the launch with whatever `launch.arguments` holds when it is called.
        It may have an attribute `resize(grid, block, shared_bytes)`, which changes those for its later calls;
        without one, each new count of rows is loaded anew. That of a resident launch may raise Refused.
        """

    def allocate(self, size: int, device: int) -> int: ...

    def free(self, pointer: int, device: int) -> None: ...

    def copy(self, destination: int, source: int, size: int, device: int) -> None:
        """Copies between host and device addresses in any direction, and waits."""

    def synchronize(self, device: int) -> None: ...

    def time(self, enqueue: Callable[[int], None], device: int, repeats: int) -> list[float]:
        """Seconds, `repeats` times, that the work of `enqueue(stream)` takes; on a GPU, by graph replay."""
