"""The operator of one part of a plan. It computes some of another's results, and reads each input as it lies.

Its word has a letter for each of the whole operator's inputs, and one more for the rows' values:

    n   It is not read.                   a   It is of full size.
    f   It is absent, so it is its fill.  k   It is the same all along a row of the part.
    d   It is read as it was declared.    A letter of ACCESSES: it is broadcast in another way.

Then it has a letter for each operand that the whole operator writes:

    n   It is not written.                a   It is a result for each element.
    k   It is a value of the row.         r   It is its terms' sum over the part's row.
    w   It is its terms' sum onto a shape of weights, which the kernel takes beside the elements' results.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Literal

from ckgen.errors import InputError
from ckgen.language.formula.bodies import LEVELS
from ckgen.language.formula.parts import split_key
from ckgen.language.formula.programs import Level, Program, Writer
from ckgen.language.formula.reductions import REDUCTIONS
from ckgen.operators.addressing import Access, Dense, Packed, Swizzled
from ckgen.operators.maths import derived_operator
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Part
from ckgen.operators.space import Space, axes_of
from ckgen.operators.windows import Windowed
from ckgen.tensors.aliases import Axes
from ckgen.tensors.dtypes import DTYPES
from ckgen.tensors.specs import TensorSpec

ACCESSES = {
    "v": Access(1, is_whole=True),  # a vector
    "u": Access(1),  # an unaligned one
    "w": Access(1, is_whole=True, is_steady=True),
    "x": Access(1, is_steady=True),
    "o": Access(0, is_whole=True),  # one value
    "t": Access(0),  # two values
    "g": Access(None),  # gathered lane by lane
}
# It has the lengths of the space, and the dtype and the strides of the tensor whose layout decides.
FULL = Operand("_full", field="full", leads=True, is_idle=True)
Spans = Literal["all", "kept", "weights"]
_SPANS: dict[str, Spans] = {"a": "all", "k": "kept", "r": "kept"}


def row_value(index: int) -> str:
    """The name of the tensor that holds a step's value for each row."""
    return f"_row{index}"


def result_name(operand: Operand) -> str:
    """A part reads an updated operand as an input, and writes it as an output."""
    return f"_new_{operand.name}" if operand.updated else operand.name


def can_be_split(operator: Operator) -> bool:
    is_special = (
        o.prior
        or isinstance(o.addressing, Packed | Swizzled | Windowed)
        or o.addressing.may_be_short
        or (o.is_listed and not o.output)
        or (o.is_table and o.spans != "weights")
        for o in operator.operands
    )
    return operator.is_derived and not isinstance(operator.options, Part) and not any(is_special)


def is_tied_to_rows(operator: Operator, program: Program) -> bool:
    """Whether an element needs its place in its row."""
    return operator.has_parts or program.uses("index", "index_along", "group_max", "item")


def results_of(operator: Operator) -> dict[Operand, list[int]]:
    """For each operand that is written, the step of each of its pieces."""
    assert operator.program
    steps = iter(operator.program.outputs)
    return {o: [next(steps) for _ in o.pieces] for o in operator.operands if o.written}


def terms_of(program: Program, operand: Operand, result: int) -> int:
    """The step whose sum an output is. A row's value must itself be a sum."""
    return program.steps[result].operands[0] if operand.spans == "kept" else result


def part_program(whole: Operator, part: Part, levels: Mapping[str, Level | float]) -> Program:
    """`levels` has a number for an absent input. An input that it lacks changes with each element."""
    program = whole.program
    assert program
    writer = Writer()
    places: list[int] = []
    for index in range(len(program.steps)):
        places.append(_copied(writer, program, index, places, part, levels))
    outputs = []
    for (operand, results), letter in zip(results_of(whole).items(), part.writes, strict=True):
        for result in results if letter != "n" else ():
            step = places[result if letter in "ak" else terms_of(program, operand, result)]
            if letter != "k" and writer.steps[step].level < Level.GROUP:
                step = writer.add("_each", step)
            outputs.append(writer.add("sum", step) if letter == "r" else step)
    return writer.program([*outputs, *(places[index] for index in saved_by(program, part))])


def saved_by(program: Program, part: Part) -> list[int]:
    return [index for index in program.passed if part.known < program.steps[index].stage <= part.saves]


def _copied(
    writer: Writer,
    program: Program,
    index: int,
    places: list[int],
    part: Part,
    levels: Mapping[str, Level | float],
) -> int:
    step = program.steps[index]
    is_known = index in program.passed and step.stage <= part.known
    if is_known or step.kind == "input":
        key = row_value(index) if is_known else step.atom
        level = levels.get("" if is_known else split_key(key)[0], Level.ELEMENT)
        return (
            writer.add("input", atom=key, level=level) if isinstance(level, Level) else writer.number(level)
        )
    if step.kind == "count" and part.kind != "rows":
        return writer.add("count_along", atom="None")
    if (value := program.spread_value(index)) is not None:
        return places[value]
    if quotient := program.quotient(index):
        return writer.apply("/", *(places[operand] for operand in quotient))
    if step.kind == "/":  # Its divisor may now be a row's value.
        return writer.apply("/", *(places[operand] for operand in step.operands))
    return writer.copy(step, places)


