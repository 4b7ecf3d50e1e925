"""AMD's non-temporal tiles are never the default, and a card's own timings can choose them."""

import pytest

import ckgen
from ckgen.catalog.workloads import problem_of
from ckgen.kernels.suitability import is_non_temporal
from ckgen.selection import heuristic
from ckgen.selection.registry import shipped_registry
from ckgen.timing import calibration, fitting, survey

REGISTRY = shipped_registry("gfx942")
LARGE = [
    {"op": "add", "dtype": "f16", "shape": [16384, 4096]},
    {"op": "softmax", "dtype": "bf16", "shape": [65536, 1024]},
    {"op": "rmsnorm", "dtype": "bf16", "shape": [16384, 4096]},
    {"op": "softmax", "dtype": "bf16", "shape": [2048, 32000]},
]


def test_none_is_chosen_or_built_by_default():
    rows = [*LARGE, *survey.survey_rows(68, seed=3)]
    assert not any(is_non_temporal(REGISTRY.select(problem_of(row))) for row in rows)
    assert not any(map(is_non_temporal, REGISTRY.instances()))


@pytest.mark.parametrize("row", LARGE)
def test_they_are_timed_on_large_problems_alone(row):
    def kinds(problem):
        timed = calibration.plausible(REGISTRY, problem)
        return {(each.params["NonTemporalLoads"], each.params["NonTemporalStores"]) for each in timed}

    assert kinds(problem_of(row)) == {(0, 0), (0, 1), (1, 1)}
    assert kinds(problem_of(row | {"shape": [16, row["shape"][1]]})) == {(0, 0)}


@pytest.mark.parametrize("speed_up", [0.8, 1.25])
def test_refit_follows_the_card(speed_up, tmp_path, monkeypatch):
    def timed(row):
        problem = problem_of(row)
        times_us = {
            each.name: heuristic.cost(each, problem) / (speed_up if is_non_temporal(each) else 1)
            for each in calibration.plausible(REGISTRY, problem)
        }
        return calibration.Timed(row, times_us)

    factors = fitting.fit(fitting.contests(REGISTRY, map(timed, LARGE)))
    (tmp_path / "factors.json").write_bytes(fitting.encode(factors, "a card"))
    monkeypatch.setenv("CKGEN_HEURISTIC", str(tmp_path / "factors.json"))
    registry = ckgen.Registry.from_yaml(target="gfx942")
    assert {is_non_temporal(registry.select(problem_of(row))) for row in LARGE} == {speed_up > 1}
