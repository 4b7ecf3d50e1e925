"""A plan: the launches for one problem, to be called with any tensors that fit it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ckgen.backends import for_dlpack, resolve
from ckgen.backends.protocol import Launch
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Task
from ckgen.problems.problem import Problem, check_scalars, given_outputs
from ckgen.runtime.calls import Call, Calls
from ckgen.tensors import HOST, Place, TensorFacts, describe
from ckgen.tensors.loans import is_foreign, with_loans
from ckgen.tensors.specs import TensorSpec


def target_of(place: Place) -> str:
    """The target of the device that holds a tensor."""
    if place == HOST:
        return "cpu-wave64"
    for device in for_dlpack(place[0]).devices():
        if device.index == place[1]:
            return device.target
    raise CkgenError(f"a tensor is on GPU {place[1]}, which ckgen cannot reach; `ckgen doctor` says why")


def _where(place: Place) -> str:
    return "the CPU" if place == HOST else f"GPU {place[1]}"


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

    def __init__(self, problem: Problem, tasks: Sequence[Task], code: Callable[[Instance], bytes]) -> None:
        self.problem, self.tasks, self._code = problem, tuple(tasks), code
        self.instance = tasks[-1].instance  # a second reduction runs first, since dx may overwrite dy
        self.workspace_bytes = max(task.workspace_bytes for task in tasks)
        self._calls = Calls()

    def __repr__(self) -> str:
        return f"Plan({self.instance.name} for {self.problem})"

    def __call__(
        self, *tensors: Any, out: Any = None, stream: Any = None, workspace: Any = None, **named: Any
    ) -> Any:
        """Takes the function's tensors in order or by name, and any float scalar by name."""
        scalars = None
        if named:
            tensors, scalars = self._sort(tensors, named)
        passed = tensors
        if out is not None:
            passed += tuple(out) if type(out) is tuple or type(out) is list else (out,)
        call, pointers = self._calls.find(passed, len(tensors))
        if call is None or (workspace is not None and is_foreign(workspace)):
            outs = passed[len(tensors) :]
            if any(map(is_foreign, (*passed, workspace))):
                return with_loans(partial(self._call_with, named), tensors, outs, stream, workspace=workspace)
            call = self._calls.add(passed, len(tensors), self.bind(tensors, outs))
        return call.run(passed, pointers, scalars, stream, workspace)

    def _call_with(self, scalars: dict[str, Any], tensors: tuple[Any, ...], **options: Any) -> Any:
        return self(*tensors, **scalars, **options)

    def _sort(
        self, tensors: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[float, ...]]:
        tensors += tuple(named.pop(o.name, None) for o in self.problem.operator.inputs[len(tensors) :])
        return tensors, tuple(check_scalars(self.problem.scalars, named).values())

    def bind(self, tensors: tuple[Any, ...], outs: tuple[Any, ...]) -> Call:
        """Checks these tensors against the plan, and prepares its launches for all that are like them."""
        problem, inputs = self.problem, self.problem.operator.inputs
        if len(tensors) > len(inputs):
            raise InputError(
                f"the plan takes ({', '.join(o.name for o in inputs)}); it was given {len(tensors)}"
            )
        given_outputs(outs, problem.outputs)
        operands = inputs[: len(tensors)] + problem.outputs[: len(outs)]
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
                    f"{operand.label} is on {_where(this.place)}, "
                    f"but {first_name} is on {_where(first.place)}"
                )
            if operand.written and not this.writable:
                raise InputError(f"{operand.label} is read-only")
        for operand in problem.operands:
            if operand.name not in found and not (operand.output and problem.tensors[operand.name].dense):
                raise InputError(f"{operand.label} is missing, but the plan was made with it")
        first_name, first = next(iter(found.items()))
        backend, target = resolve(str(self.instance.target))
        runs = first.place[0] == backend.dlpack_device
        if not runs or (first.place != HOST and not _runs_on(target.name, target_of(first.place))):
            raise InputError(f"{first_name} is on {_where(first.place)}, but the plan is for {target.name}")

        launches = []
        for task in self.tasks:
            for shape in task.launches:
                code, symbol, block = (
                    self._code(task.instance),
                    task.instance.symbol,
                    bytearray(shape.arguments),
                )
                launch = Launch(
                    code, symbol, shape.grid, shape.block, shape.shared_bytes, block, shape.cluster
                )
                launches.append((task, block, backend.load(launch, first.place[1])))
        return Call(problem, operands, found, launches, self.workspace_bytes)


def _runs_on(built: str, present: str) -> bool:
    """NVIDIA's code runs on later chips of the same generation; any other only on its own."""
    return built == present or (built.startswith("sm_") and built[:-1] == present[:-1] and built < present)
