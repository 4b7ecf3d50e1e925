"""Expressions over integers: what filters, constraints, support rules and launch recipes are made of."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ckgen.errors import InputError
from ckgen.language.expressions import Node, check

Names = Mapping[str, Any]
Evaluator = Callable[[Names], Any]


def _power(base: int, exponent: int) -> int:
    if abs(base) > 2**32 or not 0 <= exponent <= 64:
        raise OverflowError("the power is out of range")
    return base**exponent


def _product(a: Any, b: Any) -> Any:
    """Bounded, so that no expression's numbers grow long enough to make it slow."""
    product = +a * +b  # The signs refuse a list, which Python would repeat.
    if type(product) is int and product.bit_length() > 1024:
        raise OverflowError("a product is over the limit of 1024 bits")
    return product


# Each with its arity. `where`, `and` and `or` evaluate only the operands that they need.
FUNCTIONS: dict[str, tuple[int, Callable[..., Any] | None]] = {
    "+": (2, operator.add),
    "-": (2, operator.sub),
    "*": (2, _product),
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


_TRUTHS = ("<", "<=", ">", ">=", "==", "!=", "not", "and", "or")
NO_VALUE = (ArithmeticError, TypeError, IndexError, AttributeError)


def _closure(node: Node) -> Evaluator:
    if node.kind == "name":
        return operator.itemgetter(node.name)
    if node.kind == "number":
        number = node.number
        return lambda names: number
    first, *rest = map(_closure, node.operands)
    function = FUNCTIONS[node.kind][1]
    if function and not rest:
        return lambda names: function(first(names))
    second = rest[0]
    last = rest[-1]
    constant = node.operands[1].number
    if function and node.operands[1].kind == "number":
        return lambda names: function(first(names), constant)
    if function:
        return lambda names: function(first(names), second(names))
    if node.kind == "and":
        return lambda names: bool(first(names) and second(names))
    if node.kind == "or":
        return lambda names: bool(first(names) or second(names))
    return lambda names: second(names) if first(names) else last(names)


_shared_closure = lru_cache(maxsize=4096)(_closure)


def _folded(node: Node, known: Callable[[str], Any]) -> Node:
    """The tree with its constant parts worked out. `known` gives a name's value, or None."""
    if node.kind in ("name", "number"):
        value = known(node.name) if node.name else node.number
        return Node("name", 0, name=node.name) if value is None else Node("number", 0, number=value)
    first = _folded(node.operands[0], known)
    if node.kind == "where" and first.kind == "number":
        return _folded(node.operands[1 if first.number else 2], known)
    operands = (first, *(_folded(operand, known) for operand in node.operands[1:]))
    if all(operand.kind == "number" for operand in operands):
        with suppress(*NO_VALUE):  # the error is for whoever evaluates it, if anyone does
            return Node("number", 0, number=_closure(Node(node.kind, 0, operands))({}))
    for fixed, other in (operands, operands[::-1]) if node.kind in ("and", "or") else ():
        if fixed.kind == "number" and bool(fixed.number) == (node.kind == "or"):
            return Node("number", 0, number=bool(fixed.number))
        if fixed.kind == "number" and other.kind in _TRUTHS:
            return other
    return Node(node.kind, 0, operands)


@lru_cache(maxsize=4096)
def tree_of(text: str) -> Node:
    return check(text, None, ARITIES)


@lru_cache(maxsize=4096)
def _compiled(text: str) -> Evaluator:
    return _closure(tree_of(text))


def evaluate(text: str, names: Names, function: Evaluator | None = None) -> Any:
    """`function` is the text as a `Specialised` has prepared it."""
    try:
        return (function or _compiled(text))(names)
    except KeyError as error:
        raise InputError(f"{text!r} uses the unknown name {error}") from None
    except NO_VALUE as error:
        raise InputError(f"{text!r} has no value: {error}") from None


@lru_cache(maxsize=4096)
def _names_read(text: str) -> tuple[str, ...]:
    return _names_of(tree_of(text))


def _names_of(tree: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for node in tree.walk() if node.name))


class _Rest(NamedTuple):
    """What is left of an expression when some of its names are known."""

    number: Any  # None unless it is constant
    function: Evaluator  # equal rests share it
    names: tuple[str, ...]


@lru_cache(maxsize=16384, typed=True)  # most tiles agree on most of what an expression reads
def _rest(text: str, *numbers: Any) -> _Rest:
    known = dict(zip(_names_read(text), numbers, strict=True))
    tree = _folded(tree_of(text), known.get)
    return _Rest(tree.number if tree.kind == "number" else None, _shared_closure(tree), _names_of(tree))


class Specialised:
    """Named values and conditions, with the constants worked in once, since each new shape evaluates them."""

    def __init__(self, constants: Names, values: Mapping[str, str], conditions: Iterable[str]) -> None:
        self.constants = dict(constants)
        self.values: dict[str, tuple[str, Evaluator]] = {}

        def rest_of(text: str) -> _Rest:
            return _rest(text, *map(known, _names_read(text)))

        def known(name: str) -> Any:
            if name in values and name not in self.constants and name not in self.values:
                self.values[name] = values[name], _compiled(values[name])
                rest = rest_of(values[name])
                self.values[name] = values[name], rest.function
                if rest.number is not None:
                    self.constants[name] = rest.number
            return self.constants.get(name)

        for name in values:
            known(name)
        rests = {rest_of(text): text for text in conditions}
        # Those that are not always true, each with whether it reads a value.
        self.conditions = [
            (text, rest.function, any(name in values for name in rest.names))
            for rest, text in rests.items()
            if not rest.number
        ]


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
