"""The gradients of functors in recordings and builds of ckgen 0.1.

That release wrote a functor as a formula, and took the formula's gradient. Every name in the formula ended
in a digest of the functor, as in `cube_1ba97079` and `in0_1ba97079`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from ckgen.errors import InputError
from ckgen.operators.functors import Functor, find_functor
from ckgen.operators.operator import Operator
from ckgen.operators.users import definition_of

Fields = dict[str, Any]


class _Successor(NamedTuple):
    operator: Operator
    names: Mapping[str, str]  # what it calls the formula's operands and parameters
    fields: Mapping[str, str]  # what its recipes call the formula's operands, where that differs


def _successor(op: object, word: object, functors: Sequence[Functor]) -> _Successor | None:
    name, _, digest = str(op).rpartition("_")
    if not re.fullmatch("[0-9a-f]{8}", digest):
        return None
    with suppress(InputError):
        functor = next((each for each in functors if each.name == name), None) or find_functor(name)
        if sha256(repr(functor).encode()).hexdigest().startswith(digest):
            definition = definition_of(functor)
            operator = definition.operator(definition.parse(f"{name}_{word or 'backward_1_d'}"))
            names = {operand.field: operand.name for operand in operator.operands}
            names |= {f"parameter{index}": scalar for index, scalar in enumerate(operator.scalars)}
            fields = {}
            if not word:  # The formula multiplied a gradient by the functor's own derivative.
                names |= {"seed": names["d_out0"], "out0": names["d_in0"]}
                fields = {"in1": "d_out0", "out0": "d_in0"}
            return _Successor(operator, {f"{old}_{digest}": new for old, new in names.items()}, fields)
    return None


def current_row(row: Any) -> Any:
    """A stored workload row, as this release writes it."""
    successor = isinstance(row, Mapping) and _successor(row.get("op"), row.get("functor"), ())
    if not successor:
        return row
    renamed = _renamed(row, successor) | {
        "op": successor.operator.name,
        "functor": successor.operator.functor,
    }
    return renamed | ({"operands": _renamed(row["operands"], successor)} if "operands" in row else {})


def current_entry(entry: Fields, recipes: dict[str, Fields], functors: Sequence[Functor]) -> Fields:
    """An entry of a manifest, which keeps its name and its code. Its recipe is added to `recipes`."""
    successor = _successor(entry["op"], entry["functor"], functors)
    if not successor:
        return entry
    operator = successor.operator
    recipe = _with_fields(recipes[entry["recipe"]], successor.fields)
    key = f"{entry['recipe']} of {operator.functor}"
    recipes[key] = recipe | {
        k: [successor.names[name] for name in recipe[k]] for k in ("pointers", "scalars")
    }
    changed = {"op": operator.name, "functor": operator.functor, "formulas": operator.digest, "recipe": key}
    return entry | changed | {"dtypes": _renamed(entry["dtypes"], successor)}


def _renamed(values: Mapping[str, Any], successor: _Successor) -> Fields:
    return {successor.names.get(key, key): value for key, value in values.items()}


def _with_fields(value: Any, fields: Mapping[str, str]) -> Any:
    """A recipe, or any part of one, whose terms speak of other fields."""
    if isinstance(value, str):
        return re.sub(r"\b\w+(?=\.)", lambda field: fields.get(field[0], field[0]), value)
    if isinstance(value, dict):
        return {key: _with_fields(item, fields) for key, item in value.items()}
    return [_with_fields(item, fields) for item in value] if isinstance(value, list) else value
