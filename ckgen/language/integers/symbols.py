"""Integers that depend on one unknown count. Code that was written for ints runs on them as it is.

The count lies in a range, so each symbol has bounds, and one whose bounds meet is an int again. A branch
that the bounds do not decide goes the way of one typical count, and leaves a guard that says when it may.
"""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

from ckgen.language.integers.rules import FUNCTIONS

Number = Any  # an int, or a Symbol that stands for one
Bounds = tuple[int, int]


CALCULATIONS: dict[str, Callable[..., Any]] = {
    **{name: function for name, (_, function) in FUNCTIONS.items() if function},
    "*": operator.mul,  # Bounds may be longer than a rule's numbers.
    "where": lambda test, a, b: a if test else b,
    "line": lambda count, slope, offset: slope * count + offset,
    # What a kernel needs to divide by a length; templates/kernels/axes.hip explains them.
    "shift": lambda length: (length - 1).bit_length(),
    "magic": lambda length, shift: (1 << (63 + shift)) // length + 1 - 2**64,
}
_MONOTONE = ("+", "-", "*", "min", "max", "pow2_up", "pow2_down", "shift")
_ORDERS = ("<", "<=", ">", ">=")
_OPPOSITES = {"==": "!=", "!=": "=="}
_UNBOUNDED = (-(2**4096), 2**4096)


class Count:
    """An unknown from `low` to `high`, both positive, with the symbols that have been made of it."""

    def __init__(self, low: int, high: int, typical: int) -> None:
        self.low = low
        self.high = high
        self.typical = typical
        self.guards: list[Symbol] = []  # what has been computed so far holds where all of these are true
        self._symbols: dict[tuple[object, ...], Symbol] = {}
        self.symbol = self.line(1, 0)

    def line(self, slope: int, offset: int) -> Number:
        ends = sorted(slope * count + offset for count in (self.low, self.high))
        return self.make("line", (slope, offset), (ends[0], ends[1]))

    def make(self, kind: str, operands: tuple[Number, ...], bounds: Bounds) -> Number:
        """The same calculation always gives the same object."""
        if bounds[0] == bounds[1]:
            return bounds[0]
        return self._symbols.setdefault((kind, *operands), Symbol(self, kind, operands, bounds))


def _method(kind: str) -> Any:
    return lambda self, *other: apply(kind, self, *other)


def _reflected(kind: str) -> Any:
    return lambda self, other: apply(kind, other, self)


class Symbol:
    """One of CALCULATIONS on `operands`. A "line" is slope * count + offset, and has those two operands."""

    __slots__ = ("bounds", "count", "kind", "operands")

    def __init__(self, count: Count, kind: str, operands: tuple[Number, ...], bounds: Bounds) -> None:
        self.count = count
        self.kind = kind
        self.operands = operands
        self.bounds = bounds

    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(_method, ("+", "-", "*", "//", "%"))
    __radd__, __rsub__, __rmul__, __rfloordiv__, __rmod__ = map(_reflected, ("+", "-", "*", "//", "%"))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_method, (*_ORDERS, "==", "!="))
    __neg__, __abs__ = map(_method, ("negate", "abs"))
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        test = self != 0
        if not isinstance(test, Symbol):
            return bool(test)
        truth = bool(value_at(test, self.count.typical))
        self.count.guards.append(test if truth else apply("not", test))
        return truth

    def __repr__(self) -> str:
        if self.kind != "line":
            return f"{self.kind}{self.operands}"
        slope, offset = self.operands
        scaled = "rows" if slope == 1 else f"{slope} * rows"
        return f"{scaled} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else scaled


def value_at(number: Number, count: int) -> int:
    if not isinstance(number, Symbol):
        return number
    operands = [value_at(operand, count) for operand in number.operands]
    return CALCULATIONS[number.kind](*([count, *operands] if number.kind == "line" else operands))


def same(a: Number, b: Number) -> bool:
    """Whether they are equal at every count. It leaves no guard."""
    return _gap(a, b) == (0, 0)


def gcd(*numbers: Number) -> Number:
    return reduce(lambda a, b: apply("gcd", a, b), numbers)


def largest(*numbers: Number) -> Number:
    """As `max`, but with no branch, and so no guard."""
    return reduce(lambda a, b: apply("max", a, b), numbers)


def apply(kind: str, *operands: Number) -> Number:
    """One of CALCULATIONS. Raises TypeError for what cannot be left open, such as a fraction or a list."""
    if Symbol not in map(type, operands):
        return CALCULATIONS[kind](*operands)
    count = next(operand.count for operand in operands if type(operand) is Symbol)
    if kind in ("/", "item") or not all(isinstance(operand, Symbol | int | float) for operand in operands):
        raise TypeError(f"{kind} cannot be applied to the open number of rows")
    result = _on_lines(count, kind, operands)
    if result is None:
        result = _simplified(kind, operands)
    if result is None:
        result = count.make(kind, operands, _bounds(kind, operands))
    if type(result) is Symbol and any(type(operand) is float for operand in operands):
        raise TypeError("a fraction cannot be combined with the open number of rows")
    return result


