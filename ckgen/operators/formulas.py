"""A user's formula as plain data, and its checks."""

import json
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from math import nan
from numbers import Real
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bodies import LEVELS, Body, read_body
from ckgen.language.formula.programs import Writer
from ckgen.language.names import check_name
from ckgen.operators.functors import (
    DEFINED,
    MAX_TENSORS,
    Functor,
    check_variables,
    checked_params,
    find_functor,
)
from ckgen.operators.windows import WINDOW_SETTINGS
from ckgen.tensors.dtypes import DTYPES, F4, SPELLINGS, VALUE_TYPES, value_type_name

Default = float | Mapping[str, int]  # of a parameter: a real, or an integer as {"i64": 3}
Pairs = tuple[tuple[str, str], ...]
_TAKEN = ("dims", "index", "count", "epilogue", "name", "stats", "stats_dtype", "scale_dtype", *DTYPES)
_ROW_KEYS = "op set shape dtype strides alignment layout other operands open_rows".split()  # noqa: SIM905


@dataclass(frozen=True)
class Formula:
    """A formula as plain data, which builds and exported programs store."""

    name: str
    inputs: Pairs  # each with what it spans
    outputs: Pairs  # each with its dtype, or the input whose dtype it has
    body: str
    params: tuple[tuple[str, float], ...] = ()
    functors: tuple[Functor, ...] = ()  # the user's that the body calls, as they were when it was defined
    integers: tuple[str, ...] = ()  # the parameters that are

    @property
    def declared_params(self) -> dict[str, Default]:
        """The parameters' defaults, as a user writes them."""
        return {key: {"i64": int(value)} if key in self.integers else value for key, value in self.params}

    @cached_property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def __hash__(self) -> int:
        """Every call looks its formula up, and a text keeps its hash."""
        return hash(self.body)


@lru_cache(maxsize=256)
def from_text(text: str) -> Formula:
    fields = _tuples(json.loads(text))
    return replace(Formula(*fields), functors=tuple(Functor(*functor) for functor in fields[5]))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def read_again(formula: Formula) -> Body:
    """The steps of a formula, with the functors that it had. It may come from a file, so it is checked."""
    functors = {functor.name: functor for functor in formula.functors}
    texts = dict(formula.inputs), dict(formula.outputs), formula.body, formula.declared_params
    return read_formula(formula.name, *texts, functors)[1]


def read_formula(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, Default] | None,
    functors: Mapping[str, Functor] = DEFINED,
) -> tuple[Formula, Body]:
    """`functors` are the user's, which the body may call."""
    name = check_name("the formula's name", name).lower()
    try:
        return _read(name, inputs, outputs, body, params, functors)
    except InputError as error:
        raise InputError(f"formula {name}: {error}") from None


def functor_called(name: str, defined: Mapping[str, Functor] = DEFINED) -> Functor | None:
    if name.lower() in defined:
        return defined[name.lower()]
    with suppress(InputError):
        return find_functor(name)
    return None


def _read(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, Default] | None,
    defined: Mapping[str, Functor],
) -> tuple[Formula, Body]:
    integers = _integer_params(params)
    defaults = checked_params("it", {**params, **integers} if params and integers else params)
    _check_operands(inputs, outputs, dict(defaults))
    if not isinstance(body, str):
        raise InputError(f"its body must be text; it is {body!r:.80}")
    types = tuple((key, _output_type(key, given, inputs)) for key, given in outputs.items())
    called: dict[str, Functor] = {}

    def find(key: str) -> Callable[[Writer, int], int] | None:
        if not (functor := functor_called(key, defined)):
            return None
        if len(functor.inputs) != 1 or len(functor.exprs) != 1:
            raise InputError(f"only a functor of one input and one output can be called, and {key} is none")
        if functor.name in defined or functor.name in DEFINED:
            called[functor.name] = functor
        return functor.write

    read = read_body(body, inputs, dict(defaults), list(outputs), VALUE_TYPES, find)
    _check_kinds({spans for key, spans in inputs.items() if key not in read.program.seeds}, read, dict(types))
    functors = tuple(called.values())
    return Formula(name, tuple(inputs.items()), types, body, defaults, functors, tuple(integers)), read


def _check_kinds(kinds: Set[str], body: Body, types: Mapping[str, str]) -> None:
    if "windows" in kinds:
        if "table" in kinds or body.entries or body.parts or body.program.group or F4 in types.values():
            raise InputError(f"windows do not go with tables, scatters, parts, groups or {F4}")
    elif "all" not in kinds and body.gathered:
        raise InputError('a table with an index for each element needs an input that spans "all"')
    elif "all" not in kinds and not kinds >= {"table", "kept"}:
        raise InputError(
            'besides its seeds, it needs an input that spans "all", or a "table" and a "kept" one'
        )


def _integer_params(params: object) -> dict[str, int]:
    integers = {}
    for key, default in params.items() if isinstance(params, Mapping) else ():
        if isinstance(default, Mapping):
            if list(default) != ["i64"]:
                raise InputError(
                    f'the default of {key} must be a number, or as {{"i64": 3}}; it is {default!r:.80}'
                )
            integers[key] = whole_number(key, default["i64"])
    return integers


def whole_number(name: str, value: Any) -> int:
    """The value of an integer parameter, which reaches its kernel in a double."""
    number: Any = value if isinstance(value, Real) else nan
    if not abs(number) <= 2**53 or number % 1:
        raise InputError(f"{name} must be a whole number from -2^53 to 2^53; it is {value!r:.80}")
    return int(number)


def _check_operands(
    inputs: Mapping[str, str], outputs: Mapping[str, Any], params: Mapping[str, float]
) -> None:
    if not isinstance(inputs, Mapping) or not inputs:
        raise InputError(f"inputs must map names to what they span; they are {inputs!r:.80}")
    if not isinstance(outputs, Mapping) or not outputs:
        raise InputError(f"outputs must map at least one name to its dtype; they are {outputs!r:.80}")
    if len(inputs) + len(outputs) > MAX_TENSORS or len(params) > MAX_TENSORS:
        raise InputError(f"it may have {MAX_TENSORS} inputs and outputs, and as many parameters")
    of_windows = ("inside", *WINDOW_SETTINGS) if "windows" in inputs.values() else ()
    check_variables("it", [*inputs, *outputs, *params], (*_TAKEN, *of_windows))
    check_variables("a parameter", list(params), _ROW_KEYS)
    for key, spans in inputs.items():
        if spans not in tuple(LEVELS):
            raise unknown(f"kind of input for {key}", spans, LEVELS)


def _output_type(name: str, given: Any, inputs: Mapping[str, str]) -> str:
    if isinstance(given, str) and given in inputs:
        return given
    if isinstance(given, str) and given.lower().removeprefix("torch.") not in (*SPELLINGS, F4):
        raise unknown(f"dtype or input for the output {name}", given, [*inputs, *VALUE_TYPES])
    return value_type_name(given)
