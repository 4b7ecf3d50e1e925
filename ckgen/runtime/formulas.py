"""A formula as a function, with its backward pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ckgen.ops.formulas import Formula, define, formula_named, restore
from ckgen.runtime.dispatch import call, dispatch
from ckgen.runtime.gradients import backward

_SETTINGS = ("dims", "out_dtype", "compute_dtype")


@dataclass(frozen=True)
class FormulaFunction:
    definition: Formula

    @property
    def name(self) -> str:
        """Its operator's name, for `ckgen.problem`, `ckgen.reference`, workload rows and the command line."""
        return self.definition.name

    def __call__(
        self,
        /,
        *inputs: Any,
        dims: int | tuple[int, ...] = -1,
        out: Any = None,
        out_dtype: Any = None,
        compute_dtype: Any = None,
        stream: Any = None,
        **named: Any,
    ) -> Any:
        """`named` has parameters, and any inputs that are not given in order."""
        definition = self._registered()
        settings = (dims, out_dtype, compute_dtype)
        if len(inputs) == len(definition.inputs):
            return dispatch(definition.name, inputs, _SETTINGS, settings, named, None, out, stream)
        options = dict(zip(_SETTINGS, settings, strict=True))
        return call(definition.name, *inputs, **named, **options, out=out, stream=stream)

    def backward(self, gradients: Any, /, *inputs: Any, **named: Any) -> tuple[Any, ...]:
        """`ckgen.backward` of this formula."""
        return backward(self._registered().name, gradients, *inputs, **named)

    def _registered(self) -> Formula:
        current = formula_named(self.definition.name)
        if current is not self.definition and current != self.definition:  # another has taken its name
            restore(self.definition)
        return self.definition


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
