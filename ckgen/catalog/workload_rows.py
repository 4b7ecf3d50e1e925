"""Turns a workload row into a problem, and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.nodes import Yaml, located
from ckgen.catalog.row_values import is_usual, keyword, lowered, scalar, structure
from ckgen.errors import InputError
from ckgen.operators.definition import DTYPE_OPTIONS
from ckgen.operators.operand import Operand
from ckgen.operators.operator import REQUIRED, Operator
from ckgen.operators.options import Named
from ckgen.operators.roles import complete_dtypes, default_dtype
from ckgen.operators.table import DEFINITIONS, ELEMENTWISE, find_operator, split_name
from ckgen.problems.problem import Problem, option_roles, problem_for
from ckgen.tensors.specs import WIDEST_ACCESS, TensorSpec, dense_strides

LAYOUTS = {
    **dict.fromkeys(("channels_first", "ncw", "ncl", "ncdhw"), "nchw"),
    **dict.fromkeys(("channels_last", "channels-last", "nwc", "nlc", "ndhwc"), "nhwc"),
}


def _other(value: Yaml, what: str) -> Any:
    if isinstance(value, str) and value.strip()[:1].isalpha():
        return read.name(value, what, ["transposed"])
    return list(read.shape(value, what))


_TENSOR: dict[str, Callable[[Yaml, str], Any]] = {
    "shape": lambda value, what: list(read.shape(value, what)),
    "dtype": read.dtype,
    "strides": lambda value, what: list(read.integers(value, what)),
    "alignment": read.integer,
}
_SHARED: dict[str, Callable[[Yaml, str], Any]] = {  # the keys of every operator's rows
    **_TENSOR,
    "set": read.text,
    "layout": lambda value, what: read.name(value, what, ("nchw", "nhwc"), aliases=LAYOUTS),
    "other": _other,
    "open_rows": read.boolean,
    "export_as": read.name,
    **dict.fromkeys(DTYPE_OPTIONS, read.dtype),
}


_OWN_KEYS = {"op", "functor", "name", "epilogue", "operands", *_SHARED}


def row_scalars(operator: Operator) -> list[str]:
    """The scalars that a row can give. A user's may have the name of one of the row's own keys."""
    return [name for name in operator.scalars if name.lower() not in _OWN_KEYS]


def _operator(table: Mapping[str, Yaml]) -> tuple[Operator, dict[str, Any]]:
    """The operator of a row, and the keys that say which it is."""
    head = {key.lower(): value for key, value in table.items() if value is not None}
    if "op" not in head:
        raise InputError('a workload needs "op"')
    with located(head["op"]):
        op, implied = split_name(read.text(head["op"], "op").strip(), head.get("functor"))
    row: dict[str, Any] = {"op": implied or op}
    key = "name" if DEFINITIONS[op].names and "functor" not in head else "functor"
    named = None if implied else head.get(key)
    word = implied or named and read.name(named, key)
    with located(named):
        operator = find_operator(op, word)
    if named:
        row[key] = operator.functor or operator.options.word
    if "epilogue" in head:
        given = structure(head["epilogue"], "epilogue")
        pairs = list(given.items()) if isinstance(given, Mapping) else [read.items(given, "epilogue")]
        if len(pairs) != 1 or len(pairs[0]) not in (1, 2):
            raise InputError("epilogue must be a name or [name, {parameter: value}]")
        name, params = [*list(pairs[0]), None][:2]
        with located(name):
            operator = find_operator(op, word, read.name(name, "epilogue"))
        known = dict(operator.epilogue.params) if operator.epilogue else {}
        row["epilogue"] = operator.epilogue.name if operator.epilogue else "pass_through"
        for key, value in read.mapping(
            params or {}, "the epilogue's parameters", known, kind="parameter"
        ).items():
            row[f"epilogue_{key}"] = scalar(value, key)
    return operator.fitted({key: True for key, value in head.items() if keyword(value, key) is True}), row


def _operands(operator: Operator, value: Yaml) -> dict[str, Any]:
    names = [operand.name for operand in operator.operands]
    table = read.mapping(structure(value, "operands"), "operands", names, kind="operand")
    operands: dict[str, Any] = dict.fromkeys(map(str, table))
    for name, given in table.items():
        if given is not None:
            fields = read.coerced(given, name, _TENSOR).items()
            operands[name] = {key: field for key, field in fields if field is not None}
    return operands


def _typed(given: Mapping[str, Any]) -> tuple[Operator, dict[str, Any]]:
    operator, row = _operator(given)
    keywords = operator.settings
    coercions = {
        **{key: read.boolean if isinstance(default, bool) else keyword for key, default in keywords.items()},
        **{o.name: read.boolean for o in operator.inputs if o.name not in _OWN_KEYS},
        **dict.fromkeys(row_scalars(operator), scalar),
        **_SHARED,
        "operands": lambda value, what: _operands(operator, value),
    }
    required = ["shape", "dtype", *(key for key, default in keywords.items() if default is REQUIRED)]
    settled = dict.fromkeys([*row, "epilogue"], lambda value, what: None)
    for key, value in read.coerced(given, "a workload", settled | coercions, required).items():
        if value is not None or (key in keywords and keywords[key] is None):
            row[key] = value
    return operator, row


def typed_row(row: Yaml) -> dict[str, Any]:
    """A row as plain data: keys in their proper spelling, and text read as numbers, lists and booleans."""
    table = read.variables(row, "a workload")
    variant, options = lowered(table)
    implied = variant.keys() - table.keys() - set(map(str.lower, table))
    return {key: value for key, value in _typed(variant)[1].items() if key not in implied} | options


def _strides(operand: Operand, shape: Sequence[int], row: Mapping[str, Any]) -> tuple[int, ...]:
    """An input's strides, unless it is given others."""
    is_image = operand.spans == "all" or "window" in row
    if row.get("layout") == "nhwc" and is_image and 2 < len(shape) == len(row["shape"]):
        return dense_strides(shape, (0, *range(2, len(shape)), 1))
    return dense_strides(shape)


