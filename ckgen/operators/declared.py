"""Operators that declare their operands and space, and give their arithmetic as a formula's body.

Dtypes, instance names, kernels and gradients follow from the declaration, as they do beside a hand-written
template. The body gives the template, the reference and the magnitudes.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from ckgen.language.formula.bodies import read_body
from ckgen.language.formula.programs import HOOKS, Program, Writer
from ckgen.language.formula.reductions import Array
from ckgen.operators.derived import SpaceOf
from ckgen.operators.operator import Operand, Operator, Values, register_operator

# A text, or a function that writes one from the functor and the names of the operands that are compiled in.
# It may call `epilogue(v)` and its derivative `slope(v)`. `y_magnitude`, if assigned, scales the atol of y.
Text = str | Callable[[str | None, Collection[str]], str]


@dataclass(frozen=True)
class _Body:
    text: Text
    operands: tuple[Operand, ...]
    scalars: tuple[str, ...]

    def program(self, functor: str | None, given: Collection[str]) -> Program:
        return _read(self, functor, frozenset(given), "")[0]

    def results(self, v: Values, suffix: str = "") -> dict[str, Array]:
        """Each output by name, or the value whose name is the output's and then `suffix`."""
        program, outputs = _read(self, v.functor, frozenset(v.given), suffix)
        unread = {o.name: 0.0 for o in self.operands if o.prior and not getattr(v, o.prior)}
        results = v._evaluator.results(program, vars(v) | unread)
        return {o.name: _summed(o, result, v) for o, result in zip(outputs, results, strict=True)}


def _summed(output: Operand, terms: Array, v: Values) -> Array:
    """An output that spans the weights is a sum over the rows. PyTorch would take no axes for all of them."""
    return terms.sum(v.weight_axes, keepdims=True) if output.spans == "weights" and v.weight_axes else terms


@lru_cache(maxsize=256)
def _read(
    body: _Body, functor: str | None, given: frozenset[str], suffix: str
) -> tuple[Program, list[Operand]]:
    operands = [operand for operand in body.operands if not operand.variant or operand.name in given]
    text = body.text if isinstance(body.text, str) else body.text(functor, [o.name for o in operands])
    inputs = {o.name: o.spans for o in operands if o.prior or not o.output}
    outputs = [o for o in operands if o.output and (not suffix or o.name + suffix in text)]
    names = [operand.name + suffix for operand in outputs]
    hooks = {kind: partial(_hook, kind) for kind in HOOKS}
    return read_body(text, inputs, body.scalars, names, (), hooks.get, is_shipped=True).program, outputs


def _hook(kind: str, writer: Writer, value: int) -> int:
    return writer.add(kind, value)


def declare(
    name: str,
    operands: tuple[Operand, ...],
    space: SpaceOf,
    text: Text,
    scalars: Sequence[str] = (),
    **fields: Any,
) -> None:
    """Registers an operator. `scalars` are those that the text reads, and `fields` are Operator's."""
    body = _Body(text, operands, tuple(scalars))
    fields |= {"magnitudes": partial(body.results, suffix="_magnitude"), "body": body.program}
    register_operator(Operator(name, "ops/formula.hip", operands, space, body.results, **fields))
