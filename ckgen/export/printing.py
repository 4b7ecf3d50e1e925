"""Prints a recipe's expressions as C. Whatever does not depend on the number of rows is folded."""

import re
from collections.abc import Mapping
from typing import Any

from ckgen.errors import InputError
from ckgen.export.fitting import Code, fit, fit_axes
from ckgen.kernels.instances import Instance
from ckgen.language.expressions import Node, check
from ckgen.language.rules import ARITIES, FUNCTIONS
from ckgen.problems.problem import Problem

# The functions are in templates/export/arithmetic.c. They round as Python does and never trap, so
# computing both sides of a `where`, which Python does not, changes no result.
FORMS = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in ("+", "-", "<", "<=", ">", ">=", "==", "!=")},
    "*": "((Int){} * {})",
    "and": "({} && {})",
    "or": "({} || {})",
    "not": "(!{})",
    "negate": "(-{})",
    "//": "floor_div({}, {})",
    "%": "floor_mod({}, {})",
    "**": "power({}, {})",
    "abs": "magnitude({})",
    "min": "lesser({}, {})",
    "max": "greater({}, {})",
    "gcd": "common_divisor({}, {})",
    "cdiv": "cdiv({}, {})",
    "pow2_up": "pow2_up({})",
    "pow2_down": "pow2_down({})",
    "where": "where({}, {}, {})",
}


class Printer:
    """For one instance, and a problem at each of several counts of rows (or at one, if they are fixed)."""

    def __init__(self, instance: Instance, problems: Mapping[int, Problem]) -> None:
        self.instance, self.problems = instance, problems
        self.variables: dict[str, Code] = {}  # what the printed expressions read, each after its own inputs
        self._known = dict(instance.constants)

    def words(self, text: str) -> list[str]:
        """The C for an expression; several words for a list."""
        value = self._value(check(text, None, ARITIES))
        return [self._word(item) for item in (value if isinstance(value, tuple) else (value,))]

    def word(self, text: str) -> str:
        return self.words(text)[0]

    def _word(self, value: Any) -> str:
        if isinstance(value, Code):
            return value
        if not isinstance(value, int | float) or value != int(value) or abs(value) >= 2**63:
            raise InputError(
                f"the recipe of {self.instance.name} needs {value!r}, which is no 64-bit integer"
            )
        return str(int(value))

    def _value(self, node: Node) -> Any:
        if node.kind == "number":
            return node.number
        if node.kind == "name":
            return self._named(node.name)
        first, rest = self._value(node.operands[0]), node.operands[1:]
        if node.kind == "where" and not isinstance(first, Code):
            return self._value(rest[0] if first else rest[1])
        if node.kind in ("and", "or") and not isinstance(first, Code):
            result = first if bool(first) == (node.kind == "or") else self._value(rest[0])
            return Code(f"({result} != 0)") if isinstance(result, Code) else bool(result)
        operands = [first, *map(self._value, rest)]
        if not any(isinstance(operand, Code) for operand in operands):
            function: Any = FUNCTIONS[node.kind][1]
            try:
                return function(*operands)
            except (ArithmeticError, IndexError):
                return 0  # in a branch that is not taken, since Python has planned this problem
        if node.kind not in FORMS:
            raise InputError(
                f"the recipe of {self.instance.name} applies {node.kind} to the open number of rows,"
                " which cannot be printed as C"
            )
        return Code(FORMS[node.kind].format(*map(self._word, operands)))

    def _named(self, name: str) -> Any:
        if name not in self._known:
            text = self.instance.recipe.values.get(name)
            value = self._term(name) if text is None else self._value(check(text, None, ARITIES))
            if isinstance(value, Code):
                variable = re.sub(r"\W", "_", name) + "_"
                while variable in self.variables:
                    variable += "_"
                self.variables[variable], value = value, Code(variable)
            self._known[name] = value
        return self._known[name]

    def _term(self, name: str) -> Any:
        try:
            values = {count: problem.terms[name] for count, problem in self.problems.items()}
        except KeyError:
            raise InputError(f"the recipe of {self.instance.name} uses the unknown name {name}") from None
        if name.endswith(".axes"):
            return fit_axes(name, values, len(self.instance.recipe.pointers))
        return fit(name, values)
