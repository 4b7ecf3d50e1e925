import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ckgen.catalog.tuning import Tuning
from ckgen.cli import main
from ckgen.timing import bench, scores, survey, tables
from ckgen.timing.peers import runs as peers
from ckgen.timing.peers.forms import Form
from ckgen.timing.torch_fixture import TorchFixture

INSTANCES = """
version: 1
instances:
  - {op: softmax, kernel: row, dtypes: [f32], params: {VectorSize: [1, 4]}}
  - {op: rmsnorm_backward, kernel: row, dtypes: [f32], params: {VectorSize: 1}}
  - {op: weight_gradient, kernel: column, dtypes: [f32], params: {VectorSize: 1}}
"""
WORKLOADS = """
version: 1
workloads:
  - {set: model, op: softmax, dtype: f32, shape: [4, 24]}
  - {set: family, op: rmsnorm_backward, dtype: f32, shape: [4, 24]}
  - {set: absent, op: add, dtype: f32, shape: [4, 24]}
"""
LOCAL = "--instances instances.yaml --target cpu-wave64"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # bench chooses the peers' caches there
    (tmp_path / "instances.yaml").write_text(INSTANCES)
    (tmp_path / "w.yaml").write_text(WORKLOADS)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        output = capsys.readouterr()
        assert stop.value.code == status, output
        return output.err if status == 2 else output.out

    return run


def test_profile(run, monkeypatch):
    line = f"profile softmax --shape 4,24 --dtype f32 {LOCAL}"
    rows = json.loads(run(f"{line} --json"))
    assert [row["status"] for row in rows] == ["ok", "ok"] and sum(row["selected"] for row in rows) == 1
    assert rows[0]["time_us"] <= rows[1]["time_us"]
    assert len(list(csv.DictReader(run(f"{line} --csv").splitlines()))) == 2
    assert "REFUSED" in run(f"{line} --alignment 4 --refusals")
    assert "REFUSED" not in run(f"{line} --alignment 4")
    assert "no instance matches" in run(f"{line} --instance none*", 2)
    monkeypatch.setattr(TorchFixture, "wrong", lambda self: "y[0] is wrong")
    assert run(line, 1).count("y[0] is wrong") == 2


def test_tune_resumes_and_merges(run, tmp_path):
    (first,) = json.loads(run(f"tune w.yaml --set model --out a.yaml {LOCAL} --json"))
    assert first["heuristic_ratio"] >= 1
    (tmp_path / "b.yaml").write_text((tmp_path / "a.yaml").read_text())
    output = run(f"tune w.yaml --out a.yaml {LOCAL}", 1)
    assert "tuned 2 of 3 problems into a.yaml, which had 1" in output
    assert "weight_gradient" in output and "REFUSED" in output and "geometric mean" in output
    run("tune --merge a.yaml b.yaml --out both.yaml")
    assert len(Tuning.read(tmp_path / "both.yaml").entries) == 3
    (row,) = json.loads(
        run(f"bench w.yaml --set model --tuning both.yaml --peers none --no-calls --json {LOCAL}")
    )
    assert row["name"] == first["name"]


def test_bench_writes_a_report_that_can_be_shown_again(run, tmp_path):
    text = run(f"bench w.yaml --peers eager --best --no-calls --out r.json --markdown r.md {LOCAL}")
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["version"] == 2 and saved["device"] in text and "torch" in saved["versions"]
    assert [row["status"] for row in saved["rows"]] == ["ok", "ok", "refused"]
    assert [row["peers"]["eager"]["status"] for row in saved["rows"][:2]] == ["ok", "ok"]
    assert [group["group"] for group in saved["summary"]] == ["model", "family backward", "absent", "all"]
    assert "| softmax f32 4x24 |" in (tmp_path / "r.md").read_text()
    assert run("bench --from r.json --plot r.svg") == text
    assert "<svg" in (tmp_path / "r.svg").read_text()


@pytest.mark.parametrize(
    ("wrong", "reason"), [(lambda t: {"y": t["x"]}, "off by"), (lambda t: t["missing"], "KeyError")]
)
def test_a_failing_peer_is_recorded(run, monkeypatch, wrong, reason):
    monkeypatch.setitem(peers._FORMS, "eager", lambda problem: Form(wrong))
    (row,) = json.loads(run(f"bench w.yaml --set model --peers eager --no-calls --json {LOCAL}"))
    assert row["status"] == "ok" and reason in row["peers"]["eager"]["reason"]


def test_sweep(run, monkeypatch, tmp_path):
    assert all(w.problem.tensors["x"].span[1] >= 128 << 20 for w in bench.sweep_workloads())
    monkeypatch.setattr(bench, "_SWEPT_BYTES", 64)
    monkeypatch.setattr(bench, "SWEPT_LENGTHS", [8, 17])
    rows = json.loads(run(f"bench --sweep --op softmax --peers eager --plot s.png --json {LOCAL}"))
    assert [(row["workload"]["shape"], row["status"]) for row in rows] == [([4, 8], "ok"), ([2, 17], "ok")]
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")


