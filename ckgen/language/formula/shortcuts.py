"""Quicker forms of costly steps, for tensors of 16 bits or fewer. templates/ops/shortcuts.hip has them.

Such tensors leave a thread half the time for each element that f32 does. The forms are within f32's
tolerance, so it does not matter what type a result has, or which part of a plan computes a step.
"""

from collections.abc import Collection

from ckgen.language.formula.programs import Program, Writer
from ckgen.language.formula.quotients import jumps_of

_FORMS = {"tanh": "_tanh", "rsqrt": "_inverse_root"}


def with_shortcuts(program: Program, narrow_outputs: Collection[int], divides: bool) -> Program:
    """Even if it `divides`, a quotient stays exact before a test, a rounding or one of `narrow_outputs`."""
    steps = program.steps
    reciprocals = {step.operands[1] for index, step in enumerate(steps) if program.quotient(index)}
    exact = {*jumps_of(program), *program.needed(narrow_outputs), *reciprocals}

    def rewrite(writer: Writer, index: int, places: list[int]) -> int | None:
        kind, operands, *_ = steps[index]
        if kind in _FORMS:
            return writer.add(_FORMS[kind], places[operands[0]])
        if kind == "/" and divides and index not in exact:
            return writer.add("_quotient", *(places[operand] for operand in operands))
        for constant, term in (operands, operands[::-1]) if kind == "+" else ():
            *factor, erf = steps[term].operands if steps[term].kind == "*" else [term]
            if steps[erf].kind == "erf" and (
                factor == [constant] or (not factor and _is_one(program, constant))
            ):
                value = writer.add("_one_plus_erf", places[steps[erf].operands[0]])
                return writer.add("*", places[constant], value) if factor else value
        return None

    return program.rewritten(rewrite)


def _is_one(program: Program, index: int) -> bool:
    return program.steps[index].kind == "number" and float(program.steps[index].atom) == 1
