"""One problem with its inputs: runs an instance on it, and compares the results with the reference."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from ckgen.backends import resolve
from ckgen.checks.arena import Arena
from ckgen.checks.data import make_arrays
from ckgen.checks.variations import Attempt, first_fault
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance
from ckgen.launch.plans import Plan
from ckgen.problems.problem import Problem
from ckgen.problems.references import expected
from ckgen.problems.tolerances import Bound, bounds_of, first_outside
from ckgen.selection.registry import Registry
from ckgen.simulator import Simulator
from ckgen.tensors import HOST
from ckgen.tensors.specs import TensorSpec

Arrays = Mapping[str, np.ndarray]
_WORKSPACE = "the workspace"  # no operand can have this name


def device_of(target: str) -> int:
    """The first device here that runs a target's code."""
    backend = resolve(target)[0]
    for device in backend.devices():
        if device.target == target or backend.dlpack_device == HOST[0]:
            return device.index
    raise CkgenError(f"no {target} device was found; `ckgen doctor` shows what there is")


class Case:
    """Computes the reference once, however many results are compared with it."""

    def __init__(self, problem: Problem, arrays: Arrays | None = None) -> None:
        self.problem = problem
        self.arrays = make_arrays(problem) if arrays is None else arrays

    @cached_property
    def bounds(self) -> dict[str, Bound]:
        return bounds_of(self.problem, self.arrays, expected(self.problem, self.arrays))

    def first_wrong(self, results: Arrays) -> str | None:
        """Describes the first element that is out of tolerance. `results` has each written tensor by name."""
        return first_outside(self.bounds, results)

    def run(self, plan: Plan, *, at_end: bool = True) -> str | None:
        """What a plan does wrong. On the CPU, an access past a tensor's end (or start) kills the process."""
        backend = resolve(str(plan.instance.target))[0]
        if isinstance(backend, Simulator):
            return first_fault(backend, partial(self.attempt, plan, at_end), self.first_wrong)
        attempt = self.attempt(plan, at_end)
        return attempt.fault or self.first_wrong(attempt.results)

    def attempt(self, plan: Plan, at_end: bool = True) -> Attempt:
        """Runs a plan once, among guard zones."""
        problem = self.problem
        target = str(plan.instance.target)
        scratch = (
            {_WORKSPACE: TensorSpec((-(-plan.workspace_bytes // 2),), "f16")} if plan.workspace_bytes else {}
        )
        written = [operand.name for operand in problem.operands if operand.written]
        arena = Arena({**problem.tensors, **scratch}, [*written, *scratch], at_end)
        for name, array in self.arrays.items():
            arena[name][...] = array
        with arena.on(target, device_of(target)) as tensors:
            inputs = (tensors.get(operand.name) for operand in problem.operator.inputs)
            out = tuple(tensors[operand.name] for operand in problem.outputs)
            plan(*inputs, out=out, workspace=tensors.get(_WORKSPACE))
        return Attempt({name: arena[name] for name in written}, arena.stray_write())


def first_wrong(problem: Problem, arrays: Arrays, results: Arrays) -> str | None:
    """None if `results`, each written tensor by name, are right for the inputs `arrays`."""
    return Case(problem, arrays).first_wrong(results)


def check(
    registry: Registry, problem: Problem, instance: Instance | str | None = None, arrays: Arrays | None = None
) -> str | None:
    """Runs an instance, or the registry's choice, in this process among guard zones. None if right."""
    return Case(problem, arrays).run(registry.plan(problem, instance))
