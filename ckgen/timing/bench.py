"""Times ckgen, a copy and the peers on a list of workloads."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from datetime import date
from importlib import metadata
from importlib.util import find_spec
from platform import python_version

from ckgen import __version__
from ckgen.backends import resolve
from ckgen.calls.registries import using
from ckgen.catalog.definitions import as_sections
from ckgen.catalog.workloads import Workload, problem_of
from ckgen.errors import CkgenError, UnsupportedProblem, unknown
from ckgen.kernels.instances import Instance
from ckgen.problems.problem import Problem
from ckgen.selection.registry import Registry
from ckgen.tensors.library import CPU
from ckgen.timing.choice_of_fixture import fixture_for, torch_reaches
from ckgen.timing.fixture import Fixture, bytes_moved, device_name
from ckgen.timing.peers.warming import warming
from ckgen.timing.profiler import candidates, precompile, profile, reason_of
from ckgen.timing.report import VERSION
from ckgen.timing.scores import BOTH_WAYS, Report, Row
from ckgen.timing.training import training_problems

PEERS = {"eager": "torch", "compile": "torch", "liger": "liger_kernel", "quack": "quack"}  # and their modules
_PACKAGES = ("torch", "triton", "liger-kernel", "quack-kernels", "cuda-bindings", "hip-python", "numpy")
_MOST_SETS = 1280  # launches in a graph; enough to rotate a problem of 210 KB over 256 MB

_SWEPT_BYTES = 128 << 20  # of x alone
_COMPILED_LENGTHS = (8, 48, 197, 768, 1023, 4096, 12288, 16385, 32000, 50257, 131072, 262144)
SWEPT_LENGTHS = sorted(
    {
        *(2**power for power in range(3, 19)),
        *(3 * 2**power for power in range(2, 17)),
        *(17, 33, 40, 63, 77, 100, 129, 255, 320, 513, 577, 1025, 1280, 2047, 2560, 4097, 5120, 7168, 8191),
        *(10007, 20480, 40001, 65537, 128256, 151936, 200003),
        *_COMPILED_LENGTHS,
    }
)


def sweep_workloads() -> list[Workload]:
    rows = (
        {"set": "sweep", "op": op, "dtype": "f16", "shape": [-(-_SWEPT_BYTES // (2 * length)), length]}
        for op in ("layernorm", "softmax")
        for length in SWEPT_LENGTHS
    )
    return [Workload(row, problem_of(row)) for row in rows]


def choose_peers(names: Sequence[str] | None, target: str) -> list[str]:
    """The peers that are named, each of which must be able to run; by default, all that can."""
    for name in names or ():
        if name not in PEERS:
            raise unknown("peer", name, [*PEERS, "none"])
    if names is not None and not names:
        return []
    on_gpu = resolve(target)[0].dlpack_device != CPU
    reached = torch_reaches(target)
    able = [
        n for n, module in PEERS.items() if reached and find_spec(module) and (on_gpu or module == "torch")
    ]
    for name in names or ():
        if name not in able:
            raise CkgenError(f"the peer {name} needs the module {PEERS[name]}, with a device for {target}")
    return [name for name in able if names is None or name in names]


def new_report(registry: Registry, peers: Sequence[str], best: bool, survey: dict[str, int] | None) -> Report:
    """A report with no rows yet. A `survey` has its count and seed."""
    versions = {"ckgen": __version__, "python": python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    with suppress(CkgenError):  # a build runs without one
        versions["compiler"] = resolve(registry.target)[0].compiler()
    return {
        "version": VERSION,
        "date": date.today().isoformat(),
        "device": device_name(registry.target),
        "target": registry.target,
        "versions": versions,
        "choice": "the fastest supported instance" if best else "the selected instance",
        "peers": list(peers),
        **({"survey": survey} if survey else {}),
        "rows": [],
    }


def bench(
    registry: Registry,
    workloads: Sequence[Workload],
    peers: Sequence[str] = (),
    *,
    best: bool = False,
    pattern: str | None = None,
    jobs: int | None = None,
    compiling: Callable[[int, int], None] | None = None,
) -> Iterator[tuple[Instance | None, Row]]:
    """Compiles everything, and then yields each workload's instance and row as soon as it is timed."""
    problems = [registry.prepare(workload.problem) for workload in workloads]
    chosen = [candidates(registry, problem, pattern)[: None if best else 1] for problem in problems]
    rivals = [
        _peers_for(workload, peers) if able else [] for workload, able in zip(workloads, chosen, strict=True)
    ]
    tasks = [(w.row, as_sections([w.problem]), names) for w, names in zip(workloads, rivals, strict=True)]
    trained = (w.problem for w in workloads if w.set == BOTH_WAYS and w.problem.operator.is_derived)
    training = [
        (each, registry.supported(each)[:1]) for whole in trained for each in training_problems(whole)
    ]
    with warming(registry.target, tasks, jobs) if peers else nullcontext():
        precompile(registry, [*zip(problems, chosen, strict=True), *training], compiling, jobs)
    for workload, problem, able, names in zip(workloads, problems, chosen, rivals, strict=True):
        row: Row = {
            "op": problem.op,
            "target": registry.target,
            "label": workload.label,
            "group": _group(workload),
            "workload": dict(workload.row),
            **as_sections([problem]),
            "bytes": bytes_moved(problem),
            "time_us": None,
            "score": None,
            "peers": {},
        }
        instance = None
        try:
            instance = _fill(row, registry, problem, able, names)
        except Exception as error:  # such as too little memory; the other rows must go on
            row |= {"status": "failed", "reason": reason_of(error)}
        yield instance, row


