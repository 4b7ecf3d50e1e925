"""Build folders and a tuning file, which every later release must load, plan with and run.

A new format gets new fixtures beside these. They were made in tests/data/format-1, on x86-64 Linux, by:

    ckgen build instances.yaml --out folder
    ckgen tune workloads.yaml --build folder --target cpu-wave64 --instance '*split*' --out tuning.yaml
    rm -r folder/*/sources folder/.ckgen-lock .tuning.yaml.lock

format-1/kernels/folder has the other kernels of release 0.1.0, and format-2/folder has a manifest with seals
and tile sets. Each was built likewise from the instances.yaml beside it, for cpu-wave64 alone.
"""

import platform
from pathlib import Path

import pytest
from numpy.testing import assert_equal

from ckgen import Registry
from ckgen.backends import machine_code, resolve
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case, check, make_arrays
from ckgen.checks.matrix import verify
from ckgen.selection.source import Source

DATA = Path(__file__).parents[1] / "data/format-1"
SWEEP, SPLIT, MAP = "layernorm_sweep_f16_b64", "layernorm_split_f16_b64", "elementwise_bilinear_map_f32"
LAYERNORM = {"op": "layernorm", "dtype": "f16", "shape": [3, 333], "eps": 0.1, "save_stats": True}
BILINEAR = {"op": "bilinear", "dtype": "f32", "shape": [7, 300], "other": [300], "alpha": 2, "beta": 3}
ROWS = {SWEEP: LAYERNORM, SPLIT: LAYERNORM, MAP: BILINEAR}

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the fixtures need an x86-64 processor")


@on_x86
@pytest.mark.parametrize("name", ROWS)
def test_the_build_runs(name):
    assert check(Registry.load(DATA / "folder", "cpu-wave64"), problem_of(ROWS[name]), name) is None


@on_x86
@pytest.mark.parametrize("name", ROWS)
def test_its_recipes_work_with_open_rows(name):
    registry, opened = Registry.load(DATA / "folder", "cpu-wave64"), problem_of(ROWS[name])
    plan = registry.plan(opened, name, open_rows=True)
    for rows in (18, 19, 1, 33):
        arrays = make_arrays(plan.at(rows).problem)
        inputs = {o.name: arrays.get(o.name) for o in opened.operator.inputs}
        assert_equal(plan(**inputs), plan.at(rows)(**inputs))


@pytest.mark.parametrize(("name", "count"), [(SWEEP, 1), (SPLIT, 2), (MAP, 1)])
def test_the_build_plans_for_a_gpu(name, count):
    registry = Registry.load(DATA / "folder", "gfx942")
    plan = registry.plan(problem_of(ROWS[name]), name)
    (task,) = plan.tasks
    assert len(task.launches) == count and bool(plan.workspace_bytes) == (name == SPLIT)
    launch, code = task.launches[0], registry.code(plan.instance)
    used = machine_code.resources_of(code, plan.instance.symbol, resolve("gfx942")[1], launch.block, 0)
    assert used.widest_store > 0


@on_x86
def test_the_tuning_file_overrules_the_heuristic():
    problem = problem_of({"op": "layernorm", "dtype": "f16", "shape": [512, 64]})
    for tuning, winner in ((None, SWEEP), (DATA / "tuning.yaml", SPLIT)):
        assert Registry.load(DATA / "folder", "cpu-wave64", tuning=tuning).select(problem).name == winner


CHOICES = [  # for each kernel of release 0.1.0, a problem on which it is plainly the best of its build
    ("softmax_row_f16_g64", {"op": "softmax", "shape": [40, 4096]}),
    ("softmax_row_f16_g64", {"op": "softmax", "shape": [9, 140_000]}),
    ("softmax_row_f16_e2_g64", {"op": "softmax", "shape": [40, 4099]}),
    ("softmax_packed_f16", {"op": "softmax", "shape": [4000, 7]}),
    ("softmax_column_f16", {"op": "softmax", "shape": [200, 1024], "dims": 0}),
    ("rmsnorm_backward_band_f16", {"op": "rmsnorm_backward", "shape": [200, 1024]}),
    ("elementwise_add_map_f16", {"op": "add", "shape": [500, 1024]}),
    ("elementwise_add_tile_f16_in4x4_out4", {"op": "add", "shape": [512, 512], "other": "transposed"}),
]


@on_x86
@pytest.mark.filterwarnings("ignore:.*ckgen build")  # the shipped sets may have a faster tile
@pytest.mark.parametrize(("name", "row"), CHOICES)
def test_the_released_kernels_are_chosen_and_run(name, row):
    registry = Registry.load(DATA / "kernels/folder")
    problem = problem_of(row | {"dtype": "f16"})
    assert registry.select(problem).name == name
    assert Case(problem).run(registry.plan(problem, open_rows=True)) is None


@on_x86
@pytest.mark.parametrize("folder", [DATA / "kernels/folder", DATA.with_name("format-2") / "folder"])
def test_every_instance_passes_the_matrix(folder):
    source = Source(build=folder)
    verdicts = list(verify(source, source.open().instances(), jobs=1))
    assert len(verdicts) >= 6
    assert [(v.instance.name, v.reason) for v in verdicts if v.reason or v.problems < 4] == []
