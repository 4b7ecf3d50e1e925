"""The hot path: launching a plan on tensors of a kind that it has already checked."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ckgen.errors import InputError
from ckgen.kernels.launches import Task
from ckgen.ops.operator import Operand
from ckgen.problems.problem import Problem, check_range
from ckgen.tensors import LIBRARIES, TensorFacts, stream_handle
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.library import Matcher
from ckgen.tensors.overlap import overlap
from ckgen.tensors.specs import WIDEST_ACCESS, TensorSpec

_MOST_CALLS = 4096  # a program whose shapes never repeat must not grow without end
_launches = 0


def launch_count() -> int:
    """How many kernels this process has launched or captured."""
    return _launches


def read(tensors: tuple[Any, ...], tag: Hashable) -> tuple[Hashable, list[int]]:
    """A key, equal for tensors that one Call can serve (None if one is unreadable), and their addresses."""
    key, pointers = [tag], []
    try:
        for tensor in tensors:
            signature, pointer = (None, 0) if tensor is None else LIBRARIES[type(tensor)].read(tensor)
            key.append(signature)
            pointers.append(pointer)
    except Exception:  # the slow path names the argument and the cause
        return None, []
    return tuple(key), pointers


class Calls:
    """The calls that have been prepared, by their tensors and a tag for all else that they depend on."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, Call] = {}
        self.latest: dict[Hashable, Call] = {}  # by tag: recognising its tensors costs less than a key

    def clear(self) -> None:
        self.by_key.clear()
        self.latest.clear()

    def find(self, tensors: tuple[Any, ...], tag: Hashable) -> tuple["Call | None", list[int]]:
        """The call for these tensors, if there is one, and their addresses."""
        call = self.latest.get(tag)
        if call and call.match and (pointers := call.match(tensors)):
            return call, pointers
        key, pointers = read(tensors, tag)
        if call := self.by_key.get(key):
            if not call.repeated:
                call.match, call.repeated = call.library.matcher(tensors), True
            self.latest[tag] = call
        return call, pointers

    def add(self, tensors: tuple[Any, ...], tag: Hashable, call: "Call") -> "Call":
        if (key := read(tensors, tag)[0]) is None:
            raise InputError(f"a tensor of this {call.problem.op} has no address that can be read")
        if len(self.by_key) >= _MOST_CALLS:
            self.clear()
        self.by_key[key] = call
        return call


class Call:
    """A plan, bound to a device, a tensor library and a choice of outputs to allocate."""

    def __init__(
        self,
        problem: Problem,
        passed: Sequence[Operand],
        found: Mapping[str, TensorFacts],
        launches: Sequence[tuple[Task, bytearray, Callable[[int], None]]],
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
        self.packed: list[int] | None = None  # the addresses that they hold, if with the default scalars
        self.repeated = False
        self.match: Matcher | None = None  # made when the call is first repeated

        # The blocks are filled from one list: passed and allocated addresses, the workspace, 0, the scalars.
        made = [operand for operand in problem.outputs if operand.name not in found]
        self.allocators = [self.library.allocator(problem.tensors[o.name], self.place) for o in made]
        slots = {operand.name: index for index, operand in enumerate((*passed, *made))}
        null = len(passed) + len(made) + 1
        self.results = itemgetter(*(slots[operand.name] for operand in problem.outputs))
        self.launches = [enqueue for _, _, enqueue in launches]
        self.blocks = []
        for task, block, _ in launches:
            recipe, present = task.instance.recipe, task.problem.tensors
            picks = [slots[name] if name in present else null for name in recipe.pointers]
            picks += [null - 1, *(null + 1 + list(problem.scalars).index(name) for name in recipe.scalars)]
            self.blocks.append((task.head.pack_into, block, itemgetter(*picks)))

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

    def run(
        self,
        tensors: tuple[Any, ...],
        values: list[Any],
        scalars: Any = None,
        stream: Any = None,
        workspace: Any = None,
        handle: int | None = None,
    ) -> Any:
        """Launches on the tensors at addresses `values`. `handle` is a stream that is already current."""
        global _launches
        if stream is not None:
            handle = stream_handle(stream)
            with self.library.on_stream(handle, self.place):
                return self.run(tensors, values, scalars, None, workspace, handle)
        if handle is None:
            handle = self.current_stream()
        scratch = 0
        if workspace is not None:
            workspace, scratch = self._workspace(workspace, values)
        elif self.allocate_workspace:
            workspace, scratch = self.allocate_workspace()
        for allocate in self.allocators:
            tensor, pointer = allocate()
            tensors += (tensor,)
            values.append(pointer)
        values.append(scratch)
        with self.lock:
            if scalars or values != self.packed:
                self.packed = None
                self._pack(values, scalars or self.scalars)
                self.packed = None if scalars else values
            for enqueue in self.launches:
                enqueue(handle)
                _launches += 1
        for index, mark in self.written:
            mark(tensors[index])
        return self.results(tensors)

    def _pack(self, pointers: list[int], scalars: tuple[float, ...]) -> None:
        """Checks what may differ from one call to the next, and writes it into the argument blocks."""
        for a, b, low, high, in_place in self.hazards:
            if low < pointers[a] - pointers[b] < high and pointers[a] - pointers[b] != in_place:
                self._check_overlap(a, b, pointers)
        for index, name in self.blends:
            if scalars[index] != 0:
                raise InputError(f"{name} != 0 blends into out=, which is missing")
        values = (*pointers, 0, *scalars)
        try:
            for pack_into, block, pick in self.blocks:
                pack_into(block, 0, *pick(values))
        except OverflowError:
            check_range(dict(zip(self.problem.scalars, scalars, strict=True)), "f32")
            raise

    def _check_overlap(self, a: int, b: int, pointers: list[int]) -> None:
        written, other = self.passed[a], self.passed[b]
        if overlap(
            self.problem.tensors[written.name], pointers[a], self.problem.tensors[other.name], pointers[b]
        ):
            raise InputError(
                f"{written.label} overlaps {other.label};"
                " an output may only be the very same view as a full-size input"
            )

    def _workspace(self, workspace: Any, pointers: list[int]) -> tuple[Any, int]:
        """A caller's workspace, which may have any dtype, and the address to use in it."""
        with naming("workspace"):
            place, start, size = LIBRARIES[type(workspace)].memory(workspace)
        pointer = start + -start % WIDEST_ACCESS
        end = pointer + self.workspace_bytes
        if place != self.place:
            raise InputError("workspace is not on the inputs' device")
        if size < self.workspace_bytes:
            raise InputError(f"workspace must hold {self.workspace_bytes} bytes; it holds {size}")
        if self.allocate_workspace and end > start + size:  # it is misaligned, with no bytes to spare
            return self.allocate_workspace()
        for operand, address in zip(self.passed, pointers, strict=True):
            low, high = self.problem.tensors[operand.name].span if address else (0, 0)
            if max(address + low, pointer) < min(address + high, end):
                raise InputError(f"workspace overlaps {operand.label}")
        return workspace, pointer


def _same_view(problem: Problem, a: Operand, b: Operand) -> bool:
    """Whether each element of `a` may replace that of `b`, which the same thread has read just before."""
    sizes = {BYTES[problem.tensors[operand.name].dtype] for operand in (a, b)}
    return (
        not b.written
        and a.spans == b.spans == "all"
        and len(sizes) == 1
        and problem.views[a.name] == problem.views[b.name]
    )
