"""A build's manifest. Version 1 may lack seals, and values that cost models and checks have come to read."""

from typing import Any

from ckgen.migrations.functor_gradients import current_entry
from ckgen.operators.formulas import Formula
from ckgen.operators.functors import Functor
from ckgen.operators.users import definition_of

VERSION = 2
# What the first kernels did, in terms of the parameters and values that they gained later.
_ZEROS = {
    "band": "EdgeElements Prefetches chunk copies slab_rows vectors window",
    "column": "Folds Relays Resident VectorsPerThread WholeRows copies last_line merges_first whole_lines",
    "packed": "Gathers whole_slabs",
    "row": "Resident RunByRun copies edge_chunk run_length run_vectors",
}
_ONES = {
    "band": "parts summed",
    "column": "fold granule lines most_lines rounds slab_rows strips_per_slab",
    "packed": "across blocks pitch teams",
    "row": "run_lanes runs",
}


def current_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Its checksums must have been checked, since they do not hold afterwards."""
    if document["version"] == VERSION:
        return document
    import msgspec

    recipes = document["recipes"]
    functors = msgspec.convert(document.get("functors", ()), tuple[Functor, ...])
    formulas = {
        each.name: each for each in msgspec.convert(document.get("formulas", ()), tuple[Formula, ...])
    }
    for entries in document["targets"].values():
        entries[:] = (current_entry(entry, recipes, functors) for entry in entries)
        for entry in entries:
            if entry["functor"] and entry["op"] in formulas:  # A gradient had the digest of its own steps.
                entry["formulas"] = definition_of(formulas[entry["op"]]).operator().digest
            values = recipes[entry["recipe"]]["values"]
            for value, later in (("0", _ZEROS), ("1", _ONES)):
                lacking = set(later.get(entry["kernel"], "").split()) - values.keys() - entry["params"].keys()
                values |= dict.fromkeys(sorted(lacking), value)
    return document
