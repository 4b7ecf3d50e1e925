"""Every command but those that time, called as a user calls it."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import ckgen
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import check
from ckgen.cli import machine, main
from ckgen.cli.options import row_from

KEYS = {"name", "op", "kernel", "dtypes", "params", "target"}
CPU = ("--target", "cpu-wave64")
SMALL = """
instances:
  - {op: softmax, kernel: sweep, dtypes: f16, params: {VectorSize: [1, 8], KThreadSliceSize: [4, 8]}}
  - {op: add, kernel: map, dtypes: f32}
"""


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def entries(self):
        entries = json.loads(self.out)
        assert isinstance(entries, list) and all(entry.keys() >= KEYS for entry in entries)
        return entries


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.yaml").write_text(SMALL)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return Done(stop.value.code, *capsys.readouterr())

    return run


def test_version(run):
    assert run("--version") == Done(0, f"ckgen {ckgen.__version__}\n", "")


def test_build_then_use_the_build(run):
    first = run("build", "small.yaml", *CPU, "-j", 1)
    assert first.status == 0 and "4 built" in first.out and "1 impossible" in first.out
    assert "4 up to date" in run("build", "small.yaml", *CPU).out
    assert "1 up to date" in run("build", "small.yaml", *CPU, "--op", "add").out
    listed = run("list", "--build", "build", "--json")
    assert len(listed.entries) == 4 and listed.err == "using the build in build for cpu-wave64\n"
    verified = run("verify", "--build", "build", "--op", "softmax", "--instance", "*_v8", "--json")
    assert verified.status == 0 and [entry["status"] for entry in verified.entries] == ["ok"]
    assert "ckgen_elementwise_add" in run("inspect", "--build", "build", "--op", "add", "--source").out


def test_build_of_named_instances_keeps_the_others(run):
    assert len(run("build", "small.yaml", *CPU, "--instance", "softmax*_v8", "--json").entries) == 1
    assert "1 up to date" in run("build", "small.yaml", *CPU).out
    before = run("list", "--build", "build", "--json").entries
    assert "1 up to date" in run("build", "small.yaml", *CPU, "--instance", "softmax*_v8").out
    assert run("list", "--build", "build", "--json").entries == before
    assert run("build", "small.yaml", *CPU, "--instance", "none*").status == 2


def test_export_takes_the_filters(run):
    rows = [{"op": "softmax", "dtype": "f16", "shape": [4, 12]}, {"op": "add", "dtype": "f32", "shape": [8]}]
    Path("w.yaml").write_text(json.dumps({"workloads": rows}))
    export = ("export", "w.yaml", "--instances", "small.yaml", *CPU, "--out", "c", "--json", "--op")
    assert [entry["functor"] for entry in run(*export, "add").entries] == ["add"]
    for name in ("softmax_sweep_f16_ks4", "softmax_sweep_f16_ks8"):
        assert [entry["name"] for entry in run(*export, "softmax", "--instance", name).entries] == [name]
    assert run(*export, "softmax", "--instance", "*_v8").status == 2
    assert run(*export, "layernorm").status == 2


def test_build_for_several_gpus_and_inspect(run):
    built = run("build", "small.yaml", "--op", "add", "--target", "gfx942,sm_90", "--out", "b", "--json")
    assert [(entry["target"], entry["status"]) for entry in built.entries] == [
        ("gfx942", "ok"),
        ("sm_90", "ok"),
    ]
    assert run("list", "--build", "b").out.count("elementwise_add_map_f32") >= 1
    (entry,) = run("inspect", "--build", "b", "--target", "gfx942", "--json").entries
    assert (entry["widest_load"], entry["widest_store"], entry["scratch_bytes"]) == (16, 16, 0)
    assert entry["registers"] > 0 and 0 < entry["occupancy"] <= 1
    assert "occupancy" in run("inspect", "--build", "b", "--target", "gfx942").out
    assert "global_load_dwordx4" in run("inspect", "*add*", "--build", "b", "--target", "gfx942", "--asm").out


def test_build_for_workloads_holds_the_choices_and_a_generic_instance(run):
    row = {"op": "rmsnorm_backward", "dtype": "f16", "shape": [8, 64]}
    derived = {"op": "subtract", "dtype": "f16", "shape": [64], "out_dtype": "f32"}
    Path("w.yaml").write_text(json.dumps({"workloads": [row, derived]}))
    built = run("build", "--for", "w.yaml", *CPU, "--json")
    assert built.status == 0 and len(built.entries) <= 6
    registry, shipped = (
        ckgen.Registry.load("build", "cpu-wave64"),
        ckgen.Registry.from_yaml(target="cpu-wave64"),
    )
    for problem in map(problem_of, (row, derived)):
        assert registry.select(problem).name == shipped.select(problem).name
    assert check(registry, problem_of(row | {"shape": [3, 7], "strides": [1, 5], "alignment": 2})) is None


def test_a_backward_operator_brings_its_weight_gradients(run):
    Path("i.yaml").write_text(
        "instances: [{op: [rmsnorm_backward, weight_gradient, softmax], kernel: sweep, dtypes: f32}]"
    )
    built = run("build", "i.yaml", "--op", "rmsnorm_backward", *CPU, "--json")
    assert [entry["op"] for entry in built.entries] == ["rmsnorm_backward", "weight_gradient"]


def test_explain(run):
    words = ("explain", "softmax", "--instances", "small.yaml", *CPU, "--dtype", "f16")
    done = run(*words, "--shape", "4x1023", "--dims", "-1", "--beta=2")
    assert done.status == 0 and "\nwinner   softmax_sweep_f16_ks" in done.out
    assert "refused  softmax_sweep_f16_v8 needs a row length divisible by 8; it is 1023\n" in done.out
    entries = run(*words, "--shape", "4,1023", "--json").entries
    assert [(e["status"], e["selected"]) for e in entries] == [
        ("ok", True),
        ("ok", False),
        ("refused", False),
    ]
    assert "aligned" in run(*words, "--shape", "4,1024", "--operands", "{y: {alignment: 2}}").out


def test_explain_with_no_winner_fails(run):
    Path("i.yaml").write_text(
        "instances: [{op: softmax, kernel: sweep, dtypes: f16, params: {VectorSize: 8}}]"
    )
    done = run("explain", "softmax", "--instances", "i.yaml", "--shape", "7", "--dtype", "f16", "--json")
    assert done.status == 1 and done.entries[0]["status"] == "refused" and "no instance" in done.err


def test_row_flags():
    words = ["--shape", "2x3", "layernorm", "--dims", "-2,-1", "--save-stats", "--no-gamma", "--eps=1e-3"]
    problem = problem_of(row_from([*words, "--dtype", "half"]))
    assert list(problem.tensors) == ["x", "beta", "y", "mean", "inv_std"]
    assert problem.space.reduced == (0, 1) and problem.scalars["eps"] == 1e-3


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("list --op layernrom", 2, 'did you mean "layernorm"'),
        ("list --instances small.yaml --instance [/bold]", 2, "no instance matches --instance [/bold]"),
        ("list --instances nowhere.yaml", 2, "nowhere.yaml"),
        ("list --build nowhere", 2, "not a build"),
        ("verify --build b --instances small.yaml", 2, "not both"),
        ("list --target gfx", 2, "unknown target"),
        ("list --nonsense", 2, "--nonsense"),
        ("build small.yaml -j 0", 2, "--jobs"),
        ("build small.yaml --op layernorm --target cpu-wave64", 2, "no instance matches"),
        ("build small.yaml --target cpu-wave64 --out small.yaml", 1, "not a folder"),
        ("explain", 2, "name an operator"),
        ("explain add --dtype f16", 2, "shape"),
        ("explain add --shape 4 --dtype f16 --shape 5", 2, "twice"),
        ("explain scale --shape 4 --dtype f16 --scael 2", 2, 'did you mean "scale"'),
        ("verify --instances small.yaml --target gfx803", 1, "no gfx803 device"),
        ("inspect --instances small.yaml --target cpu-wave64", 2, "no GPU machine code"),
        ("init small.yaml", 2, "exists"),
        ("init no/such/folder.yaml", 1, "No such file"),
    ],
)
def test_errors(run, words, status, cause):
    done = run(*words.split())
    assert (done.status, done.out) == (status, "") and cause in done.err
    assert Path("small.yaml").read_text() == SMALL


def test_init_and_schema(run):
    import jsonschema
    import yaml

    assert run("init").status == 0
    assert len(run("list", "--instances", "instances.yaml", "--json").entries) == 12
    jsonschema.validate(yaml.safe_load(Path("instances.yaml").read_text()), json.loads(run("schema").out))
    assert Path("instances.schema.json").read_text() == run("schema").out


def test_cache(run, monkeypatch):
    monkeypatch.setenv("CKGEN_CACHE_DIR", "own cache")
    assert run("verify", "--instances", "small.yaml", "--op", "add", *CPU).status == 0
    assert "elementwise_add_map_f32" in run("cache", "list").out
    assert run("cache", "clear").status == 0
    assert json.loads(run("cache", "list", "--json").out) == []


def test_doctor_says_how_to_get_what_is_missing(run, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(machine, "_package", lambda name, remedy: machine.Finding(name, False, remedy))
    done = run("doctor")
    assert done.status == 0 and "install g++" in done.out
    assert "missing  cuda-bindings   run `pip install 'ckgen[nvidia]'`" in done.out


@pytest.mark.full_only
def test_doctor_report(run):
    assert run("doctor", "--report", "r.txt").status == 0
    found, _, rest = Path("r.txt").read_text().partition("\nverify on ")
    verified, _, timed = rest.partition("\nbench on ")
    assert "C++ compiler" in found and verified.count("\nok ") >= 4 and "layernorm" in timed


def test_closed_pipe_leaves_no_traceback(run):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "ckgen", "list", "--instances", "small.yaml", *CPU]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "using small.yaml for cpu-wave64\n")


def test_ctrl_c_leaves_one_sentence(run):
    command = [sys.executable, "-m", "ckgen", "verify", *CPU, "-j", "1"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("ckgen: interrupted\n", 130)


def test_a_whole_name_need_not_be_listed(run, full):
    name = "softmax_row_f32_b192_u3"
    Path("w.yaml").write_text("workloads: [{op: softmax, dtype: f32, shape: [4, 64]}]")
    row = ("softmax", "--shape", "4,64", "--dtype", "f32")
    for words in (
        ("list",),
        ("build",),
        ("verify", "-j", 1),
        ("inspect", "--source"),
        ("explain", *row),
        ("profile", *row),
        ("export", "w.yaml", "--out", "c"),
    )[:: 1 if full else 3]:
        done = run(*words, *CPU, "--instance", name, "--json")
        assert done.status == 0 and [entry["name"] for entry in done.entries] == [name]
    assert run("list", "--instances", "small.yaml", "--instance", name).status == 2


def test_an_operator_that_is_not_listed_has_all_its_tiles(run):
    Path("i.yaml").write_text("version: 2\ntiles: {mine: {kernel: map}}")
    for command in "list", "build":
        entries = run(command, "--instances", "i.yaml", "--op", "tanh", *CPU, "--json").entries
        assert [entry["name"] for entry in entries] == [
            f"elementwise_tanh_map_{t}" for t in ("f16", "bf16", "f32")
        ]
