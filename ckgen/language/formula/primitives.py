"""The functions of reals that functors and formulas have, each in C++ and in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

TESTS: dict[str, Callable[..., Any]] = {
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
_LIBRARY = "abs sqrt exp expm1 log log1p floor ceil rint sin cos tan sinh cosh tanh"

# For each function: its form in C++, and in NumPy.
FUNCTIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "+": ("({} + {})", np.add),
    "-": ("({} - {})", np.subtract),
    "*": ("({} * {})", np.multiply),
    "/": ("({} / {})", np.divide),
    "negate": ("(-{})", np.negative),
    "detached": ("{}", np.positive),  # no gradient passes through it
    **dict.fromkeys(("**", "pow"), ("math::pow({}, {})", np.power)),
    **{name: (f"({{}} {name} {{}})", test) for name, test in TESTS.items()},
    "not": ("(not {})", np.logical_not),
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
CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}

# A declared operator takes the chip's approximations. It divides only by counts and sums of exponentials.
APPROXIMATE_FORMS = {"/": "({} * math::rcp({}))", "rsqrt": "math::rsqrt({})"}

# These round nothing. With + - and *, they give an integer of integers.
EXACT = {*TESTS, "negate", "detached", "where", "min", "max", "clamp", "abs", "floor", "ceil", "rint"}
INTEGER_FORMS = {"abs": "greater({0}, -{0})", **dict.fromkeys(("floor", "ceil", "rint"), "{}")}
