"""The operators. Importing a module of this package registers those that it holds."""

from dataclasses import replace
from functools import lru_cache

from ckgen.errors import InputError, unknown
from ckgen.operators import normalization, normalization_backward, reduce, softmax  # noqa: F401
from ckgen.operators.elementwise import elementwise_operator
from ckgen.operators.families import family_of, variant_of
from ckgen.operators.formulas import formula_named
from ckgen.operators.functors import DEFINED, Functor, find_functor
from ckgen.operators.gradients import GRADIENT_WORD, gradient_operator
from ckgen.operators.operator import OPERATORS, Operator
from ckgen.plugins import load_entry_points, on_redefinition


def split_name(name: object, functor: object = None) -> tuple[str, str | None]:
    """An operator's name, and the functor's where `name` is a functor that stands for `elementwise`."""
    key = str(name).lower()
    if key in DEFINED and functor is None and (family := family_of(key)) and family.usual:
        return "elementwise", key  # a program may have given a functor this name before ckgen had it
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
    """An operator, made specific to a functor or a variant, and to an epilogue."""
    key, implied = split_name(name, functor)
    operator = OPERATORS[key]
    functor = implied or functor
    family = family_of(key)
    word = family and family.usual if functor is None else str(functor).lower()
    if word and (family or formula_named(key)) and GRADIENT_WORD.fullmatch(word):
        return _gradient(key, word, None if epilogue is None else find_functor(epilogue))
    if family and word and (family.has(word) or not operator.functors):
        plain = variant_of(family, word, None)
        return plain if epilogue is None else variant_of(family, word, plain.with_epilogue(epilogue).epilogue)
    if (functor is None) == bool(operator.functors or operator.formula):
        raise InputError(f"{key} {'needs a' if functor is None else 'takes no'} functor")
    if operator.formula:
        operator = elementwise_operator(find_functor(functor))
    elif operator.functors:
        if word not in operator.functors:
            raise unknown(
                f"name for {key}", functor, (*operator.functors, *(["logsumexp"] if family else []))
            )
        operator = replace(operator, functor=word)
    return operator if epilogue is None else operator.with_epilogue(epilogue)


@lru_cache(maxsize=256)
def _gradient(name: str, word: str, epilogue: Functor | None) -> Operator:
    found = GRADIENT_WORD.fullmatch(word)
    assert found
    forward = find_operator(name, found["forward"], epilogue and epilogue.name)
    return gradient_operator(forward, found["given"], found["wanted"])


on_redefinition.append(_gradient.cache_clear)