def part_operator(whole: Operator, part: Part) -> Operator:
    _check(whole, part)
    assert whole.program
    inputs = [_input(operand, letter) for operand, letter in zip(whole.inputs, part.reads, strict=False)]
    row = _input(Operand("row", default="wide"), part.reads[-1])
    levels: dict[str, Level | float] = {o.name: LEVELS[o.spans] for o in (*inputs, replace(row, name=""))}
    absent = (operand for operand, letter in zip(whole.inputs, part.reads, strict=False) if letter == "f")
    program = part_program(whole, part, levels | {operand.name: operand.fill or 0.0 for operand in absent})
    _check_steps(whole, part, program)

    read = {split_key(atom)[0] for atom in program.atoms("input")}
    for index in whole.program.passed:
        inputs.append(replace(row, name=row_value(index), role=row_value(index), field=f"row{index}"))
    outputs = [
        _output(o, letter) for o, letter in zip(results_of(whole), part.writes, strict=True) if letter != "n"
    ]
    for index in saved_by(whole.program, part):
        outputs.append(
            Operand(row_value(index), "kept", output=True, default="wide", field=f"row{index}", kind="real")
        )
    operands = [operand for operand in inputs if operand.name in read]
    is_led = any(operand.spans == "all" for operand in (*operands, *outputs))
    operands.insert(
        0, FULL if is_led else replace(FULL, is_idle=False, fill=0.0)
    )  # A plan then leaves it out.
    typed = set(program.atoms("rounded", "largest", "_least")) - {o.name for o in (*operands, *outputs)}
    operands += [Operand(o.name, field=o.field, is_idle=True) for o in whole.operands if o.name in typed]

    def space(dims: Axes, whole_dims: Axes, **tensors: TensorSpec) -> Space:
        full = tensors[FULL.name]
        axes = axes_of("dims", dims, full)
        return Space(
            full.shape,
            reduced=() if part.kind == "flat" else axes,
            weights=axes,
            broadcast="all",
            any_order=not program.uses("index", "argmax", "argmin"),
            cut=full.shape[-1] if whole.has_parts else 0,
            listed=-(-full.shape[-1] // program.group) if program.group else 0,
            whole_count=prod(full.shape[axis] for axis in axes_of("whole_dims", whole_dims, full)),
        )

    keywords = {
        "dims": -1,
        "whole_dims": -1,
        **{k: v for k, v in whole.keywords.items() if k not in whole.settings},
    }
    streams = part.kind == "sums" and "a" in part.writes
    return derived_operator(
        whole.name, program, operands + outputs, keywords, space, part.kind != "flat", streams
    )


def _input(operand: Operand, letter: str) -> Operand:
    spans = operand.spans if letter == "d" else _SPANS.get(letter, "weights")
    return replace(_plain(operand, operand.name, spans), access=ACCESSES.get(letter), domain=operand.domain)


def _output(operand: Operand, letter: str) -> Operand:
    spans: Spans = "kept" if operand.is_listed else _SPANS.get(letter, "weights")
    plain = _plain(operand, result_name(operand), spans)
    field = f"new_{operand.field}" if operand.updated else operand.field
    return replace(plain, output=True, field=field, default=plain.default or FULL.role)


def _plain(operand: Operand, name: str, spans: Spans) -> Operand:
    """It is never optional, and has a dtype of its own."""
    default = operand.default if operand.default in (*DTYPES, "wide") else ""
    return Operand(
        name, spans, default=default, field=operand.field, kind="real", addressing=operand.addressing
    )


def _check(whole: Operator, part: Part) -> None:
    """Refuses a part that does not suit the operator, since its word may come from a file."""
    results = results_of(whole) if can_be_split(whole) else {}
    if not results or (len(part.reads), len(part.writes)) != (len(whole.inputs) + 1, len(results)):
        raise InputError(f"{part.word} does not suit the operands of {whole.name}")
    assert whole.program
    for operand, letter in zip(whole.inputs, part.reads, strict=False):
        if letter not in ("nf" + ("akd" + "".join(ACCESSES) if operand.addressing == Dense() else "d")):
            raise InputError(f"{part.word} cannot read {operand.name} as {letter}")
    for (operand, steps), letter in zip(results.items(), part.writes, strict=True):
        is_sum = whole.program.steps[steps[0]].kind == "sum"
        allowed = (
            "a"
            if operand.addressing != Dense()
            else "arw"
            if operand.spans != "kept"
            else "krw"
            if is_sum
            else "k"
        )
        if letter not in f"n{allowed}":
            raise InputError(f"{part.word} cannot write {operand.name} as {letter}")


def _check_steps(whole: Operator, part: Part, program: Program) -> None:
    own = [index for index, step in enumerate(program.steps) if step.kind in REDUCTIONS]
    needs_rows = program.uses("index", "index_along", "group_max") or program.tables or "k" in part.writes
    if part.kind != "rows" and (needs_rows or len(own) > part.writes.count("r") * (part.kind == "sums")):
        raise InputError(f"{part.word} needs the rows of {whole.name}")
    if not program.outputs:
        raise InputError(f"{part.word} writes nothing")
