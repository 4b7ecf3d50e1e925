"""What a compiled graph calls: a site, on buffers that Inductor has allocated and checked."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import reduce
from operator import add, or_
from typing import NamedTuple

from torch import Tensor

from ckgen.builder.cache import compile_ahead
from ckgen.calls.sites import Scalars
from ckgen.kernels.instances import Instance
from ckgen.launch.call_cache import MOST_CALLS
from ckgen.launch.prepared import Call
from ckgen.tensors.specs import WIDEST_ACCESS
from ckgen.tensors.torch_private import on_plain_tensors
from ckgen.torch.sites import read_site
from ckgen.torch.translator.axes import View
from ckgen.torch.translator.examples import viewed

# From the values of a graph's symbols, it gives the views that make each buffer an operand, and the scalars.
Recipe = Callable[..., tuple[Sequence[Sequence[View]], Sequence[float]]]

_address_of = Tensor.data_ptr
_compiling: list[Future[object]] = []


class _Prepared(NamedTuple):
    call: Call
    scalars: Scalars
    offsets: list[int]  # of the operands in their buffers; empty if all are 0


class SiteLauncher:
    def __init__(self, text: str, recipe: Recipe) -> None:
        self.site = read_site(text)
        self.recipe = recipe

    def run(self, symbols: tuple[int, ...], *buffers: Tensor) -> None:
        """Takes the inputs, then the outputs. The symbols fix their layouts, so it reads only addresses."""
        pointers = [*map(_address_of, buffers)]
        key: tuple[object, ...] = self, symbols
        if reduce(or_, pointers) % WIDEST_ACCESS:
            key += tuple(pointer % WIDEST_ACCESS for pointer in pointers)
        call, scalars, offsets = self.site.compiled_calls.get(key) or self._prepare(key, symbols, buffers)
        call.run(buffers, [*map(add, pointers, offsets)] if offsets else pointers, scalars)

    def _prepare(
        self, key: tuple[object, ...], symbols: tuple[int, ...], buffers: Sequence[Tensor]
    ) -> _Prepared:
        while _compiling:
            wait([_compiling.pop()])
        views, scalars = self.recipe(*symbols)
        count, calls = len(self.site.inputs), self.site.compiled_calls
        with on_plain_tensors():
            operands = tuple(map(viewed, (each.detach() for each in buffers), views))
            call = self.site.prepare(operands[:count], operands[count:]).trusting()
        offsets = [own.data_ptr() - whole.data_ptr() for own, whole in zip(operands, buffers, strict=True)]
        if len(calls) > MOST_CALLS:
            calls.clear()
        calls[key] = prepared = _Prepared(call, tuple(map(float, scalars)), offsets if any(offsets) else [])
        return prepared


def start_compiling(instances: Collection[Instance]) -> None:
    """They compile on all cores while Inductor goes on. A failure shows when the kernel first runs."""
    thread = ThreadPoolExecutor(1)
    _compiling.append(thread.submit(compile_ahead, instances))
    thread.shutdown(wait=False)
