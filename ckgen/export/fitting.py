"""A problem's terms as C expressions in `rows`, found from its canonical form at several counts of rows.

From two rows on the form keeps its structure, and every length and stride is a line in the count.
"""

from collections.abc import Mapping
from typing import Any

from ckgen.errors import InputError
from ckgen.tensors.specs import WIDEST_ACCESS

_LARGE = 100_003
COUNTS = (2, 3, 5, *range(_LARGE, _LARGE + WIDEST_ACCESS), 1_000_003)


class Code(str):
    """A C expression of type Int, whose value is known only at run time."""


def fit(name: str, values: Mapping[int, Any]) -> Any:
    """The constant, Code or tuple of them that has these values at COUNTS."""
    first = next(iter(values.values()))
    if all(value == first for value in values.values()):
        return first
    if isinstance(first, tuple):
        return tuple(
            fit(name, {count: value[index] for count, value in values.items()}) for index in range(len(first))
        )
    far, near = _line(values, _LARGE), _line(values, 2)
    if all(far[0] * count + far[1] == value for count, value in values.items()):
        return _printed(*far)
    if all(max(a * count + b for a, b in (far, near)) == value for count, value in values.items()):
        return Code(f"greater({_printed(*far)}, {_printed(*near)})")  # such as `extent`
    by_residue = {count % WIDEST_ACCESS: value for count, value in values.items()}
    if all(by_residue[count % WIDEST_ACCESS] == value for count, value in values.items()):
        code = str(by_residue[1])  # an alignment, where a stride depends on the count
        for step in (2, 4, 8, 16):
            code = f"where(rows % {step} == 0, {by_residue[step % WIDEST_ACCESS]}, {code})"
        if all(value == by_residue[(count & -count) % WIDEST_ACCESS] for count, value in values.items()):
            return Code(code)
    raise InputError(f"the rows cannot be left open, since {name} does not follow their number simply")


def fit_axes(name: str, values: Mapping[int, tuple[int, ...]], operands: int) -> tuple[Any, ...]:
    """The words of a kernel's `Axes`, in which each length is followed by its magic number and shift."""
    words: list[Any] = []
    for index in range(len(next(iter(values.values())))):
        place = (index - 2) % (3 + operands) if index >= 2 else 0
        if place in (1, 2) and isinstance(length := words[index - place], Code):
            words.append(Code(f"{'magic' if place == 1 else 'shift'}({length})"))
        else:
            words.append(fit(name, {count: value[index] for count, value in values.items()}))
    return tuple(words)


def _line(values: Mapping[int, int], start: int) -> tuple[int, int]:
    slope = values[start + 1] - values[start]
    return slope, values[start] - slope * start


def _printed(slope: int, offset: int) -> Code:
    scaled = "rows" if slope == 1 else f"{slope} * rows"
    if offset:
        return Code(f"({scaled} {'+' if offset > 0 else '-'} {abs(offset)})")
    return Code(scaled if slope == 1 else f"({scaled})")