def _transposed(shape: Sequence[int]) -> list[int]:
    if (rank := len(shape)) < 2:
        raise InputError(f"other: transposed needs a shape of at least two axes; it is {list(shape)}")
    return list(dense_strides(shape, (*range(rank - 2), rank - 1, rank - 2)))


def second_input(operator: Operator) -> Operand | None:
    """The input that `other` describes."""
    return next((o for o in operator.inputs if o.spans == "all" and o != operator.lead), None)


def _arguments(operator: Operator, row: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: row[key] for key in operator.settings if key in row}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}


def _inputs(operator: Operator, row: Mapping[str, Any]) -> dict[str, TensorSpec]:
    said = dict(row.get("operands", {}))
    shorthand = {operator.lead.name: {key: row[key] for key in _TENSOR if key in row}}
    if "other" in row:
        if not (second := second_input(operator)):
            raise InputError(f'"other" describes a second full-size input, and {row["op"]} has none')
        turned = row["other"] == "transposed"
        shorthand[second.name] = {"strides": _transposed(row["shape"])} if turned else {"shape": row["other"]}
    present = {}
    for o in operator.inputs:
        is_present = is_usual(o) or o.fill is None
        if o.name in said:
            is_present = said[o.name] is not None
        elif o.name not in _OWN_KEYS:
            is_present = row.get(o.name, is_present)
        if o.fill is None and not is_present:
            raise InputError(f"{o.name} is not optional, so it cannot be null or false")
        if is_present or (o.name in shorthand and o.name not in said):
            present[o] = shorthand.get(o.name, {}) | said.get(o.name, {})
    lead = present[operator.lead]
    dtypes = complete_dtypes(operator, lead["dtype"])

    def spec(operand: Operand, shape: Sequence[int]) -> TensorSpec:
        fields = {"shape": shape, "dtype": default_dtype(operator, operand.role, dtypes)} | present[operand]
        try:
            return TensorSpec(**{"strides": _strides(operand, fields["shape"], row)} | fields)
        except InputError as error:
            raise InputError(f"{operand.name}: {error}") from None

    if operator.name == ELEMENTWISE:
        return {o.name: spec(o, row["shape"]) for o in present}
    shaped = {operand: "shape" in fields for operand, fields in present.items()}
    stand_ins = {
        o.name: spec(o if shaped[o] else operator.lead, ())
        for o in present
        if shaped[o] or not operator.program
    }
    arguments = stand_ins | _arguments(operator, row)
    fitted = operator.fitted(arguments)
    space = fitted.space_for(arguments)
    own = {operand.name: operand for operand in fitted.inputs}
    return {o.name: spec(o, space.shape_of(own[o.name])) for o in present}


