"""A formula as a function, with its backward pass."""

from collections.abc import Mapping
from typing import Any

from ckgen.calls.dispatch import call, dispatch
from ckgen.calls.gradients import backward
from ckgen.calls.handover import opaque, traced_as
from ckgen.operators.formulas import Formula, define, from_text, restore
from ckgen.tensors.aliases import DTypeLike, Results, StreamLike, Tensor

_SETTINGS = ("dims", "out_dtype", "compute_dtype")


class FormulaFunction:
    def __init__(self, definition: Formula) -> None:
        self.definition = definition
        self.name = (
            definition.name
        )  # for `ckgen.problem`, `ckgen.reference`, workload rows and the command line
        self._text = definition.text

    @traced_as(lambda self, *inputs, **named: _by_text(self._text, "__call__", inputs, named))
    def __call__(
        self,
        /,
        *inputs: Tensor,
        dims: int | tuple[int, ...] = -1,
        out: Results = None,
        out_dtype: DTypeLike = None,
        compute_dtype: DTypeLike = None,
        stream: StreamLike = None,
        **named: Any,
    ) -> Results:
        """`named` has parameters, and any inputs that are not given in order."""
        restore(self.definition)
        settings = (dims, out_dtype, compute_dtype)
        if len(inputs) == len(self.definition.inputs):
            return dispatch(self.name, inputs, _SETTINGS, settings, named, None, out, stream)
        options = dict(zip(_SETTINGS, settings, strict=True))
        return call(self.name, *inputs, **named, **options, out=out, stream=stream)

    @traced_as(lambda self, *arguments, **named: _by_text(self._text, "backward", arguments, named))
    def backward(self, gradients: Results, /, *inputs: Tensor, **named: Any) -> tuple[Tensor, ...]:
        """`ckgen.backward` of this formula."""
        restore(self.definition)
        return backward(self.name, gradients, *inputs, **named)


@opaque
def _by_text(text: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Results:
    """A compiler's graph can hold text, but not an object of ours."""
    return getattr(FormulaFunction(from_text(text)), method)(*args, **kwargs)


def formula(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, float] | None = None,
) -> FormulaFunction:
    """Defines an operator from a few assignments, and gives it as a function. See docs/formulas.md.

    `inputs` maps each name to "all", "weights", "kept" or "table". `outputs` maps each name to a dtype, or to
    the input whose dtype it has. `params` are run-time numbers, with their defaults.
    """
    return FormulaFunction(define(name, inputs, outputs, body, params))
