"""Checksums that tie a manifest's recipes and entries to the code that was compiled for them.

They are taken of the JSON as it is stored, so they still hold after the classes have gained fields.
"""

import json
from collections.abc import Mapping
from typing import Any

from ckgen.system.files import checksum


def recipe_key(recipe: Mapping[str, Any]) -> str:
    return checksum(json.dumps(recipe))[:16]


def seal(target: str, entry: Mapping[str, Any]) -> str:
    fields = {key: value for key, value in entry.items() if key != "seal"}
    return checksum(json.dumps([target, fields]))[:16]


def check(document: Mapping[str, Any], must_be_sealed: bool) -> None:
    """Code that is launched by another recipe, tile or dtype than its own is wrong in silence, or crashes."""
    for key, recipe in document["recipes"].items():
        if recipe_key(recipe) != key:
            raise ValueError(f"the recipe {key!r:.40} fails its checksum")
    for target, entries in document["targets"].items():
        for entry in entries:
            if (must_be_sealed or "seal" in entry) and entry.get("seal") != seal(target, entry):
                raise ValueError(f"the entry of {entry['name']!s:.200} was altered")
