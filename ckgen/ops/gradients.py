"""The formula that gives another formula's gradients."""

from collections.abc import Collection, Mapping
from hashlib import sha256

from ckgen.language.bodies import LEVELS, write_body
from ckgen.language.gradients import gradients
from ckgen.language.programs import Level, Writer
from ckgen.ops.formulas import Formula, define
from ckgen.ops.operator import OPERATORS


def backward_of(formula: Formula, given: Collection[str], wanted: Mapping[str, str | None]) -> Formula:
    """Its inputs are the formula's, and then the gradients of the `given` outputs.

    It has an output for each `wanted` input. With None that is the gradient; with a dtype it is of the full
    shape, and holds terms whose sum is the gradient.
    """
    operator = OPERATORS[formula.name]
    assert operator.program
    types = dict(formula.outputs)  # the backward formula has no such operands, so it names their types
    steps = operator.program.steps
    writer = Writer(step._replace(atom=types.get(step.atom, step.atom)) for step in steps)
    inputs = dict(formula.inputs)
    taken = [*inputs, *dict(formula.params)]
    seeds = []
    for operand, result in zip(operator.outputs, operator.program.outputs, strict=True):
        if operand.name in given:
            name = _gradient_name(operand.name, taken)
            inputs[name] = operand.spans
            seeds.append((result, writer.add("input", atom=name, level=LEVELS[operand.spans])))
    sources = [writer.add("input", atom=name, level=LEVELS[inputs[name]]) for name in wanted]
    results = gradients(writer, seeds, sources)
    for place, (source, dtype) in enumerate(zip(sources, wanted.values(), strict=True)):
        results[place] = _spread(writer, results[place], source, is_terms=dtype is not None)
    outputs = {_gradient_name(name, taken): dtype or name for name, dtype in wanted.items()}
    body = write_body(writer.program(results), list(outputs))
    digest = sha256(repr((inputs, outputs, body, formula.params)).encode()).hexdigest()
    return define(f"{formula.name[:30]}_backward_{digest[:8]}", inputs, outputs, body, dict(formula.params))


def _gradient_name(name: str, taken: list[str]) -> str:
    new = f"d_{name[:32]}"
    while new in taken:
        new += "_"
    taken.append(new)
    return new


def _spread(writer: Writer, gradient: int, source: int, is_terms: bool) -> int:
    """An output has the shape of its value, so a value that must have the full shape is made to."""
    if writer.steps[source].level == Level.ELEMENT:
        return writer.spread(gradient)
    if not is_terms:
        return gradient
    is_first = writer.add("==", writer.add("index", level=Level.ELEMENT), writer.number(0))
    return writer.add("where", is_first, gradient, writer.number(0))
