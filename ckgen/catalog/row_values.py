"""The values of a workload row that have no fixed type, and the options of the fused functions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Yaml, located
from ckgen.errors import InputError
from ckgen.operators import split_name
from ckgen.operators.families import Arguments, Family, family_of
from ckgen.operators.operator import OPERATORS, Operand
from ckgen.tensors.specs import TensorSpec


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
    return operand.fill is None or not (operand.variant or operand.updated)


def lowered(table: Mapping[str, Yaml]) -> tuple[Mapping[str, Any], Arguments]:
    """A row that names its variant with `functor`, and the fused function's options that this replaces."""
    row = {key.lower(): value for key, value in table.items() if value is not None}
    with located(row.get("op")):
        family = family_of(split_name(row["op"].strip())[0]) if isinstance(row.get("op"), str) else None
    if not family or "functor" in row or not (family.usual or family.extras):
        return table, {}
    own = {"dtype": row.pop("dtype", None)}
    options = {key: keyword(structure(row[key], key), key) for key in family.options if key in row}
    said = read.mapping(structure(row.get("operands", {}), "operands"), "operands")
    present = _present(family, row, options, said)
    if family.is_plain(row | options | {name: is_present or None for name, is_present in present.items()}):
        return {key: value for key, value in table.items() if key.lower() not in options}, options

    def stand_in(name: str) -> TensorSpec:
        shape = read.mapping(said.get(name) or {}, name).get("shape", row.get("shape", []))
        return TensorSpec(read.shape(shape, "shape"), "f32")

    tensors = {name: stand_in(name) if is_present else None for name, is_present in present.items()}
    arguments = row | options | tensors
    if "dtype" in family.options and "out_dtype" in row:  # a row's `dtype` is always the input's
        arguments["dtype"] = row["out_dtype"]
    variant = family.lowered((), arguments)
    flags = {key: row[key] for key in tensors if key in row and key not in family.options}
    return {key: value for key, value in variant.items() if key not in tensors} | flags | own, options


def _present(family: Family, row: Arguments, options: Arguments, said: Mapping[str, Any]) -> dict[str, bool]:
    """For each tensor that may choose the variant, whether the row has it."""
    present = {}
    for key, value in options.items():
        if isinstance(value, bool) and family.options[key].default is None:
            present[key] = value
    for operand in OPERATORS[family.name].inputs:
        flag = read.boolean(row.get(operand.name, is_usual(operand)), operand.name)
        present[operand.name] = said[operand.name] is not None if operand.name in said else flag
    return present
