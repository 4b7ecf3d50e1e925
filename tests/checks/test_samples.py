import pytest

import ckgen
from ckgen.checks.samples import launch_path, samples
from ckgen.language.rules import evaluate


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
    assert len({launch_path(instance, problem) for problem in samples(instance)}) == 3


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
