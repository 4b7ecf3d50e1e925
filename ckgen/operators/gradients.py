"""The operator that gives the gradients of another, which has a program. It is a variant of that one."""

from dataclasses import replace
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import LEVELS, within_limits
from ckgen.language.formula.derivatives import gradients
from ckgen.language.formula.programs import Level, Step, Writer
from ckgen.operators.functors import Functor
from ckgen.operators.maths import derived_operator
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Gradient
from ckgen.operators.space import Space


def gradient_operator(forward: Operator, options: Gradient) -> Operator:
    """Its inputs are the forward operator's, and then the gradients that are given."""
    _check(forward, options)
    assert forward.program
    taken = [*forward.keywords, *(operand.name for operand in forward.operands)]
    origins: dict[str, str] = {}  # for each new operand, the name of the one whose gradient it is

    def gradient_of(operand: Operand, **changes: Any) -> Operand:
        name = f"d_{operand.name}"
        while name in (*taken, *origins):
            name += "_"
        origins[name] = operand.name
        plain = Operand(
            name, operand.spans, field=f"d_{operand.field}", kind="real", addressing=operand.addressing
        )
        return replace(plain, **changes)

    writer = Writer(_without_outputs(step, forward) for step in forward.program.steps)
    results = dict(zip(forward.result_keys, forward.program.outputs, strict=True))
    inputs = [_as_read(operand, forward) for operand in forward.inputs]
    seeds = []
    for output in (
        output for output, mark in zip(forward.outputs, options.given, strict=True) if mark == "1"
    ):
        inputs.append(gradient_of(output, default=output.default))
        pieces = zip(output.pieces, inputs[-1].pieces, strict=True)
        seeds += [(results[piece.key], _source(writer, gradient)) for piece, gradient in pieces]
    outputs = []
    sources = []
    terms = []
    for operand, mark in zip(forward.inputs, options.wanted, strict=True):
        if mark == "d":
            outputs.append(gradient_of(operand, output=True, default=operand.role))
        if mark == "t":
            outputs.append(gradient_of(operand, output=True, default="wide", spans="all"))
            terms.append(outputs[-1].name)
        sources += [(_source(writer, piece), mark) for piece in operand.pieces if mark != "n"]
    found = _derive(writer, forward, seeds, [source for source, _ in sources])
    program = writer.program(
        [_spread(writer, step, *source) for step, source in zip(found, sources, strict=True)]
    )

    def space(**arguments: Any) -> Space:
        same = forward.space_for({key: value for key, value in arguments.items() if key not in origins})
        placed = (name for name in origins if origins[name] in same.axes and name not in terms)
        axes = {name: same.axes[origins[name]] for name in placed}
        any_order = same.any_order and not program.uses("argmax", "argmin")
        return replace(same, any_order=any_order, axes={**same.axes, **axes})

    has_rows = "row" in forward.kernels
    return derived_operator(
        forward.name, within_limits(program), inputs + outputs, forward.keywords, space, has_rows
    )


def check_differentiable(forward: Operator) -> None:
    if not forward.program:
        raise InputError(f"{forward.name} is no formula, so its gradient cannot be derived")
    if any(output.accepts for output in forward.outputs):
        raise InputError(f"{forward.name} quantises, which has no gradient")
    if forward.group:
        raise InputError(f"{forward.name} takes a maximum over groups, which has no gradient")


def _check(forward: Operator, options: Gradient) -> None:
    check_differentiable(forward)
    given, wanted = options.given, options.wanted
    if len(given) != len(forward.outputs) or "1" not in given or len(wanted) != len(forward.inputs):
        raise InputError(f"backward_{given}_{wanted} does not suit the operands of {forward.name}")
    if not wanted.strip("n"):
        raise InputError(f"{forward.name} has no input of reals, and so no gradient")
    for operand, mark in zip(forward.inputs, wanted, strict=True):
        is_constant = operand.is_table or operand.is_listed or _as_read(operand, forward).variant
        if mark not in ("n" if is_constant else "nt" if operand.spans == "weights" else "dnt"):
            raise InputError(f"backward_{given}_{wanted} asks for a gradient that {operand.name} cannot have")


def _derive(writer: Writer, forward: Operator, seeds: list[tuple[int, int]], sources: list[int]) -> list[int]:
    """The own derivative of a functor with one input and one output takes the place of the derived one."""
    functor = forward.formula
    is_first_order = not isinstance(forward.options, Gradient)
    if is_first_order and isinstance(functor, Functor) and functor.derivative and len(forward.operands) == 2:
        names = {name: writer.add("parameter", atom=name) for name in forward.scalars}
        (slope,) = writer.inline(functor.slope, names | {functor.inputs[0]: sources[0]})
        return [writer.add("*", seeds[0][1], slope)]
    return gradients(writer, seeds, sources)


def _as_read(operand: Operand, forward: Operator) -> Operand:
    """An input as the gradient's operator has it: never updated, and required if it was compiled in."""
    assert forward.program
    if operand.variant and operand.name in forward.program.atoms("input"):
        return replace(operand, variant=False, fill=None)
    return replace(operand, updated=False, variant=True) if operand.updated else operand


def _without_outputs(step: Step, forward: Operator) -> Step:
    """An output's type stands for it, and its old value counts as 0."""
    for output in forward.outputs:
        if step.atom == output.name:
            is_read = step.kind == "input"
            return step._replace(kind="number", atom="0.0") if is_read else step._replace(atom=output.default)
    return step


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
