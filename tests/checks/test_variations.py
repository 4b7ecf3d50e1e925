"""The simulated matrix can fail, and names the cause: on a real miscompile, and on planted faults."""

import re
import shlex
from pathlib import Path

import pytest

from ckgen.checks.matrix import verify
from ckgen.cli import main
from ckgen.selection.source import Source
from tests.checks.test_faults import ADD, APPLY, SOFTMAX, TAIL, planted

# Commit 3e53217 made this build with hiprtc 6.3.3, which moved an exchange into a branch on gfx1100.
MISCOMPILED = Path(__file__).parents[1] / "data" / "miscompiled"
MERGE = "kernels/merge.hip"


def reason(source):
    (verdict,) = verify(source, source.open().instances(), simulate=True, jobs=1)
    return verdict.reason


def test_the_miscompile_fails_on_gfx1100_alone(capsys):
    assert reason(Source(build=MISCOMPILED, target="gfx942")) is None
    _, fault, repeat = reason(Source(build=MISCOMPILED, target="gfx1100")).splitlines()
    assert re.match(r"its result depends on a masked-off lane, which `v_permlanex16_b32 .*` at 000914", fault)
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(repeat.removeprefix("repeat: ckgen ")))
    printed = capsys.readouterr().out
    assert stop.value.code == 1
    assert "FAILED reduce_mean_sweep_f32_ks2" in printed and "0 of 1 passed on a simulated gfx1100" in printed


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (
            r"(words\.word\[i\] = exchange)",
            r'if (Step == 1) asm volatile("" : "={v100}"(words.word[i])); else \1',
            "a register that nothing wrote",
        ),
        (r"index < count \?", "index <= count && (++states, true) ?", "LDS that nothing wrote"),
    ],
    ids=["register", "lds"],
)
def test_poison(tmp_path, pattern, replacement, cause):
    source = planted(tmp_path, MERGE, pattern, replacement, SOFTMAX, target="gfx942")
    assert f"its result depends on {cause}: " in reason(source)


def test_a_dropped_barrier(tmp_path):
    source = planted(tmp_path, MERGE, r"__syncthreads\(\);", "", SOFTMAX, target="gfx1100")
    assert re.search("its result depends on .*the order of waves: ", reason(source))


def test_a_race_that_stays_within_the_tolerance(tmp_path):
    """Every wave puts its number in one word of LDS, and the lowest bit of each result follows it."""
    race = r"""
        \1
        __shared__ u32 last;
        last = threadIdx.x / WaveSize;
        __syncthreads();
        e.y = bit_cast<float>(bit_cast<u32>(float(e.y)) ^ (last & 1));
    """
    entry = "{op: softmax, kernel: sweep, dtypes: f32, params: {BlockSize: 128}}"
    source = planted(tmp_path, *APPLY, race, entry, target="gfx942")
    assert "depends on the order of waves: two runs give different bits" in reason(source)


def test_a_stray_read_that_changes_no_result(tmp_path):
    read = r"\1; (void)((volatile const char*)a.in0)[4 * size + 16]"
    found = reason(planted(tmp_path, *TAIL, read, ADD, target="gfx1201"))
    assert re.search(r"a stray read of 1 bytes at byte \d+ of a \(\d+ bytes, read-only\), by `", found)


def test_an_unknown_instruction(tmp_path):
    unknown = r'\1; asm volatile("s_sleep 1")'
    assert "does not know the instruction `s_sleep 1`" in reason(
        planted(tmp_path, *TAIL, unknown, ADD, target="gfx90a")
    )
