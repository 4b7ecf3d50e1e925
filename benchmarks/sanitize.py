"""Runs a small checked problem through each kernel and each of its paths, for a sanitizer to watch.

    python benchmarks/sanitize.py --compile-only
    compute-sanitizer --tool memcheck python benchmarks/sanitize.py
    compute-sanitizer --tool racecheck python benchmarks/sanitize.py

It uses one process and no framework. Each tensor has an allocation of its own that ends where it does.
"""

import argparse
import sys
from dataclasses import replace
from itertools import product

import numpy as np

import ckgen
from ckgen.backends import resolve
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workloads import problem_of
from ckgen.checks import Case, device_of
from ckgen.checks.paths import paths_of
from ckgen.checks.samples import samples, size_of
from ckgen.operators.table import find_operator
from ckgen.tensors.library import view_of
from ckgen.timing.formula_survey import formula_rows
from ckgen.timing.scores import BOTH_WAYS
from ckgen.timing.training import training_problems

# A functor or a variant follows a colon.
OPERATORS = """
    groupnorm_backward layernorm_backward layernorm softmax reduce:sum batchnorm_infer permute add
    layernorm:offset_qrow rmsnorm:add_qgroup128 rotary:halves_placed_normed cross_entropy:loss_gradient
    topk_softmax:sigmoid_biased_grouped8_top4 pool:max_indexed pool:mean image_to_column column_to_image
    quantize:qgroup32_f4 store_kv moe_combine moe_sort:weighted formulas
"""
FORMULAS = 16  # The name `formulas` stands for this many random ones, with their gradients.
SMALL = 20_000  # elements
LARGE = 600_000  # a path that needs more is taken once, whatever the switches
# Each picks other code in a kernel, by being 0, 1 or more.
SWITCHES = """
    EdgeElements RunByRun Contiguous SumsWeights Prefetches Relays Folds WholeRows Rounds DepthAxes
    WeightsPerVector SameWeights LineWeights Gathers Dense Resident Taps Stride ImageByLane Broadcast
"""


def form_of(instance: ckgen.Instance) -> tuple[object, ...]:
    """What decides which of its kernel's code an instance has."""
    params = instance.params
    switches = (min(int(params.get(name, 0)), 2) for name in SWITCHES.split())
    is_staged = bool(params.get("SharedKB"))
    in_registers = int(params.get("ElementsPerThread", 16)) < 16
    operator = instance.definitions()[0].operator
    variant = operator.functor if operator.is_derived else None
    return instance.kernel, operator.applies, variant, is_staged, in_registers, *switches


def instances_of(registry: ckgen.Registry, op: str) -> list[ckgen.Instance]:
    """One for each form among the tile sets."""
    operator = find_operator(*op.split(":"))
    dtype = "i32" if operator.name == "moe_sort" else "f16"
    served = filter(None, (tile.serving(operator, dtype) for tile in registry.pool.tiles))
    placed = (replace(instance, target=registry.target) for instance in served)
    return list({form_of(i): i for i in placed if not i.target_refusal()}.values())


def covered_by(instance: ckgen.Instance, problem: ckgen.Problem) -> set[tuple[object, str]]:
    """Pairs of a path and the form, or for a large problem only the kernel, that takes it."""
    size = size_of(problem)
    paths = paths_of(instance, problem)
    if SMALL // 20 <= size <= SMALL:
        is_aligned = all(spec.alignment == 16 for spec in problem.tensors.values())
        paths.add("aligned" if is_aligned else "misaligned")
    takers = [instance.kernel] if size > LARGE else [instance.kernel, form_of(instance)]
    return set(product(takers, paths))


def chosen_plans(registry: ckgen.Registry, operators: list[str]) -> list[ckgen.Plan]:
    """Few and small samples that between them take each path of each form."""
    instances = [instance for op in operators for instance in instances_of(registry, op)]
    covers = {(i, problem): covered_by(i, problem) for i in instances for problem in samples(i)}
    missing = set().union(*covers.values())
    chosen = []
    while missing:
        instance, problem = max(covers, key=lambda c: len(covers[c] & missing) / (LARGE + size_of(c[1])))
        missing -= covers[instance, problem]
        chosen.append(registry.plan(problem, instance))
    return chosen


def formula_plans(registry: ckgen.Registry) -> list[ckgen.Plan]:
    rows = (row for row in formula_rows(FORMULAS, most_bytes=LARGE) if row["set"] == BOTH_WAYS)
    return [registry.plan(problem) for row in rows for problem in training_problems(problem_of(row))]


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
            view = view_of(spec, memory, origin)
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
    plans = chosen_plans(registry, [op for op in arguments.operators if op != "formulas"])
    plans += formula_plans(registry) if "formulas" in arguments.operators else []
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
