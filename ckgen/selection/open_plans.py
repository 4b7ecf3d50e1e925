"""A plan that takes any number of rows."""

from collections.abc import Sequence
from typing import Any

from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Task
from ckgen.launch.call_cache import CallCache
from ckgen.launch.plans import Plan
from ckgen.launch.prepared import Call
from ckgen.operators.operand import Operand
from ckgen.problems.openings import FEW_ROWS
from ckgen.selection.open_calls import OpenCallCache
from ckgen.selection.open_rows import OpenRows
from ckgen.tensors import spec_of
from ckgen.tensors.aliases import Tensor


class OpenPlan(Plan):
    """Leaves the length of axis 0 open. Its attributes are those of the problem that it was made for."""

    def __init__(self, tasks: Sequence[Task], instance: Instance, rows: OpenRows) -> None:
        super().__init__(rows.opening.problem, tasks, instance, rows.registry.code)
        self._rows = rows

    def _new_cache(self) -> CallCache:
        return OpenCallCache()

    def _keep(self, calls: Any, tensors: tuple[Tensor, ...], call: Call) -> None:
        key = calls.add(tensors, call)
        if call.binding.problem.space.shape[self._rows.opening.axis] > FEW_ROWS:
            calls.open(key, tensors, call, self._rows)

    def at(self, rows: int) -> Plan:
        """The closed plan for one count, with the instance and the workspace that this one then uses."""
        problem = self._rows.opening.at(rows)
        return Plan(problem, *self._rows.registry.tasks(problem, self._rows.instance), self._code)

    def instances(self, most_rows: int | None = None) -> list[Instance]:
        """All that it can run, for counts up to `most_rows`."""
        return self._rows.instances(most_rows)

    def warm(self, most_rows: int | None = None, device: int = 0) -> None:
        """Compiles those in parallel and loads them on a device, so that no count waits for either."""
        self._rows.registry.preload(device, instances=self.instances(most_rows))

    def bind(
        self, inputs: tuple[Operand, ...], tensors: tuple[Tensor, ...], outs: tuple[Tensor, ...]
    ) -> Call:
        followers = self._rows.opening.followers
        for operand, tensor in zip(inputs, tensors, strict=True):
            if tensor is not None and operand.name in followers:
                shape = spec_of(operand.label, tensor).shape
                follower = followers[operand.name]
                if len(shape) == len(follower.spec.shape):
                    return self.at(shape[follower.axis]).bind(inputs, tensors, outs)
        return super().bind(inputs, tensors, outs)  # which says what is amiss
