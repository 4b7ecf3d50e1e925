"""Evaluates expressions as far as it can be done while a count is unknown, and runs what is left."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.language.expressions import Node
from ckgen.language.integers.rules import NO_VALUE, Names, evaluate, tree_of
from ckgen.language.integers.symbols import CALCULATIONS, Number, Symbol, apply

Numbers = list[int]  # what a SymbolEvaluator computes for one count
Getter = Callable[[Numbers], tuple[int, ...]]
_Step = tuple[int, Callable[[Any, Any], Any], int, int]  # the slot of a result, its function and its operands

# A step costs what its function does. These know that they are given ints, and take two of them.
_QUICK: dict[str, Callable[[Any, Any], Any]] = {
    "*": operator.mul,
    "min": lambda a, b: a if a < b else b,
    "max": lambda a, b: a if a > b else b,
    "pow2_up": lambda a, _: 1 << (a - 1).bit_length() if a > 1 else 1,
    "pow2_down": lambda a, _: 1 << (a.bit_length() - 1) if a > 1 else 1,
    "shift": lambda a, _: (a - 1).bit_length(),
    "pair": lambda a, b: (a, b),
    "pick": lambda test, pair: pair[not test],
}


class PartialScope(dict[str, Any]):
    """The names that a recipe reads. Its terms may be symbols, and then its values may be."""

    def __init__(self, constants: Names, values: Mapping[str, str], terms: Names) -> None:
        super().__init__(constants)
        self._values = values
        self._terms = terms

    def __missing__(self, name: str) -> Any:
        text = self._values.get(name)
        self[name] = value = self._terms[name] if text is None else self.evaluate(text)
        return value

    def evaluate(self, text: str) -> Any:
        return evaluate(text, self, partial(_value, tree_of(text)))


def _value(node: Node, names: Names) -> Any:
    if node.kind == "number":
        return node.number
    if node.kind == "name":
        return names[node.name]
    if node.kind not in ("where", "and", "or"):
        return apply(node.kind, *[_value(operand, names) for operand in node.operands])

    def branch(truth: bool) -> Any:
        if node.kind == "where":
            return _value(node.operands[1 if truth else 2], names)
        return truth if truth == (node.kind == "or") else _value(node.operands[1], names) != 0

    test = _value(node.operands[0], names) != 0
    if isinstance(test, Symbol):
        try:
            return apply("where", test, branch(True), branch(False))
        except (InputError, *NO_VALUE):
            pass  # one branch has no value, so a guard must keep to the other
    return branch(bool(test))


class SymbolEvaluator:
    """Computes symbols for a count, each once. Its users first ask for the slots of those that they need."""

    def __init__(self, conditions: Iterable[Number] = ()) -> None:
        self._start: list[Any] = [0]  # the count, constants, and room for results
        self._slots: dict[object, int] = {}
        self._steps: list[_Step] = []
        self._conditions = [self.slot(test) for test in conditions if type(test) is Symbol or not test]
        self._first_steps = self._steps
        self._steps = []

    def run(self, count: int) -> Numbers | None:
        """None if a condition is false. Both sides of a `where` are computed, so it may divide by zero."""
        numbers = self._start.copy()
        numbers[0] = count
        for result, function, a, b in self._first_steps:
            numbers[result] = function(numbers[a], numbers[b])
        for condition in self._conditions:
            if not numbers[condition]:
                return None
        for result, function, a, b in self._steps:
            numbers[result] = function(numbers[a], numbers[b])
        return numbers

    def slot(self, number: Number) -> int:
        if number not in self._slots:
            self._slots[number] = self._computed(number) if type(number) is Symbol else self._stored(number)
        return self._slots[number]

    def getter(self, wanted: Sequence[Number]) -> Getter:
        """A function that takes these from a count's numbers."""
        if len(wanted) > 1:
            return operator.itemgetter(*map(self.slot, wanted))
        if not wanted:
            return lambda numbers: ()
        slot = self.slot(wanted[0])
        return lambda numbers: (numbers[slot],)

    def _stored(self, constant: int | None) -> int:
        self._start.append(constant)
        return len(self._start) - 1

    def _computed(self, symbol: Symbol) -> int:
        if symbol.kind == "line":
            slope, offset = symbol.operands
            if offset:
                return self._step("+", self.slot(symbol - offset), self.slot(offset))
            return 0 if slope == 1 else self._step("*", 0, self.slot(slope))
        slots = [self.slot(operand) for operand in symbol.operands]
        if symbol.kind == "where":
            return self._step("pick", slots[0], self._step("pair", slots[1], slots[2]))
        return self._step(symbol.kind, slots[0], slots[-1])

    def _step(self, kind: str, a: int, b: int) -> int:
        result = self._stored(None)
        self._steps.append((result, _QUICK.get(kind) or CALCULATIONS[kind], a, b))
        return result
