"""The definitions that users bring: a functor, a formula, or an operator with a template of its own."""

import inspect
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.programs import Level
from ckgen.language.names import check_member, check_name
from ckgen.operators.addressing import Dense, Listed, Seed, Table
from ckgen.operators.definition import Choice, Definition, signature_of
from ckgen.operators.formulas import Formula, read_again
from ckgen.operators.functors import Functor
from ckgen.operators.maths import addressed, derived_operator
from ckgen.operators.operand import Operand, packed
from ckgen.operators.operator import Operator, Whole
from ckgen.operators.options import Named, Options
from ckgen.operators.space import Space, broadcast_shape
from ckgen.operators.usual_space import space_of_windows, usual_space
from ckgen.operators.windows import WINDOW_SETTINGS, Windowed
from ckgen.tensors.dtypes import F4
from ckgen.tensors.specs import TensorSpec


@lru_cache(maxsize=1024)
def definition_of(text: Functor | Formula) -> Definition:
    """It follows from the text alone, whatever has that name now."""
    operator = _of_functor(text) if isinstance(text, Functor) else _of_formula(text)
    operator = replace(operator, formula=text)
    usual = Named(text.name) if isinstance(text, Functor) else Options()
    return Definition(
        operator.name, signature_of(operator.inputs, operator.keywords), lambda *_: operator, usual
    )


def _of_functor(functor: Functor) -> Operator:
    first = "y" if "y" not in functor.inputs else "out"
    outputs = [first, *(f"out.{index}" for index in range(1, len(functor.exprs)))]
    operands = (
        *(Operand(name, field=f"in{index}", leads=True) for index, name in enumerate(functor.inputs)),
        *(Operand(name, output=True, role=first, field=f"out{index}") for index, name in enumerate(outputs)),
    )
    operator = derived_operator("elementwise", functor.program, operands, dict(functor.params), _broadcast)
    return replace(operator, magnitudes=None)


def _broadcast(**tensors: TensorSpec) -> Space:
    return Space(broadcast_shape(tensors), broadcast=True)


def _of_formula(formula: Formula) -> Operator:
    body = read_again(formula)
    program = body.program
    kinds = dict(formula.inputs) | dict.fromkeys(program.seeds, "seed")
    inputs = [_input(name, spans, f"in{index}") for index, (name, spans) in enumerate(kinds.items())]
    outputs = [
        Operand(name, output=True, default=dtype, field=f"out{index}", kind="real")
        for index, (name, dtype) in enumerate(formula.outputs)
    ]
    outputs = [packed(output) if output.default == F4 else output for output in outputs]
    operands = addressed(inputs, body)
    # Kernels read these as full-size inputs, and the first gives the others' dtype.
    leaders = [
        o for o in operands if o.is_gathered or o.is_image or o.is_table and "all" not in kinds.values()
    ]
    if leaders:
        operands = [
            replace(o, spans="all", leads=True) if o in leaders else replace(o, leads=False) for o in operands
        ]
    results = iter(program.outputs)
    for output in addressed(outputs, body):
        level = max(program.steps[next(results)].level for _ in output.pieces)
        if output.is_packed and level != Level.ELEMENT:
            raise InputError(
                f"formula {formula.name}: {output.name} is of {F4}, so it needs a value for each element"
            )
        output = replace(output, onto=body.sums.get(output.name))
        by_row = replace(
            output, spans="kept", addressing=Listed() if level == Level.GROUP else output.addressing
        )
        operands.append(output if level == Level.ELEMENT else by_row)
    params = {key: Whole(value) if key in formula.integers else value for key, value in formula.params}
    if "windows" in kinds.values():
        settings, space = WINDOW_SETTINGS, partial(space_of_windows, program, leaders[0].name)
    else:
        settings, space = {"dims": -1}, partial(usual_space, program, operands)
    return derived_operator(formula.name, program, operands, settings | params, space)


def _input(name: str, spans: str, field: str) -> Operand:
    if spans == "seed":
        return Operand(name, "kept", default="i64", field=field, addressing=Seed())
    if spans == "windows":
        return Operand(name, field=field, addressing=Windowed())
    if spans in ("all", "kept"):
        return Operand(name, "all" if spans == "all" else "kept", field=field, leads=spans == "all")
    return Operand(name, "weights", field=field, addressing=Table() if spans == "table" else Dense())


def hand_written(operator: Operator) -> Definition:
    name = check_name("the operator's name", operator.name)
    if name != name.lower() or not operator.inputs or not operator.outputs:
        raise InputError(f"operator {name} needs a lower-case name, an input and an output")
    if operator.template:
        for member in (*(operand.field for operand in operator.operands), *operator.scalars):
            check_member(name, member)
    signature = inspect.signature(operator.space)
    if not operator.functors:
        return Definition(name, signature, lambda *_: operator)
    return Definition(
        name, signature, lambda *_: operator, Named(operator.functors[0]), _by_name, operator.functors
    )


def _by_name(name: object, **arguments: Any) -> Choice:
    return Choice(Named(str(name).lower()))
