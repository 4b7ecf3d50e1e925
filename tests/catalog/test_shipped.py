"""The shipped instances.yaml: a plain build of it chooses as the functions do."""

import random
import shutil
from collections import defaultdict
from functools import cache
from math import prod

import pytest

from ckgen import Registry
from ckgen.catalog.instances import InstancesFile
from ckgen.catalog.workloads import problem_of, read_workloads, row_of
from ckgen.operators.options import Part
from ckgen.paths import INSTANCES, WORKLOADS
from ckgen.selection.registry import shipped_registry

TARGETS = ["gfx942", "sm_90"]
UNBUILT = ("indexed", "both ways", "indexed decode", "routing")
ROWS = [workload.row for workload in read_workloads(WORKLOADS) if workload.set not in UNBUILT]
IMAGES = ("groupnorm", "groupnorm_backward", "batchnorm_train", "batchnorm_backward", "batchnorm_infer")
VARIANTS = defaultdict(list)  # the file's examples of each, by its operator, options and epilogue
for problem, is_exact in InstancesFile(INSTANCES).examples:
    if not is_exact:
        VARIANTS[(problem.op, problem.functor, problem.epilogue, *problem.dtypes)].append(problem)
MOST_ELEMENTS = 2**30  # further on, indices need 64 bits


@cache
def plain_build(target):
    """What `ckgen build` would hold, without compiling it."""
    return Registry.from_instances(shipped_registry(target).instances(), target)


def names(registry, row):
    return [task.instance.name for task in registry.plan(problem_of(row)).tasks]


def lacking(rows, target):
    """The functions' choices that the plain build does not make, each with a row that shows it."""
    found = {}
    for row in rows:
        wanted = names(shipped_registry(target), row)
        if names(plain_build(target), row) != wanted:
            found[" and ".join(wanted)] = row
    return found


def spread(rng, most):
    """From 1 to `most`, as often in each octave."""
    return int((most + 1) ** rng.random())


def random_row(rng, model):
    """Aligned contiguous rows, or an aligned image, for the operator, variant and dtype of a problem."""
    row = {key: value for key, value in row_of(model).items() if key not in ("operands", "layout")}
    if model.op in IMAGES:
        channels, height = 32 * spread(rng, 64), spread(rng, 512)
        shape = [channels, height, 8 * spread(rng, min(height, 128))]
        row["layout"] = rng.choice(["nchw", "nhwc"])
        row |= {"groups": rng.choice([1, 4, 8, 16, 32, 32])} if "groups" in row else {}
    elif len(row["shape"]) > 2:  # heads
        shape = [*(spread(rng, 64) for _ in row["shape"][2:]), rng.choice([64, 128, 256])]
    elif model.op == "topk_softmax":
        shape = [8 * spread(rng, 64)]
    else:
        unit = (model.operator.group or (16 if "scale" in model.dtypes else 8)) * (
            2 if model.op == "gated" else 1
        )
        shape = [unit * spread(rng, 32768 // unit)]
    most = min(MOST_ELEMENTS // prod(shape), 256 if model.op in IMAGES else 2**20)
    return row | {"shape": [spread(rng, most), *shape]}


def test_every_listed_variant_has_examples():
    whole = (i for i in shipped_registry("sm_90").instances() if not isinstance(i.operator.options, Part))
    listed = {(i.op, i.functor, i.epilogue) for i in whole}
    assert listed - {variant[:3] for variant in VARIANTS} == {("weight_gradient", None, None)}


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "sm_80", "sm_90", "gfx1201", "gfx1100"])
@pytest.mark.sampled(2, start=1)
def test_the_workloads(target):
    assert lacking(ROWS, target) == {}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(filter(None, variant)))
@pytest.mark.sampled(3)
def test_aligned_rows_and_images(variant, target, full):
    rng = random.Random(f"{variant}{target}")
    rows = [random_row(rng, rng.choice(VARIANTS[variant])) for _ in range(300 if full else 25)]
    assert lacking(rows, target) == {}


@pytest.mark.parametrize("target", TARGETS)
def test_one_wide_group_of_channels_last(target):
    row = {
        "op": "groupnorm_backward",
        "dtype": "f16",
        "shape": [3, 1472, 17, 16],
        "layout": "nhwc",
        "groups": 1,
    }
    assert lacking([row, row | {"epilogue": "swish"}], target) == {}


@pytest.mark.parametrize("kind", ["copy", "include"])
@pytest.mark.sampled(2)
def test_the_path_of_a_file_changes_nothing(kind, tmp_path):
    """A copy is also checked for mistakes, which the shipped file is spared."""
    path = tmp_path / "instances.yaml"
    if kind == "copy":
        shutil.copy(INSTANCES, path)
    else:
        path.write_text("version: 2\ninclude: [shipped]\n")
    registry, shipped = Registry.from_yaml(path, "sm_90"), shipped_registry("sm_90")
    assert registry.instances() == shipped.instances()
    for row in ROWS:
        problem = problem_of(row | {"dtype": "f32"})
        assert registry.candidates(problem) == shipped.candidates(problem)


@pytest.mark.parametrize("target", TARGETS)
def test_the_list_is_short_enough_to_build_in_minutes(target):
    assert len(shipped_registry(target).instances()) < 770
