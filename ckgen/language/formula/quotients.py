"""How a kernel divides its elements by a row's value. A division costs ten instructions, a product one."""

from collections.abc import Collection

from ckgen.language.formula.primitives import PRIMITIVES, ROUNDINGS, SHORTCUTS, TESTS
from ckgen.language.formula.programs import Level, Program, Writer

# A divisor far from 1 is moved towards it first, or its reciprocal would overflow or lose digits.
_SHIFT = "where(abs(b) < 1 / far, step, where(abs(b) > far, 1 / step, 1))"
# The reciprocal in two parts carries twice the digits, so a quotient that can be stored exactly is exact.
# Both parts have the same sign, so an infinity stays one.
_HIGH = "(1 / b) * (1 - 4 * epsilon)"
_LOW = "where(_fma(-b, high, 1) > 0, _fma(-b, high, 1) * (1 / b), 1 / b)"
_JUMPS = (*TESTS, *ROUNDINGS, "argmax", "_integer", "//", "%", "_fmod")
_F32 = {"far": 2.0**96, "step": 2.0**64, "epsilon": 2.0**-23}
_F64 = {"far": 2.0**960, "step": 2.0**128, "epsilon": 2.0**-52}


def with_quotients(
    program: Program, narrow_outputs: Collection[int], is_f64: bool, powers_of_two: Collection[str]
) -> Program:
    """Writes out each `a * (1 / b)`. The steps in `narrow_outputs` are stored as integers or in a byte.

    What is rounded to one of the operands in `powers_of_two` has an exact reciprocal.
    """
    steps = program.steps
    jumps = jumps_of(program)
    stored = program.needed([*narrow_outputs, *(i for i, step in enumerate(steps) if step.kind == "rounded")])
    approximate = _approximate(program)
    limits = _F64 if is_f64 else _F32

    def rewrite(writer: Writer, index: int, places: list[int]) -> int | None:
        if not (quotient := program.quotient(index)):
            return None
        a, b = quotient
        if steps[b].kind == "_normal" and steps[steps[b].operands[0]].atom in powers_of_two:
            return None
        # Rounding to the nearest differs only at a tie, which an approximate dividend does not meet.
        is_exact = index in jumps or (index in stored and a not in approximate)
        is_normal = steps[b].kind in ("_total", "_normal", "count")
        if not is_exact and (is_normal or steps[b].level == Level.CONSTANT):
            return None
        names = {"a": places[a], "b": places[b], **{k: writer.number(value) for k, value in limits.items()}}
        if not is_normal:
            names["shift"] = writer.write(_SHIFT, names)
            names |= {name: writer.write(f"{name} * shift", names) for name in "ab"}
        if not is_exact:
            return writer.write("a * (1 / b)", names)
        names["high"] = writer.write(_HIGH, names)
        return writer.write(f"_fma(a, high, a * {_LOW})", names)

    return program.rewritten(rewrite)


def jumps_of(program: Program) -> list[int]:
    """The steps in which the least error can make a result jump."""
    steps = program.steps
    infinities = {index for index, step in enumerate(steps) if step.atom.lstrip("-") == "inf"}
    jumps = (
        index
        for index, step in enumerate(steps)
        if step.kind in _JUMPS and infinities.isdisjoint(step.operands)
    )
    # A sum of exponentials is not exact in any case, and any value will do for its peak.
    inexact = [index for index, step in enumerate(steps) if step.kind in ("_total", "_peak")]
    return program.needed(jumps, inexact)


def _approximate(program: Program) -> set[int]:
    """The steps that follow from a function such as exp or rsqrt."""
    found: set[int] = set()
    for index, step in enumerate(program.steps):
        primitive = PRIMITIVES.get(step.kind)
        is_function = primitive and not primitive.is_exact and step.kind not in ("+", "-", "*", "/")
        rounds_itself = is_function or step.kind in SHORTCUTS
        if rounds_itself or found.intersection(step.operands):
            found.add(index)
    return found
