"""The tensors for timing one problem: enough sets of inputs and outputs that no cache holds them."""

from collections.abc import Callable
from functools import cached_property
from math import inf, prod
from statistics import median
from time import perf_counter

import numpy as np

from ckgen.backends import resolve
from ckgen.checks import Case, device_of, make_arrays
from ckgen.errors import CkgenError, InputError
from ckgen.launch.plans import Plan
from ckgen.operators.addressing import Table
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem
from ckgen.tensors import LIBRARIES, to_numpy
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.device_array import empty
from ckgen.tensors.library import CPU, view_of
from ckgen.tensors.specs import WIDEST_ACCESS, TensorSpec

ROTATED_BYTES = 256 << 20  # the last cache of an MI300X
MOST_SETS = 256  # tiny problems stop here, and so rotate over less
_REPEATS = 5
_FEWEST_LAUNCHES = 12  # in one graph, so that the gap between replays counts for little...
_LONG_ENOUGH = 2e-3  # ...as it does after this many seconds
_SLOT = 512  # bytes; each tensor is placed as an allocator would place it


def bytes_moved(problem: Problem) -> int:
    """What the operator must move: each input and output once, and of a table what its rows take."""
    total = 0
    for operand in (operand for operand in problem.operands if not operand.is_idle):
        size = problem.tensors[operand.name].distinct_bytes
        if isinstance(operand.addressing, Table):
            entries = prod(problem.tensors[operand.name].shape[: operand.addressing.indexed])
            rows = prod(problem.space.lengths[axis] for axis in problem.space.kept)
            taken = prod(problem.space.lengths) * size // max(1, problem.tensors[operand.name].size)
            size = min(
                size, (taken if operand.is_gathered else size // entries * rows) * operand.addressing.uses
            )
        total += size * ((_is_filled(problem, operand) and not operand.is_scattered) + operand.written)
    return total


def _is_filled(problem: Problem, operand: Operand) -> bool:
    return not operand.output or problem.needs_old_value(operand)


def slot_of(spec: TensorSpec) -> tuple[int, int]:
    """The bytes that one set's tensor takes, and where in them it starts: no better aligned than it says."""
    low, high = spec.span
    start = -(low // _SLOT) * _SLOT + spec.alignment % WIDEST_ACCESS
    return ((start + high - 1) // _SLOT + 1) * _SLOT, start


class Fixture:
    """Checks and times plans on the first device of a target. This one needs no framework."""

    copy_method = "memcpy's speed on one large block, by the host's clock, scaled to the bytes"

    def __init__(self, problem: Problem, target: str, most_sets: int = MOST_SETS) -> None:
        self.problem = problem
        self.backend = resolve(target)[0]
        self.bytes = bytes_moved(problem)
        if not all(spec.size for spec in problem.tensors.values()):
            raise InputError(f"{problem} has no elements, so there is nothing to time")
        self.on_gpu = self.backend.dlpack_device != CPU
        self.count = min(max(ROTATED_BYTES // self.bytes + 1, 2), most_sets if self.on_gpu else 2)
        self.read = [operand for operand in problem.operands if _is_filled(problem, operand)]
        self.written = [operand for operand in problem.operands if operand.written]

    @cached_property
    def sets(self) -> list[dict[str, Tensor]]:
        """Every tensor by name, `count` times. Results are checked on the first set."""
        columns = {operand.name: self._tensors(operand) for operand in self.problem.operands}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """What the first set holds before a launch."""
        return make_arrays(self.problem, 0)

    def _image(self, operand: Operand) -> np.ndarray:
        """A slot's bytes before a launch. All ones are a NaN, or an index of -1."""
        spec = self.problem.tensors[operand.name]
        size, start = slot_of(spec)
        image = np.full(size, 255, np.uint8)
        if operand in self.read:
            view = view_of(spec, image, start)
            view[...] = self.arrays[operand.name]
        return image

    def _tensors(self, operand: Operand) -> list[Tensor]:
        spec = self.problem.tensors[operand.name]
        size, start = slot_of(spec)
        images = np.tile(self._image(operand), self.count)
        pool = empty(TensorSpec((images.size // 4,), "f32"), self.backend, 0)
        self.backend.copy(pool.pointer, images.ctypes.data, images.size, 0)
        return [pool.view(spec, start + index * size) for index in range(self.count)]

    def _workspace(self, size: int) -> Tensor:
        return empty(TensorSpec((-(-size // 4),), "f32"), self.backend, 0)

    def reset(self) -> None:
        """Poisons the first set's results, and restores those that are also read."""
        for operand in self.written:
            image = self._image(operand)
            start = slot_of(self.problem.tensors[operand.name])[1]
            self.backend.copy(self.sets[0][operand.name].pointer - start, image.ctypes.data, image.size, 0)

    def wrong(self) -> str | None:
        """Describes the first wrong element of the first set's results."""
        results = {operand.name: to_numpy(self.sets[0][operand.name]) for operand in self.written}
        return self._case.first_wrong(results)

    @cached_property
    def _case(self) -> Case:
        return Case(self.problem, self.arrays)

    @cached_property
    def _arguments(self) -> list[tuple[tuple[Tensor, ...], tuple[Tensor, ...]]]:
        inputs = self.problem.operator.inputs
        outputs = self.problem.outputs
        return [(tuple(s.get(o.name) for o in inputs), tuple(s[o.name] for o in outputs)) for s in self.sets]

    def check(self, plan: Plan) -> str | None:
        """Runs a plan once. None if its results are right, else what is wrong."""
        inputs, out = self._arguments[0]
        size = plan.workspace_bytes
        workspace = self._workspace(size) if size else None
        self.reset()
        plan(*inputs, out=out, workspace=workspace)
        self.backend.synchronize(0)
        return self.wrong()

    def time(self, plan: Plan, give_up_us: float = inf) -> float:
        """Microseconds for a plan that `check` has run. One that takes over `give_up_us` is timed once."""
        arguments, size = self._arguments, plan.workspace_bytes
        workspace = self._workspace(size) if size else None
        library = LIBRARIES[type(arguments[0][1][0])]

        def seconds(launches: int, repeats: int) -> list[float]:
            def enqueue(stream: int) -> None:
                with library.on_stream(stream, (self.backend.dlpack_device, 0)):  # once, not for each call
                    for index in range(launches):
                        inputs, out = arguments[index % self.count]
                        plan(*inputs, out=out, workspace=workspace, stream=stream)

            return self.backend.time(enqueue, 0, repeats)

        return self._median(seconds, give_up_us)

    def _median(self, seconds: Callable[[int, int], list[float]], give_up_us: float = inf) -> float:
        """Microseconds a launch. `seconds(launches, repeats)` times launches that take the sets in turn."""
        (alone,) = seconds(1, 1)
        if alone * 1e6 > give_up_us:
            return alone * 1e6
        wanted = _FEWEST_LAUNCHES if self.on_gpu else 1
        launches = self.count
        while launches < wanted and launches * alone < _LONG_ENOUGH:
            launches += self.count
        repeats = _REPEATS if launches * alone < 4 * _LONG_ENOUGH else 3
        return median(seconds(launches, repeats)) / launches * 1e6

    @cached_property
    def copies(self) -> dict[str, float]:
        """Microseconds for each way to copy as many bytes as the problem moves."""
        half = TensorSpec(((ROTATED_BYTES if self.on_gpu else self.bytes) // 4 + 1,), "f32")
        source = empty(half, self.backend, 0)
        destination = empty(half, self.backend, 0)
        seconds = []
        for _ in range(_REPEATS):
            start = perf_counter()
            self.backend.copy(destination.pointer, source.pointer, half.span[1], 0)
            seconds.append(perf_counter() - start)
        return {"memcpy": median(seconds) * 1e6 * self.bytes / (2 * half.span[1])}

    @property
    def copy_us(self) -> float:
        return min(self.copies.values())


def device_name(target: str) -> str:
    """The name of the device that times a target's code."""
    if index := device_of(target):
        raise CkgenError(f"timing uses device 0, and {target} is device {index}; make only that one visible")
    return resolve(target)[0].devices()[0].name