def test_a_survey_s_worst_rows_can_be_timed_tuned_and_built(run, monkeypatch, tmp_path):
    monkeypatch.setattr(survey, "MOST_BYTES", 2048)
    text = run(f"bench --survey 17 --seed 14 --peers eager --out r.json --worst all.yaml {LOCAL}")
    saved = json.loads((tmp_path / "r.json").read_text())
    assert [row["workload"] for row in saved["rows"]] == survey.survey_rows(17, 14, 2048)
    assert "calls" not in saved and "17 problems, with seed 14" in text and "tenth percentile" in text
    assert text.endswith((tmp_path / "all.yaml").read_text())
    assert run("bench --from r.json --plot r.svg --markdown r.md") == text
    assert "17 random problems" in (tmp_path / "r.svg").read_text()
    assert "| all | 17 |" in (tmp_path / "r.md").read_text()

    line = f"bench --survey 17 --seed 14 --set rows --op softmax --peers none --worst w.yaml --json {LOCAL}"
    (row,) = json.loads(run(line))
    assert (row["status"], row["group"]) == ("ok", "rows")
    assert "tuned 1 of 1" in run(f"tune w.yaml {LOCAL}")
    run("build instances.yaml --for w.yaml --target cpu-wave64")
    (again,) = json.loads(run("bench w.yaml --build build --peers none --no-calls --json"))
    assert (again["status"], again["workload"]) == ("ok", row["workload"])


def test_a_set_s_name_stays_text_in_markdown_and_on_the_terminal(run, tmp_path):
    (tmp_path / "w.yaml").write_text(WORKLOADS.replace("absent", '"a|<b>\\e"'))
    shown = run(f"bench w.yaml --op add --peers none --no-calls --markdown r.md {LOCAL}")
    assert r"a|<b>\x1b  add" in shown and "\x1b" not in shown
    assert r"| a\|\<b\>\\x1b | add f32 4x24 |" in (tmp_path / "r.md").read_text()


def test_calls(run):
    (calls,) = json.loads(run("bench --calls --target cpu-wave64 --json"))
    times = {key for key, value in calls.items() if isinstance(value, float) and value > 0}
    assert times == {
        *("eager_us", "function_us", "plan_us", "new_row_count_us", "new_over_repeated"),
        *("first_call_empty_cache_s", "first_call_warm_cache_s"),
    }
    kinds = [name for group in calls["kinds_us"] for name in group]
    assert {"rmsnorm that adds and quantises groups", "rmsnorm, both ways"} <= {*kinds}
    assert len(tables.call_table({"calls": calls})[1]) == 7 + len(kinds)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("w.yaml --peers eagre", 'did you mean "eager"'),
        ("w.yaml --set modle", 'did you mean "model"'),
        ("w.yaml --op layernorm", "no workload matches"),
        ("w.yaml --plot x.txt", ".png"),
        ("w.yaml --sweep", "only one"),
        ("w.yaml --survey 3", "only one"),
        ("--survey 0", "--survey"),
        ("--seed 3", "give --survey N too"),
        ("--survey 17 --set row", 'did you mean "rows"'),
        ("--from w.yaml", "not a report"),
    ],
)
def test_wrong_input(run, flags, message):
    assert message in run(f"bench {flags} {LOCAL}", 2)


def test_summary():
    def row(label, score, eager, compiled):
        rivals = {"eager": {"score": eager}, "compile": {"score": compiled}}
        return {"group": "model", "label": label, "score": score, "peers": rivals}

    rows = [row("a", 0.9, 0.3, 0.3), row("b", 0.4, 0.5, 0.3), row("c", None, None, None)]
    (group,) = scores.summary({"peers": ["eager", "compile"], "rows": rows})
    assert group["score"]["ckgen"] == pytest.approx(0.6) and group["timed"]["ckgen"] == 2
    assert group["speedup_over_compile"] == pytest.approx(2)
    assert (group["worst_time_over_pytorch"], group["worst_row"]) == (pytest.approx(1.25), "b")


def test_a_build_of_an_undefined_operator_says_what_to_add(tmp_path):
    def run(*words):  # in a process of its own, since other tests define this operator
        return subprocess.run([sys.executable, "-m", "ckgen", *words], capture_output=True, text=True).stderr

    example = Path(__file__).parents[2] / "examples/l2norm"
    run("build", example / "instances.yaml", "--target", "cpu-wave64", "--out", tmp_path)
    assert "for l2norm, add --instances FILE" in run(
        "bench", example / "workloads.yaml", f"--build={tmp_path}"
    )


def test_a_survey_s_figures_and_worst_rows():
    def row(percent, eager=0.1):
        score = percent and percent / 100
        return {"group": "rows", "label": str(percent), "score": score, "peers": {"eager": {"score": eager}}}

    rows = [*map(row, range(39, 59)), row(80, eager=0.89), row(81, eager=0.89), row(None)]
    report = {"peers": ["eager"], "rows": rows}
    assert tables.survey_table(report)[1][0][:7] == [
        "rows",
        "23",
        "50% (22 rows)",
        "41%",
        "39%",
        "11",
        "1 of 22",
    ]
    assert [row["label"] for row in scores.worst_rows(report)] == ["None", *map(str, range(39, 50)), "80"]


def test_a_survey_of_formulas(run, monkeypatch, tmp_path, forget_definitions):
    monkeypatch.setattr(survey, "MOST_BYTES", 2048)
    text = run("bench --survey 2 --formulas --peers eager --out r.json --worst w.yaml --target cpu-wave64")
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert [row["group"] for row in rows] == ["forward", "both ways"] * 2
    assert {each["status"] for row in rows for each in (row, row["peers"]["eager"])} == {"ok"}
    assert rows[1]["bytes"] > 2 * rows[0]["bytes"]
    assert run("bench --from r.json") == text
    assert "body: h = " in (tmp_path / "w.yaml").read_text()
    again = json.loads(run("bench w.yaml --peers none --no-calls --json --target cpu-wave64"))
    assert sorted(row["label"] for row in again) == sorted(row["label"] for row in rows)
