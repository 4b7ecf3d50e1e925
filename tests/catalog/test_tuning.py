import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ckgen.catalog.tuning import Tuning, merge, problem_key, save_entry
from ckgen.catalog.workloads import problem_of
from ckgen.errors import CkgenError, InputError

FORMAT_1 = """version: 1
entries:
- device: Card
  target: sm_90
  problem: layernorm compute:f32 6/8 x:f16[8,1]@16 gamma:f16[0,1]@16 beta:f16[0,1]@16 y:f16[8,1]@16
  instance: winner
  time_us: 1.5
"""


def layernorm(**keys):
    return problem_of({"op": "layernorm", "dtype": "f16", "shape": [6, 8]} | keys)


def test_the_key_is_canonical():
    assert problem_key(layernorm(shape=[2, 1, 3, 8], eps=0.5)) == problem_key(layernorm())
    changes = [{}, {"epilogue": "relu"}, {"compute_dtype": "f64"}, {"alignment": 2}, {"gamma": False}]
    problems = [*(layernorm(**keys) for keys in changes), replace(layernorm(), batch_invariant=True)]
    assert len(set(map(problem_key, problems))) == len(problems)


def test_format_1_is_written_and_read(tmp_path):
    path = tmp_path / "tuning.yaml"
    save_entry(path, "Card", "sm_90", layernorm(), "earlier", 1.0)
    save_entry(path, "Card", "sm_90", layernorm(), "winner", 1.5)
    assert path.read_text().endswith(FORMAT_1)
    tuning = Tuning.read(path)
    assert (
        tuning.choice("Card", "sm_90", layernorm()) == tuning.choice(None, "sm_90", layernorm()) == "winner"
    )
    assert tuning.choice("Card", "sm_90", layernorm(dtype="f32")) is None
    for device, target in [("Other", "sm_90"), ("Card", "sm_80"), (None, "sm_80")]:
        assert tuning.choice(device, target, layernorm()) is None


def test_runs_at_once_give_the_same_file(tmp_path):
    def save(name, rows):
        save_entry(tmp_path / name, "Card: 1 # x", "sm_90", layernorm(shape=[rows, 8]), f"i{rows}", rows)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, ["a"] * 8, range(9, 1, -1)))
    for rows in range(2, 10):
        save("b", rows)
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()
    assert len(Tuning.read(tmp_path / "a").entries) == 8


def test_merge_keeps_the_faster_and_what_out_held(tmp_path):
    a, b, out = (tmp_path / name for name in "abc")
    save_entry(a, "Card", "sm_90", layernorm(), "fast", 1)
    save_entry(b, "Card", "sm_90", layernorm(), "slow", 2)
    save_entry(out, "Other", "sm_90", layernorm(), "held", 3)
    merge([a, b], out)
    assert {winner.instance for winner in Tuning.read(out).entries.values()} == {"fast", "held"}


@pytest.mark.parametrize(
    "text, cause",
    [
        (FORMAT_1.replace("1\n", "2\n", 1), ":1: format version 2"),
        (FORMAT_1.replace("1.5", "x"), ":7: time_us"),
    ],
)
def test_a_wrong_file_is_refused_and_kept(tmp_path, text, cause):
    (path := tmp_path / "tuning.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Tuning.read(path)
    with pytest.raises(InputError, match=cause):
        save_entry(path, "Card", "sm_90", layernorm(), "new", 1)
    assert path.read_text() == text


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "tuning.yaml").write_text(FORMAT_1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CkgenError, match="No space left"):
        save_entry(path, "Card", "sm_90", layernorm(), "new", 1)
    assert path.read_text() == FORMAT_1
    assert not list(tmp_path.glob("*.new"))


def test_other_spaces_count_as_plain_ones(tmp_path):
    path = tmp_path / "tuning.yaml"
    path.write_text(FORMAT_1.replace("Card", "Big\xa0Card").replace("6/8 ", "6/8\xa0"), encoding="utf-8")
    assert Tuning.read(path).choice("Big Card", "sm_90", layernorm()) == "winner"
