"""The paths that a problem takes through an instance's kernel. The matrix looks for a problem for each."""

from ckgen.kernels.instances import Instance
from ckgen.language.integers.rules import evaluate
from ckgen.problems.problem import Problem

_ONE_BLOCK = "parts == 1"
_CLUSTER = "cluster > 1"
_WORKSPACE = "parts > cluster and not Resident"
_TEAM = "Resident and parts > 1"
_ODD_RUNS = "runs > 1 and run_vectors > 0 and run_length % VectorSize"
_ODD_RELAY = "Relays and lines > 1 and kept.size * reduced.size % granule"
_TURNS = "kept.size > 2 * bands * teams and vectors > 1"
_TRANSPOSE = "stored.rank > 1 and place0 > 0"

# Conditions over what a recipe's expressions read, by kernel and name. A kernel is made for its first.
PATHS = {
    "row": {
        "one block": _ONE_BLOCK,
        "a cluster": _CLUSTER,
        "the workspace": _WORKSPACE,
        "many parts": "parts > 128 and not Resident",
        "a resident team": _TEAM,
        "several turns of a team": f"{_TEAM} and turns > 1",
        "sums in a team": f"copies > 1 and runs > 1 and {_TEAM}",
        "runs shorter than a vector": "runs > 1 and run_vectors == 0",
        "odd runs in one block": f"{_ODD_RUNS} and {_ONE_BLOCK}",
        "odd runs in a cluster": f"{_ODD_RUNS} and {_CLUSTER}",
        "odd runs through the workspace": f"{_ODD_RUNS} and {_WORKSPACE}",
        "sums in one block": f"copies > 1 and runs > 1 and {_ONE_BLOCK}",
        "sums in a cluster": f"copies > 1 and runs > 1 and {_CLUSTER}",
        "sums through the workspace": f"copies > 1 and runs > 1 and {_WORKSPACE}",
    },
    "band": {
        "sums": "copies > 0",
        "several copies of the sums": "copies > 1",
        "turns in one block": f"{_TURNS} and parts == 1",
        "turns in a cluster": f"{_TURNS} and parts > 1",
        "sums in several windows": "copies > 0 and window < chunk * VectorSize",
    },
    "column": {
        "several lines": "depth.size > 1",
        "a cluster": _CLUSTER,
        "the workspace": _WORKSPACE,
        "a resident team": _TEAM,
        "several turns of a team": f"{_TEAM} and turns > 1",
        "letters that one block merges": "merges_first",
        "a team's parked tiles": "Resident and rounds > buffers",
        "a team's second read": "Resident and rounds > buffers + ParkedTiles",
        "sums in a team": f"copies > 1 and {_TEAM}",
        "several strips": "strips > 1 and lines > 1",
        "interleaved rows": "interleave > 1 and lines > 1",
        "several rounds": "rounds > 1",
        "whole relayed lines": f"{_ODD_RELAY} and whole_lines",
        "relayed strips of a line": f"{_ODD_RELAY} and strips_per_slab > 1",
        "relayed slabs": f"{_ODD_RELAY} and kept.size > slab_rows > 1",
        "relayed parts": f"{_ODD_RELAY} and parts > 1",
        "a short last fold": "Folds and lines > 1 and last_line < fold * line.size",
        "folds of longer runs": "fold > 1 and lines > 1 and kept.size > 1 and interleave > 1",
        "folds of odd lines": "Folds and lines > 1 and kept.size > 1 and kept.size % 2",
        "folds in parts": "fold > 1 and parts > 1",
        "sums in one block": f"copies > 1 and lines > 1 and {_ONE_BLOCK}",
        "sums in a cluster": f"copies > 1 and {_CLUSTER}",
        "sums through the workspace": f"copies > 1 and {_WORKSPACE}",
    },
    "packed": {
        "rows along memory": "across == 1",
        "several blocks": "blocks > 1",
        "several threads for a row": "lanes > 1",
        "several rows for a team": "min(kept.size, rows_per_block) > teams",
        "whole slabs": "whole_slabs and kept.size > across > 1",
        "strips of slabs": "not whole_slabs and kept.size > across",
        "gathers": "Gathers and blocks > 1 and extent > kept.size * length",
    },
    "box": {
        "a transpose": _TRANSPOSE,
        "several boxes each way": f"{_TRANSPOSE} and more_tiles > 1",
        "joined runs of the source": f"{_TRANSPOSE} and source_joined > 1 and blocks > 1",
        "joined runs of the output": f"{_TRANSPOSE} and output_joined > 1 and blocks > 1",
        "a halo": f"{_TRANSPOSE} and halo > 0",
        "a halo in the next row": f"{_TRANSPOSE} and spills",
        "folded axes": "folded and blocks > 1",
    },
    "tile": {"a transpose": "kept.rank > 1"},
    "split": {"one block": _ONE_BLOCK, "the workspace": "parts > 1"},
}


def paths_of(instance: Instance, problem: Problem) -> set[str]:
    """The paths that PATHS names, and for any kernel the steps of its recipe that are launched."""
    scope = instance.scope(problem)
    named = PATHS.get(instance.kernel, {})
    taken = {name for name, condition in named.items() if evaluate(condition, scope)}
    for index, step in enumerate(instance.recipe.steps):
        if evaluate(step.when, scope):
            taken.add(f"step {index} in clusters" if evaluate(step.cluster, scope) > 1 else f"step {index}")
    return taken


def is_made_for(instance: Instance, problem: Problem) -> bool:
    first = next(iter(PATHS.get(instance.kernel, {}).values()), "1")
    return bool(evaluate(first, instance.scope(problem)))


def has_one_path(instance: Instance) -> bool:
    steps = instance.recipe.steps
    return instance.kernel not in PATHS and all(step.when == step.cluster == "1" for step in steps)
