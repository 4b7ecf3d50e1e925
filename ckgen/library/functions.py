"""Makes a public function and its definition from one signature."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from ckgen.calls.dispatch import function_for
from ckgen.calls.handover import opaque
from ckgen.errors import InputError
from ckgen.operators.definition import Choice, Definition
from ckgen.operators.functors import Functor
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Options
from ckgen.operators.table import DEFINITIONS
from ckgen.tensors.aliases import Results
from ckgen.tensors.dtypes import REALS

X = Operand("x", leads=True, accepts=REALS)
Y = Operand("y", output=True, default="x")

_Parameters = ParamSpec("_Parameters")
_NO_OPTIONS = Options()


def function(
    maths: Maths | Callable[[Any], Maths | Operator],
    usual: Options = _NO_OPTIONS,
    names: tuple[str, ...] = (),
) -> Callable[[Callable[_Parameters, Choice | None]], Callable[_Parameters, Results]]:
    """Decorates an operator's signature. `maths` may be a function of options, which are `usual` by default.

    The decorated function's body then checks the arguments and chooses the options. It runs only for a call
    that is unlike every earlier one. `**shared` stands for `out`, `stream` and the dtype options.
    """

    def define(choose: Callable[_Parameters, Choice | None]) -> Callable[_Parameters, Results]:
        name = choose.__name__
        own = [p for p in inspect.signature(choose).parameters.values() if p.kind != p.VAR_KEYWORD]

        def build(options: Options, epilogue: Functor | None) -> Operator:
            made = maths if isinstance(maths, Maths) else maths(options)
            return made.operator(name, defaults_of(choose), epilogue) if isinstance(made, Maths) else made

        DEFINITIONS[name] = Definition(name, inspect.Signature(own), build, usual, choose, names)
        public = wraps(choose)(function_for(name))
        public.__signature__ = inspect.Signature([*own, *_shared(choose)])  # type: ignore[attr-defined]
        return opaque(public)

    return define


def _shared(choose: Callable[..., object]) -> list[inspect.Parameter]:
    statistics = ["stats_dtype"] if "save_stats" in defaults_of(choose) else []
    names = ("out", "out_dtype", "compute_dtype", *statistics, "stream")
    return [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]


def defaults_of(function: Callable[..., object], *names: str) -> dict[str, Any]:
    """The defaults of these parameters of a function, or else of all that it names."""
    parameters = inspect.signature(function).parameters
    named = names or [
        name for name, parameter in parameters.items() if parameter.kind != parameter.VAR_KEYWORD
    ]
    return {name: parameters[name].default for name in named}


def switch(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InputError(f"{name} must be True or False; it is {value!r:.80}")
    return bool(value)
