"""`ckgen inspect` on problems, and the simulator's flags."""

import json
from pathlib import Path

import pytest

from tests.cli.test_commands import run  # noqa: F401

ROW = ("softmax", "--shape", "16x4096", "--dtype", "f16")


def test_counts_tell_a_row_that_is_held_from_one_that_is_read_again(run):  # noqa: F811
    (held,) = run("inspect", *ROW, "--json").entries
    (swept,) = run("inspect", *ROW, "--instance", "softmax_sweep_f16_ks2", "--json").entries
    assert (held["target"], held["kernel"], held["reads"]) == ("gfx942", "row", {"x": 1})
    assert swept["reads"] == {"x": 2 - 512 / 4096}  # It still holds the last 512 elements of the first pass.
    assert held["serial_trips"] == 1 < swept["serial_trips"]
    assert 5 < held["instructions"] < swept["instructions"]
    assert 8 <= held["waves"] <= 32
    budget = 4 * 134_400 / 17_400  # An element's four bytes give time for this many instructions.
    assert (
        held["instructions"] + 3 <= held["load"] * budget < 2 * held["instructions"]
    )  # Its exp counts four.


def test_counts_for_a_list(run):  # noqa: F811
    rows = [
        {"set": "one", "op": "layernorm", "dtype": "f16", "shape": [8, 1024]},
        {"set": "two", "op": "add", "dtype": "f32", "shape": [4096]},
    ]
    Path("w.yaml").write_text(json.dumps({"workloads": rows}))
    layernorm, add = run("inspect", "--for", "w.yaml", "--target", "gfx1100", "--json").entries
    assert layernorm["workload"] == rows[0] and layernorm["reads"]["gamma"] > layernorm["reads"]["x"] == 1
    assert add["reads"] == {"a": 1, "b": 1}
    _, line = run("inspect", "--for", "w.yaml", "--target", "gfx1100", "--set", "two").out.splitlines()
    assert line.startswith("add f32 4096") and line.endswith("a 1.00, b 1.00")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("verify --simulate --target sm_90", 2, "the simulator does not know sm_90; it knows gfx90a"),
        ("inspect add --shape 8 --dtype f16 --target gfx908", 2, "the simulator does not know gfx908"),
        ("inspect add --shape 0 --dtype f16", 2, "nothing to count"),
        ("inspect add --shape 8 --dtype f16 --asm", 2, "take an instance"),
        ("inspect add --shape 7 --dtype f16 --instance *_tile_*", 1, "no instance that matches"),
        ("inspect add --for w.yaml", 2, 'unexpected argument "add"'),
        ("inspect --set model", 2, "--for, which is missing"),
        ("inspect add* --instance add*", 2, "name once"),
    ],
)
def test_errors(run, words, status, cause):  # noqa: F811
    done = run(*words.split())
    assert (done.status, done.out) == (status, "") and cause in done.err
