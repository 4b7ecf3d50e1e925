"""Formulas: operators that are a few lines of mathematics."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.language.bodies import LEVELS, read_body
from ckgen.language.names import check_name
from ckgen.language.programs import Level, Program, Writer
from ckgen.ops.functors import DEFINED, MAX_TENSORS, Functor, check_variables, checked_params, find_functor
from ckgen.ops.operator import OPERATORS, Operand, Operator, register_operator
from ckgen.ops.space import Space, axes_of, broadcast_shape
from ckgen.tensors.dtypes import DTYPES, SPELLINGS, dtype_name
from ckgen.tensors.specs import TensorSpec

Pairs = tuple[tuple[str, str], ...]
_TAKEN = ("dims", "index", "count", "epilogue", "name", "stats", "stats_dtype", *DTYPES)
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
    """Defines a formula again, with the functors that it had."""
    functors = {functor.name: functor for functor in old.functors}
    _, program = _checked(old.name, dict(old.inputs), dict(old.outputs), old.body, dict(old.params), functors)
    _register(old, program)


def formula_named(name: str) -> Formula | None:
    """None too if a hand-written operator has taken the name since."""
    return FORMULAS.get(name) if name in OPERATORS and OPERATORS[name].program else None


def _register(formula: Formula, program: Program) -> Formula:
    if formula_named(formula.name) != formula:
        register_operator(_operator(formula, program))
        FORMULAS[formula.name] = formula
    return FORMULAS[formula.name]


def _checked(name: str, *definition: Any) -> tuple[Formula, Program]:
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
) -> tuple[Formula, Program]:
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

    program = read_body(body, inputs, dict(defaults), list(outputs), DTYPES, find)
    return Formula(name, tuple(inputs.items()), types, body, defaults, tuple(called.values())), program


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


def _operator(formula: Formula, program: Program) -> Operator:
    inputs = dict(formula.inputs)
    arguments = (state.argument for state in program.states)
    early = {program.steps[index].atom for index in program.needed(arguments)}
    operands = [
        _input(name, spans, f"in{i}", name in early) for i, (name, spans) in enumerate(formula.inputs)
    ]
    for index, ((name, dtype), step) in enumerate(zip(formula.outputs, program.outputs, strict=True)):
        is_full = program.steps[step].level == Level.ELEMENT
        operands.append(
            Operand(name, "all" if is_full else "kept", True, default=dtype, field=f"out{index}", kind="real")
        )
    has_rows = (
        any(o.spans == "kept" or o.table for o in operands)
        or program.stages > 0
        or program.uses("index", "count")
    )
    has_places = program.uses("argmax", "argmin")

    def space(dims: Any = -1, **tensors: TensorSpec) -> Space:
        shape = broadcast_shape({name: tensors[name] for name in inputs if inputs[name] == "all"})
        if not has_rows and "weights" not in inputs.values():
            return Space(shape, broadcast=True)
        axes = axes_of("dims", dims, TensorSpec(shape, "f32"))
        if has_places and any(shape[axis] == 0 for axis in axes):
            raise InputError(f"a row of no elements has no extreme: the shape is {shape} and dims are {axes}")
        any_order = not has_places and not program.uses("index")
        return Space(shape, axes if has_rows else (), axes, broadcast="all", any_order=any_order)

    space.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            *(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in inputs),
            Parameter("dims", Parameter.KEYWORD_ONLY, default=-1),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in formula.params),
        ]
    )
    kernels = _row_kernels(program, "table" in inputs.values()) if has_rows else ("map", "tile")
    return operator_of(formula.name, program, tuple(operands), space, kernels)


def _input(name: str, spans: str, field: str, is_early: bool) -> Operand:
    if spans in ("all", "kept"):
        return Operand(name, "all" if spans == "all" else "kept", field=field, leads=spans == "all")
    return Operand(name, "weights", field=field, early=is_early, table=spans == "table")


def _row_kernels(program: Program, has_tables: bool) -> tuple[str, ...]:
    """A later stage needs the whole row in one launch, and a table needs each row's weights read apart."""
    is_able = {
        "row": True,
        "packed": not has_tables,
        "column": not has_tables and program.stages <= 1,
        "sweep": True,
        "split": program.stages <= 1,
    }
    return tuple(kernel for kernel in is_able if is_able[kernel])


def operator_of(
    name: str,
    program: Program,
    operands: tuple[Operand, ...],
    space: Callable[..., Space],
    kernels: tuple[str, ...],
) -> Operator:
    """The template, the reference and the tolerance all follow from the program."""
    outputs = [operand.name for operand in operands if operand.output]

    def reference(v: Any) -> dict[str, Any]:
        return dict(zip(outputs, v._evaluator.results(program, vars(v)), strict=True))

    def magnitudes(v: Any) -> dict[str, Any]:
        errors = v._evaluator.errors(program, vars(v), v._tolerance)
        return {name: error / v._tolerance for name, error in zip(outputs, errors, strict=True)}

    operator = Operator(name, "ops/formula.hip", operands, space, reference, kernels, magnitudes=magnitudes)
    return replace(operator, backward=False, takes_integers=True, program=program)
