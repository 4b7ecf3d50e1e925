"""The values of a workload row that have no fixed type, and the options of the fused functions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Yaml, located
from ckgen.errors import InputError
from ckgen.operators.definition import DTYPE_OPTIONS, Choice
from ckgen.operators.operand import Operand
from ckgen.operators.options import Named, Options
from ckgen.operators.table import DEFINITIONS, split_name
from ckgen.tensors.dtypes import value_type_name
from ckgen.tensors.specs import TensorSpec

Arguments = dict[str, Any]
_STAND_IN = TensorSpec((), "f32")  # A choice of options depends only on which tensors are present.


def scalar(value: Yaml, what: str) -> float:
    return float(value) if isinstance(value, float) else read.number(value, what)


def _integers(value: Yaml, what: str) -> list[int]:
    return list(read.integers(value, what))


def keyword(value: Yaml, what: str) -> Any:
    """A keyword of no known type as plain data. Text is read as what it looks like."""
    if isinstance(value, str):
        for coerce in (read.integer, _integers, read.number, read.boolean):
            with suppress(InputError):
                return coerce(value, what)
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): keyword(item, what) for key, item in value.items()}
    if isinstance(value, Sequence | set | frozenset):
        return [keyword(item, what) for item in value]
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value.tolist() if hasattr(value, "tolist") else value


def structure(value: Yaml, what: str) -> Any:
    """A mapping or a list, which a command line gives as YAML text."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    document = Document(what, source=value)
    document.finish()
    return document.root


def is_usual(operand: Operand) -> bool:
    """Whether an input is present in a row that does not mention it."""
    return not operand.variant and (operand.fill is None or not operand.updated)


def lowered(table: Mapping[str, Yaml]) -> tuple[Mapping[str, Any], Arguments]:
    """A row that names its variant with `functor`, and the function's options that this replaces."""
    row = {key.lower(): value for key, value in table.items() if value is not None}
    with located(row.get("op")):
        definition = DEFINITIONS[split_name(row["op"].strip())[0]] if isinstance(row.get("op"), str) else None
    if (
        not definition
        or "functor" in row
        or type(definition.usual) is Options
        or isinstance(definition.usual, Named)
    ):
        return table, {}
    usual = definition.operator()
    row.pop("dtype", None)  # It is always the input's.
    parameters = definition.signature.parameters
    inputs = {operand.name: operand for operand in usual.inputs}
    options = {
        key: keyword(structure(row[key], key), key)
        for key in parameters
        if key in row and key not in inputs and key not in usual.settings and key != "epilogue"
    }
    said = read.mapping(structure(row.get("operands", {}), "operands"), "operands")
    is_present = {k: v for k, v in options.items() if isinstance(v, bool) and parameters[k].default is None}
    for name, operand in inputs.items():
        flag = read.boolean(row.get(name, is_usual(operand)), name)
        is_present[name] = said[name] is not None if name in said else flag
    tensors = {name: _STAND_IN if is_given else None for name, is_given in is_present.items()}
    arguments: Arguments = {key: None for key, each in parameters.items() if each.default is each.empty}
    arguments |= {key: row[key] for key in ("epilogue", "out_dtype") if key in row} | options | tensors
    if "dtype" in parameters and "out_dtype" in row:
        with located(row["out_dtype"]):
            arguments["dtype"] = options["out_dtype"] = value_type_name(row["out_dtype"])
    choice = definition.choose(**arguments) or Choice(definition.usual)
    if "epilogue" in row and "epilogue" in choice.arguments:
        raise InputError(f"{definition.name} takes no epilogue; its functor is named by activation")
    operator = definition.operator(choice.options.fitted({k: v and True for k, v in tensors.items()}))
    taken = (*operator.keywords, *DTYPE_OPTIONS)
    changed = {key: value for key, value in (options | choice.arguments).items() if key in taken}
    unset = parameters.keys() - row.keys() - {*taken, *inputs, "dtype"}  # Such an option may be null.
    left_out = {*options, *changed, *unset}
    variant = {key: value for key, value in table.items() if key.lower() not in left_out} | changed
    return variant | ({"functor": operator.options.word} if operator.options.word else {}), options
