"""The shipped factors against the timings that they were fitted to, and `ckgen refit`."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import ckgen
from ckgen.cli import main
from ckgen.errors import InputError
from ckgen.selection import heuristic
from ckgen.selection.registry import shipped_registry
from ckgen.timing import calibration, fitting, survey
from ckgen.timing.calibration import Timings

TIMINGS = Path(__file__).parents[2] / "benchmarks" / "h100-timings.json"
MOST_REGRET = 0.03


def refit(line):
    with pytest.raises(SystemExit) as stop:
        main(["refit", *line.split()])
    return stop.value.code


def test_the_shipped_factors_choose_well_and_can_be_fitted_again(full):
    timings = Timings.read(TIMINGS)
    registry = shipped_registry(timings.target)
    others, held = fitting.split(timings.problems)
    held_out = fitting.contests(registry, held)
    assert len(held_out) >= 250
    assert fitting.regret(held_out, heuristic.read_factors(heuristic.FACTORS)) <= MOST_REGRET
    if full:
        assert fitting.regret(held_out, fitting.fit(fitting.contests(registry, others))) <= MOST_REGRET
    assert fitting.regret(held_out, {"row": {}}) > MOST_REGRET


def test_refit_learns_another_card(tmp_path, monkeypatch):
    """On this one, tiles that stage rows in shared memory take ten times as long."""

    def slowed(timed):
        times_us = {name: time * (10 if "_s72_" in name else 1) for name, time in timed.times_us.items()}
        return replace(timed, times_us=times_us)

    monkeypatch.chdir(tmp_path)
    timings = Timings.read(TIMINGS)
    rows = [slowed(timed) for timed in timings.problems if timed.row["set"] == "rows"]
    Path("timings.json").write_bytes(replace(timings, problems=rows).encode())
    assert refit("--no-measure") == 0

    def staged_bytes():
        problem = ckgen.problem("softmax", ckgen.TensorSpec((2048, 151936), "f32"))
        return ckgen.Registry.from_yaml(target="sm_90").select(problem).params["SharedKB"] * 1024

    assert staged_bytes() > 0
    monkeypatch.setenv("CKGEN_HEURISTIC", "heuristic.json")
    assert staged_bytes() == 0


def test_refit_measures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [row | {"op": "softmax", "dtype": "f32"} for row in survey.survey_rows(3, most_bytes=4096)]
    monkeypatch.setattr(calibration, "calibration_rows", lambda count: rows)
    Path("i.yaml").write_text("version: 1\ninstances: [{op: softmax, kernel: sweep, dtypes: [f32]}]")
    assert refit("--instances i.yaml --target cpu-wave64") == 0
    assert [timed.row for timed in Timings.read(Path("timings.json")).problems] == rows
    factors = heuristic.read_factors(tmp_path / "heuristic.json")["sweep"]
    assert max(factors.values()) > 10, "the CPU back end is far slower than a GPU"
    assert f"CKGEN_HEURISTIC to {tmp_path}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"version": 2}, "has version 2"),
        ({"version": 1}, "factors"),
        ({"version": 1, "factors": {"row": {"traffic": -1}}}, "negative"),
    ],
)
def test_a_bad_file_of_factors_is_named(document, cause, tmp_path, monkeypatch):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(document))
    monkeypatch.setenv("CKGEN_HEURISTIC", str(path))
    with pytest.raises(InputError, match=f"bad.json is not a file of factors.*{cause}"):
        heuristic.factors_in_use()


def test_a_bad_file_of_timings_is_named(tmp_path):
    (tmp_path / "bad.json").write_text("{}")
    with pytest.raises(InputError, match="bad.json is not a file of timings"):
        Timings.read(tmp_path / "bad.json")
