"""Problems for every operator, and ways to run them that share their compiling."""

from contextlib import nullcontext

import numpy as np

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.checks.arena import Arena
from ckgen.checks.samples import samples
from ckgen.problems.ways import ways_of
from ckgen.selection.registry import shipped_registry
from ckgen.simulator import simulating

CPU = "cpu-wave64"
GPU_TARGETS = ("gfx90a", "gfx942", "gfx1100", "gfx1201", "sm_80", "sm_90")
ROWWISE = {  # the keywords under which each operator treats a matrix as rows
    "layernorm": {"save_stats": True},
    "rmsnorm": {"save_stats": True},
    "groupnorm": {"groups": 1, "save_stats": True},
    "batchnorm_train": {"channel_dims": 0, "save_stats": True},
    "softmax": {},
    "log_softmax": {},
    "reduce": {"name": "sum", "dims": 1},
    "layernorm_backward": {},
    "rmsnorm_backward": {},
    "groupnorm_backward": {"groups": 1},
    "batchnorm_backward": {"channel_dims": 0},
    "softmax_backward": {},
    "log_softmax_backward": {},
    "batchnorm_infer": {},
    "add": {},
    "permute": {"order": [1, 0]},
}
OPS = list(ROWWISE)


def matrix(op, shape, dtype="f32", **row):
    """An operator's problem over the rows of a matrix, with its weights and statistics."""
    return problem_of({"op": op, "shape": list(shape), "dtype": dtype} | ROWWISE[op] | row)


def full_size(problem):
    return [operand.name for operand in problem.operands if operand.spans == "all"]


def plans(problem, every=False, registry=None):
    """With the best supported instance of each kernel, starting with the registry's choice; or with all."""
    registry, chosen = registry or shipped_registry(CPU), {}
    for instance in registry.supported(problem):
        chosen.setdefault(instance.name if every else instance.kernel, instance)
    assert chosen, f"no instance supports {problem}"
    return [registry.plan(problem, instance) for instance in chosen.values()]


def compile_plans(all_plans):
    assert not compile_ahead({task.instance: None for plan in all_plans for task in plan.tasks}, jobs=1)


def assert_tiles_pass(problem, least, every=True):
    """Runs the samples of every tile of a problem's operator, or of one tile of each kernel."""
    registry = shipped_registry(CPU)
    for instance in {i.name if every else i.kernel: i for i in registry.candidates(problem)}.values():
        assert len(problems := samples(instance)) >= least, instance
        assert max(spec.size for each in problems for spec in each.tensors.values()) < 1 << 25, instance
        for sample in problems:
            assert Case(sample).run(registry.plan(sample, instance)) is None, f"{instance} {sample}"


def assert_right(problems, every=False):
    """Runs problems, or Cases, on each kernel among guard zones."""
    cases = [problem if isinstance(problem, Case) else Case(problem) for problem in problems]
    runs = [(case, plan) for case in cases for plan in plans(case.problem, every)]
    compile_plans(plan for _, plan in runs)
    for case, plan in runs:
        assert (fault := case.run(plan)) is None, f"{plan}: {fault}"


def fault_of_any_way(registry, problem, random, is_simulated=False):
    """The simulator runs the chosen plan alone. Elsewhere each way to split it runs, with a random tile."""
    mains = [registry.supported(way.main) for way in ways_of(problem)]
    others = [] if is_simulated else [random.choice(able) for able in mains if able]
    chosen = [registry.plan(problem, instance) for instance in (None, *others)]
    compile_plans(chosen)
    case = Case(problem)
    with simulating(registry.target) if is_simulated else nullcontext():
        for plan in chosen:
            attempt = case.attempt(plan)
            if fault := attempt.fault or case.first_wrong(attempt.results):
                return f"{plan}: {fault}"
    return None


def function(problem, tensors, out=None):
    """Calls the problem's public function on tensors given by name."""
    operator, scalars = problem.operator, dict(problem.scalars)
    inputs = {operand.name: tensors.get(operand.name) for operand in operator.inputs}
    options = {"out": out, "compute_dtype": problem.dtypes["compute"]}
    options["out_dtype"] = problem.dtypes[operator.outputs[0].role]
    if operator.formula:
        return ckgen.elementwise(problem.functor, *inputs.values(), **scalars, **options)
    if operator.epilogue:
        params = {name: scalars.pop(f"epilogue_{name}") for name, _ in operator.epilogue.params}
        options["epilogue"] = problem.epilogue, params
    if "stats" in problem.dtypes:
        options["stats_dtype"] = problem.dtypes["stats"]
    options |= {"name": problem.functor} if problem.op == "reduce" else {}
    return getattr(ckgen, problem.op)(**inputs, **problem.keywords, **scalars, **options)


def through(plan):
    """A plan, to be called as `function` is."""
    return lambda problem, tensors, out=None: plan(
        *(tensors.get(operand.name) for operand in problem.operator.inputs), out=out
    )


def by_name(problem, results):
    results = results if isinstance(results, tuple) else (results,)
    return {operand.name: result for operand, result in zip(problem.outputs, results, strict=True)}


def fault_of(case, call=function, replaces=None, allocated=(), at_end=True):
    """What a call on NumPy arrays does wrong. An output may replace an input, or be left to be allocated."""
    problem, replaces = case.problem, replaces or {}
    specs = {name: spec for name, spec in problem.tensors.items() if name not in (*replaces, *allocated)}
    written = {o.name: replaces.get(o.name, o.name) for o in problem.operands if o.written}
    arena = Arena(specs, set(written.values()) - set(allocated), at_end)
    for name, array in case.arrays.items():
        arena[name][...] = array
    with arena.on(CPU, 0):
        tensors = {name: arena[name] for name in specs}
        out = tuple(tensors.get(written[operand.name]) for operand in problem.outputs)
        results = by_name(problem, call(problem, tensors, out))
    for given, (name, result) in zip(out, results.items(), strict=True):
        assert result is given or (given is None and type(result) is np.ndarray), name
    return arena.stray_write() or case.first_wrong(tensors | results)
