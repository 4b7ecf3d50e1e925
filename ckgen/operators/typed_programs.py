"""An operator's program as a kernel computes it for some dtypes.

The reference and the gradient are taken from the plain program, and builds know a formula by its digest. So a
better lowering here leaves them all valid.
"""

from collections.abc import Mapping
from itertools import compress

from ckgen.language.formula.folding import with_folded_norms
from ckgen.language.formula.programs import Program
from ckgen.language.formula.quotients import with_quotients
from ckgen.language.formula.shortcuts import with_shortcuts
from ckgen.language.formula.squares import with_scaled_squares
from ckgen.operators.operator import Operator
from ckgen.operators.options import Part
from ckgen.operators.roles import integer_inputs
from ckgen.tensors.dtypes import BYTES, DTYPES, INTEGERS

_MOST_SCALED = 10  # Each takes three bits of a word.


def typed_program(operator: Operator, dtypes: Mapping[str, str]) -> tuple[Program, set[int]]:
    """The program, and those of its steps that are computed in integers."""
    program = operator.program
    assert program
    program = with_folded_norms(program, [piece.key for piece in operator.pieces if piece.spans == "weights"])
    is_part = isinstance(operator.options, Part)
    inputs = [dtypes[o.role] for o in operator.inputs if o.role in dtypes and (is_part or o.spans == "all")]
    if max(DTYPES[dtype].largest for dtype in inputs) > DTYPES[dtypes["compute"]].largest ** 0.5:
        scaled = with_scaled_squares(program)
        program = scaled if len(scaled.atoms("_unit")) <= _MOST_SCALED else program
    outputs = [dtypes[piece.role] for piece in operator.pieces if piece.written]
    is_narrow = [dtype in INTEGERS or BYTES[dtype] == 1 for dtype in outputs]
    full = (dtypes[piece.role] for piece in operator.kernel_operands(dtypes) if piece.spans == "all")
    if dtypes["compute"] == "f32" and max(BYTES[dtype] for dtype in full) <= 2:
        program = with_shortcuts(
            program, list(compress(program.outputs, is_narrow)), not operator.numerics.approximates
        )
    powers = [operand.name for operand in operator.outputs if dtypes.get(operand.role) == "e8m0"]
    program = with_quotients(
        program, list(compress(program.outputs, is_narrow)), dtypes["compute"] == "f64", powers
    )
    whole = (step for step, dtype in zip(program.outputs, outputs, strict=True) if dtype in INTEGERS)
    return program, program.integers(integer_inputs(operator, dtypes), whole)


def writes_scales(operator: Operator, dtypes: Mapping[str, str]) -> bool:
    """Whether it writes a value for each row or group that a quantised matrix product may take as a scale."""
    outputs = [operand for operand in operator.outputs if operand.role in dtypes]
    quantises = any(BYTES[dtypes[operand.role]] == 1 for operand in outputs)
    steps = operator.program.steps if operator.program else ()
    peaks = (steps[step.operands[0]] for step in steps if step.kind in ("_max", "_shared_max", "group_max"))
    has_amax = any(term.kind == "abs" for term in peaks)
    return (quantises or has_amax) and any(operand.spans == "kept" for operand in outputs)
