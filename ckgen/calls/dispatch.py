"""The functions that run an operator."""

from collections.abc import Callable
from typing import Any

from ckgen.calls.handover import opaque
from ckgen.calls.routes import route
from ckgen.tensors.aliases import Results, StreamLike


@opaque
def call(op: Any, /, *args: Any, **kwargs: Any) -> Results:
    """Runs any operator by name, a user's included, with the arguments of its function."""
    out, stream = kwargs.pop("out", None), kwargs.pop("stream", None)
    site, tensors, scalars = route(op, args, kwargs)
    return site.run(tensors, scalars, out, stream)


def function_for(op: Any) -> Callable[..., Results]:
    """A function that does what `call` does, for one operator's name."""

    def function(*args: Any, out: Results = None, stream: StreamLike = None, **kwargs: Any) -> Results:
        site, tensors, scalars = route(op, args, kwargs)
        return site.run(tensors, scalars, out, stream)

    return function
