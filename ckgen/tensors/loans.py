"""Holds DLPack producers' memory while a kernel uses it. Their capsules may be all that owns it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ckgen import backends
from ckgen.errors import InputError
from ckgen.tensors.aliases import Results, StreamLike, Tensor
from ckgen.tensors.arguments import LIBRARIES, is_tensor, stream_handle
from ckgen.tensors.dlpack import Borrowed, Loan
from ckgen.tensors.dlpack_tensors import ForeignTensors
from ckgen.tensors.library import Place

_captured: list[Borrowed] = []  # kept for good, since a graph may be replayed at any time


def is_foreign(value: object) -> bool:
    """Whether it is a tensor that ckgen knows only through DLPack, and has yet to borrow."""
    return is_tensor(value) and type(LIBRARIES[type(value)]) is ForeignTensors and type(value) is not Loan


def with_loans(
    call: Callable[..., Results],
    inputs: tuple[Tensor, ...],
    outs: tuple[Tensor, ...],
    stream: StreamLike,
    **named: Any,
) -> Results:
    """Makes a call with a Loan in place of each foreign tensor, and ends the loans when its work is done."""
    given = None if stream is None else stream_handle(stream)
    tensors = [tensor for tensor in (*inputs, *outs, *named.values()) if tensor is not None]

    def handle(place: Place) -> int:
        return LIBRARIES[type(tensors[0])].current_stream(place)() if given is None else given

    def lent(tensor: Tensor) -> Tensor:
        return loans.get(id(tensor), tensor)

    loans = {id(tensor): Loan(tensor, handle) for tensor in tensors if is_foreign(tensor)}
    named = {name: lent(tensor) for name, tensor in named.items()}
    try:
        results = call(tuple(map(lent, inputs)), out=tuple(map(lent, outs)), stream=stream, **named)
    finally:
        borrowed = [loan.taken for loan in loans.values() if loan.taken]
        for place in {memory.place for memory in borrowed}:
            with suppress(InputError):  # no back end runs there, so nothing was launched
                if not _finish(place, handle):
                    _captured.extend(borrowed)
    return tuple(map(_returned, results)) if type(results) is tuple else _returned(results)


def _finish(place: Place, stream: Callable[[Place], int]) -> bool:
    """Waits for the kernels. False if they were captured in a graph, and have not run."""
    backend = backends.for_dlpack(place[0])
    if hasattr(backend, "finish"):
        return backend.finish(stream(place), place[1])
    backend.synchronize(place[1])
    return True


def _returned(result: Results) -> Results:
    return result.producer if type(result) is Loan else result
