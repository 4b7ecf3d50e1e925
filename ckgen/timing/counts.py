"""What a plan executes on a simulated AMD chip. These are counts, from which no time follows."""

from dataclasses import dataclass
from math import prod

from ckgen.backends import Target, machine_code
from ckgen.checks import Case
from ckgen.checks.samples import size_of
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.instances import Instance
from ckgen.launch.plans import Plan
from ckgen.selection.registry import Registry
from ckgen.simulator import simulating
from ckgen.timing.fixture import bytes_moved


@dataclass(frozen=True)
class WorkCounts:
    instructions: float  # It counts the vector instructions for each element.
    load: float  # It is their share of those that the chip can issue while the bytes move.
    serial_trips: int
    waves: int  # This many fit on a compute unit, in the launch that has the most threads.
    reads: dict[str, float]  # It says how many times over each input is read.


def count(registry: Registry, case: Case, instance: Instance | None = None) -> WorkCounts:
    """Runs every launch of an instance, or of the registry's choice."""
    problem = case.problem
    if not (problem.has_work and size_of(problem)):
        raise InputError(f"{problem} is empty, so there is nothing to count")
    with simulating(registry.target) as simulator:
        plan = registry.plan(problem, instance)
        if fault := case.attempt(plan).fault:
            raise CkgenError(f"{plan.instance.name}: {fault}")
    chip, counts = simulator.chip, simulator.counts
    budget = bytes_moved(problem) * chip.instructions_per_us / chip.bytes_per_us
    return WorkCounts(
        instructions=counts.vector_instructions / size_of(problem),
        load=counts.vector_cost / budget,
        serial_trips=counts.serial_trips,
        waves=_waves(registry, plan, chip),
        reads={name: counts.bytes_read[name] / problem.tensors[name].distinct_bytes for name in case.arrays},
    )


def _waves(registry: Registry, plan: Plan, chip: Target) -> int:
    launches = ((task.instance, launch) for task in plan.tasks for launch in task.launches)
    instance, launch = max(launches, key=lambda pair: prod(pair[1].grid) * pair[1].block)
    code = registry.code(instance)
    used = machine_code.resources_of(code, instance.symbol, chip, launch.block, launch.shared_bytes)
    return round(used.occupancy * chip.threads_per_unit / chip.wave_size)
