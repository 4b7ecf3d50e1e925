"""Expressions over reals: one tree gives a functor's HIP code and its NumPy reference."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ckgen.language.expressions import Node

_TESTS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
_LIBRARY = "abs sqrt exp expm1 log log1p floor ceil sin cos tan sinh cosh tanh"

# For each function: its form in C++, and in NumPy.
FUNCTIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "+": ("({} + {})", np.add),
    "-": ("({} - {})", np.subtract),
    "*": ("({} * {})", np.multiply),
    "/": ("({} / {})", np.divide),
    "negate": ("(-{})", np.negative),
    **dict.fromkeys(("**", "pow"), ("math::pow({}, {})", np.power)),
    **{name: (f"Real({{}} {name} {{}})", test) for name, test in _TESTS.items()},
    "not": ("Real(not {})", np.logical_not),
    "where": ("({} ? {} : {})", np.where),
    "min": ("minimum({}, {})", np.minimum),
    "max": ("maximum({}, {})", np.maximum),
    "clamp": ("minimum(maximum({}, {}), {})", lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    "sigmoid": ("sigmoid({})", lambda x: 1 / (1 + np.exp(-x))),
    "rsqrt": ("(1 / math::sqrt({}))", lambda x: 1 / np.sqrt(x)),
    "erf": ("math::erf({})", np.frompyfunc(math.erf, 1, 1)),
    **{name: (f"math::{name}({{}})", getattr(np, name)) for name in _LIBRARY.split()},
    **{
        f"a{name}": (f"math::a{name}({{}})", getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}
ARITIES = {name: form.count("{}") for name, (form, _) in FUNCTIONS.items()}
CONSTANTS = {"pi": math.pi, "inf": math.inf}


def to_cpp(node: Node, names: Mapping[str, str]) -> str:
    """C++ of type `Real`. `names` gives each variable's C++, so no text of the user's reaches the source."""
    if node.kind == "name" and node.name in names:
        return names[node.name]
    if not node.operands:
        number = float(CONSTANTS.get(node.name, node.number))
        return "infinity<Real>()" if math.isinf(number) else f"Real({number!r})"
    return FUNCTIONS[node.kind][0].format(*(to_cpp(operand, names) for operand in node.operands))


def to_numpy(node: Node, values: Mapping[str, Any]) -> np.ndarray:
    if node.kind == "name" and node.name in values:
        result = values[node.name]
    elif not node.operands:
        result = CONSTANTS.get(node.name, node.number)
    else:
        result = FUNCTIONS[node.kind][1](*(to_numpy(operand, values) for operand in node.operands))
    return np.asarray(result, np.float64)
