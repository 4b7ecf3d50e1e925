"""The timings that the heuristic is fitted to: every plausible tile, on random problems of several sizes."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from math import ceil, inf
from pathlib import Path
from random import Random

from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.instances import Instance
from ckgen.paths import WORKLOADS
from ckgen.problems.problem import Problem
from ckgen.selection import heuristic
from ckgen.selection.registry import Registry
from ckgen.timing.choice_of_fixture import fixture_for
from ckgen.timing.fixture import device_name
from ckgen.timing.profiler import precompile
from ckgen.timing.scores import Row
from ckgen.timing.survey import MOST_BYTES, survey_rows

VERSION = 1
FIRST_SEED = 101  # far from the seeds that surveys are published for
_SIZES = (MOST_BYTES, MOST_BYTES, MOST_BYTES, MOST_BYTES, MOST_BYTES // 16, MOST_BYTES // 256)
_MOST_SETS = 32
_SHORT = 1024  # elements
_WIDTH_STEP = 256  # It keeps whole groups in both halves of a gated row.


@dataclass(frozen=True)
class Timed:
    row: Row
    times_us: dict[str, float]  # by instance


@dataclass(frozen=True)
class Timings:
    device: str
    target: str
    date: str
    problems: list[Timed]
    version: int = VERSION

    @classmethod
    def empty(cls, target: str) -> "Timings":
        return cls(device_name(target), target, date.today().isoformat(), [])

    def encode(self) -> bytes:
        """JSON, with a problem on each line."""
        head = json.dumps({key: value for key, value in vars(self).items() if key != "problems"})
        lines = ",\n".join(json.dumps(asdict(timed), separators=(",", ":")) for timed in self.problems)
        return f'{head[:-1]}, "problems": [\n{lines}\n]}}\n'.encode()

    @classmethod
    def read(cls, path: Path) -> "Timings":
        import msgspec

        try:
            timings = msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{path} is not a file of timings that `ckgen refit` wrote: {error}") from None
        if timings.version != VERSION:
            raise InputError(f"{path} has version {timings.version}; this ckgen reads {VERSION}")
        return timings


def calibration_rows(count: int) -> list[Row]:
    """The shipped workloads, `count` random problems, and two thirds more of rows and fused operators.

    bf16 stands for f16, which halves the compiling.
    """
    each = -(-count // len(_SIZES))
    drawn = [row for seed, size in enumerate(_SIZES, FIRST_SEED) for row in survey_rows(each, seed, size)]
    listed = [dict(workload.row) for workload in read_workloads(WORKLOADS)]
    more_rows = [row for row in survey_rows(count, FIRST_SEED - 1) if row["set"] in ("rows", "view")]
    fused = [row for row in listed if row["set"] == "fused"]
    resized = [_resized(fused[seed % len(fused)], Random(seed)) for seed in range(count // 7)]
    short_rows = filter(_is_short_and_odd, survey_rows(6 * count, FIRST_SEED - 2))
    rows = [*listed, *drawn[:count], *more_rows, *resized, *short_rows]
    return [row | {"dtype": "bf16"} if row["dtype"] == "f16" else row for row in rows]


def _is_short_and_odd(row: Row) -> bool:
    """Such rows are rare in a survey, and their tiles differ most in speed."""
    pitch = row["strides"][0] if "strides" in row else row["shape"][-1]
    return row["set"] in ("rows", "view", "rows_backward") and pitch < _SHORT and pitch % 8 > 0


def _resized(row: Row, random: Random) -> Row:
    """A fused row with fewer tokens. A matrix also gets another width, which is as well aligned."""
    shape = list(row["shape"])
    tokens = 1 if "operands" in row else 0  # Its operands follow axis 0.
    shape[tokens] = ceil(shape[tokens] * 512 ** -(random.random() ** 2))
    if len(shape) == 2:
        pieces, rest = divmod(shape[1], _WIDTH_STEP)
        shape[1] = ceil(pieces * 2 ** random.uniform(-4, 1)) * _WIDTH_STEP + rest
    return row | {"shape": shape}


def plausible(registry: Registry, problem: Problem) -> list[Instance]:
    """The supported instances that have a model, less those that are only ever a last resort."""
    walks = {instance: heuristic.walk_of(instance, problem) for instance in registry.supported(problem)}
    counts = {i: heuristic.drawbacks(i, problem, walk) for i, walk in walks.items() if walk}
    return [instance for instance, count in counts.items() if count == min(counts.values())]


def measure(
    registry: Registry,
    rows: Sequence[Row],
    *,
    jobs: int | None = None,
    compiling: Callable[[int, int], None] | None = None,
) -> Iterator[Timed]:
    """Each row's timings. An instance is checked on the first problem that it meets."""
    work = [(problem, plausible(registry, problem)) for problem in map(problem_of, rows)]
    if failures := precompile(registry, work, compiling, jobs):
        raise CkgenError("\n".join(failures.values()))
    checked: set[Instance] = set()
    for row, (problem, instances) in zip(rows, work, strict=True):
        fixture = fixture_for(problem, registry.target, _MOST_SETS)
        times_us: dict[str, float] = {}
        for instance in instances:
            plan = registry.plan(problem, instance)
            if instance not in checked and (fault := fixture.check(plan)):
                raise CkgenError(f"{instance.name} is wrong on {problem}: {fault}")
            checked.add(instance)
            give_up_us = 3 * min(times_us.values(), default=inf) + 100
            times_us[instance.name] = round(fixture.time(plan, give_up_us), 2)
        yield Timed(row, times_us)
