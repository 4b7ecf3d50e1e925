"""The hot path: launching a plan on tensors of a kind that it has already checked."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ckgen.dtypes import BYTES
from ckgen.errors import InputError
from ckgen.launches import Stage
from ckgen.ops.operator import Operand
from ckgen.overlap import overlap
from ckgen.problems import Problem
from ckgen.specs import WIDEST_ACCESS, TensorSpec
from ckgen.tensors import LIBRARIES, Described, stream_handle
from ckgen.tensors.arguments import naming

_launches = 0


def launch_count() -> int:
    """How many kernels this process has launched or captured."""
    return _launches


def read(tensors: tuple[Any, ...], tag: Hashable) -> tuple[Hashable, list[int]]:
    """A key that is equal for tensors that one Call can serve, and their addresses."""
    key, pointers = [tag], []
    try:
        for tensor in tensors:
            signature, pointer = (None, 0) if tensor is None else LIBRARIES[type(tensor)].read(tensor)
            key.append(signature)
            pointers.append(pointer)
    except (
        Exception
    ):  # a key that matches nothing leads to the slow path, which names the argument and the cause
        return object(), []
    return tuple(key), pointers


class Call:
    """A plan, bound to a device, a tensor library and a choice of outputs to allocate."""

    def __init__(
        self,
        problem: Problem,
        passed: Sequence[Operand],
        found: Mapping[str, Described],
        launches: Sequence[tuple[Stage, bytearray, Callable[[int], None]]],
        workspace_bytes: int,
    ) -> None:
        first = next(iter(found.values()))
        self.problem, self.passed, self.library, self.place = problem, passed, first.library, first.place
        self.scalars = tuple(problem.scalars.values())
        self.scalar_types = (float,) * len(self.scalars)
        self.current_stream = self.library.current_stream(self.place)
        self.workspace_bytes = workspace_bytes
        scratch = TensorSpec((-(-workspace_bytes // 4),), "f32")
        self.allocate_workspace = self.library.allocator(scratch, self.place) if workspace_bytes else None
        self.lock = threading.Lock()  # guards the argument blocks

        # A call works on one list: the passed tensors' addresses, the allocated ones', 0, the workspace, the scalars.
        made = [operand for operand in problem.outputs if operand.name not in found]
        self.allocators = [self.library.allocator(problem.tensors[o.name], self.place) for o in made]
        slots = {operand.name: index for index, operand in enumerate((*passed, *made))}
        null = len(passed) + len(made)
        self.results = itemgetter(*(slots[operand.name] for operand in problem.outputs))
        self.launches = []
        for stage, block, enqueue in launches:
            recipe, present = stage.instance.recipe, stage.problem.tensors
            picks = [slots[name] if name in present else null for name in recipe.pointers]
            picks += [null + 1, *(null + 2 + list(problem.scalars).index(name) for name in recipe.scalars)]
            self.launches.append((stage.head.pack_into, block, itemgetter(*picks), enqueue))

        self.blends = [(list(problem.scalars).index(o.prior), o.prior) for o in made if o.prior]
        written = [o for o in passed if o.written and o.name in found]
        self.written = [(slots[o.name], mark) for o in written if (mark := found[o.name].library.written)]
        self.hazards = []  # for two tensors, the distances between their addresses at which their bytes meet
        for a in written:
            for b in passed:
                if b.name in found and not (b.written and slots[b.name] >= slots[a.name]):
                    (a_low, a_high), (b_low, b_high) = (
                        problem.tensors[a.name].span,
                        problem.tensors[b.name].span,
                    )
                    if a_high and b_high:
                        in_place = 0 if _same_view(problem, a, b) else None
                        self.hazards.append(
                            (slots[a.name], slots[b.name], b_low - a_high, b_high - a_low, in_place)
                        )

    def __call__(
        self,
        tensors: tuple[Any, ...],
        values: list[Any],
        scalars: Any,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        if stream is None:
            return self.run(tensors, values, scalars or self.scalars, self.current_stream(), workspace)
        handle = stream_handle(stream)
        with self.library.on_stream(handle, self.place):
            return self.run(tensors, values, scalars or self.scalars, handle, workspace)

    def run(
        self, tensors: tuple[Any, ...], values: list[Any], scalars: Any, stream: int, workspace: Any
    ) -> Any:
        global _launches
        for a, b, low, high, in_place in self.hazards:
            if low < values[a] - values[b] < high and values[a] - values[b] != in_place:
                self._check_overlap(a, b, values)
        for index, name in self.blends:
            if scalars[index] != 0:
                raise InputError(f"{name} != 0 blends into out=, which is missing")
        scratch = 0
        if workspace is not None:
            scratch = self._workspace(workspace, values)
        elif self.allocate_workspace:
            workspace, scratch = self.allocate_workspace()
        for allocate in self.allocators:
            tensor, pointer = allocate()
            tensors += (tensor,)
            values.append(pointer)
        values += (0, scratch, *scalars)
        with self.lock:
            for pack_into, block, pick, enqueue in self.launches:
                pack_into(block, 0, *pick(values))
                enqueue(stream)
                _launches += 1
        for index, mark in self.written:
            mark(tensors[index])
        return self.results(tensors)

    def _check_overlap(self, a: int, b: int, pointers: list[int]) -> None:
        written, other = self.passed[a], self.passed[b]
        if overlap(
            self.problem.tensors[written.name], pointers[a], self.problem.tensors[other.name], pointers[b]
        ):
            raise InputError(
                f"{written.label} overlaps {other.label};"
                " an output may only be the very same view as a full-size input"
            )

    def _workspace(self, workspace: Any, pointers: list[int]) -> int:
        """The address to use in a caller's workspace, which may have any dtype."""
        with naming("workspace"):
            place, start, size = LIBRARIES[type(workspace)].memory(workspace)
        pointer = start + -start % WIDEST_ACCESS
        end = pointer + self.workspace_bytes
        if place != self.place:
            raise InputError("workspace is not on the inputs' device")
        if self.workspace_bytes and end > start + size:
            raise InputError(f"workspace must hold {end - start} bytes; it holds {size}")
        for operand, address in zip(self.passed, pointers, strict=True):
            low, high = self.problem.tensors[operand.name].span if address else (0, 0)
            if max(address + low, pointer) < min(address + high, end):
                raise InputError(f"workspace overlaps {operand.name}")
        return pointer


def _same_view(problem: Problem, a: Operand, b: Operand) -> bool:
    """Whether each element of `a` may replace that of `b`, which the same thread has read just before."""
    sizes = {BYTES[problem.tensors[operand.name].dtype] for operand in (a, b)}
    return (
        not b.written
        and a.spans == b.spans == "all"
        and len(sizes) == 1
        and problem.views[a.name] == problem.views[b.name]
    )
