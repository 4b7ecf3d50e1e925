"""The hot path: launching a plan on tensors of a kind that it has already checked."""

from copy import copy

from ckgen.errors import InputError
from ckgen.language.integers.partial import Numbers
from ckgen.launch.bindings import Binding, Hazard
from ckgen.problems.scalars import check_range
from ckgen.tensors import LIBRARIES, stream_handle
from ckgen.tensors.aliases import Results, StreamLike, Tensor
from ckgen.tensors.arguments import naming
from ckgen.tensors.library import Allocator, Matcher
from ckgen.tensors.overlap import overlap
from ckgen.tensors.specs import WIDEST_ACCESS

_launches = 0


def launch_count() -> int:
    """How many kernels this process has launched or captured."""
    return _launches


def _matches_nothing(tensors: tuple[Tensor, ...]) -> None:
    return None


class Call:
    """A binding at one count of rows. Serving makes one for each new count, so making one must be quick."""

    __slots__ = ("allocate_workspace", "allocators", "binding", "match", "numbers", "repeated")

    def __init__(self, binding: Binding, numbers: Numbers) -> None:
        self.binding = binding
        self.numbers = numbers
        self.repeated = False
        self.match: Matcher = _matches_nothing  # A library may give one when the call is first repeated.
        self.allocators: list[Allocator] = []
        for allocator, shape, strides in binding.outputs:
            self.allocators.append(allocator(shape(numbers), strides(numbers)))
        size = numbers[binding.workspace_bytes]
        self.allocate_workspace = binding.workspaces((-(-size // 4),), (1,)) if size else None
        if binding.launcher.numbers is None:
            binding.launcher.fetch_code()

    def trusting(self) -> "Call":
        """The same call for a compiler, which itself keeps its tensors apart and counts what is written."""
        binding = copy(self.binding)
        binding.hazards, binding.written = [], []
        return Call(binding, self.numbers)

    def run(
        self,
        tensors: tuple[Tensor, ...],
        values: list[int],
        scalars: tuple[float, ...],
        stream: StreamLike = None,
        workspace: Tensor = None,
        handle: int | None = None,
    ) -> Results:
        """Launches on the tensors at addresses `values`. `handle` is a stream that is already current."""
        global _launches
        binding = self.binding
        if stream is not None:
            handle = stream_handle(stream)
            with binding.library.on_stream(handle, binding.place):
                return self.run(tensors, values, scalars, None, workspace, handle)
        if handle is None:
            handle = binding.current_stream()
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
        launcher = binding.launcher
        with launcher.lock:
            if launcher.numbers is not self.numbers:
                launcher.set_count(self.numbers)
            if values != launcher.packed or scalars is not launcher.scalars:
                launcher.packed = None
                self._pack(values, scalars)
                launcher.scalars = scalars
                launcher.packed = values
            for index, mark in binding.written:
                mark(tensors[index])
            for enqueue in launcher.enqueues:
                enqueue(handle)
                _launches += 1
        return binding.results(tensors)

    def _pack(self, pointers: list[int], scalars: tuple[float, ...]) -> None:
        """Checks what may differ from one call to the next, and writes it into the argument blocks."""
        binding, numbers = self.binding, self.numbers
        for hazard in binding.hazards:
            distance = pointers[hazard.written] - pointers[hazard.other]
            low, high = hazard.distances
            if numbers[low] < distance < numbers[high] and (distance or not hazard.same_view):
                self._check_overlap(hazard, pointers)
        for index, operand in binding.blends:
            if scalars[index] != 0:
                raise InputError(operand.why_out_is_needed)
        values = (*pointers, 0, *scalars, *binding.constants)
        for slot in binding.offsets:
            values += (pointers[-1] + numbers[slot],)
        try:
            for launch in binding.launcher.launches:
                launch.pack_head(launch.arguments, 0, *launch.pick_head(values))
        except OverflowError:
            check_range(dict(zip(binding.problem.scalars, scalars, strict=True)), "f32")
            raise

    def _check_overlap(self, hazard: Hazard, pointers: list[int]) -> None:
        operands = self.binding.arguments.operands
        written, other = operands[hazard.written], operands[hazard.other]
        if overlap(
            self.binding.spec(written.name, self.numbers),
            pointers[hazard.written],
            self.binding.spec(other.name, self.numbers),
            pointers[hazard.other],
        ):
            raise InputError(
                f"{written.label} overlaps {other.label};"
                " an output may only be the very same view as a full-size input"
            )

    def _workspace(self, workspace: Tensor, pointers: list[int]) -> tuple[Tensor, int]:
        """A caller's workspace, which may have any dtype, and the address to use in it."""
        binding = self.binding
        with naming("workspace"):
            place, start, size = LIBRARIES[type(workspace)].memory(workspace)
        needed = self.numbers[binding.workspace_bytes]
        pointer = start + -start % WIDEST_ACCESS
        end = pointer + needed
        if place != binding.place:
            raise InputError("workspace is not on the inputs' device")
        if size < needed:
            raise InputError(f"workspace must hold {needed} bytes; it holds {size}")
        if self.allocate_workspace and end > start + size:  # it is misaligned, with no bytes to spare
            return self.allocate_workspace()
        for operand, address in zip(binding.arguments.operands, pointers, strict=True):
            low, high = binding.spans[operand.name](self.numbers) if address else (0, 0)
            if max(address + low, pointer) < min(address + high, end):
                raise InputError(f"workspace overlaps {operand.label}")
        return workspace, pointer
