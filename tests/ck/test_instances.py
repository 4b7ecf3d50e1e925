"""Composable Kernel's tiles build for gfx942 and verify at wave 64: all with --full, else a fixed sample."""

from pathlib import Path
from zlib import crc32

from ckgen import Registry
from ckgen.builder import folder
from ckgen.checks.matrix import verify
from ckgen.selection.source import Source

FILE = Path(__file__).parent.parent.parent / "examples/composable_kernel.yaml"


def chosen(target, full):
    """Without --full, one of each operator on each kernel."""
    instances = Registry.from_yaml(FILE, target).instances()
    assert len(instances) == 386  # none is left out for the target
    shuffled = sorted(instances, key=lambda instance: crc32(f"{instance.name} {target}".encode()))
    return (
        instances if full else list({(i.op, i.kernel, i.functor, i.epilogue): i for i in shuffled}.values())
    )


def test_they_build_for_gfx942(full, tmp_path):
    instances = chosen("gfx942", full)
    report = folder.build(instances, "gfx942", tmp_path)
    assert not [outcome.reason for outcome in report.outcomes if outcome.reason]
    assert len(Registry.load(tmp_path, "gfx942").instances()) == len(instances)


def test_they_verify_at_wave_64(full):
    instances = chosen("cpu-wave64", full)
    verdicts = list(verify(Source(instances=FILE), instances))
    assert {verdict.instance for verdict in verdicts} == set(instances)
    failures = [f"{verdict.instance.name}\n{verdict.reason}" for verdict in verdicts if verdict.reason]
    assert not failures, "\n\n".join(failures)
