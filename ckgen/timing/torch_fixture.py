"""A fixture whose data PyTorch makes, and whose results it checks, without leaving the device."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise

import torch

from ckgen.checks.data import domain_of
from ckgen.language.formula.reductions import Array
from ckgen.operators.operand import Operand
from ckgen.problems.references import values_of
from ckgen.problems.tolerances import Bound, bounds_of, first_outside
from ckgen.tensors import to_numpy
from ckgen.tensors.dtypes import BYTES, WIDE_INTEGERS, stored
from ckgen.timing.fixture import Fixture, slot_of
from ckgen.timing.peers.forms import Form, Tensors, torch_dtype
from ckgen.timing.peers.pytorch import form_of
from ckgen.torch.references import arithmetic, reference_of

_PART = 1 << 24  # elements that are drawn at a time


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class TorchFixture(Fixture):
    copy_method = "the faster of memcpy and an elementwise PyTorch kernel, timed like the operators"

    @cached_property
    def device(self) -> torch.device:
        return torch.device("cuda", 0) if self.on_gpu else torch.device("cpu")

    @cached_property
    def _generator(self) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(0)

    def _tensors(self, operand: Operand) -> list[torch.Tensor]:
        spec = self.problem.tensors[operand.name]
        size, start = (count // BYTES[spec.dtype] for count in slot_of(spec))
        pool = torch.empty(self.count * size, dtype=torch_dtype(spec.dtype), device=self.device)
        step = size if spec.dtype in WIDE_INTEGERS else _PART  # Indices may have to differ within a set.
        for part in pool.split(step) if operand in self.read else ():
            part.copy_(stored(self._values(operand, len(part)), spec.dtype, torch))
        return [pool.as_strided(spec.shape, spec.strides, start + i * size) for i in range(self.count)]

    def _values(self, operand: Operand, count: int) -> torch.Tensor:
        """Random values of the operand's domain."""
        domain = domain_of(self.problem, operand)
        values = torch.empty(count, dtype=torch.float64, device=self.device)
        if isinstance(domain, tuple):
            return values.uniform_(*domain, generator=self._generator)
        values.normal_(generator=self._generator)
        if domain is None:
            return values
        if form_of(self.problem):
            return domain(values, values_of(self.problem, {}, arithmetic(self.device)))
        return torch.asarray(
            domain(values.cpu().numpy(), values_of(self.problem, {}))
        )  # a user's takes NumPy

    def _workspace(self, size: int) -> torch.Tensor:
        return torch.full((size,), 255, dtype=torch.uint8, device=self.device)

    @cached_property
    def _before(self) -> Tensors:
        return {o.name: self.sets[0][o.name].clone() for o in self.read if o.written}

    def reset(self) -> None:
        for operand in self.written:
            tensor = self.sets[0][operand.name]
            if operand.name in self._before:
                tensor.copy_(self._before[operand.name])
            else:
                tensor.fill_(torch.nan if tensor.is_floating_point() else -1)

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return {o.name: to_numpy(self._before.get(o.name, self.sets[0][o.name])) for o in self.read}

    @cached_property
    def expected(self) -> dict[str, Bound] | None:
        """The float64 reference of each result, and the error allowed; None if that needs NumPy."""
        if not form_of(self.problem):
            return None
        given = {o.name: self.sets[0][o.name] for o in self.read} | self._before
        inputs = {name: tensor.to(torch.float64, copy=True) for name, tensor in given.items()}
        right = reference_of(self.problem, inputs, torch.float64)
        return bounds_of(self.problem, inputs, right, arithmetic(self.device))

    def as_timed(self, form: Form) -> Form:
        return form

    def wrong(self) -> str | None:
        return first_outside(self.expected, self.sets[0], torch) if self.expected else super().wrong()

    def time_torch(self, calls: list[Callable[[], object]]) -> float:
        """Microseconds for PyTorch code, given a call for each set. Results stay alive, and so rotate."""

        def seconds(launches: int, repeats: int) -> list[float]:
            results: list[object] = [None] * len(calls)

            def work(stream: int = 0) -> None:
                for index in range(launches):
                    results[index % len(calls)] = calls[index % len(calls)]()

            return _replay(work, calls[0], repeats) if self.on_gpu else self.backend.time(work, 0, repeats)

        return self._median(seconds)

    @cached_property
    def copies(self) -> dict[str, float]:
        words = max(self.bytes // 32, 1) * 4  # half of the bytes are read, and half written
        shape = self.count, -(-words // 128) * 128
        source = torch.empty(shape, dtype=torch.float32, device=self.device)
        source.normal_(generator=self._generator)
        pairs = list(zip(source[:, :words], torch.empty_like(source)[:, :words], strict=True))
        return {
            "memcpy": self.time_torch([partial(to.copy_, what) for what, to in pairs]),
            "kernel": self.time_torch([partial(torch.neg, what, out=to) for what, to in pairs]),
        }


def _replay(work: Callable[[], None], warm_up: Callable[[], object], repeats: int) -> list[float]:
    """As `Backend.time`, but PyTorch must do the capturing for its allocator to serve the graph."""
    graph = torch.cuda.CUDAGraph()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        warm_up()
        torch.cuda.synchronize()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            work()
        finally:
            graph.capture_end()
        for event in events:
            graph.replay()
            event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]
