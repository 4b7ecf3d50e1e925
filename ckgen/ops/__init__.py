"""The operators. Importing a module of this package registers those that it holds."""

from dataclasses import replace

from ckgen.errors import InputError, unknown
from ckgen.ops import normalization, normalization_backward, reduce, softmax  # noqa: F401
from ckgen.ops.elementwise import elementwise_operator
from ckgen.ops.functors import DEFINED, find_functor
from ckgen.ops.operator import OPERATORS, Operator
from ckgen.plugins import load_entry_points


def split_name(name: object) -> tuple[str, str | None]:
    """An operator's name, and the functor's where `name` is a functor that stands for `elementwise`."""
    key = str(name).lower()
    if key in OPERATORS:
        return key, None
    try:
        return "elementwise", find_functor(name).name
    except InputError:
        load_entry_points()
    if key in OPERATORS:
        return key, None
    raise unknown("operator", name, [*OPERATORS, *DEFINED, "add"])


def find_operator(name: object, functor: object = None, epilogue: object = None) -> Operator:
    """An operator, made specific to a functor and an epilogue."""
    key, implied = split_name(name)
    operator, functor = OPERATORS[key], implied or functor
    if (functor is None) == bool(operator.functors or operator.formula):
        raise InputError(f"{key} {'needs a' if functor is None else 'takes no'} functor")
    if operator.formula:
        operator = elementwise_operator(find_functor(functor))
    elif operator.functors:
        if str(functor).lower() not in operator.functors:
            raise unknown(f"name for {key}", functor, operator.functors)
        operator = replace(operator, functor=str(functor).lower())
    return operator if epilogue is None else operator.with_epilogue(epilogue)
