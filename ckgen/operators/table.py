"""The definitions by name. A name only finds one: caches and graphs hold the definition itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.operators.definition import BoundCall, Definition
from ckgen.operators.formulas import Default, Formula, functor_called, read_formula
from ckgen.operators.functors import DEFINED, Functor, find_functor
from ckgen.operators.operator import Operator
from ckgen.operators.options import functor_in
from ckgen.operators.users import definition_of, hand_written
from ckgen.plugins import load_entry_points, redefined, renamed

ELEMENTWISE = "elementwise"  # the operator of every functor
DEFINITIONS: dict[str, Definition] = {ELEMENTWISE: definition_of(find_functor("pass_through"))}
# A stored file may have given one of these names to a formula or a functor before ckgen had the operator.
_HIDDEN_BY_FORMULAS = ("store_kv", "moe_combine", "moe_sort")
_HIDDEN_BY_FUNCTORS = (
    "quantize",
    "gated",
    "rotary",
    "cross_entropy",
    "topk_softmax",
    "topk_softmax_backward",
    *_HIDDEN_BY_FORMULAS,
)


def register_operator(operator: Operator) -> Operator:
    """Defines an operator that has a template of its own, in place of any of that name."""
    definition = hand_written(operator)
    is_redefined = definition.name in DEFINITIONS
    DEFINITIONS[definition.name] = definition
    (redefined if is_redefined else renamed)()
    return operator


def define_formula(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, Default] | None = None,
) -> Formula:
    """Checks a formula and gives it its name, in place of any formula of that name."""
    key = str(name).lower()
    if not formula_named(key) and (is_taken(key) or functor_called(key)):
        raise InputError(f'"{key}" is the name of an operator or a functor; choose another')
    formula = read_formula(name, inputs, outputs, body, params)[0]
    name_formula(formula)
    return formula


def is_taken(name: str) -> bool:
    """Whether it is the name of a formula, or of an operator that no formula may hide."""
    return name in DEFINITIONS and (name not in _HIDDEN_BY_FORMULAS or bool(formula_named(name)))


def name_formula(formula: Formula) -> None:
    if formula_named(formula.name) != formula:
        DEFINITIONS[formula.name] = definition_of(formula)
        renamed()


def formula_named(name: str) -> Formula | None:
    formula = DEFINITIONS[name].operator().formula if name in DEFINITIONS else None
    return formula if isinstance(formula, Formula) else None


def usual_operators() -> list[Operator]:
    """An operator of each definition."""
    return [definition.operator() for definition in list(DEFINITIONS.values())]


def split_name(name: object, functor: object = None) -> tuple[str, str | None]:
    """An operator's name, and the functor's where `name` is a functor that stands for `elementwise`."""
    key = str(name).lower()
    if key in DEFINED and key in _HIDDEN_BY_FUNCTORS and functor is None:
        return ELEMENTWISE, key
    if key in DEFINITIONS:
        return key, None
    try:
        return ELEMENTWISE, find_functor(name).name
    except InputError:
        load_entry_points()
    if key in DEFINITIONS:
        return key, None
    raise unknown("operator", name, [*DEFINITIONS, *DEFINED, "add"])


def find_definition(name: object, word: object = None, inputs: int | None = None) -> tuple[Definition, Any]:
    """A definition, and the word for its options, which is None if they are not said.

    `inputs` counts the tensors of a functor that takes any number.
    """
    key, implied = split_name(name, word)
    if key != ELEMENTWISE:
        return DEFINITIONS[key], word
    spelt = implied or word
    if spelt is None:
        raise InputError(f"{key} needs a functor")
    if isinstance(spelt, str) and spelt not in DEFINED and (forward := functor_in(spelt)) != spelt:
        return definition_of(find_functor(forward)), spelt
    return definition_of(find_functor(spelt, inputs)), None


def find_operator(name: object, functor: object = None, epilogue: object = None) -> Operator:
    """An operator, made specific to a functor or a variant's word, and to an epilogue."""
    definition, word = find_definition(name, functor)
    if word is None and definition.names:
        raise InputError(f"{definition.name} needs a functor")
    return definition.operator(None if word is None else definition.parse(word), epilogue)


def bind(op: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    """Finds the operator of a call. `op` is a name, or a functor or a formula itself."""
    if isinstance(op, Functor | Formula):
        return definition_of(op).bind(args, kwargs)
    if split_name(op, kwargs.get("functor")) == (ELEMENTWISE, None) and "functor" not in kwargs and args:
        bound = bind(op, args[1:], {**kwargs, "functor": args[0]})
        return bound._replace(positional=("functor", *bound.positional))
    definition, word = find_definition(op, kwargs.get("functor"), len(args))
    if definition.name == ELEMENTWISE and word is None:
        inputs = [operand.name for operand in definition.operator().inputs]
        if len(args) + len(kwargs.keys() & inputs) != len(inputs):
            raise InputError(
                f"{definition.usual.word} takes {len(inputs)} input(s); it was given {len(args)}"
            )
    return definition.bind(args, {**kwargs, "functor": word})
