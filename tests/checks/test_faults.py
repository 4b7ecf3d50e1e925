"""The matrix can fail: faults that are planted in copies of the shipped templates are each caught."""

import re
import shlex

import pytest

from ckgen.checks.matrix import verify
from ckgen.cli import main
from ckgen.paths import TEMPLATES
from ckgen.selection.source import Source

SOFTMAX = "{op: softmax, kernel: sweep, dtypes: f32, params: {BlockSize: 128}}"
ADD = "{op: add, kernel: map, dtypes: f32, params: {BlockSize: 64, ScalarPerVector: 1}}"
WRONG = r"y\[[\d, ]+\] is \S+; it should be"
TAIL = ("kernels/map.hip", r"(size = a\.walk\.size)")
APPLY = ("ops/formula.hip", r"(\{\{ statements\(formula\.apply\) \}\})")


def planted(folder, template, pattern, replacement, *entries, target="cpu-wave64"):
    """A file of instances that finds an edited copy of one template before the shipped one."""
    text, count = re.subn(pattern, replacement, (TEMPLATES / template).read_text())
    assert count, f"{template} no longer holds {pattern}"
    copy = folder / "edited" / template
    copy.parent.mkdir(parents=True)
    copy.write_text(text)
    path = folder / "my instances.yaml"
    path.write_text(f"version: 1\ntemplates: [edited]\ninstances: [{', '.join(entries)}]\n")
    return Source(instances=path, target=target)


def reasons(source):
    return {v.instance.op: v.reason for v in verify(source, source.open().instances(), jobs=1)}


def test_dropped_barrier(tmp_path):
    source = planted(tmp_path, "kernels/merge.hip", r"__syncthreads\(\);", "", SOFTMAX)
    assert re.search(WRONG, reasons(source)["softmax"])


def test_tail_one_short(tmp_path):
    assert re.search(WRONG, reasons(planted(tmp_path, *TAIL, r"\1 - 1", ADD))["elementwise"])


def test_tail_one_over_is_named_and_stops_nothing_else(tmp_path):
    found = reasons(planted(tmp_path, *TAIL, r"\1 + 1", ADD, SOFTMAX))
    assert re.search("it (reached|wrote) outside", found["elementwise"])
    assert found["softmax"] is None


def test_stray_read_that_changes_no_result(tmp_path):
    read = r"\1; (void)((volatile const char*)a.in0)[4 * size]"
    source = planted(tmp_path, *TAIL, read, ADD, SOFTMAX)
    found = reasons(source)
    assert (
        "it reached outside a tensor" in found["elementwise"] and "problem: {op: add" in found["elementwise"]
    )
    assert found["softmax"] is None


def test_hard_wired_wave_size(tmp_path):
    source = planted(tmp_path, "kernels/merge.hip", r"\bWaveSize\b", "64", SOFTMAX, target="cpu-wave32")
    assert "problem: " in reasons(source)["softmax"]
    assert reasons(Source(instances=source.instances, target="cpu-wave64")) == {"softmax": None}


def test_all_zero_softmax_and_the_command_that_repeats_it(tmp_path, capsys):
    source = planted(tmp_path, *APPLY, r"\1 e.y = 0;", SOFTMAX)
    problem, wrong, repeat = reasons(source)["softmax"].splitlines()
    assert (
        problem.startswith("problem: {op: softmax, dtype: f32, shape: [") and " is 0; it should be" in wrong
    )
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(repeat.removeprefix("repeat: ckgen ")))
    printed = capsys.readouterr().out
    assert stop.value.code == 1
    assert all(text in printed for text in ("FAILED softmax_sweep_f32_b128", problem, wrong, "0 of 1 passed"))


def test_compile_error_is_a_failure(tmp_path):
    found = reasons(planted(tmp_path, *TAIL, r"\1 + no_such_name", ADD))
    assert "no_such_name" in found["elementwise"]


PLUGIN = """
from dataclasses import replace
from ckgen.extend import register_operator
from ckgen.operators.table import find_operator

kinds = {"sampled": lambda p: [{"shape": [2, p["BlockSize"] + 1]}], "unsampled": lambda p: []}
for name, samples in kinds.items():
    register_operator(replace(find_operator("log_softmax"), name=name, samples=samples))
"""


def test_an_operators_own_samples_and_an_instance_that_never_ran(tmp_path, forget_definitions):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "ops.py").write_text(PLUGIN)
    path = tmp_path / "instances.yaml"
    path.write_text("operators: [own]\ninstances: [{op: [sampled, unsampled], kernel: sweep, dtypes: f32}]")
    source = Source(instances=path, target="cpu-wave64")
    sampled, unsampled = sorted(
        verify(source, source.open().instances(), jobs=1), key=lambda v: v.instance.op
    )
    assert (sampled.problems, sampled.reason) == (1, None)
    assert "never run" in unsampled.reason
