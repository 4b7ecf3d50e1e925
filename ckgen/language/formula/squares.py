"""Sums of squares whose roots are right where the squares themselves would overflow or vanish.

Each such sum has a unit, by which its terms are multiplied before they are squared, and a size, which is
the unit's reciprocal. Both are 1 but in the rows that need others; templates/kernels/ranges.hip says how.
"""

from typing import NamedTuple

from ckgen.language.formula.programs import Level, Program, Writer

_MOMENTS = {"_pivot": "v * size", "_offset": "v * size", "_variance": "v * size * size"}
_ROOTS = {
    "rsqrt": "rsqrt(_radicand(square, size, eps, unit)) * _root_unit(square, size, eps, unit)",
    **dict.fromkeys(
        ("sqrt", "_root"), "sqrt(_radicand(square, size, eps, unit)) * _root_unit(square, size, eps, size)"
    ),
}


class Root(NamedTuple):
    """sqrt or rsqrt of `total / divisor + eps`, where either of the last two may be absent."""

    total: int
    divisor: int | None
    eps: int | None


def with_scaled_squares(program: Program) -> Program:
    steps = program.steps
    first = (index for index, step in enumerate(steps) if step.stage == 1)
    roots = {index: root for index in first if (root := root_at(program, index))}
    floors: dict[tuple[bool, int], set[int | None]] = {}  # by whether a state is of moments, and its term
    for index, step in enumerate(steps):
        if step.stage == 1 and (step.kind in _MOMENTS or any(index == root.total for root in roots.values())):
            own = {root.eps for root in roots.values() if root.total == index}
            floors.setdefault((step.kind in _MOMENTS, step.operands[0]), set()).update(own)

    def scaled(writer: Writer, index: int, places: list[int]) -> dict[str, int] | None:
        """A reduction `v` of the scaled terms, with its `unit` and `size`."""
        step = steps[index]
        key = (step.kind in _MOMENTS, step.operands[0]) if step.kind in (*_MOMENTS, "sum") else None
        if key not in floors:
            return None
        atom = str(list(floors).index(key))
        unit = writer.add("_unit", _floor(writer, floors[key], places), atom=atom, level=Level.ROW)
        if step.kind == "sum":
            value = writer.add("_squares", _scaled_squares(writer, program, step.operands[0], places, unit))
        else:
            value = writer.add(step.kind, writer.add("*", places[step.operands[0]], unit))
        return {"v": value, "unit": unit, "size": writer.add("_size", atom=atom, level=Level.ROW)}

    def rewrite(writer: Writer, index: int, places: list[int]) -> int | None:
        root = roots.get(index)
        names = scaled(writer, root.total if root else index, places)
        if not names:
            return None
        if not root:
            return writer.write(_MOMENTS.get(steps[index].kind, "v * size * size"), names)
        names["square"] = (
            names["v"] if root.divisor is None else writer.add("/", names["v"], places[root.divisor])
        )
        names["eps"] = writer.number(-0.0) if root.eps is None else places[root.eps]
        return writer.write(_ROOTS[steps[index].kind], names)

    return program.rewritten(rewrite, first=[eps for _, _, eps in roots.values() if eps is not None])


def root_at(program: Program, index: int) -> Root | None:
    steps = program.steps
    if steps[index].kind not in _ROOTS:
        return None
    total = steps[index].operands[0]
    divisor = eps = None
    if steps[total].kind == "+":
        eps, total = sorted(steps[total].operands, key=lambda operand: steps[operand].stage)
    if steps[total].kind == "/":
        total, divisor = steps[total].operands
    is_early = all(each is None or steps[each].level == Level.CONSTANT for each in (divisor, eps))
    is_squares = steps[total].kind == "sum" and squared_in(program, steps[total].operands[0])
    return (
        Root(total, divisor, eps) if is_early and (is_squares or steps[total].kind == "_variance") else None
    )


def squared_in(program: Program, index: int) -> list[int]:
    """The values whose squares a step adds up; none if it does anything else."""
    kind, operands, *_ = program.steps[index]
    if kind == "+":
        left, right = (squared_in(program, operand) for operand in operands)
        return left + right if left and right else []
    return [operands[0]] if kind == "*" and operands[0] == operands[1] else []


def _scaled_squares(writer: Writer, program: Program, index: int, places: list[int], unit: int) -> int:
    kind, operands, *_ = program.steps[index]
    if kind == "+":
        return writer.add("+", *(_scaled_squares(writer, program, each, places, unit) for each in operands))
    return writer.write("(v * unit) * (v * unit)", {"v": places[operands[0]], "unit": unit})


def _floor(writer: Writer, epsilons: set[int | None], places: list[int]) -> int:
    """The least that is added to a sum before its root is taken. Far smaller sums do not matter."""
    least = writer.number(float("inf"))
    for eps in sorted(epsilons, key=lambda eps: eps or 0):
        least = writer.add("min", least, writer.number(0) if eps is None else places[eps])
    return least
