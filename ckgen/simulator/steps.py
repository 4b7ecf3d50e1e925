"""What the interpreter runs: simple steps, of which an instruction becomes one or a few."""

import re
from typing import NamedTuple

from ckgen.simulator.interface import Kind, Space
from ckgen.simulator.syntax import Operand

SPARE = 512  # The interpreter has a few vector registers from here on, which no kernel can name.
# The place of a relation has a bit for each of less, equal, greater and unordered.
_RELATIONS = (
    "f",
    "lt",
    "eq",
    "le",
    "gt",
    "lg",
    "ge",
    "o",
    "u",
    "nge",
    "nlg",
    "ngt",
    "nle",
    "neq",
    "nlt",
    "t",
)


class Step(NamedTuple):
    name: str  # of a row in the interpreter's table
    operands: list[Operand]
    space: Space = Space.GLOBAL
    bytes: int = 0
    clamps: bool = False


def together(first: Step, second: Step) -> list[Step]:
    """Two steps that both read before either writes."""
    destination, *sources = first.operands
    if not any(destination.overlaps(source) for source in second.operands[1:]):
        return [first, second]
    spare = Operand(SPARE, Kind.VECTOR, destination.words)
    move = Step(f"v_mov_b{32 * destination.words}", [destination, spare])
    return [first._replace(operands=[spare, *sources]), second, move]


def compared(step: Step) -> Step:
    """One row of the table serves every comparison of a type."""
    match = re.fullmatch(r"([sv]_cmp)_([a-z]+)(_[fiu]\d+)", step.name)
    if not match or match[2] == "class":
        return step
    relation = {"ne": "lg", "tru": "t"}.get(match[2], match[2])
    return Step(match[1] + match[3], [*step.operands, Operand(_RELATIONS.index(relation))])
