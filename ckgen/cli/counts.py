"""`ckgen inspect` for problems: what their launches execute."""

from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase

from ckgen.catalog.workloads import Workload
from ckgen.checks import Case
from ckgen.cli import options as o
from ckgen.cli.output import print_json, print_table, progress_bar, record
from ckgen.errors import UnsupportedProblem
from ckgen.kernels.instances import Instance
from ckgen.problems.problem import Problem
from ckgen.selection.registry import Registry
from ckgen.simulator import Simulator
from ckgen.timing import precompile
from ckgen.timing.counts import WorkCounts, count

_HEADER = ("workload", "instance", "instructions", "load", "trips", "waves", "reads")


def show_counts(
    registry: Registry, workloads: Sequence[Workload], pattern: str | None, as_json: bool
) -> None:
    Simulator(registry.target)  # It refuses a target that it does not know, before anything is fetched.
    o.fetch_compiler(registry.target)
    chosen = [(workload.problem, _instances(registry, workload.problem, pattern)) for workload in workloads]
    if not any(instances for _, instances in chosen):
        raise UnsupportedProblem(f"no instance that matches {pattern} can run it; `ckgen explain` says why")
    counted: list[tuple[Workload, Instance, WorkCounts]] = []
    with progress_bar("compiling") as update:
        precompile(registry, chosen, update)
        for done, (workload, (problem, instances)) in enumerate(zip(workloads, chosen, strict=True)):
            update(done, len(workloads), "counting")
            case = Case(problem)
            counted += [(workload, instance, count(registry, case, instance)) for instance in instances]
    if as_json:
        print_json(record(i, status="ok", workload=w.row, **asdict(work)) for w, i, work in counted)
    else:
        print_table(_HEADER, (_cells(*each) for each in counted))


def _instances(registry: Registry, problem: Problem, pattern: str | None) -> list[Instance]:
    if pattern is None:
        return [registry.select(problem)]
    return [instance for instance in registry.supported(problem) if fnmatchcase(instance.name, pattern)]


def _cells(workload: Workload, instance: Instance, work: WorkCounts) -> tuple[object, ...]:
    """Weights are read once for each row, from a cache, so the table leaves them out."""
    full = (operand.name for operand in workload.problem.operands if operand.spans == "all")
    reads = ", ".join(f"{name} {work.reads[name]:.2f}" for name in full if name in work.reads)
    instructions = f"{work.instructions:.1f}"
    return (
        workload.label,
        instance.name,
        instructions,
        f"{work.load:.0%}",
        work.serial_trips,
        work.waves,
        reads,
    )
