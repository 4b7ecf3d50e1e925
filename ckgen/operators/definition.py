"""A definition: a function's signature, its options, and an operator for each choice of those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from ckgen.errors import ArgumentError, InputError, unknown
from ckgen.operators.functors import Functor, find_functor
from ckgen.operators.gradients import gradient_operator, saving_operator
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Gradient, Named, Options, Part, Saving, parse_word
from ckgen.operators.plan_parts import part_operator

DTYPE_OPTIONS = ("out_dtype", "compute_dtype", "stats_dtype", "scale_dtype")
SHARED = ("out", *DTYPE_OPTIONS, "stream")  # the keywords that every function takes


class Choice:
    """The options that a call's arguments ask for, and the arguments that the operator gets in other forms.

    Any number on which the options or a check depend must be among those, since a call that differs from
    an earlier one only in other numbers is not looked at again.
    """

    def __init__(self, options: Options, /, **arguments: Any) -> None:
        self.options = options
        self.arguments = arguments


class BoundCall(NamedTuple):
    """A call's operator, with its arguments by name."""

    operator: Operator
    arguments: dict[str, Any]  # the tensors, settings and scalars that were given
    shared: dict[str, Any]
    positional: tuple[str, ...] = ()  # the names of the arguments that were given in order
    examined: tuple[str, ...] = ()  # the names of those that the choice of options depends on


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    signature: Signature  # It need not have the SHARED keywords.
    build: Callable[[Any, Functor | None], Operator]  # It is given options and an epilogue.
    usual: Options = Options()  # its options by default
    choose: Callable[..., Choice | None] = lambda **arguments: None  # It is given the arguments by name.
    names: tuple[str, ...] = ()  # If its options are Named, and it is no functor: the names that it has.

    def operator(self, options: Options | None = None, epilogue: object = None) -> Operator:
        """Equal options and epilogues give the very same operator, for as long as they are in use."""
        functor = None if epilogue is None else find_functor(epilogue)
        is_identity = functor is not None and functor.name == "pass_through"
        return _operator(self, options or self.usual, None if is_identity else functor)

    def parse(self, word: object) -> Options:
        return parse_word(self.name, self.usual, str(word).lower())

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        """With a word in `functor`, the arguments are the operator's own, and not the function's."""
        own = self.signature.parameters
        shared = {key: value for key, value in kwargs.items() if key in SHARED and key not in own}
        named = {key: value for key, value in kwargs.items() if key not in shared}
        word = named.pop("functor", None)
        if word is None:
            arguments = self._named(self.signature, args, named)
            choice = self.choose(**arguments, **shared) or Choice(self.usual)
        else:
            choice = Choice(self.parse(word))
            shared |= {key: named.pop(key) for key in SHARED if key in named}
            operator = self.operator(choice.options)
            arguments = self._named(signature_of(operator.inputs, operator.keywords), args, named)
        positional = tuple(arguments)[: len(args)]
        arguments |= choice.arguments
        shared |= {key: value for key, value in choice.arguments.items() if key in SHARED}
        operator = self.operator(choice.options).fitted(arguments)
        # A functor takes no epilogue, but one of its inputs may have that name.
        epilogue, params = split_epilogue(None if operator.formula else arguments.pop("epilogue", None))
        operator = self.operator(operator.options, epilogue)
        tensors = (
            operand.name for operand in operator.operands if operand.is_scattered or not operand.output
        )
        taken = {*tensors, *operator.keywords}
        for name in params.keys() - operator.scalars.keys():
            raise unknown("parameter", name, operator.scalars)
        arguments = {key: value for key, value in arguments.items() if key in taken} | params
        return BoundCall(operator, arguments, shared, positional, tuple(choice.arguments))

    def _named(self, signature: Signature, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        title = self.usual.word if self.name == "elementwise" else self.name
        for key in named.keys() - signature.parameters.keys():
            raise ArgumentError(*unknown(f"argument of {title}", key, [*signature.parameters, *SHARED]).args)
        try:
            return dict(signature.bind(*args, **named).arguments)
        except TypeError as error:
            raise ArgumentError(f"{title}: {error}") from None


@lru_cache(maxsize=2048)
def _operator(definition: Definition, options: Options, epilogue: Functor | None) -> Operator:
    if definition.names and isinstance(options, Named) and options.name not in definition.names:
        raise unknown(f"name for {definition.name}", options.name, definition.names)
    if epilogue:
        if "epilogue" not in definition.operator(options).keywords:
            raise InputError(f"{definition.name} takes no epilogue")
        if len(epilogue.inputs) != 1 or len(epilogue.exprs) != 1:
            raise InputError(f"an epilogue has one input and one output; {epilogue.name} does not")
    if isinstance(options, Gradient):
        forward = _operator(definition, options.forward, epilogue)
        made = replace(gradient_operator(forward, options), formula=forward.formula)
    elif isinstance(options, Saving):
        plain = _operator(definition, options.plain, epilogue)
        made = replace(saving_operator(plain), formula=plain.formula)
    elif isinstance(options, Part):
        whole = _operator(definition, options.whole, epilogue)
        made = replace(part_operator(whole, options), formula=whole.formula)
    else:
        made = definition.build(options, epilogue)
    variant = partial(definition.operator, epilogue=epilogue)
    return replace(made, functor=options.label, epilogue=epilogue, options=options, variant=variant)


def signature_of(inputs: Sequence[Operand], keywords: Mapping[str, Any]) -> Signature:
    """The tensors may be given in order, and all else by name."""
    tensors = []
    default: object = Parameter.empty
    for operand in inputs:
        default = default if operand.fill is None else None  # Python allows no required one after that.
        tensors.append(Parameter(operand.name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    named = [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in keywords.items()]
    return Signature([*tensors, *named])


def split_epilogue(epilogue: object) -> tuple[object, dict[str, Any]]:
    """An epilogue's functor, and its parameters as the operator's scalars."""
    match epilogue:
        case None | str() | Functor():
            return epilogue, {}
        case [str() | Functor() as functor, Mapping() as params]:
            return functor, {f"epilogue_{key}": value for key, value in params.items()}
    raise InputError(f"epilogue must be a name or (name, {{parameter: value}}); it is {epilogue!r:.80}")
