"""A fixture whose data PyTorch makes, and whose results it checks, without leaving the device."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ckgen.ops.operator import Operand
from ckgen.problems.references import SMALLEST, TOLERANCE
from ckgen.tensors import to_numpy
from ckgen.tensors.dtypes import BYTES
from ckgen.timing.fixture import Fixture, slot_of
from ckgen.timing.peers.forms import Tensors, torch_dtype
from ckgen.timing.peers.reference import form_of, magnitudes

_POSITIVE = ("variance", "running_variance", "inv_std")


@cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


class TorchFixture(Fixture):
    copy_method = "the faster of memcpy and an elementwise PyTorch kernel, timed like the operators"

    @cached_property
    def device(self) -> Any:
        return torch.device("cuda", 0) if self.on_gpu else torch.device("cpu")

    @cached_property
    def _generator(self) -> Any:
        return torch.Generator(self.device).manual_seed(0)

    def _tensors(self, operand: Operand) -> list[Any]:
        spec = self.problem.tensors[operand.name]
        size, start = (count // BYTES[spec.dtype] for count in slot_of(spec))
        pool = torch.empty(self.count * size, dtype=torch_dtype(spec.dtype), device=self.device)
        if operand.name in _POSITIVE:
            pool.uniform_(0.5, 1.5, generator=self._generator)
        elif operand in self.read:
            pool.normal_(generator=self._generator)
        tensors = [pool.as_strided(spec.shape, spec.strides, start + i * size) for i in range(self.count)]
        if operand.name == "y" and self.problem.op.endswith("softmax_backward") and spec.dense:
            logarithm = tensors[0].float() - tensors[0].float().logsumexp(self.problem.space.reduced, True)
            tensors[0].copy_(logarithm if self.problem.op.startswith("log") else logarithm.exp())
            pool.view(self.count, size)[1:] = pool[:size].clone()
        return tensors

    def _workspace(self, size: int) -> Any:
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
    def arrays(self) -> dict[str, Any]:
        return {o.name: to_numpy(self._before.get(o.name, self.sets[0][o.name])) for o in self.read}

    @cached_property
    def expected(self) -> dict[str, tuple[Any, Any]] | None:
        """PyTorch's float64 value of each result, and the error allowed; None if it has no such operator."""
        problem, form = self.problem, form_of(self.problem)
        if form is None:
            return None
        given = {o.name: self.sets[0][o.name] for o in self.read} | self._before
        inputs = {name: tensor.to(torch.float64, copy=True) for name, tensor in given.items()}
        values = form.run(form.prepare(inputs))
        scales, expected = magnitudes(problem, inputs, values), {}
        for name in (operand.name for operand in self.written):
            spec, lengths = problem.tensors[name], problem.views[name][0]
            value, tolerance = values[name].double().reshape(lengths), TOLERANCE[spec.dtype]
            tolerance = tolerance and max(tolerance, TOLERANCE[problem.dtypes["compute"]])
            scale = scales[name].nan_to_num(0, 0, 0) if name in scales else value.new_ones(())
            limit = value.abs().nan_to_num_(0, 0, 0).mul_(tolerance)
            limit += (tolerance * scale).clamp(min=SMALLEST[spec.dtype])
            expected[name] = value.reshape(spec.shape), limit.reshape(spec.shape)
        return expected

    def wrong(self) -> str | None:
        if self.expected is None:
            return super().wrong()
        for name, (value, limit) in self.expected.items():
            found = self.sets[0][name]
            right = (found - value).abs_() <= limit
            if right.all():
                continue
            wrong = ~(right | (found == value.to(found.dtype)) | (found.isnan() & value.isnan()))
            if wrong.any():
                first = int(wrong.flatten().byte().argmax())
                index = tuple(map(int, np.unravel_index(first, tuple(wrong.shape))))
                return (
                    f"{name}{list(index)} is {found[index].item():.8g}; PyTorch in float64 gives"
                    f" {value[index].item():.8g} +- {limit[index].item():.2g}"
                    f" ({int(wrong.sum())} of {wrong.numel()} are wrong)"
                )
        return None

    def time_torch(self, calls: list[Callable[[], Any]]) -> float:
        """Microseconds for PyTorch code, given a call for each set. Results stay alive, and so rotate."""

        def seconds(launches: int, repeats: int) -> list[float]:
            results: list[Any] = [None] * len(calls)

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


def _replay(work: Callable[[], None], warm_up: Callable[[], Any], repeats: int) -> list[float]:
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
