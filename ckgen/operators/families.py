"""Operators whose options are compiled in. A word, in the place of a functor, names each variant."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import read_body
from ckgen.language.formula.programs import Writer
from ckgen.operators.derived import needs_rows, operator_of, space_of, with_parts, with_signature
from ckgen.operators.functors import Functor
from ckgen.operators.gradient_rules import Rule
from ckgen.operators.operator import OPERATORS, Operand, Operator, register_operator
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Axes
from ckgen.tensors.dtypes import DTYPES

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    """A formula that is written for some options. Its body may call `epilogue(v)`."""

    operands: Sequence[Operand]
    body: str
    keywords: Mapping[str, Any]  # with their defaults, of which the floats are the formula's parameters
    # It is given the formula's own space as a function of the arguments, and the arguments by name.
    space: Callable[..., Space] | None = None
    gradient: Rule | None = None  # where one is quicker than the derived gradient

    def operator(self, name: str, epilogue: Functor | None) -> Operator:
        kinds = {o.name: "table" if o.table else o.spans for o in self.operands if o.prior or not o.output}
        params = [key for key, default in self.keywords.items() if isinstance(default, float)]
        outputs = [operand.name for operand in self.operands if operand.output]
        apply: Callable[[Writer, int], int] = (
            partial(epilogue.write, as_epilogue=True) if epilogue else lambda writer, value: value
        )
        body = read_body(self.body, kinds, params, outputs, DTYPES, {"epilogue": apply}.get, is_shipped=True)
        operands = with_parts(self.operands, body)

        def usual(dims: Axes = -1, **arguments: Any) -> Space:
            return space_of(body.program, operands, arguments, dims)

        def space(**arguments: Any) -> Space:
            for operand in operands:
                if operand.variant and operand.name in arguments:
                    raise InputError(f"this variant of {name} takes no {operand.name}")
            return self.space(usual, **arguments) if self.space else usual(**arguments)

        signed = with_signature(space, [o for o in operands if not o.output], self.keywords)
        made = operator_of(name, body.program, operands, signed, needs_rows(body.program, operands))
        return replace(made, epilogue=epilogue, gradient=self.gradient)


def optional(operand: Operand, is_present: bool) -> Operand:
    """An input that a variant lacks keeps its place among a plan's arguments."""
    return operand if is_present else replace(operand, fill=0.0, variant=True)


def word_of(**words: object) -> str:
    """Joins the keys whose values are true, or the values themselves where they are text."""
    return "_".join(value if isinstance(value, str) else key for key, value in words.items() if value)


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    # From the function's arguments to those of a variant, whose word is `functor`. Where a plain operator is
    # declared apart, `lower` takes all by name.
    lower: Callable[..., Arguments]
    pattern: str  # of the words, each after an underscore; `make` is given its named groups
    make: Callable[..., Variant | Operator]
    usual: str | None = None  # the word if none is given; None where the plain operator is declared apart

    @cached_property
    def options(self) -> Mapping[str, inspect.Parameter]:
        """The arguments that `lower` names. It passes the others on."""
        parameters = inspect.signature(self.lower).parameters.items()
        return {name: parameter for name, parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}

    @cached_property
    def extras(self) -> Mapping[str, Any]:
        """The options that the plain operator lacks, with the values that ask for nothing."""
        return {name: p.default for name, p in self.options.items() if p.default is not p.empty}

    def is_plain(self, kwargs: Arguments) -> bool:
        """Whether the plain operator serves a call."""
        given = ((kwargs.get(name, usual), usual) for name, usual in self.extras.items())
        asks_nothing = all(
            value is usual or (isinstance(value, Real) and value == usual) for value, usual in given
        )
        return not self.usual and bool(self.extras) and asks_nothing

    def lowered(self, args: Sequence[Any], kwargs: Arguments) -> Arguments:
        try:
            if self.usual:
                return self.lower(*args, **kwargs)
            return self.lower(**OPERATORS[self.name].signature.bind_partial(*args).arguments, **kwargs)
        except TypeError as error:
            raise InputError(f"{self.name}: {str(error).rpartition('() ')[2]}") from None

    def has(self, word: str) -> bool:
        return bool(re.fullmatch(self.pattern, f"_{word}", re.ASCII))


@lru_cache(maxsize=512)
def variant_of(family: Family, word: str, epilogue: Functor | None) -> Operator:
    found = re.fullmatch(family.pattern, f"_{word}", re.ASCII)
    if not found:
        raise InputError(
            f"{family.name} has no variant {word!r:.80}; `ckgen.problem(...).functor` names a call's"
        )
    made = family.make(**found.groupdict())
    if isinstance(made, Variant):
        made = made.operator(family.name, epilogue)
    return replace(made, functor=word)


_FAMILIES: dict[str, tuple[Family, object]] = {}  # each with the reference of its plain or usual operator


def register_family(family: Family) -> None:
    if family.usual:
        register_operator(variant_of(family, family.usual, None))
    _FAMILIES[family.name] = family, OPERATORS[family.name].reference


def family_of(name: str) -> Family | None:
    """None too if a user's operator has taken the name."""
    family, reference = _FAMILIES.get(name, (None, None))
    return family if family and OPERATORS[name].reference is reference else None
