"""Loaded launches and their argument blocks. The counts of a class share them, and take turns."""

import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from operator import itemgetter

from ckgen.backends import resolve
from ckgen.backends.protocol import Launch, Refused
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Geometry, Task
from ckgen.language.integers.partial import Numbers, SymbolEvaluator
from ckgen.system.forks import Locked

Code = Callable[[Instance], bytes]
Enqueue = Callable[[int], None]

_put_word = struct.Struct("q").pack_into


class BoundLaunch:
    """A launch's argument block, and where in a call's addresses and numbers to find what it lacks."""

    def __init__(self, task: Task, geometry: Geometry, head: Sequence[int], program: SymbolEvaluator) -> None:
        self.instance = task.instance
        self.symbol = task.instance.symbol
        self.backend = resolve(str(task.instance.target))[0]
        self.arguments = bytearray(geometry.arguments)
        self.pack_head = task.head.pack_into
        self.step_offset = task.head.size
        self.phases = geometry.phases
        self.pick_head = itemgetter(*head)
        self.open_words = [(offset, program.slot(word)) for offset, word in geometry.open_words]
        self.grid = program.getter(geometry.grid)
        self.sizes = program.getter((geometry.block, geometry.shared_bytes, geometry.cluster))
        self.enqueue: Enqueue  # set when it is first loaded
        self.resize: Callable[[tuple[int, ...], int, int], None] | None = None  # if the back end offers it
        self.cluster = 0  # the one that `enqueue` was loaded for


def _resident(launch: BoundLaunch, together: Enqueue, apart: Enqueue) -> Enqueue:
    """One launch whose blocks wait for each other. If that is refused, it makes one for each phase."""
    put_step = partial(_put_word, launch.arguments, launch.step_offset)
    resizers = [getattr(each, "resize", None) for each in (together, apart)]

    def enqueue(stream: int) -> None:
        try:
            put_step(0)
            together(stream)
        except Refused:
            for phase in range(launch.phases):
                put_step(~phase)
                apart(stream)

    def resize(grid: tuple[int, ...], block: int, shared_bytes: int) -> None:
        for own in filter(None, resizers):
            own(grid, block, shared_bytes)

    if all(resizers):
        enqueue.resize = resize  # type: ignore[attr-defined]
    return enqueue


class Launcher(Locked):
    """A change first clears `numbers` or `packed`, so one that is cut short is made again."""

    def __init__(self, launches: Sequence[BoundLaunch], code: Code, device: int) -> None:
        super().__init__()
        self.launches = launches
        self.enqueues: list[Enqueue] = []
        self.numbers: Numbers | None = None  # those of the count that the launches are set for
        self.packed: list[int] | None = None  # the addresses that they hold
        self.scalars: tuple[float, ...] = ()  # the scalars that they hold beside those
        self._code = code
        self._codes: dict[Instance, bytes] = {}
        self._device = device

    def fetch_code(self) -> None:
        """Compiles, if need be. It needs no lock, and is done before any launch."""
        instances = list(dict.fromkeys(launch.instance for launch in self.launches))
        with ThreadPoolExecutor() as pool:  # The parts of a plan compile side by side.
            codes = (pool.map if len(instances) > 1 else map)(self._code, instances)
            self._codes = dict(zip(instances, codes, strict=True))

    def set_count(self, numbers: Numbers) -> None:
        self.numbers = self.packed = None
        self.enqueues = []
        for launch in self.launches:
            grid = launch.grid(numbers)
            if not grid[0]:
                continue
            for offset, slot in launch.open_words:
                _put_word(launch.arguments, offset, numbers[slot])
            block, shared_bytes, cluster = launch.sizes(numbers)
            if launch.resize and cluster == launch.cluster:
                launch.resize(grid, block, shared_bytes)
            else:
                self._load(launch, (grid[0], grid[1], grid[2]), block, shared_bytes, cluster)
            self.enqueues.append(launch.enqueue)
        self.numbers = numbers

    def _load(
        self, launch: BoundLaunch, grid: tuple[int, int, int], block: int, shared_bytes: int, cluster: int
    ) -> None:
        described = Launch(
            self._codes[launch.instance], launch.symbol, grid, block, shared_bytes, launch.arguments, cluster
        )
        launch.enqueue = launch.backend.load(described, self._device)
        if launch.phases:
            together = launch.backend.load(replace(described, resident=True), self._device)
            launch.enqueue = _resident(launch, together, launch.enqueue)
        launch.resize = getattr(launch.enqueue, "resize", None)
        launch.cluster = cluster
