"""Programs that ran under a release run on what it stored for them. programs.py says how it stored that."""

import platform
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ckgen
import ckgen.torch
from ckgen.builder import cache
from ckgen.catalog.workloads import read_workloads
from ckgen.extend import build
from ckgen.selection import heuristic
from ckgen.selection.coverage import instances_for
from ckgen.timing import fitting
from ckgen.timing.calibration import Timings
from tests.released import programs
from tests.released.surface import small_model

DATA = Path(__file__).parents[1] / "data"
SECOND = DATA / "format-2"

pytestmark = pytest.mark.usefixtures("forget_definitions")


def assert_runs_from(folder, monkeypatch):
    monkeypatch.setattr(cache, "compiled", lambda instance: pytest.fail(f"{instance.name} was compiled"))
    # As CHANGELOG.md says, a fused function has other formulas now, and must be recorded again.
    monkeypatch.setattr(ckgen.torch, "fuse", lambda function: function)
    ckgen.use(ckgen.Registry.load(folder))
    try:
        for _ in range(2):
            with pytest.warns(UserWarning, match="a gradient runs through its reference"):
                found = programs.arrays_of(programs.calls())
            assert_close(found, dict(np.load(SECOND / "results.npz")), rtol=1e-4, atol=1e-4)
    finally:
        ckgen.use(None)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the fixtures need an x86-64 processor")
def test_a_build_serves_the_program_that_it_was_made_for(monkeypatch):
    assert_runs_from(SECOND / "recorded", monkeypatch)


@pytest.mark.full_only
def test_a_recording_builds_what_its_program_needs(tmp_path, monkeypatch):
    registry = ckgen.Registry.from_yaml(target="cpu-wave64")
    build(instances_for(registry, read_workloads(SECOND / "recording.yaml")), "cpu-wave64", tmp_path)
    assert_runs_from(tmp_path, monkeypatch)


def test_a_recording_names_the_variants_that_its_build_holds():
    registry = ckgen.Registry.load(SECOND / "recorded")
    workloads = read_workloads(SECOND / "recording.yaml")
    assert len({registry.select(workload.problem).name for workload in workloads}) == len(workloads)


def test_the_program_gives_what_it_gave():
    programs.define()
    assert_close(
        programs.arrays_of(programs.calls()), dict(np.load(SECOND / "results.npz")), rtol=1e-4, atol=1e-4
    )


def test_an_exported_program_runs_with_none_of_its_python():
    x = programs.example_input(9)
    found = torch.export.load(SECOND / "exported.pt2").module()(x)
    programs.define()
    assert_close(found, programs.Exported()(x))


@pytest.mark.parametrize(
    ("release", "original", "launches"),
    [("format-1", small_model, 5), ("format-2", programs.patchable_model, 3)],
)
def test_a_pickled_model_opens_patched(release, original, launches):
    model = torch.load(DATA / release / "patched-model.pt", weights_only=False)
    x = torch.randn(4, 8)
    before = ckgen.launch_count()
    y = model(x)
    assert ckgen.launch_count() - before == launches
    assert_close(y, original()(x))


def test_timings_and_factors_open():
    timings = Timings.read(SECOND / "timings.json")
    contests = fitting.contests(ckgen.Registry.from_yaml(target=timings.target), timings.problems)
    assert len(contests) >= 20
    assert fitting.regret(contests, heuristic.read_factors(SECOND / "factors.json")) < 0.1
