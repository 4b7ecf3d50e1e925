"""What the definitions of fused operators share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec

import numpy as np

from ckgen.calls.dispatch import call
from ckgen.calls.handover import opaque
from ckgen.errors import InputError
from ckgen.operators.families import Arguments, Family, Variant, register_family
from ckgen.operators.operator import Operand, Operator
from ckgen.tensors import spec_of
from ckgen.tensors.aliases import Results, Tensor
from ckgen.tensors.dtypes import REALS

X = Operand("x", leads=True, accepts=REALS)
Y = Operand("y", output=True, default="x")

_Options = ParamSpec("_Options")


def function_of(
    pattern: str, make: Callable[..., Variant | Operator], usual: str
) -> Callable[[Callable[_Options, Arguments]], Callable[_Options, Results]]:
    """Registers a family, and turns its `lower` into the public function."""

    def register(lower: Callable[_Options, Arguments]) -> Callable[_Options, Results]:
        family = Family(lower.__name__, lower, pattern, make, usual)
        register_family(family)

        @wraps(lower)
        def function(*args: _Options.args, **kwargs: _Options.kwargs) -> Results:
            return call(family.name, **family.lowered(args, kwargs))

        return opaque(function)

    return register


def switch(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InputError(f"{name} must be True or False; it is {value!r:.80}")
    return bool(value)


def shape_of(name: str, tensor: Tensor) -> Sequence[int]:
    return getattr(tensor, "shape", None) or spec_of(name, tensor).shape
