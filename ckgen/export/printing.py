"""Prints a recipe's expressions as C. Whatever does not depend on the number of rows has been folded."""

import re
from typing import Any

from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import scope_of
from ckgen.language.integers.symbols import Number, Symbol
from ckgen.problems.problem import Problem

# The functions are in templates/export/arithmetic.c. They round as Python does and never trap, so
# computing both sides of a `where`, which Python does not, changes no result.
FORMS = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in ("+", "-", "<", "<=", ">", ">=", "==", "!=")},
    **{name: f"{name}({{}})" for name in ("pow2_up", "pow2_down", "shift")},
    "magic": "magic({}, {})",
    "*": "((Int){} * {})",
    "//": "floor_div({}, {})",
    "%": "floor_mod({}, {})",
    "**": "power({}, {})",
    "min": "lesser({}, {})",
    "max": "greater({}, {})",
    "gcd": "common_divisor({}, {})",
    "cdiv": "cdiv({}, {})",
    "where": "where({}, {}, {})",
}


def in_c(value: Number) -> str:
    """A number or a symbol, with no variables."""
    return _applied(value, [*map(in_c, value.operands)]) if isinstance(value, Symbol) else f"({value})"


def _applied(symbol: Symbol, operands: list[str]) -> str:
    return f"({symbol})" if symbol.kind == "line" else FORMS[symbol.kind].format(*operands)


class Printer:
    """For one instance, and a problem whose count of rows may be a symbol."""

    def __init__(self, instance: Instance, problem: Problem) -> None:
        self.instance = instance
        self.variables: dict[str, str] = {}  # what the printed expressions read, each after its own inputs
        self._scope = scope_of(instance, problem)
        self._printed: dict[Symbol, str] = {}

    def words(self, text: str) -> list[str]:
        """The C for an expression; several words for a list."""
        value = self._scope.evaluate(text)
        return [self.number(item) for item in (value if isinstance(value, tuple) else (value,))]

    def word(self, text: str) -> str:
        return self.words(text)[0]

    def number(self, value: Any) -> str:
        if isinstance(value, Symbol):
            if value not in self._printed:
                self._printed[value] = self._symbol(value)
            return self._printed[value]
        if not isinstance(value, int | float) or value != int(value) or abs(value) >= 2**63:
            raise InputError(
                f"the recipe of {self.instance.name} needs {value!r}, which is no 64-bit integer"
            )
        return str(int(value))

    def _symbol(self, symbol: Symbol) -> str:
        """What the recipe has a name for becomes a variable."""
        code = _applied(symbol, [*map(self.number, symbol.operands)])
        name = next((name for name, value in self._scope.items() if value is symbol), None)
        if name is None:
            return code
        variable = re.sub(r"\W", "_", name) + "_"
        while variable in self.variables:
            variable += "_"
        self.variables[variable] = code
        return variable
