"""The operator that gives the gradients of another, which has a program. It is a variant of that one.

It is derived from the forward steps. Saved values then take the place of their steps, so the forward
reductions fall away. The backward operators of the library keep their own few lines, since Composable
Kernel's signatures fix what they are given.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import LEVELS, within_limits
from ckgen.language.formula.derivatives import gradients
from ckgen.language.formula.programs import Level, Program, Step, Writer
from ckgen.language.formula.reductions import PLACES_OF_EXTREMES, REDUCTIONS
from ckgen.operators.addressing import Dense
from ckgen.operators.functors import Functor
from ckgen.operators.maths import derived_operator
from ckgen.operators.operand import TAP, Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Gradient, Saving
from ckgen.operators.space import Space

_SAVED_VALUES = (1.0, 2.0)  # Checks give these to a gradient, since no sum of exponentials is less than 1.


def gradient_operator(forward: Operator, options: Gradient) -> Operator:
    """Its inputs are the forward operator's, then the gradients that are given, and then the values."""
    _check(forward, options)
    assert forward.program
    taken = [*forward.keywords, *(operand.name for operand in forward.operands)]
    origins: dict[str, str] = {}  # for each new operand, the name of the one whose axes it has

    def companion(prefix: str, operand: Operand, **changes: Any) -> Operand:
        name = f"{prefix}_{operand.name}"
        while name in (*taken, *origins):
            name += "_"
        origins[name] = "" if "spans" in changes else operand.name
        field = f"{prefix}_{operand.field}"
        return replace(
            Operand(name, operand.spans, field=field, kind="real", addressing=operand.addressing), **changes
        )

    writer = Writer(_without_outputs(step, forward) for step in forward.program.steps)
    results = dict(zip(forward.result_keys, forward.program.outputs, strict=True))
    inputs = [_as_read(operand, forward) for operand in forward.inputs]

    def given(prefix: str, marks: str) -> Iterable[tuple[int, int]]:
        """Adds an input for each output that has one of these marks. Gives their steps in pairs."""
        for output, mark in zip(forward.outputs, options.given, strict=True):
            if mark in marks:
                inputs.append(companion(prefix, output, default=output.default, domain=output.domain))
                for piece, own in zip(output.pieces, inputs[-1].pieces, strict=True):
                    yield results[piece.key], _read(writer, own, writer.steps[results[piece.key]])

    seeds = list(given("d", "13"))
    values = dict(given("v", "23"))
    outputs = []
    sources = []
    for operand, mark in zip(forward.inputs, options.wanted, strict=True):
        if mark in "ds":
            outputs.append(
                companion("d", operand, output=True, default=operand.role, like=operand.name * (mark == "s"))
            )
        if mark == "t":
            addressing = Dense() if operand.is_image else operand.addressing
            outputs.append(
                companion("d", operand, output=True, default="wide", spans="all", addressing=addressing)
            )
        sources += [(_source(writer, piece), mark) for piece in operand.pieces if mark != "n"]
    found = _derive(writer, forward, seeds, [source for source, _ in sources])
    whole = Program(tuple(writer.steps), tuple(found))
    # The values that are given take the place of their steps, so the stages before them fall away.
    shortened = (
        whole.rewritten(
            lambda _, index, places: places[values[index]] if index in values else None, values.values()
        )
        if values
        else whole
    )
    writer = Writer(shortened.steps)
    levels = (whole.steps[source].level for source, _ in sources)
    marks = (mark for _, mark in sources)
    program = writer.program(
        [_spread(writer, *each) for each in zip(shortened.outputs, levels, marks, strict=True)]
    )

    if forward.has_windows:  # The image may then lie in any way, or never be computed.
        inputs = [replace(o, is_idle=o.name not in program.atoms("input")) for o in inputs]

    def space(**arguments: Any) -> Space:
        same = forward.space_for({key: value for key, value in arguments.items() if key not in origins})
        axes = {name: same.axes[origin] for name, origin in origins.items() if origin in same.axes}
        any_order = same.any_order and not program.uses("argmax", "argmin")
        return replace(same, any_order=any_order, axes={**same.axes, **axes})

    return derived_operator(
        forward.name, within_limits(program), inputs + outputs, forward.keywords, space, forward.has_rows
    )


def saving_operator(plain: Operator) -> Operator:
    """It has one more output for each of `saved_steps`."""
    check_differentiable(plain)
    assert plain.program
    saved, whole = saved_steps(plain), _with_places(plain)
    added = []
    for index in saved:
        role, dtype = (
            (TAP, "u8") if whole.steps[index].kind in PLACES_OF_EXTREMES.values() else ("compute", "wide")
        )
        saving = Operand(
            f"_saved{index}", "kept", output=True, role=role, default=dtype, field=f"saved{index}"
        )
        added.append(saving if role == TAP else replace(saving, domain=_SAVED_VALUES))
    operands = [*(_as_read(o, plain) if o.variant else o for o in plain.operands), *added]
    program = Writer(whole.steps).program((*whole.outputs, *saved))
    return derived_operator(plain.name, program, operands, plain.keywords, plain.space, plain.has_rows)