def problem_of(row: Mapping[str, Any]) -> Problem:
    """The problem of a row, whose values may be text. docs/yaml.md lists the keys."""
    operator, row = _typed(lowered(read.variables(row, "a workload"))[0])
    arguments = _inputs(operator, row) | _arguments(operator, row)
    arguments |= {key: row[key] for key in (*row_scalars(operator), *DTYPE_OPTIONS) if key in row}
    result = problem_for(operator, arguments)
    out = dict.fromkeys(operand.name for operand in result.outputs)
    for operand in operator.outputs:
        if (fields := row.get("operands", {}).get(operand.name)) is not None:
            if operand.name not in out:
                raise InputError(f"{operand.name} is not a result of this problem; it needs {operand.when}")
            usual = asdict(result.tensors[operand.name])
            out[operand.name] = TensorSpec(**usual | fields)
            result = problem_for(operator, arguments | {"out": tuple(out.values())})
    return result


def _differences(spec: TensorSpec, shape: Any, dtype: str | None, strides: Sequence[int]) -> dict[str, Any]:
    usual = {"shape": shape, "dtype": dtype, "strides": strides, "alignment": WIDEST_ACCESS}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(spec).items() if v != usual[key]}


def row_of(problem: Problem) -> dict[str, Any]:
    """The shortest row that `problem_of` turns into the same tensors, dtypes, keywords and scalars."""
    operator, tensors = problem.operator, problem.tensors
    lead = tensors[operator.lead.name]
    row: dict[str, Any] = {"op": problem.op}
    names = DEFINITIONS[problem.op].names if problem.op in DEFINITIONS else ()
    is_functor = operator.name == ELEMENTWISE and type(operator.options) is Named
    if is_functor and problem.functor not in DEFINITIONS:
        row["op"] = problem.functor
    elif problem.functor:
        row["name" if problem.functor in names else "functor"] = problem.functor
    row |= {"dtype": lead.dtype, "shape": list(lead.shape)}
    for key, value in problem.keywords.items():
        switch = isinstance(operator.settings[key], bool)
        row[key] = bool(value) if switch else keyword(value, key)
    if (
        dense_strides(lead.shape)
        != lead.strides
        == _strides(operator.lead, lead.shape, row | {"layout": "nhwc"})
    ):
        row["layout"] = "nhwc"
    row |= _differences(lead, lead.shape, lead.dtype, _strides(operator.lead, lead.shape, row))
    row |= {"epilogue": problem.epilogue} if problem.epilogue else {}
    changed = (key for key in row_scalars(operator) if problem.scalars[key] != operator.scalars[key])
    row |= {key: problem.scalars[key] for key in changed}
    row |= {o.name: o.name in tensors for o in operator.inputs if is_usual(o) != (o.name in tensors)}
    row["operands"] = operands = _unusual_inputs(problem, row)
    if is_functor and (second := second_input(operator)) and (fields := operands.get(second.name)):
        if fields.keys() == {"shape"}:
            row["other"] = operands.pop(second.name)["shape"]
        elif len(lead.shape) > 1 and fields == {"strides": _transposed(lead.shape)}:
            row["other"] = "transposed"
            del operands[second.name]
    guess = problem_of(row)
    for key, role in option_roles(operator).items():
        if guess.dtypes.get(role) != problem.dtypes.get(role):
            row[key] = problem.dtypes[role]
            guess = problem_of(row)
    for operand in problem.outputs:
        if (usual := guess.tensors[operand.name]) != tensors[operand.name]:
            operands[operand.name] = _differences(
                tensors[operand.name], usual.shape, usual.dtype, usual.strides
            )
            guess = problem_of(row)
    del row["operands"]
    return row | ({"operands": operands} if operands else {})


def _unusual_inputs(problem: Problem, row: Mapping[str, Any]) -> dict[str, Any]:
    try:
        usual = _inputs(problem.operator, row)
    except InputError:  # the operator's space needs more than the lead's shape
        usual = {}
    operands = {}
    for o in problem.operator.inputs:
        if o != problem.operator.lead and (spec := problem.tensors.get(o.name)):
            shape, dtype = (usual[o.name].shape, usual[o.name].dtype) if usual else (None, None)
            operands[o.name] = _differences(spec, shape, dtype, _strides(o, spec.shape, row))
    return {name: fields for name, fields in operands.items() if fields}