def _bounds_of(number: Number) -> Bounds:
    return number.bounds if type(number) is Symbol else (number, number)


def _line_of(number: Number) -> tuple[int, int] | None:
    if type(number) is Symbol:
        return (number.operands[0], number.operands[1]) if number.kind == "line" else None
    return (0, int(number)) if isinstance(number, int) else None


def _on_lines(count: Count, kind: str, operands: tuple[Number, ...]) -> Number | None:
    """The result, if it is again a line. Sizes and strides are lines, so that equal ones are seen to be."""
    match kind, *map(_line_of, operands):
        case "+" | "-", (slope, offset), (other_slope, other_offset):
            return count.line(apply(kind, slope, other_slope), apply(kind, offset, other_offset))
        case ("*", (slope, offset), (0, factor)) | ("*", (0, factor), (slope, offset)):
            return count.line(slope * factor, offset * factor)
        case "//" | "cdiv", (slope, offset), (0, divisor) if divisor and slope % divisor == 0:
            return count.line(slope // divisor, apply(kind, offset, divisor))
        case "%" | "gcd", (slope, offset), (0, divisor) if divisor and slope % divisor == 0:
            return apply(kind, offset, divisor)
        case "gcd", (0, divisor), (slope, offset) if divisor and slope % divisor == 0:
            return apply(kind, offset, divisor)
        case "//" | "cdiv", (slope, 0), (divisor, 0) if divisor:
            return apply(kind, slope, divisor)
        case "%", (slope, 0), (divisor, 0) if divisor:
            return count.line(slope % divisor, 0)
    return None


def _gap(a: Number, b: Number) -> Bounds:
    """The bounds of a - b."""
    if a is b:
        return 0, 0
    if _line_of(a) and _line_of(b):
        return _bounds_of(a - b)
    return _bounds("-", (a, b))


def _simplified(kind: str, operands: tuple[Number, ...]) -> Number | None:
    """The result, if it is one of the operands or has a plainer form."""
    a = operands[0]
    b = operands[-1]
    constants = [None if type(operand) is Symbol else operand for operand in operands]
    match kind, *constants:
        case ("+" | "-", _, 0) | ("*" | "//" | "cdiv", _, 1):
            return a
        case ("+", 0, _) | ("*", 1, _):
            return b
        case "negate", _:
            return 0 - a
        case "abs", _:
            return largest(a, -a)
        case "not", _:
            return apply(_OPPOSITES[a.kind], *a.operands) if a.kind in _OPPOSITES else apply("==", a, 0)
        case "!=", None, 0 if a.bounds == (0, 1):
            return a
        case "min" | "max", _, _:
            low, high = _gap(a, b)
            if low >= 0 or high <= 0:
                return a if (low >= 0) == (kind == "max") else b
        case "where", None, _, _ if type(test := a != 0) is not Symbol:
            return operands[1] if test else b
        case "where", None, 1, 0:
            return a != 0
        case "where", int(), _, _:
            return operands[1] if a else b
    return None


def _bounds(kind: str, operands: tuple[Number, ...]) -> Bounds:
    """The least and the most that the result can be, where it has a value. They need not be reached."""
    ranges = [_bounds_of(operand) for operand in operands]
    first_low, first_high = ranges[0]
    last_low, last_high = ranges[-1]
    if kind in _MONOTONE or (kind in ("//", "cdiv") and not last_low <= 0 <= last_high):
        results = [CALCULATIONS[kind](*corner) for corner in product(*ranges)]
    elif kind in _ORDERS:
        results = [CALCULATIONS[kind](end, 0) for end in _gap(*operands)]
    elif kind in _OPPOSITES:
        low, high = _gap(*operands)
        gaps = (low, high, 0) if low <= 0 <= high else (low, high)
        results = [CALCULATIONS[kind](gap, 0) for gap in gaps]
    elif kind == "where":
        results = [*ranges[1], *ranges[2]]
    elif kind == "%" and last_low > 0:
        results = [0, min(last_high - 1, first_high) if first_low >= 0 else last_high - 1]
        if first_low >= 0 and first_high < last_low:
            results = [first_low, first_high]
    elif kind == "gcd" and min(first_low, last_low) > 0:
        results = [1, min(first_high, last_high)]
    elif kind == "gcd":
        results = [0, max(map(operator.abs, (*ranges[0], *ranges[1])))]
    else:
        return _UNBOUNDED
    return min(results), max(results)
