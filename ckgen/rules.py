"""Expressions over integers: what filters, constraints, support rules and launch recipes are made of."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ckgen.errors import InputError
from ckgen.expressions import Node, check

Names = Mapping[str, Any]


def _power(base: int, exponent: int) -> int:
    if abs(base) > 2**32 or not 0 <= exponent <= 64:
        raise OverflowError("the power is out of range")
    return base**exponent


# Each with its arity. `where`, `and` and `or` evaluate only the operands that they need.
FUNCTIONS: dict[str, tuple[int, Callable[..., Any] | None]] = {
    "+": (2, operator.add),
    "-": (2, operator.sub),
    "*": (2, lambda a, b: +a * +b),  # the signs refuse a list, which Python would repeat
    "/": (2, operator.truediv),
    "//": (2, operator.floordiv),
    "%": (2, operator.mod),
    "**": (2, _power),
    "<": (2, operator.lt),
    "<=": (2, operator.le),
    ">": (2, operator.gt),
    ">=": (2, operator.ge),
    "==": (2, operator.eq),
    "!=": (2, operator.ne),
    "not": (1, operator.not_),
    "negate": (1, operator.neg),
    "item": (2, operator.getitem),
    "abs": (1, abs),
    "min": (2, min),
    "max": (2, max),
    "gcd": (2, math.gcd),
    "cdiv": (2, lambda a, b: -(-a // b)),
    "pow2_up": (1, lambda a: 1 << max(a - 1, 0).bit_length()),
    "pow2_down": (1, lambda a: 1 << (max(a, 1).bit_length() - 1)),
    "where": (3, None),
    "and": (2, None),
    "or": (2, None),
}
ARITIES = {name: arity for name, (arity, _) in FUNCTIONS.items()}


def _closure(node: Node) -> Callable[[Names], Any]:
    if node.kind == "name":
        return operator.itemgetter(node.name)
    if node.kind == "number":
        number = node.number
        return lambda names: number
    first, *rest = map(_closure, node.operands)
    function = FUNCTIONS[node.kind][1]
    if function and not rest:
        return lambda names: function(first(names))
    second, last = rest[0], rest[-1]
    if function:
        return lambda names: function(first(names), second(names))
    if node.kind == "and":
        return lambda names: bool(first(names) and second(names))
    if node.kind == "or":
        return lambda names: bool(first(names) or second(names))
    return lambda names: second(names) if first(names) else last(names)


@lru_cache(maxsize=4096)
def _compiled(text: str) -> Callable[[Names], Any]:
    return _closure(check(text, None, ARITIES))


def evaluate(text: str, names: Names) -> Any:
    try:
        return _compiled(text)(names)
    except KeyError as error:
        raise InputError(f"{text!r} uses the unknown name {error}") from None
    except (ArithmeticError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{text!r} has no value: {error}") from None


@dataclass(frozen=True)
class Rule:
    """A condition, and what to say when it fails. An expression in braces there is replaced by its value."""

    holds: str
    otherwise: str = ""

    def failure(self, names: Names) -> str | None:
        if evaluate(self.holds, names):
            return None
        text = self.otherwise or "needs " + re.sub(  # with no words of its own, it shows its terms
            r"\b(?!(?:and|or|not|if|else)\b)[A-Za-z_][\w.]*(?![\w.(\[])", r"\g<0> ({\g<0>})", self.holds
        )
        return re.sub(r"\{([^{}]+)\}", lambda match: str(evaluate(match[1], names)), text)
