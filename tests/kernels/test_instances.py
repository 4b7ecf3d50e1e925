"""Instances' names and parameters, and Composable Kernel's tiles on its own test problems."""

from pathlib import Path

import numpy as np
import pytest

import ckgen
from ckgen import Registry, instance
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.kernels.kernel import KERNELS
from ckgen.operators import operator
from tests.operators.harness import CPU, assert_right, compile_plans

SEED = Path(__file__).parents[1] / "data" / "seed-instances.yaml"


@pytest.mark.parametrize(
    "name, made",
    [
        ("softmax_sweep_f16", instance("softmax", "sweep", "f16")),
        ("softmax_sweep_f16", instance("Softmax", "SWEEP", np.float16, blocksize=256, MThreadSliceSize=1)),
        (
            "softmax_sweep_f16_mc8_v8",
            instance("softmax", "sweep", "half", KThreadClusterSize=32, InSrcVectorSize=8),
        ),
        ("layernorm_swish_sweep_f32", instance("layernorm", "sweep", "f32", epilogue="Swish")),
        ("layernorm_sweep_f32", instance("layernorm", "sweep", "f32", epilogue="PassThrough")),
        (
            "layernorm_sweep_bf16_gammaf32",
            instance("layernorm", "sweep", {"x": "bf16", "gamma": "f32", "y": "bf16"}),
        ),
        ("elementwise_add_relu_map_f16", instance("elementwise", "map", "f16", functor="AddRelu")),
        ("elementwise_add_relu_map_f16", instance("add_relu", "map", "f16", ScalarPerVector=8)),
    ],
)
def test_a_name_holds_only_what_differs_from_the_defaults(name, made):
    assert made.name == name


@pytest.mark.parametrize("path", [SEED, Path(__file__).parents[2] / "instances.yaml"])
def test_names_are_unique_and_follow_from_the_public_fields(path):
    instances = Registry.from_yaml(path, CPU).instances()
    assert len({each.name for each in instances}) == len(instances) >= 19
    for each in instances:
        again = instance(
            each.op, each.kernel, each.dtypes, functor=each.functor, epilogue=each.epilogue, **each.params
        )
        assert (again.name, again.params, each.target) == (each.name, each.params, CPU)


def test_parameters_are_completed_in_the_operators_spellings():
    params = instance(
        "softmax", "sweep", "f16", MThreadClusterSize=4, KThreadClusterSize=32, XSrcVectorSize=8
    ).params
    inferred = {"BlockSize": 128, "KThreadSliceSize": 8, "InSrcVectorSize": 8, "OutDstVectorSize": 8}
    assert params.items() >= inferred.items() and "XSrcVectorSize" not in params
    params = instance("add", "tile", "f16", M0PerBlock=64, InScalarPerVectorSeq=[4, 1]).params
    assert (params["MPerBlock"], params["InScalarPerVector"], params["BlockSize"]) == (64, (4, 1), 128)


@pytest.mark.parametrize(
    "cause, arguments, params",
    [
        ('did you mean "BlockSize"', ("softmax", "sweep", "f16"), {"Blocksze": 64}),
        ("BlockSize must be an integer", ("softmax", "sweep", "f16"), {"BlockSize": 64.5}),
        ("given twice", ("softmax", "sweep", "f16"), {"InSrcVectorSize": 2, "XSrcVectorSize": 4}),
        (
            r"must equal BlockSize \(256\)",
            ("softmax", "sweep", "f16"),
            {"BlockSize": 256, "KThreadClusterSize": 512},
        ),
        ("needs 2 entries", ("add", "tile", "f16"), {"InScalarPerVector": [1, 1, 1]}),
        ("unknown kernel for softmax", ("softmax", "map", "f16"), {}),
        ("unknown role", ("softmax", "sweep", {"x": "f16", "gamma": "f16"}), {}),
        ("must give the type of x", ("softmax", "sweep", {"y": "f16"}), {}),
        ("takes no epilogue", ("softmax", "sweep", "f16"), {"epilogue": "relu"}),
        ("needs a functor", ("reduce", "sweep", "f16"), {}),
    ],
)
def test_a_wrong_instance(cause, arguments, params):
    with pytest.raises(ckgen.CkgenError, match=cause):
        instance(*arguments, **params)


def test_a_users_kernel_serves_the_shipped_operators_that_it_names(monkeypatch):
    from ckgen.extend import register_kernel

    monkeypatch.setitem(KERNELS, "mine", None)
    monkeypatch.setitem(operator.OFFERED_KERNELS, "softmax", [])
    register_kernel("mine", operators=["softmax"])(KERNELS["sweep"])
    problem = problem_of({"op": "softmax", "shape": [3, 5], "dtype": "f32"})
    plan = Registry.from_instances([instance("softmax", "mine", "f32")], CPU).plan(problem)
    assert plan.instance.name == "softmax_mine_f32" and Case(problem).run(plan) is None
    with pytest.raises(ckgen.CkgenError, match="unknown kernel for layernorm"):
        instance("layernorm", "mine", "f32")


def assert_right_on_the_seed(problem, instances):
    plans = [Registry.from_instances(instances, CPU).plan(problem, each) for each in instances]
    assert plans
    compile_plans(plans)
    case = Case(problem)
    for plan in plans:
        assert case.run(plan) is None, plan


@pytest.mark.parametrize(
    "n, h, w, g, c",
    [
        (1, 1, 1, 1, 1),
        (1, 2, 3, 4, 5),
        (256, 9, 9, 9, 9),
        (1, 64, 64, 32, 10),
        (1, 32, 32, 32, 20),
        (1, 16, 16, 32, 40),
    ],
)
def test_groupnorm_on_the_seed_tiles(n, h, w, g, c, full):
    row = {"op": "groupnorm", "shape": [n, h, w, g * c], "dtype": "f32", "groups": g, "channel_dim": -1}
    problem = problem_of(row | {"save_stats": True})
    supported = Registry.from_yaml(SEED, CPU).supported(problem)
    assert_right_on_the_seed(problem, supported if full or n * h * w < 1000 else supported[:1])
    if full:
        assert_right([problem])


@pytest.mark.parametrize("shape", [(1, 8, 128), (2, 128, 1024), (3, 9, 1032)])
@pytest.mark.parametrize("dims", [(2,), (1, 2)])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_softmax_on_the_seed_tiles(shape, dims, dtype, full):
    listed = Registry.from_yaml(SEED, CPU).instances("softmax")
    along_rows = [each for each in listed if each.params["InSrcVectorDim"] and each.dtypes["x"] == dtype]
    assert len(along_rows) == 4
    for turn, (alpha, beta) in enumerate([(1, 0), (2, 2), (0, 1)]):
        row = {"op": "softmax", "shape": shape, "dtype": dtype, "dims": dims, "alpha": alpha, "beta": beta}
        problem = problem_of(row)
        assert [each.why_not(problem) for each in along_rows] == [None] * 4
        assert_right_on_the_seed(
            problem, along_rows if full or shape[1] < 100 else along_rows[turn : turn + 1]
        )
