"""Runs a small checked problem through each kernel and each of its launch paths, for a sanitizer to watch.

    python benchmarks/sanitize.py --compile-only
    compute-sanitizer --tool memcheck python benchmarks/sanitize.py
    compute-sanitizer --tool racecheck python benchmarks/sanitize.py

It uses one process and no framework. Each tensor has an allocation of its own that ends where it does.
"""

import argparse
import sys
from collections.abc import Iterator
from math import prod

import numpy as np

import ckgen
from ckgen.backends import resolve
from ckgen.builder.cache import compile_ahead
from ckgen.checks import Case, device_of
from ckgen.checks.samples import launch_path, samples
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.library import byte_strides

OPERATORS = "layernorm softmax groupnorm reduce layernorm_backward add permute batchnorm_infer"
SWITCHES = ("EdgeElements", "SharedKB", "WeightsPerVector", "MaxSplits")  # each picks other code in a kernel


def chosen_plans(registry: ckgen.Registry, operators: list[str]) -> Iterator[ckgen.Plan]:
    """For each form of each kernel and each launch path: the largest small sample, aligned and not."""
    for op in operators:
        forms: dict[object, ckgen.Instance] = {}
        for instance in registry.instances(op):
            switches = (min(int(instance.params.get(name, 0)), 2) for name in SWITCHES)
            forms.setdefault((instance.kernel, *switches), instance)
        for instance in forms.values():
            paths: dict[object, ckgen.Problem] = {}
            for problem in sorted(samples(instance), key=lambda problem: prod(problem.space.shape)):
                aligned = all(spec.alignment == 16 for spec in problem.tensors.values())
                path = launch_path(instance, problem), aligned
                if path not in paths or prod(problem.space.shape) <= 20_000:
                    paths[path] = problem
            yield from (registry.plan(problem, instance) for problem in paths.values())


def fault_of(plan: ckgen.Plan, target: str) -> str | None:
    backend, device, problem = resolve(target)[0], device_of(target), plan.problem
    case, specs = Case(problem), dict(problem.tensors)
    if plan.workspace_bytes:
        specs["workspace"] = ckgen.TensorSpec((-(-plan.workspace_bytes // 2),), "f16")
    blocks, tensors = [], {}
    for name, spec in specs.items():
        low, high = spec.span
        origin = -low + (spec.alignment + low) % 16  # no better aligned than the problem says
        memory = np.full(origin + high, 0xFF, np.uint8)
        if name in case.arrays:
            view = np.ndarray(spec.shape, numpy_dtype(spec.dtype), memory, origin, byte_strides(spec))
            view[...] = case.arrays[name]
        blocks.append(backend.allocate(memory.size, device))
        backend.copy(blocks[-1], memory.ctypes.data, memory.size, device)
        tensors[name] = ckgen.from_pointer(blocks[-1] + origin, spec, device, target=target)
    inputs = (tensors.get(operand.name) for operand in problem.operator.inputs)
    out = tuple(tensors[operand.name] for operand in problem.outputs)
    plan(*inputs, out=out, workspace=tensors.get("workspace"))
    results = {operand.name: tensors[operand.name].numpy() for operand in problem.operands if operand.written}
    for block in blocks:
        backend.free(block, device)
    return case.first_wrong(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("operators", nargs="*", default=OPERATORS.split())
    parser.add_argument("--target", help="default: the GPU found")
    parser.add_argument("--compile-only", action="store_true", help="fill the cache, outside the sanitizer")
    arguments = parser.parse_args()

    registry = ckgen.Registry.from_yaml(target=arguments.target)
    plans = list(chosen_plans(registry, arguments.operators))
    instances = {task.instance: None for plan in plans for task in plan.tasks}
    faults = list(compile_ahead(instances).values())
    for plan in [] if faults or arguments.compile_only else plans:
        launches = [launch for task in plan.tasks for launch in task.launches]
        cluster = max(launch.cluster for launch in launches)
        print(
            f"{plan}: {len(launches)} launch(es), cluster {cluster}, workspace {plan.workspace_bytes}",
            flush=True,
        )
        if fault := fault_of(plan, registry.target):
            faults.append(f"{plan}: {fault}")
    print(
        *faults,
        f"{registry.target}: {len(plans)} problems, {len(instances)} instances, {len(faults)} faults",
        sep="\n",
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