def _group(workload: Workload) -> str:
    """The line of the summary that it counts towards."""
    if workload.set == "family":
        return "family backward" if workload.problem.operator.backward else "family forward"
    if workload.set == "sweep":
        return f"sweep {workload.problem.op}"
    return workload.set or "other"


def _peers_for(workload: Workload, peers: Sequence[str]) -> list[str]:
    skipped = workload.set == "sweep" and workload.row["shape"][-1] not in _COMPILED_LENGTHS
    return [peer for peer in peers if not (skipped and peer == "compile")]


def _fill(
    row: Row, registry: Registry, problem: Problem, able: Sequence[Instance], peers: Sequence[str]
) -> Instance | None:
    if not able:
        row |= {"status": "refused", "reason": _refusal(registry, problem)}
        return None
    trains = row["group"] == BOTH_WAYS
    fixture = fixture_for(problem, registry.target, _MOST_SETS, trains)
    instance, own = (able[0], _both_ways(registry, fixture)) if trains else _fastest(registry, able, fixture)
    measured = {
        **own,
        "bytes": fixture.bytes,
        "sets": fixture.count,
        "copy_us": fixture.copy_us,
        "copies": fixture.copies,
        "copy_method": fixture.copy_method,
        "peers": {peer: _time_peer(peer, fixture) for peer in peers},
    }
    row |= _rounded(measured)
    return instance


def _fastest(registry: Registry, able: Sequence[Instance], fixture: Fixture) -> tuple[Instance, Row]:
    timings = profile(registry, fixture.problem, able, fixture=fixture)
    own = {key: getattr(timings[0], key) for key in ("status", "reason", "time_us", "score")}
    failed = {timing.instance.name: timing.reason for timing in timings if timing.status == "failed"}
    return timings[0].instance, {"failed_instances": failed, **own}


def _both_ways(registry: Registry, fixture: Fixture) -> Row:
    """Autograd calls the functions, so they must use this registry for the while."""
    with using(registry):
        return _time_peer("ckgen", fixture)


def _rounded(measured: Row) -> Row:
    """Further digits are noise, and would only lengthen the report."""
    return json.loads(json.dumps(measured), parse_float=lambda text: float(f"{float(text):.5g}"))


def _refusal(registry: Registry, problem: Problem) -> str:
    try:
        registry.select(problem)
    except UnsupportedProblem as error:
        return str(error)
    return "no instance so named supports it"


def _time_peer(peer: str, fixture: Fixture) -> Row:
    from ckgen.timing.peers.runs import time_peer
    from ckgen.timing.torch_fixture import TorchFixture

    if isinstance(fixture, TorchFixture):
        return time_peer(peer, fixture)
    return {"status": "refused", "reason": "PyTorch has no negative strides"}
