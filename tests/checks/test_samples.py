from dataclasses import replace

import pytest

import ckgen
from ckgen.checks.paths import PATHS, paths_of
from ckgen.checks.samples import samples
from ckgen.language.integers.rules import evaluate
from ckgen.operators.table import find_operator
from ckgen.selection.registry import shipped_registry


def test_problems_follow_the_tile():
    instance = ckgen.instance("layernorm", "sweep", "f16", BlockSize=128, MThreadClusterSize=4, VectorSize=8)
    problems = samples(instance)
    assert {(3, 248), (4, 256), (5, 264), (9, 536)} <= {problem.space.shape for problem in problems}
    assert {len(problem.tensors) for problem in problems} == {2, 6}  # without and with the optional ones
    assert any(len(problem.space.reduced) > 1 for problem in problems)


def test_blending_and_misaligned_starts():
    problems = samples(ckgen.instance("softmax", "sweep", "f32"))
    assert {bool(problem.scalars["beta"]) for problem in problems} == {False, True}
    assert {problem.tensors["y"].alignment for problem in problems} == {4, 16}


def test_mixed_dtypes_and_variants():
    instance = ckgen.instance(
        "rmsnorm", "sweep", {"x": "bf16", "gamma": "f32", "residual": "f32", "y": "f16"}
    )
    problems = samples(instance)
    assert len(problems) > 8 and all(instance.why_not(problem) is None for problem in problems)


@pytest.mark.parametrize(("kernel", "params"), [("row", {"SharedKB": 8, "MaxSplits": 64}), ("column", {})])
@pytest.mark.parametrize("op", ["layernorm", "groupnorm", "batchnorm_backward"])
def test_one_block_a_cluster_and_the_workspace_are_all_reached(op, kernel, params):
    instance = ckgen.instance(op, kernel, "f16", **params)
    scopes = [instance.scope(problem) for problem in samples(instance)]
    paths = {(scope["parts"] > 1, scope["cluster"] > 1) for scope in scopes}
    assert paths == {(False, False), (True, True), (True, False)}
    met = set().union(*(paths_of(instance, problem) for problem in samples(instance)))
    assert met >= {"step 0", "step 0 in clusters", "step 2"}


def promised(instance):
    """The paths that a tile must reach, going by its parameters and its operator."""
    counts = ("ClusterSize", "Rounds")
    has = {name for name, value in instance.params.items() if value not in (0, name in counts)}
    has |= {"apart"} if "Resident" not in has else set()
    has |= {"long"} if "apart" in has and instance.params.get("MaxSplits", 1) > 128 else set()
    has |= {"deep"} if not has & {"WholeRows", "Folds"} else set()
    has |= {"dense"} if "Gathers" not in has else set()
    has |= {"groups"} if instance.op == "groupnorm_backward" else {"rows"}
    needs = {
        "row": {
            "many parts": "long",
            "a resident team": "Resident",
            "odd runs in one block": "RunByRun EdgeElements groups",
            "odd runs in a cluster": "RunByRun EdgeElements ClusterSize groups",
            "odd runs through the workspace": "RunByRun EdgeElements long groups",
            "sums in a cluster": "SumsWeights ClusterSize groups",
            "sums through the workspace": "SumsWeights long groups",
            "step 3": "SumsWeights groups",
        },
        "band": {"turns in one block": "rows", "turns in a cluster": "ClusterSize rows"},
        "column": {
            "a cluster": "ClusterSize deep",
            "several rounds": "Rounds",
            "relayed strips of a line": "Relays rows",
            "relayed slabs": "Relays rows",
            "a short last fold": "Folds",
            "sums in a cluster": "SumsWeights ClusterSize groups",
            "sums through the workspace": "SumsWeights apart groups",
            "a resident team": "Resident",
            "step 3": "SumsWeights groups",
        },
        "packed": {"strips of slabs": "dense rows", "gathers": "Gathers rows"},
        "box": dict.fromkeys(PATHS["box"], ""),
    }
    return {path for path, words in needs.get(instance.kernel, {}).items() if has >= set(words.split())}


@pytest.mark.parametrize("op", ["softmax", "layernorm_backward", "groupnorm_backward", "permute"])
@pytest.mark.sampled(2)
def test_every_shipped_tile_is_drawn_on_its_paths(op):
    served = (tile.serving(find_operator(op), "f16") for tile in shipped_registry("cpu-wave64").pool.tiles)
    instances = [replace(instance, target="cpu-wave64") for instance in served if instance]
    assert any(map(promised, instances))
    for instance in instances:
        problems = samples(instance)
        assert len(problems) >= 4, instance.name
        met = set().union(*(paths_of(instance, problem) for problem in problems))
        assert promised(instance) <= met, instance.name


@pytest.mark.parametrize("kernel", ["row", "packed", "band", "column", "sweep", "map", "tile", "box"])
def test_tiles_name_what_the_kernels_define(kernel):
    instance = ckgen.instance(
        "add" if kernel in ("map", "tile", "box") else "rmsnorm_backward", kernel, "f32"
    )
    scope = instance.scope(samples(instance)[0])
    assert all(evaluate(text, scope) >= 1 for text in instance.definitions()[1].block_takes if text)


def test_a_kernel_that_sums_weights_is_checked_on_them_and_up_to_its_longest_row():
    problems = samples(ckgen.instance("rmsnorm_backward", "band", "f32", BlockSize=64, VectorsPerThread=1))
    assert {252, 256} <= {problem.space.shape[-1] for problem in problems if len(problem.space.shape) == 2}
    assert {"dgamma" in problem.tensors for problem in problems} == {False, True}
