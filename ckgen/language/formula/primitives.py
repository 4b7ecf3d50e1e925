"""The functions of single values that functors and formulas have. reductions.py has those of rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Primitive(NamedTuple):
    cpp: str
    numpy: Callable[..., Any]
    # For y = f(a, b, c) with the gradient g, each operand's share of it. None passes no gradient on.
    derivatives: tuple[str | None, ...]
    is_exact: bool = False  # It rounds nothing.
    integer_cpp: str | None = None  # It gives an integer of integers, and this is its form for those.
    cost: int = 1  # It takes about this many instructions.


def _arithmetic(symbol: str, numpy: Callable[..., Any], *derivatives: str) -> Primitive:
    """Integers wrap round, which C++ promises only of unsigned ones."""
    return Primitive(
        f"({{}} {symbol} {{}})", numpy, derivatives, integer_cpp=f"i64(u64({{}}) {symbol} u64({{}}))"
    )


def _exact(cpp: str, numpy: Callable[..., Any], *derivatives: str | None, integer_cpp: str = "") -> Primitive:
    return Primitive(cpp, numpy, derivatives, is_exact=True, integer_cpp=integer_cpp or cpp)


def _of_bits(cpp: str, numpy: np.ufunc) -> Primitive:
    def on_reals(*operands: Any) -> Any:
        return numpy(*(np.asarray(operand).astype(np.int64) for operand in operands))

    return _exact(cpp, on_reals, *[None] * numpy.nin)


def _library(name: str, derivative: str) -> Primitive:
    numpy = getattr(np, f"arc{name[1:]}" if name.startswith("a") else name)
    return Primitive(f"math::{name}({{}})", numpy, (derivative,), cost=_LIBRARY_COSTS.get(name, 30))


_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
}
_LIBRARY_DERIVATIVES = {
    "sqrt": "g / (2 * y)",
    "exp": "g * y",
    "expm1": "g * exp(a)",
    "log": "g / a",
    "log1p": "g / (1 + a)",
    "sin": "g * cos(a)",
    "cos": "-g * sin(a)",
    "tan": "g * (1 + y * y)",
    "sinh": "g * cosh(a)",
    "cosh": "g * sinh(a)",
    "tanh": "g * (1 - y * y)",
    "asin": "g * rsqrt(1 - a * a)",
    "acos": "-g * rsqrt(1 - a * a)",
    "atan": "g / (1 + a * a)",
    "asinh": "g * rsqrt(a * a + 1)",
    "acosh": "g * rsqrt(a * a - 1)",
    "atanh": "g / (1 - a * a)",
}
_LIBRARY_COSTS = {"exp": 4, "sqrt": 8, "tanh": 9, "log": 20}
_POWER = Primitive(
    "math::pow({}, {})",
    np.power,
    ("where(b == 0, 0, g * b * a ** (b - 1))", "where(a == 0 and b >= 0, 0, g * y * log(a))"),
    cost=60,
)
_FLOORED = "floored_quotient({}, {})"
_MODULO = "modulo({}, {})"

TESTS = (*_COMPARISONS, "not")
ROUNDINGS = ("floor", "ceil", "rint")
BITS = {
    "&": _of_bits("(i64({}) & i64({}))", np.bitwise_and),
    "|": _of_bits("(i64({}) | i64({}))", np.bitwise_or),
    "^": _of_bits("(i64({}) ^ i64({}))", np.bitwise_xor),
    "~": _of_bits("(~i64({}))", np.invert),
    "<<": _of_bits("shifted_left({}, {})", np.left_shift),
    ">>": _of_bits("shifted_right({}, {})", np.right_shift),
}
PRIMITIVES = {
    **BITS,
    "+": _arithmetic("+", np.add, "g", "g"),
    "-": _arithmetic("-", np.subtract, "g", "-g"),
    "*": _arithmetic("*", np.multiply, "g * b", "g * a"),
    "/": Primitive("({} / {})", np.divide, ("g / b", "-g * y / b"), cost=6),
    "//": Primitive(_FLOORED, np.floor_divide, (None, None), integer_cpp=_FLOORED, cost=40),
    "%": Primitive(_MODULO, np.mod, ("g", "-g * (a // b)"), integer_cpp=_MODULO, cost=30),
    "**": _POWER,
    "pow": _POWER,
    "negate": _exact("(-{})", np.negative, "-g"),
    "detached": _exact("{}", np.positive, None),
    **{name: _exact(f"({{}} {name} {{}})", test, None, None) for name, test in _COMPARISONS.items()},
    "not": _exact("(not {})", np.logical_not, None),
    "where": _exact("({} ? {} : {})", np.where, None, "where(a, g, 0)", "where(a, 0, g)"),
    "min": _exact(
        "minimum({}, {})",
        np.minimum,
        "where(a == b, g * tie, where(a > b, 0, g))",
        "where(a == b, g * tie, where(b > a, 0, g))",
    ),
    "max": _exact(
        "maximum({}, {})",
        np.maximum,
        "where(a == b, g * tie, where(a < b, 0, g))",
        "where(a == b, g * tie, where(b < a, 0, g))",
    ),
    "clamp": _exact(
        "minimum(maximum({}, {}), {})",
        lambda x, low, high: np.minimum(np.maximum(x, low), high),
        "where(b <= a <= c, g, 0)",
        "where(a < b < c, g, 0)",
        "where(a > c or b > c, g, 0)",
    ),
    "abs": _exact("math::abs({})", np.abs, "g * ((a > 0) - (a < 0))", integer_cpp="greater({0}, -{0})"),
    **{name: _exact(f"math::{name}({{}})", getattr(np, name), None, integer_cpp="{}") for name in ROUNDINGS},
    "sigmoid": Primitive("sigmoid({})", lambda x: 1 / (1 + np.exp(-x)), ("g * y * (1 - y)",), cost=7),
    "rsqrt": Primitive("(1 / math::sqrt({}))", lambda x: 1 / np.sqrt(x), ("-0.5 * g * y * y * y",), cost=4),
    "erf": Primitive(
        "math::erf({})", np.frompyfunc(math.erf, 1, 1), ("g * 1.1283791670955126 * exp(-a * a)",), cost=16
    ),
    # It is the root of a sum of squares. Its gradient at a row of zeros is 0, as that of PyTorch's norms is.
    "_root": Primitive("math::sqrt({})", np.sqrt, ("where(y == 0, 0, g / (2 * y))",)),
    "_each": _exact("{}", np.positive, "g"),  # It gives a row's value to each element.
    "_normal": _exact("{}", np.positive, "g"),  # A shipped text promises that a divisor is a normal number.
    # A shipped text promises two integers that fit 32 bits with no sign, and no divisor of 0.
    "_short_quotient": _exact("i64(u32({}) / u32({}))", np.floor_divide, None, None),
    "_masked": _exact(  # What fails the test never wins a maximum, and an integer stays one.
        "({} ? {} : -infinity<Real>())",
        lambda test, value: np.where(test, value, -np.inf),
        None,
        "g",
        integer_cpp="({} ? {} : -0x7fffffffffffffff - 1)",
    ),
    **{name: _library(name, derivative) for name, derivative in _LIBRARY_DERIVATIVES.items()},
    # The translator of PyTorch's graphs writes the rest.
    "_integer": _exact("truncated({})", np.trunc, None, integer_cpp="{}"),
    "_fmod": Primitive("math::fmod({}, {})", np.fmod, ("g", "-g * (a - y) / b"), cost=30),
    "_log2": Primitive("math::log2({})", np.log2, ("g * 1.4426950408889634 / a",), cost=20),
    "_log10": Primitive("math::log10({})", np.log10, ("g * 0.4342944819032518 / a",), cost=20),
    "_erfc": Primitive(
        "math::erfc({})", np.frompyfunc(math.erfc, 1, 1), ("g * -1.1283791670955126 * exp(-a * a)",), cost=40
    ),
}
ARITIES = {name: len(primitive.derivatives) for name, primitive in PRIMITIVES.items() if name[0] != "_"}
SHORTCUTS = {
    "_tanh": "quick_tanh({})",
    "_one_plus_erf": "one_plus_erf({})",
    "_inverse_root": "inverse_root({})",
    "_quotient": "quick_quotient({}, {})",
}
SHORTCUT_FOR = {"_tanh": "tanh", "_one_plus_erf": "erf", "_inverse_root": "rsqrt", "_quotient": "/"}
# The C++ of the steps that only operators/typed_programs.py adds, after all references and gradients.
LOWERED = {
    **SHORTCUTS,
    "_weighted": "(WeightsRecur ? {0} * ({1} * {3}) + ({2} * {3} + {4}) : ({0} * {1} + {2}) * {3} + {4})",
    "_fma": "math::fma({}, {}, {})",
    "_radicand": "radicand({}, {}, {}, {})",
    "_root_unit": "(in_plain_units({}, {}, {}) ? 1 : {})",
}
CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
