"""Checksums that tie a manifest's recipes and entries to the code that was compiled for them.

They are taken of the JSON as it is stored, so they still hold after the classes have gained fields.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ckgen.kernels.instances import Instance
from ckgen.system.files import checksum

_RELEASED_KERNELS = ("band", "column", "map", "packed", "row", "split", "sweep", "tile")
_ARGUMENTS = re.compile(r"struct Arguments \{(.*?)char\* workspace;.*?i64 step;(.*?)\};", re.DOTALL)


def recipe_key(recipe: Mapping[str, Any]) -> str:
    return checksum(json.dumps(recipe))[:16]


def seal(target: str, entry: Mapping[str, Any]) -> str:
    fields = {key: value for key, value in entry.items() if key != "seal"}
    return checksum(json.dumps([target, fields]))[:16]


def mixes_kernels(uses: Iterable[tuple[str, str]]) -> bool:
    """Whether pairs of a kernel and a recipe's key give one recipe to two of the shipped kernels."""
    keys = [key for kernel, key in set(uses) if kernel in _RELEASED_KERNELS]
    return len(set(keys)) < len(keys)


def agrees_unsealed(instance: Instance, source: str) -> bool:
    """Release 0.1.0 wrote no seals. Its entries are held to their names, and to their sources if kept."""
    lead = next(iter(instance.dtypes.values()))
    parts = filter(None, (instance.op, instance.functor, instance.epilogue, instance.kernel, lead))
    if not f"{instance.name}_".startswith("_".join([*parts, ""])):
        return False
    head, found, _ = source.partition(f"namespace {instance.name} {{")[2].partition("\nusing Real = ")
    arguments = _ARGUMENTS.search(source)
    if not (found and arguments):  # the source is gone, or a user's own instance.hip made it
        return True
    params = {name: re.findall(r"-?\d+", value) for name, value in re.findall(r"int (\w+)\S* = (.*);", head)}
    types = re.findall(r"(\w+)\* ", arguments[1])
    pointers = dict(zip(instance.recipe.pointers, types, strict=False))
    return (
        params == {name: re.findall(r"-?\d+", str(value)) for name, value in instance.params.items()}
        and f"\nusing Real = {instance.dtypes.get('compute')};" in source
        and len(types) == len(instance.recipe.pointers)
        and all(instance.dtypes.get(name, dtype) == dtype for name, dtype in pointers.items())
        and set(pointers.values()) == {dtype for role, dtype in instance.dtypes.items() if role != "compute"}
        and re.findall(r"(\w+);", arguments[2]) == list(instance.recipe.arguments)
    )
