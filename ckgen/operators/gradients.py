"""The operator that gives the gradients of another, which has a program. It is a variant of that one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import LEVELS, within_limits
from ckgen.language.formula.derivatives import gradients
from ckgen.language.formula.programs import Level, Step, Writer
from ckgen.operators.derived import operator_of, with_signature
from ckgen.operators.operator import OPERATORS, Operand, Operator
from ckgen.operators.space import Space

# For each output, 1 if its gradient is given. For each input, d for its gradient, n for none, or t for
# terms of the full shape whose sum is the gradient.
GRADIENT_WORD = re.compile(r"(?:(?P<forward>\w+)_)?backward_(?P<given>[01]+)_(?P<wanted>[dnt]+)", re.ASCII)


def gradient_word(forward: Operator, given: str, wanted: str) -> str:
    return "_".join(filter(None, (forward.functor, "backward", given, wanted)))


def gradient_operator(forward: Operator, given: str, wanted: str) -> Operator:
    """Its inputs are the forward operator's, and then the gradients that are given."""
    _check(forward, given, wanted)
    assert forward.program
    taken = [*forward.signature.parameters, *(operand.name for operand in forward.outputs)]
    writer = Writer(_without_outputs(step, forward) for step in forward.program.steps)
    results = dict(zip(forward.result_keys, forward.program.outputs, strict=True))
    inputs = list(forward.inputs)
    seeds = []
    for output in (output for output, mark in zip(forward.outputs, given, strict=True) if mark == "1"):
        inputs.append(_gradient_of(output, taken, default=output.default))
        pieces = zip(output.pieces, inputs[-1].pieces, strict=True)
        seeds += [(results[piece.key], _source(writer, gradient)) for piece, gradient in pieces]
    outputs = []
    sources = []
    for operand, mark in zip(forward.inputs, wanted, strict=True):
        if mark == "d":
            outputs.append(_gradient_of(operand, taken, output=True, default=operand.role))
        if mark == "t":
            outputs.append(_gradient_of(operand, taken, output=True, default="wide", spans="all"))
        sources += [(_source(writer, piece), mark) for piece in operand.pieces if mark != "n"]
    found = gradients(writer, seeds, [source for source, _ in sources])
    program = writer.program(
        [_spread(writer, step, *source) for step, source in zip(found, sources, strict=True)]
    )
    own = {operand.name for operand in inputs[len(forward.inputs) :]}

    def space(**arguments: Any) -> Space:
        same = forward.space(**{key: value for key, value in arguments.items() if key not in own})
        return replace(same, any_order=same.any_order and not program.uses("argmax", "argmin"))

    signed = with_signature(space, inputs, _keywords(forward))
    operator = operator_of(
        forward.name, within_limits(program), inputs + outputs, signed, "row" in forward.kernels
    )
    return replace(operator, functor=gradient_word(forward, given, wanted), epilogue=forward.epilogue)


def check_differentiable(forward: Operator) -> None:
    if not forward.program or forward.formula:
        cure = f"; call {forward.name}_backward" if f"{forward.name}_backward" in OPERATORS else ""
        raise InputError(f"{forward.name} is no formula, so its gradient cannot be derived{cure}")
    if any(output.accepts for output in forward.outputs):
        raise InputError(f"{forward.name} quantises, which has no gradient")
    if forward.group:
        raise InputError(f"{forward.name} takes a maximum over groups, which has no gradient")


def _check(forward: Operator, given: str, wanted: str) -> None:
    check_differentiable(forward)
    if len(given) != len(forward.outputs) or "1" not in given or len(wanted) != len(forward.inputs):
        raise InputError(f"backward_{given}_{wanted} does not suit the operands of {forward.name}")
    if not wanted.strip("n"):
        raise InputError(f"{forward.name} has no input of reals, and so no gradient")
    for operand, mark in zip(forward.inputs, wanted, strict=True):
        is_constant = operand.table or operand.listed or operand.variant
        if mark not in ("n" if is_constant else "nt" if operand.spans == "weights" else "dnt"):
            raise InputError(f"backward_{given}_{wanted} asks for a gradient that {operand.name} cannot have")


def _keywords(operator: Operator) -> Mapping[str, Any]:
    parameters = operator.signature.parameters.values()
    return {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}


def _without_outputs(step: Step, forward: Operator) -> Step:
    """An output's type stands for it, and its old value counts as 0."""
    for output in forward.outputs:
        if step.atom == output.name:
            is_read = step.kind == "input"
            return step._replace(kind="number", atom="0.0") if is_read else step._replace(atom=output.default)
    return step


def _gradient_of(operand: Operand, taken: list[str], **changes: Any) -> Operand:
    name = f"d_{operand.name}"
    while name in taken:
        name += "_"
    taken.append(name)
    plain = Operand(name, operand.spans, field=f"d_{operand.field}", kind="real", parts=operand.parts)
    return replace(plain, **changes)


def _source(writer: Writer, piece: Operand) -> int:
    return writer.add("input", atom=piece.key, level=LEVELS[piece.spans])


def _spread(writer: Writer, gradient: int, source: int, mark: str) -> int:
    """Of the terms of a row's value, only the first is not 0."""
    if writer.steps[source].level == Level.ELEMENT:
        return writer.spread(gradient) if writer.steps[gradient].stage else gradient
    if mark == "d":
        return gradient
    is_first = writer.add("==", writer.add("index", level=Level.ELEMENT), writer.number(0))
    return writer.add("where", is_first, gradient, writer.number(0))
