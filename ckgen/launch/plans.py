"""A plan: the launches for one problem, to be called with any tensors that fit it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Task
from ckgen.launch.bindings import Arguments, Binding
from ckgen.launch.call_cache import CallCache
from ckgen.launch.devices import check_device, name_of
from ckgen.launch.launchers import Code
from ckgen.launch.prepared import Call
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem, given_outputs
from ckgen.problems.scalars import check_scalars
from ckgen.tensors import TensorFacts, describe
from ckgen.tensors.aliases import Results, StreamLike, Tensor
from ckgen.tensors.loans import is_foreign, with_loans
from ckgen.tensors.specs import TensorSpec


def _differs(found: TensorSpec, planned: TensorSpec) -> str | None:
    if found.shape != planned.shape or found.dtype != planned.dtype:
        return f"is {found.dtype} {found.shape}; the plan was made for {planned.dtype} {planned.shape}"
    axes = zip(found.shape, found.strides, planned.strides, strict=True)
    if found.size and any(length > 1 and a != b for length, a, b in axes):
        return f"has strides {found.strides}; the plan was made for {planned.strides}"
    if found.size and found.alignment < planned.alignment:
        return f"is aligned to {found.alignment} bytes; the plan was made for {planned.alignment}"
    return None


class Plan:
    """Fixes shapes, strides, dtypes, alignment and which operands are present. Threads may share one."""

    def __init__(self, problem: Problem, tasks: Sequence[Task], instance: Instance, code: Code) -> None:
        self.problem = problem
        self.tasks = tuple(tasks)
        self.instance = instance  # that of its main part
        self.workspace_bytes = max(task.workspace_bytes for task in tasks)
        self._code = code
        self._scalars = tuple(problem.scalars.values())
        self._calls: dict[int, CallCache] = defaultdict(self._new_cache)  # by the number of inputs given

    def _new_cache(self) -> CallCache:
        return CallCache()

    def _keep(self, calls: CallCache, tensors: tuple[Tensor, ...], call: Call) -> None:
        calls.add(tensors, call)

    def __repr__(self) -> str:
        return f"Plan({self.instance.name} for {self.problem})"

    def __call__(
        self,
        *tensors: Tensor,
        out: Results = None,
        stream: StreamLike = None,
        workspace: Tensor = None,
        **named: Any,
    ) -> Results:
        """Takes the function's tensors in order or by name, and any float scalar by name."""
        scalars = self._scalars
        if named:
            tensors, scalars = self._sort(tensors, named)
        passed = tensors
        if out is not None:
            passed += tuple(out) if type(out) is tuple or type(out) is list else (out,)
        call, pointers = self._calls[len(tensors)].find(passed)
        if call is None or (workspace is not None and is_foreign(workspace)):
            outs = passed[len(tensors) :]
            if any(map(is_foreign, (*passed, workspace))):
                return with_loans(partial(self._call_with, named), tensors, outs, stream, workspace=workspace)
            call = self.bind(self._operands(tensors), tensors, outs)
            self._keep(self._calls[len(tensors)], passed, call)
        return call.run(passed, pointers, scalars, stream, workspace)

    def _call_with(self, scalars: dict[str, Any], tensors: tuple[Tensor, ...], **options: Any) -> Results:
        return self(*tensors, **scalars, **options)

    def _sort(
        self, tensors: tuple[Tensor, ...], named: dict[str, Any]
    ) -> tuple[tuple[Tensor, ...], tuple[float, ...]]:
        tensors += tuple(named.pop(o.name, None) for o in self.problem.operator.inputs[len(tensors) :])
        return tensors, tuple(check_scalars(self.problem.scalars, named).values())

    def _operands(self, tensors: tuple[Tensor, ...]) -> tuple[Operand, ...]:
        inputs = self.problem.operator.inputs
        if len(tensors) > len(inputs):
            raise InputError(
                f"the plan takes ({', '.join(o.name for o in inputs)}); it was given {len(tensors)}"
            )
        return inputs[: len(tensors)]

    def bind(
        self, inputs: tuple[Operand, ...], tensors: tuple[Tensor, ...], outs: tuple[Tensor, ...]
    ) -> Call:
        """Checks these inputs' tensors against the plan, and prepares its launches for all like them."""
        problem = self.problem
        given_outputs(outs, problem.outputs)
        operands = inputs + problem.outputs[: len(outs)]
        found: dict[str, TensorFacts] = {}
        for operand, tensor in zip(operands, tensors + outs, strict=True):
            if tensor is None:
                continue
            found[operand.name] = this = describe(operand.label, tensor)
            first_name, first = next(iter(found.items()))
            if operand.name not in problem.tensors:
                raise InputError(f"{operand.name} is given, but the plan was made without it")
            if difference := _differs(this.spec, problem.tensors[operand.name]):
                raise InputError(f"{operand.label} {difference}")
            if this.place != first.place:
                raise InputError(
                    f"{operand.label} is on {name_of(this.place)}, "
                    f"but {first_name} is on {name_of(first.place)}"
                )
            if operand.written and not this.writable:
                raise InputError(f"{operand.label} is read-only")
        for operand in problem.operands:
            if operand.name not in found and not (operand.output and problem.tensors[operand.name].dense):
                raise InputError(f"{operand.label} is missing, but the plan was made with it")
        first_name, first = next(iter(found.items()))
        check_device(self.tasks, first_name, first.place)
        binding = Binding(Arguments(operands, found), problem, self.tasks, self._code)
        return Call(binding, binding.program.run(0) or [])
