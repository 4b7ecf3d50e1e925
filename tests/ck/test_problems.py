"""Composable Kernel's test problems, with its inputs, against ckgen's reference and tolerance.

They run on the GPU if there is one. With --full, every problem runs on every instance that accepts it;
otherwise a fixed few of each suite's smaller problems run on a fixed few instances. The CPU pays for each
thread, and a block for each of a million short rows takes it minutes, so there the instances that start
too many threads are left out, though never all of a problem's.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import prod
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
import yaml

from ckgen import Registry
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.tensors.dtypes import numpy_dtype

HERE = Path(__file__).parent
FILES = {
    "ck": HERE.parent.parent / "examples/composable_kernel.yaml",
    "seed": HERE.parent / "data/seed-instances.yaml",
}
SAMPLED_PROBLEMS, SAMPLED_INSTANCES, SMALL = 3, 2, 2**18
MOST_THREADS = {False: 2**19, True: 2**23}  # on the CPU, without and with --full


@cache
def registry_of(name):
    """A file's instances as listed; or the shipped ones, with the tiles derived from them."""
    if name == "shipped":
        return Registry.from_yaml()
    return Registry.from_instances(Registry.from_yaml(FILES[name]).instances())


@dataclass(frozen=True)
class Trial:
    row: dict
    inputs: dict
    instances: str

    @cached_property
    def problem(self):
        return problem_of(self.row)

    @property
    def size(self):
        return self.problem.tensors["x" if "x" in self.inputs else "a"].size

    def arrays(self):
        generator, arrays = np.random.default_rng(0), {}
        for name, (distribution, first, second) in self.inputs.items():
            if name != "y" or self.row["beta"]:
                spec, draw = self.problem.tensors[name], getattr(generator, distribution)
                values = draw(first, second + (distribution == "integers"), spec.shape)
                arrays[name] = values.astype(numpy_dtype(spec.dtype))
        return arrays


def expand(group):
    for values in product(*group["each"].values()):
        chosen = dict(zip(group["each"], values, strict=True))
        case = chosen.pop("case", {})
        yield Trial(group["row"] | chosen | case, group["inputs"], group["instances"])


SUITES = {
    suite: [trial for group in groups for trial in expand(group)]
    for suite, groups in yaml.safe_load((HERE / "problems.yaml").read_text()).items()
}


def sample(trials):
    """The same few in every run; of a suite with no small problem, one."""
    shuffled = sorted(trials, key=lambda trial: crc32(str(trial.row).encode()))
    return [trial for trial in shuffled if 1 < trial.size <= SMALL][:SAMPLED_PROBLEMS] or shuffled[:1]


def pytest_generate_tests(metafunc):
    if "trial" in metafunc.fixturenames:
        full = metafunc.config.getoption("--full")
        chosen = {
            f"{suite}-{trials.index(trial)}": trial
            for suite, trials in SUITES.items()
            for trial in (trials if full else sample(trials))
        }
        metafunc.parametrize("trial", chosen.values(), ids=chosen)


@pytest.mark.parametrize("suite", SUITES)
def test_some_instance_accepts_each(suite):
    for trial in SUITES[suite]:
        candidates = registry_of(trial.instances).candidates(trial.problem)
        assert any(instance.supports(trial.problem) for instance in candidates), trial.row


def threads(plan):
    return sum(prod(launch.grid) * launch.block for task in plan.tasks for launch in task.launches)


@pytest.mark.sampled(2, start=1)
def test_the_results_are_right(trial, full):
    registry = registry_of(trial.instances)
    plans = [registry.plan(trial.problem, instance) for instance in registry.supported(trial.problem)]
    if registry.target.startswith("cpu"):
        plans = [plan for plan in plans if threads(plan) <= MOST_THREADS[full]] or [min(plans, key=threads)]
    if not full:
        plans.sort(key=lambda plan: crc32(f"{plan.instance.name} {trial.row}".encode()))
        del plans[SAMPLED_INSTANCES:]
    assert plans and not compile_ahead([plan.instance for plan in plans], jobs=1)
    case = Case(trial.problem, trial.arrays())
    faults = "".join(f"\n{plan.instance.name}: {fault}" for plan in plans if (fault := case.run(plan)))
    assert not faults, f"{trial.row}{faults}"
