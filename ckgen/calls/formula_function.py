"""A formula as a function, with its backward pass."""

from collections.abc import Mapping
from typing import Any

from ckgen.calls.gradients import backward
from ckgen.calls.handover import opaque, traced_as
from ckgen.calls.routes import route
from ckgen.operators.formulas import Default, Formula, from_text
from ckgen.operators.table import define_formula
from ckgen.tensors.aliases import Results, StreamLike, Tensor


class FormulaFunction:
    """It runs its own formula, whatever has that name now."""

    def __init__(self, definition: Formula) -> None:
        self.definition = definition
        self.name = definition.name  # for `ckgen.problem`, `ckgen.reference`, workload rows and commands
        self._text = definition.text

    @traced_as(lambda self, *inputs, **named: _by_text(self._text, "__call__", inputs, named))
    def __call__(
        self, /, *inputs: Tensor, out: Results = None, stream: StreamLike = None, **named: Any
    ) -> Results:
        """`named` may have `dims`, the dtype options, parameters, and inputs that are not given in order."""
        site, tensors, scalars = route(self.definition, inputs, named)
        return site.run(tensors, scalars, out, stream)

    @traced_as(lambda self, *arguments, **named: _by_text(self._text, "backward", arguments, named))
    def backward(self, gradients: Results, /, *inputs: Tensor, **named: Any) -> tuple[Tensor, ...]:
        """`ckgen.backward` of this formula."""
        return backward(self.definition, gradients, *inputs, **named)


@opaque
def _by_text(text: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Results:
    """A compiler's graph can hold text, but not an object of ours."""
    return getattr(FormulaFunction(from_text(text)), method)(*args, **kwargs)


def formula(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, Default] | None = None,
) -> FormulaFunction:
    """Defines an operator from a few assignments, and gives it as a function. See docs/formulas.md.

    `inputs` maps each name to "all", "weights", "kept" or "table". `outputs` maps each name to a dtype, or to
    the input whose dtype it has. `params` are run-time numbers, with their defaults.
    """
    return FormulaFunction(define_formula(name, inputs, outputs, body, params))
