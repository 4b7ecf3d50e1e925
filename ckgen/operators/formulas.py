"""Formulas: operators that are a few lines of mathematics."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bodies import LEVELS, Body, read_body
from ckgen.language.formula.programs import Level, Writer
from ckgen.language.names import check_name
from ckgen.operators.derived import needs_rows, operator_of, space_of, with_parts, with_signature
from ckgen.operators.functors import (
    DEFINED,
    MAX_TENSORS,
    Functor,
    check_variables,
    checked_params,
    find_functor,
)
from ckgen.operators.operator import OPERATORS, Operand, Operator, register_operator
from ckgen.operators.space import Space
from ckgen.tensors.aliases import Axes
from ckgen.tensors.dtypes import DTYPES, SPELLINGS, dtype_name
from ckgen.tensors.specs import TensorSpec

Pairs = tuple[tuple[str, str], ...]
_TAKEN = ("dims", "index", "count", "epilogue", "name", "stats", "stats_dtype", "scale_dtype", *DTYPES)
_ROW_KEYS = (
    "op",
    "set",
    "shape",
    "dtype",
    "strides",
    "alignment",
    "layout",
    "other",
    "operands",
    "open_rows",
)


@dataclass(frozen=True)
class Formula:
    """A whole definition, as plain data. A build stores it."""

    name: str
    inputs: Pairs  # each with what it spans
    outputs: Pairs  # each with its dtype, or the input whose dtype it has
    body: str
    params: tuple[tuple[str, float], ...] = ()
    functors: tuple[Functor, ...] = ()  # the user's that the body calls, as they were when it was defined

    @cached_property
    def text(self) -> str:
        return json.dumps(astuple(self))


@lru_cache(maxsize=256)
def from_text(text: str) -> Formula:
    *fields, functors = _tuples(json.loads(text))
    return replace(Formula(*fields), functors=tuple(Functor(*functor) for functor in functors))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


FORMULAS: dict[str, Formula] = {}


def define(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, float] | None = None,
) -> Formula:
    """Checks a formula and registers its operator, in place of any formula of that name."""
    return _register(*_checked(name, inputs, outputs, body, params, DEFINED))


def restore(old: Formula) -> None:
    """Defines a formula again, with the functors that it had, if another has taken its name."""
    current = formula_named(old.name)
    if current is old or current == old:
        return
    functors = {functor.name: functor for functor in old.functors}
    _, body = _checked(old.name, dict(old.inputs), dict(old.outputs), old.body, dict(old.params), functors)
    _register(old, body)


def formula_of(functor: Functor) -> Formula:
    """One that says the same. With a derivative given, it takes a gradient too, and multiplies that by it."""
    digest = sha256(repr(functor).encode()).hexdigest()[:8]
    inputs = {name: f"in{index}_{digest}" for index, name in enumerate(functor.inputs)}
    params = {name: f"parameter{index}_{digest}" for index, (name, _) in enumerate(functor.params)}
    lines = [f"{name} = {own}" for name, own in (inputs | params).items()]
    spans = dict.fromkeys(inputs.values(), "all")
    expressions = functor.exprs
    if functor.derivative:
        spans[f"seed_{digest}"] = "all"
        expressions = (f"seed_{digest} * ({functor.derivative})",)
    outputs = {f"out{index}_{digest}": next(iter(spans)) for index in range(len(expressions))}
    for name, expression in zip(outputs, expressions, strict=True):
        lines.append(
            f"{name} = where(1, {' '.join(expression.split())}, {next(iter(spans))})"
        )  # for each element
    return define(
        f"{functor.name}_{digest}", spans, outputs, "\n".join(lines), dict.fromkeys(params.values(), 0.0)
    )


def formula_named(name: str) -> Formula | None:
    """None too if a hand-written operator has taken the name since."""
    return FORMULAS.get(name) if name in OPERATORS and OPERATORS[name].program else None


def _register(formula: Formula, body: Body) -> Formula:
    if formula_named(formula.name) != formula:
        register_operator(_operator(formula, body))
        FORMULAS[formula.name] = formula
    return FORMULAS[formula.name]


def _checked(name: str, *definition: Any) -> tuple[Formula, Body]:
    name = check_name("the formula's name", name).lower()
    if not formula_named(name) and (name in OPERATORS or _functor(name, DEFINED)):
        raise InputError(f'"{name}" is the name of an operator or a functor; choose another')
    try:
        return _read(name, *definition)
    except InputError as error:
        raise InputError(f"formula {name}: {error}") from None


def _functor(name: str, defined: Mapping[str, Functor]) -> Functor | None:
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
    params: Mapping[str, float] | None,
    defined: Mapping[str, Functor],
) -> tuple[Formula, Body]:
    defaults = checked_params("it", params)
    _check_operands(inputs, outputs, dict(defaults))
    if not isinstance(body, str):
        raise InputError(f"its body must be text; it is {body!r:.80}")
    types = tuple((key, _output_type(key, given, inputs)) for key, given in outputs.items())
    called: dict[str, Functor] = {}

    def find(key: str) -> Callable[[Writer, int], int] | None:
        if not (functor := _functor(key, defined)):
            return None
        if len(functor.inputs) != 1 or len(functor.exprs) != 1:
            raise InputError(f"only a functor of one input and one output can be called, and {key} is none")
        if functor.name in defined or functor.name in DEFINED:
            called[functor.name] = functor
        return functor.write

    read = read_body(body, inputs, dict(defaults), list(outputs), DTYPES, find)
    return Formula(name, tuple(inputs.items()), types, body, defaults, tuple(called.values())), read


def _check_operands(
    inputs: Mapping[str, str], outputs: Mapping[str, Any], params: Mapping[str, float]
) -> None:
    if not isinstance(inputs, Mapping) or "all" not in inputs.values():
        raise InputError(
            f'inputs must map names to what they span, and one to "all"; they are {inputs!r:.80}'
        )
    if not isinstance(outputs, Mapping) or not outputs:
        raise InputError(f"outputs must map at least one name to its dtype; they are {outputs!r:.80}")
    if len(inputs) + len(outputs) > MAX_TENSORS or len(params) > MAX_TENSORS:
        raise InputError(f"it may have {MAX_TENSORS} inputs and outputs, and as many parameters")
    check_variables("it", [*inputs, *outputs, *params], _TAKEN)
    check_variables("a parameter", list(params), _ROW_KEYS)
    for key, spans in inputs.items():
        if spans not in tuple(LEVELS):
            raise unknown(f"kind of input for {key}", spans, LEVELS)


def _output_type(name: str, given: Any, inputs: Mapping[str, str]) -> str:
    if isinstance(given, str) and given in inputs:
        return given
    if isinstance(given, str) and given.lower().removeprefix("torch.") not in SPELLINGS:
        raise unknown(f"dtype or input for the output {name}", given, [*inputs, *DTYPES])
    return dtype_name(given)


def _operator(formula: Formula, body: Body) -> Operator:
    program = body.program
    inputs = [_input(name, spans, f"in{index}") for index, (name, spans) in enumerate(formula.inputs)]
    outputs = [
        Operand(name, output=True, default=dtype, field=f"out{index}", kind="real")
        for index, (name, dtype) in enumerate(formula.outputs)
    ]
    operands = with_parts(inputs, body)
    results = iter(program.outputs)
    for output in with_parts(outputs, body):
        level = max(program.steps[next(results)].level for _ in output.pieces)
        operands.append(
            output if level == Level.ELEMENT else replace(output, spans="kept", listed=level == Level.GROUP)
        )

    def space(dims: Axes = -1, **tensors: TensorSpec) -> Space:
        return space_of(program, operands, tensors, dims)

    signed = with_signature(space, inputs, {"dims": -1, **dict(formula.params)})
    return operator_of(formula.name, program, operands, signed, needs_rows(program, operands))


def _input(name: str, spans: str, field: str) -> Operand:
    if spans in ("all", "kept"):
        return Operand(name, "all" if spans == "all" else "kept", field=field, leads=spans == "all")
    return Operand(name, "weights", field=field, table=spans == "table")
