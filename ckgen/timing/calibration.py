"""The timings that the heuristic is fitted to: every plausible tile, on random problems of several sizes."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from math import ceil, inf
from pathlib import Path
from random import Random

from ckgen.catalog.definitions import Sections, as_sections, define_sections
from ckgen.catalog.workloads import problem_of, read_workloads, row_of
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.instances import Instance
from ckgen.paths import WORKLOADS
from ckgen.problems.problem import Problem
from ckgen.problems.ways import ways_of
from ckgen.selection import heuristic
from ckgen.selection.registry import Registry
from ckgen.timing.choice_of_fixture import fixture_for
from ckgen.timing.fixture import device_name
from ckgen.timing.formula_survey import formula_rows
from ckgen.timing.profiler import precompile
from ckgen.timing.scores import Row
from ckgen.timing.survey import MOST_BYTES, survey_rows
from ckgen.timing.training import training_problems

VERSION = 1
FIRST_SEED = 101  # far from the seeds that surveys are published for
_SIZES = (MOST_BYTES, MOST_BYTES, MOST_BYTES, MOST_BYTES, MOST_BYTES // 16, MOST_BYTES // 256)
_MOST_SETS = 32
_MOST_TILES = 6  # for a formula, each of whose instances must be compiled for one timing
_NEAR = 1.3  # A way is timed if its estimate is within this of the best.
_SHORT = 1024  # elements
_SMALL = 24  # pixels along a side
_WIDTH_STEP = 256  # It keeps whole groups in both halves of a gated row.


@dataclass(frozen=True)
class Timed:
    row: Row
    times_us: dict[str, float]  # by instance
    part: int = 0  # It says which of `parts_of` the row's problem was timed.


@dataclass(frozen=True)
class Timings:
    device: str
    target: str
    date: str
    problems: list[Timed]
    version: int = VERSION
    definitions: Sections = field(default_factory=dict)  # of the rows' formulas

    @classmethod
    def empty(cls, target: str, rows: Sequence[Row]) -> "Timings":
        definitions = as_sections(map(problem_of, rows))
        return cls(device_name(target), target, date.today().isoformat(), [], definitions=definitions)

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
        define_sections(timings.definitions)
        return timings


def calibration_rows(count: int) -> list[Row]:
    """The shipped workloads, `count` random problems, more rows and fused operators, formulas and routing.

    bf16 stands for f16, which halves the compiling.
    """
    each = -(-count // len(_SIZES))
    drawn = [row for seed, size in enumerate(_SIZES, FIRST_SEED) for row in survey_rows(each, seed, size)]
    listed = [dict(workload.row) for workload in read_workloads(WORKLOADS)]
    more_rows = [row for row in survey_rows(count, FIRST_SEED - 1) if row["set"] in ("rows", "view")]
    fused = [row for row in listed if row["set"] == "fused"]
    resized = [_resized(fused[seed % len(fused)], Random(seed)) for seed in range(count // 7)]
    short_rows = filter(_is_short_and_odd, survey_rows(6 * count, FIRST_SEED - 2))
    rows = [*listed, *drawn[:count], *more_rows, *resized, *short_rows, *formula_calibration(count // 10)]
    rows += map(_routing, map(Random, range(count // 20)))
    rows += filter(_is_small_odd_image, survey_rows(6 * count, FIRST_SEED - 3))
    return [row | {"dtype": "bf16"} if row["dtype"] == "f16" else row for row in rows]


def formula_calibration(count: int) -> Iterator[Row]:
    """A formula's forward pass is timed as it saves its rows' values, and then its gradient is."""
    for seed, size in enumerate(_SIZES[:-1], FIRST_SEED):
        for row in formula_rows(-(-count // len(_SIZES[:-1])), seed, size)[::2]:
            yield from ({"set": "formulas", **row_of(each)} for each in training_problems(problem_of(row)))


def _routing(random: Random) -> Row:
    shape = [round(2 ** random.uniform(3, 16)), random.choice([8, 16, 32, 64, 128, 160, 256, 384])]
    return {
        "set": "routing",
        "op": "topk_softmax",
        "dtype": "f32",
        "shape": shape,
        "k": random.choice([2, 4, 8]),
    }


def _is_short_and_odd(row: Row) -> bool:
    """Such rows are rare in a survey, and their tiles differ most in speed."""
    pitch = row["strides"][0] if "strides" in row else row["shape"][-1]
    return row["set"] in ("rows", "view", "rows_backward") and pitch < _SHORT and pitch % 8 > 0


def _is_small_odd_image(row: Row) -> bool:
    """Small odd images are rare, and channels-first ones have runs that few tiles suit."""
    side = row["shape"][-1]
    return row.get("layout") == "nchw" and row["op"] != "batchnorm_infer" and side < _SMALL and side % 2 > 0


def _resized(row: Row, random: Random) -> Row:
    """A fused row with fewer tokens. A matrix also gets another width, which is as well aligned."""
    shape = list(row["shape"])
    tokens = 1 if "operands" in row else 0  # Its operands follow axis 0.
    shape[tokens] = ceil(shape[tokens] * 512 ** -(random.random() ** 2))
    if len(shape) == 2:
        pieces, rest = divmod(shape[1], _WIDTH_STEP)
        shape[1] = ceil(pieces * 2 ** random.uniform(-4, 1)) * _WIDTH_STEP + rest
    return row | {"shape": shape}


def parts_of(problem: Problem) -> list[Problem]:
    """The parts of every way to split a problem, each once."""
    return list(dict.fromkeys(part for way in ways_of(problem) for part in way.parts))


def plausible(registry: Registry, part: Problem) -> list[Instance]:
    """The supported instances that have a model, less those that are only ever a last resort."""
    walks = {each: heuristic.walk_of(each, part) for each in registry.ranking(part) if each.supports(part)}
    counts = {i: heuristic.drawbacks(i, part, walk) for i, walk in walks.items() if walk}
    least = [instance for instance, count in counts.items() if count == min(counts.values())]
    return least[: _MOST_TILES if part.operator.is_derived else None]


def _trials(registry: Registry, row: Row) -> Iterator[tuple[int, Problem, list[Instance]]]:
    """The parts of the ways that might be the fastest, each with its place and the instances to time."""
    problem = problem_of(row)
    estimates = {way: registry.estimate(way) for way in ways_of(problem)}
    near = [way for way, time in estimates.items() if time <= _NEAR * min(estimates.values())]
    for place, part in enumerate(parts_of(problem)):
        if part.op == problem.op and any(part in way.parts for way in near):
            yield place, replace(part, sources={}), plausible(registry, part)


def measure(
    registry: Registry,
    rows: Sequence[Row],
    *,
    jobs: int | None = None,
    compiling: Callable[[int, int], None] | None = None,
) -> Iterator[list[Timed]]:
    """Each row's timings. An instance is checked on the first problem that it meets."""
    work = [list(_trials(registry, row)) for row in rows]
    if failures := precompile(registry, (trial[1:] for trials in work for trial in trials), compiling, jobs):
        raise CkgenError("\n".join(failures.values()))
    checked: set[Instance] = set()
    for row, trials in zip(rows, work, strict=True):
        yield [Timed(row, _times(registry, part, able, checked), place) for place, part, able in trials]


def _times(
    registry: Registry, part: Problem, able: list[Instance], checked: set[Instance]
) -> dict[str, float]:
    fixture = fixture_for(part, registry.target, _MOST_SETS)
    times_us: dict[str, float] = {}
    for instance in able:
        plan = registry.plan(part, instance)
        if instance not in checked and (fault := fixture.check(plan)):
            raise CkgenError(f"{instance.name} is wrong on {part}: {fault}")
        checked.add(instance)
        give_up_us = 3 * min(times_us.values(), default=inf) + 100
        times_us[instance.name] = round(fixture.time(plan, give_up_us), 2)
    return times_us
