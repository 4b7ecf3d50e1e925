"""How templates/kernels/operands.hip reaches each operand, as C++."""

from collections.abc import Mapping
from typing import NamedTuple

from ckgen.operators.operand import Operand

_IN_BLOCKS = " && ".join(
    f"cursor.template offset<tensor_{name}>() < a.{name}_length" for name in ("image_line", "image_column")
)


class OperandCode(NamedTuple):
    tensor: str  # the address of its tensor, which is null if that is absent
    pointer: str  # the address of its own first value
    read: str  # an expression for its values at `cursor`
    is_read: str  # the condition under which it is read; empty if it always is
    is_written: str  # likewise
    fill: float  # its value where it is not read


def access_to(operand: Operand, members: Mapping[str, str], scalars: Mapping[str, str]) -> OperandCode:
    """`members` has the name in `Arguments` of each field and scalar, and `scalars` each scalar's field."""
    field, addressing = operand.field, operand.addressing
    tensor = f"a.{members[field]}"
    pointer = f"{tensor} + a.{field}_start" if addressing.part else tensor
    if operand.is_gathered:
        pointer += f" + Op::entry_in_{field}(a, element(piece, 0, row, index))"
    read = f"cursor.template read<tensor_{field}>({pointer})"
    if addressing.is_paired:
        read = f"read_paired<tensor_{field}, {int(addressing.part == 'odd')}>(cursor, {pointer})"
    conditions = [tensor] if operand.optional else []
    if addressing.may_be_short:
        conditions.append(f"cursor.along() < a.{field}_length")
    if operand.is_image:  # Where the taps are fixed, one in the padding reads some other place.
        conditions.append(_IN_BLOCKS if addressing.kind == "blocks" else "(Taps || cursor.is_inside)")
    blends = [f"a.{members[scalars[operand.prior]]} != 0"] if operand.prior else []
    has_entry = [f"Op::has_entry_in_{field}(rows[0])"] if operand.is_scattered else []
    fill = 0 if addressing.may_be_short else operand.fill or 0
    return OperandCode(
        tensor, pointer, read, " && ".join(conditions + blends), " && ".join(conditions + has_entry), fill
    )
