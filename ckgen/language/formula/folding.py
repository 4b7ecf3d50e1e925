"""Folds a normalisation and its weights into one multiply-add for each element.

`centred(v)` is the distance from a pivot, less a small offset. The distance must be taken first, since the
pivot may be large. What follows is `distance * scale + shift`, and those two change less often than it does.
"""

from collections.abc import Collection
from typing import NamedTuple

from ckgen.language.formula.programs import Level, Program, Writer


class _Line(NamedTuple):
    """(distance * scale + shift) * weight, where a step that is None is 1."""

    distance: int
    scale: int | None
    shift: int
    weight: int | None = None


def with_folded_norms(program: Program, weights: Collection[str]) -> Program:
    """`weights` are the inputs that a thread may meet again and again."""
    steps = program.steps
    lines: dict[int, _Line] = {}

    def is_weight(index: int) -> bool:
        sources = (steps[each] for each in program.needed([index], program.kept) if not steps[each].operands)
        return all(step.level <= Level.ROW or step.atom in weights for step in sources)

    def rewrite(writer: Writer, index: int, places: list[int]) -> int | None:
        kind, operands, *_ = steps[index]
        if kind == "-" and steps[operands[1]].kind == "_offset":
            lines[index] = _Line(places[operands[0]], None, writer.add("negate", places[operands[1]]))
        if kind not in ("*", "+") or program.quotient(index):
            return None
        own, other = sorted(operands, key=lambda operand: operand not in lines)
        if own not in lines:
            return None
        line = lines[own]
        is_of_row = steps[other].level <= Level.ROW and line.weight is None
        if is_of_row and kind == "*":
            scale = places[other] if line.scale is None else writer.add("*", line.scale, places[other])
            line = lines[index] = _Line(line.distance, scale, writer.add("*", line.shift, places[other]))
        elif line.scale is None or not is_weight(other):
            return None
        elif is_of_row:
            line = lines[index] = line._replace(shift=writer.add("+", line.shift, places[other]))
        elif kind == "+":
            return _written(writer, line, places[other])
        elif line.weight is None:
            line = lines[index] = line._replace(weight=places[other])
        else:
            return None
        return _written(writer, line, None)

    return program.rewritten(rewrite)


def _written(writer: Writer, line: _Line, bias: int | None) -> int:
    distance, scale, shift, weight = line
    assert scale is not None
    if weight is None and bias is None:
        return writer.add("+", writer.add("*", distance, scale), shift)
    weight = writer.number(1) if weight is None else weight
    return writer.add(
        "_weighted", distance, scale, shift, weight, writer.number(-0.0) if bias is None else bias
    )
