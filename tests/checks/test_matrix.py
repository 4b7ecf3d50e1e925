"""The generated-instance matrix, and what the GPU compilers make of the instances.

Without --full, only the seed file is whole; the rest is a fixed sample.
"""

from pathlib import Path
from zlib import crc32

import pytest

from ckgen import Registry
from ckgen.builder.cache import compile_ahead
from ckgen.checks.matrix import verify
from ckgen.checks.resources import resources
from ckgen.language.integers.rules import evaluate
from ckgen.selection.source import Source

SEED = Path(__file__).parents[1] / "data" / "seed-instances.yaml"
SHARES = 2  # so that pytest-xdist can spread the longest test


def sample(instances, salt, each):
    """A fixed choice of `each` instances of every kernel, which differs from one salt to the next."""
    by_kernel = {}
    for instance in sorted(instances, key=lambda instance: crc32(f"{instance.name} {salt}".encode())):
        by_kernel.setdefault(instance.kernel, []).append(instance)
    return [instance for group in by_kernel.values() for instance in group[:each]]


def assert_verified(source, instances):
    verdicts = list(verify(source, instances))
    assert instances and {verdict.instance for verdict in verdicts} == set(instances)
    failures = [f"{verdict.instance.name}\n{verdict.reason}" for verdict in verdicts if verdict.reason]
    assert not failures, "\n\n".join(failures)
    assert min(verdict.problems for verdict in verdicts) >= 4


def covering(instances):
    """A fixed choice that has every tile, and every operator on each of its kernels."""
    shuffled = sample(instances, "covering", len(instances))
    by_operator = {(instance.op, instance.kernel): instance for instance in shuffled}
    by_tile = {instance.tile: instance for instance in (*shuffled, *by_operator.values())}
    chosen = {*by_operator.values(), *by_tile.values()}
    return [instance for instance in instances if instance in chosen]


@pytest.mark.parametrize("share", range(SHARES))
def test_wave_64(share, full):
    source = Source(target="cpu-wave64")
    instances = source.open().instances()
    assert_verified(source, (instances if full else covering(instances))[share::SHARES])


def test_wave_32(full):
    source = Source(target="cpu-wave32")
    instances = source.open().instances()
    assert_verified(source, instances if full else sample(instances, source.target, 1))


def test_seed_file(full):
    for target in ("cpu-wave64", "cpu-wave32") if full else ("cpu-wave64",):
        source = Source(instances=SEED, target=target)
        instances = source.open().instances()
        assert len(instances) == 19
        assert_verified(source, instances)


def vector_bytes(instance, written):
    """The widest access that the instance's parameters ask for, among its full-size inputs or outputs."""
    signature, kernel = instance.definitions()
    operands = [
        operand for operand in signature.full if operand.output == written and operand.field in kernel.widths
    ]
    sizes = (
        evaluate(kernel.widths[o.field], instance.constants) * signature.bytes[o.field] for o in operands
    )
    return max(sizes, default=0)


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201", "sm_80", "sm_90"])
@pytest.mark.sampled(2)
def test_machine_code_has_no_scratch_and_whole_vectors(target, full):
    registry = Registry.from_yaml(target=target)
    instances = registry.instances() if full else sample(registry.instances(), target, 1)
    assert not compile_ahead(instances)
    faults = []
    for instance in instances:
        used = resources(instance, registry.code(instance))
        if used.scratch_bytes or used.spills:
            faults.append(f"{instance.name}: {used.scratch_bytes} bytes of scratch, {used.spills} spills")
        for written, widest in ((False, used.widest_load), (True, used.widest_store)):
            if target.startswith("gfx") and vector_bytes(instance, written) >= 16 > widest:
                faults.append(
                    f"{instance.name}: its widest {'store' if written else 'load'} has {widest} bytes"
                )
    assert not faults, "\n".join(faults)
