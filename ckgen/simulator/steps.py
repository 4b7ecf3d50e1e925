"""What the interpreter runs: simple steps, of which an instruction becomes one or a few."""

import re
from typing import NamedTuple

from ckgen.simulator.interface import Kind, Space
from ckgen.simulator.syntax import ParsedOperand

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


class MachineStep(NamedTuple):
    name: str  # of a row in the interpreter's table
    operands: list[ParsedOperand]
    space: Space = Space.GLOBAL
    bytes: int = 0
    clamps: bool = False


def together(first: MachineStep, second: MachineStep) -> list[MachineStep]:
    """Two steps that both read before either writes."""
    destination, *sources = first.operands
    if not any(destination.overlaps(source) for source in second.operands[1:]):
        return [first, second]
    spare = ParsedOperand(SPARE, Kind.VECTOR, destination.words)
    move = MachineStep(f"v_mov_b{32 * destination.words}", [destination, spare])
    return [first._replace(operands=[spare, *sources]), second, move]


def compared(step: MachineStep) -> MachineStep:
    """One row of the table serves every comparison of a type."""
    match = re.fullmatch(r"([sv]_cmp)_([a-z]+)(_[fiu]\d+)", step.name)
    if not match or match[2] == "class":
        return step
    relation = {"ne": "lg", "tru": "t"}.get(match[2], match[2])
    return MachineStep(match[1] + match[3], [*step.operands, ParsedOperand(_RELATIONS.index(relation))])