def _with_places(forward: Operator) -> Program:
    """A window's extremes are joined by their places, which take only a byte to save."""
    assert forward.program
    writer = Writer(forward.program.steps)
    for step in forward.program.steps if forward.has_windows else ():
        if step.kind in PLACES_OF_EXTREMES:
            writer.add(PLACES_OF_EXTREMES[step.kind], *step.operands)
    return Program(tuple(writer.steps), forward.program.outputs)


@lru_cache(maxsize=1024)
def saved_steps(forward: Operator) -> list[int]:
    """The rows' values that spare a gradient the forward reductions. None of them follows from the others."""
    program = _with_places(forward)
    writer = Writer(program.steps)
    seeds = [
        (i, writer.add("input", atom=f"_{i}", level=program.steps[i].level)) for i in _differentiable(forward)
    ]
    inputs = [index for index, step in enumerate(program.steps) if step.kind == "input"]
    found = gradients(writer, seeds, inputs)
    of_rows = {i for i, step in enumerate(program.steps) if step.level == Level.ROW and step.stage}
    read = sorted(of_rows.intersection(Program(tuple(writer.steps), ()).needed(found, of_rows)))
    places = PLACES_OF_EXTREMES.values() if forward.has_windows else ()
    unsaved = {index for index in program.integers(()) if program.steps[index].kind not in places}
    return [i for i in read if i not in unsaved and _needs_a_reduction(program, i, set(read) - {i})]


def value_outputs(forward: Operator) -> list[str]:
    """The outputs that a gradient reads in place of the steps which gave them."""
    if not isinstance(forward.options, Saving):
        return []
    sums = stand_ins(forward).values()
    return [o.name for o in forward.outputs if o.role in ("compute", TAP) or o.name in sums]


def stand_ins(forward: Operator) -> dict[str, str]:
    """For each input that is only added into an output, that output. A gradient needs just its shape."""
    return {
        o.name: o.added_into for o in forward.inputs if o.added_into and isinstance(forward.options, Saving)
    }


def _differentiable(forward: Operator) -> Iterable[int]:
    assert forward.program
    pieces = (piece for piece in forward.pieces if piece.written)
    return (step for piece, step in zip(pieces, forward.program.outputs, strict=True) if piece.output)


def _needs_a_reduction(program: Program, index: int, known: Collection[int]) -> bool:
    return any(program.steps[i].kind in REDUCTIONS for i in program.needed([index], known) if i not in known)


def can_save(plain: Operator) -> bool:
    """Whether it has a derived gradient that reads values of the rows."""
    try:
        check_differentiable(plain)
        return not isinstance(plain.options, Saving | Gradient) and bool(saved_steps(plain))
    except InputError:
        return False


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
    if len(given) != len(forward.outputs) or not given.strip("02") or len(wanted) != len(forward.inputs):
        raise InputError(f"backward_{given}_{wanted} does not suit the operands of {forward.name}")
    if not wanted.strip("n"):
        raise InputError(f"{forward.name} has no input of reals, and so no gradient")
    for operand, mark in zip(forward.inputs, wanted, strict=True):
        is_constant = not operand.may_vary or _as_read(operand, forward).variant
        if mark not in ("n" if is_constant else "nst" if operand.spans == "weights" else "dnst"):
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
        if step.kind == "_entries" and step.atom.split()[0] == output.name:  # Its gradient has as many.
            return step._replace(atom=f"d_{step.atom}")
        if step.atom == output.name:
            is_read = step.kind == "input"
            return step._replace(kind="number", atom="0.0") if is_read else step._replace(atom=output.default)
    return step


def _source(writer: Writer, piece: Operand) -> int:
    return writer.add("input", atom=piece.key, level=LEVELS[piece.spans])


def _read(writer: Writer, piece: Operand, result: Step) -> int:
    """The gradient of a result. That of a scatter is gathered."""
    if result.kind != "put":
        return _source(writer, piece)
    entry = result.operands[1:]
    item = writer.add("item", _source(writer, piece), *entry, atom=piece.key)
    return writer.add("where", writer.add("_inside", *entry, atom=piece.key), item, writer.number(0))


def _spread(writer: Writer, gradient: int, level: Level, mark: str) -> int:
    """The result for an input of this level. Of the terms of a row's value, only the first is not 0."""
    if level == Level.ELEMENT:
        return writer.spread(gradient) if writer.steps[gradient].stage else gradient
    if mark != "t":
        return gradient
    is_first = writer.add("==", writer.add("index", level=Level.ELEMENT), writer.number(0))
    return writer.add("where", is_first, gradient, writer.number(0))
