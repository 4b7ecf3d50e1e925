"""Random problems for every operator. `--full` draws many more; `--hypothesis-seed` draws others."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st

from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case, make_arrays
from ckgen.checks.data import _as_stored
from ckgen.selection.registry import shipped_registry
from ckgen.tensors.dtypes import BYTES, FLOATS
from tests.operators.harness import CPU, GPU_TARGETS, OPS, compile_plans, fault_of, function, plans, through

LENGTHS = st.sampled_from([2, 3, 4, 1, 5, 8, 16, 7, 24, 32, 33, 64, 100, 129, 256, 1031, 2048, 9000])
FUNCTORS = ["add", "bilinear", "multiply_add", "relu", "max"]
REDUCTIONS = ["sum", "max", "mean", "prod", "min", "amax", "norm1", "norm2"]


def sometimes(draw, one_in):
    return draw(st.sampled_from([False] * (one_in - 1) + [True]))


def draw_shape(draw, least_rank, most_elements):
    shape = []
    for _ in range(
        draw(st.sampled_from([r for r in (2, 3, 2, 3, 4, 1, 4, 5, 6, 7, 8, 0) if r >= least_rank]))
    ):
        length = 0 if sometimes(draw, 50) else draw(LENGTHS)
        shape.append(length if prod(filter(None, shape)) * length <= most_elements else length % 2 + 1)
    return draw(st.permutations(shape))


def draw_layout(draw, shape, dtype, written, order, plain):
    """Strides and an alignment: in any order, with gaps, backwards, or zero where nothing is written."""
    if len(order) != len(shape):
        order = range(len(shape))
    odd = not plain and sometimes(draw, 2)
    strides, step = [0] * len(shape), 1
    for axis in reversed(draw(st.permutations(order)) if odd and sometimes(draw, 2) else order):
        kind = draw(st.sampled_from("====-0+8x")) if odd else "="
        step = {"+": step + 1, "8": step + 8 * (step > 1), "x": step * 2}.get(kind, step)
        strides[axis] = -step if kind == "-" else 0 if kind == "0" and not written else step
        step *= max(shape[axis], 1)
    alignment = max(BYTES[dtype], draw(st.sampled_from([16, 2, 8]))) if odd else 16
    return {"shape": list(shape), "dtype": dtype, "strides": strides, "alignment": alignment}


def draw_row(draw, op, varied, most_elements):
    """The function's keywords. Unless `varied`, problems share their types and functors, and so instances."""
    shape = draw_shape(draw, 2 if op.startswith("groupnorm") else 0, most_elements)
    rank = len(shape)
    axes = [axis - rank * draw(st.booleans()) for axis in range(rank) if draw(st.booleans())]
    axes = axes or ([] if not rank or sometimes(draw, 6) else [-1])
    row = {"op": op, "shape": shape, "dtype": draw(st.sampled_from(FLOATS)) if varied else "f32"}
    if op == "add":
        row["op"] = draw(st.sampled_from(FUNCTORS)) if varied else op
    elif op == "permute":
        row["order"] = draw(st.permutations(range(rank)))
    elif op.startswith("groupnorm"):
        row["channel_dim"] = channel = draw(st.integers(1, rank - 1))
        row["groups"] = draw(st.sampled_from([g for g in range(1, 65) if shape[channel] % g == 0]))
    else:
        row["channel_dims" if op.startswith("batchnorm") else "dims"] = axes
    if op == "reduce":
        row["name"] = draw(st.sampled_from(REDUCTIONS)) if varied and 0 not in shape else "sum"
        row["indices"] = row["name"] in ("min", "max", "amax") and draw(st.booleans())
    operator = problem_of(row).operator
    switches = [name for name, default in operator.keywords.items() if isinstance(default, bool)]
    switches += [o.name for o in operator.inputs if o.fill is not None and (varied or not o.variant)]
    row = {name: draw(st.booleans()) for name in switches} | row
    row |= {name: draw(st.sampled_from([value, 0.75])) for name, value in operator.scalars.items()}
    if varied and "epilogue" in operator.keywords and sometimes(draw, 4):
        row["epilogue"] = "swish", {"beta": 1.25}
    return row


@st.composite
def rows(draw, op, varied, most_elements=20_000):
    """A workload row with every operand's shape, type and layout."""
    row = draw_row(draw, op, varied, most_elements)
    problem, rank = problem_of(row), len(row["shape"])
    order = draw(st.permutations(range(rank))) if sometimes(draw, 3) else range(rank)
    plain, mixed = sometimes(draw, 3), varied and sometimes(draw, 4)
    dtypes = dict(problem.dtypes)
    for role in dtypes if mixed else ():
        if role not in ("compute", "indices", problem.operator.lead.role) and sometimes(draw, 2):
            dtypes[role] = draw(st.sampled_from(FLOATS[:3]))
    operands = row["operands"] = {}
    for operand in problem.operands:
        if operand.output:
            problem = problem_of(row)  # an output's shape may follow an input's
        shape = problem.tensors[operand.name].shape
        broadcasts = operand.spans == "weights" or problem.operator.formula
        broadcasts = broadcasts and not (op == "groupnorm_backward" and row["beta"])  # it must be like gamma
        if broadcasts and not operand.output and operand != problem.operator.lead and sometimes(draw, 3):
            shape = [draw(st.sampled_from([1, length])) for length in row["shape"]]
            shape = shape[draw(st.integers(0, rank)) :] if problem.operator.formula else shape
        operands[operand.name] = draw_layout(draw, shape, dtypes[operand.role], operand.written, order, plain)
    return row


@dataclass
class Trial:
    row: dict
    specials: list  # a share of the way into the first input, and the value there
    replaces: dict
    allocated: list
    at_end: bool
    target: str

    def case(self):
        problem = problem_of(self.row)
        arrays = make_arrays(problem)
        name = problem.operands[0].name
        if self.specials and arrays[name].size:
            for share, value in self.specials:
                arrays[name].flat[share * arrays[name].size // 100] = value
            arrays[name] = _as_stored(arrays[name], problem.tensors[name])
        return Case(problem, arrays)


@st.composite
def trials(draw, op, varied):
    row = draw(rows(op, varied))
    problem, operands = problem_of(row), row["operands"]
    replaces, allocated = {}, []
    for output in problem.outputs:
        spec = problem.tensors[output.name]
        alike = [
            o.name
            for o in problem.operands
            if o.spans == output.spans == "all" and not o.output and o.name not in replaces.values()
            if (problem.tensors[o.name].shape, problem.tensors[o.name].dtype) == (spec.shape, spec.dtype)
            if 0 not in problem.tensors[o.name].strides and op != "permute"
        ]
        if output.prior and problem.scalars[output.prior]:
            continue
        if alike and sometimes(draw, 3):
            replaces[output.name] = draw(st.sampled_from(alike))
            operands[output.name] = operands[replaces[output.name]]
        elif sometimes(draw, 3):
            allocated.append(output.name)
            del operands[output.name]
    # Whether an infinity leaves a mean or a gradient infinite or NaN depends on the order of the sums.
    ambiguous = "backward" in op or any(o.name in ("mean", "running_mean") for o in problem.operands)
    values = [np.nan, -0.0, 1e-40] + ([] if ambiguous else [np.inf, -np.inf])
    specials = st.lists(st.tuples(st.integers(0, 99), st.sampled_from(values)), max_size=3)
    chosen = draw(specials) if sometimes(draw, 3) else []
    return Trial(
        row, chosen, replaces, allocated, draw(st.booleans()), draw(st.sampled_from([CPU, "cpu-wave32"]))
    )


def threads(plan):
    """What a plan costs on the CPU. An unsuitable tile can take a block for each element."""
    return sum(prod(launch.grid) * launch.block for task in plan.tasks for launch in task.launches)


def explore(strategy, examples, config, check):
    """Gives `check` the same examples every time."""

    @seed(config.getoption("--hypothesis-seed") or 0)
    @settings(
        max_examples=examples,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking would compile an instance at every step
        report_multiple_bugs=False,
    )
    @given(strategy)
    def run(example):
        check(example)

    run()


def distinct(strategy, examples, config):
    """Trials, drawn ahead so that their instances compile in one batch."""
    drawn = {}
    explore(strategy, examples, config, lambda trial: drawn.setdefault(repr(trial.row), trial))
    return list(drawn.values())


@pytest.mark.parametrize("op", OPS)
@pytest.mark.sampled(2, start=1)
def test_the_function_and_whatever_supports_a_problem_get_it_right(op, full, pytestconfig):
    """The result matches the reference, and no byte but the outputs' changes."""
    drawn = distinct(trials(op, varied=False), 150 if full else 10, pytestconfig)
    drawn += distinct(trials(op, varied=True), 15, pytestconfig) if full else []
    runs = []
    for trial in drawn:
        case = trial.case()
        usual = trial.target == CPU or not full
        every = full and set(case.problem.dtypes.values()) == {"f32"} and trial.row["op"] in OPS
        others = plans(case.problem, every, shipped_registry(CPU if usual else trial.target))
        others = [plan for plan in (others if usual else others[:1]) if threads(plan) < 50_000]
        runs.append((trial, case, others))
    compile_plans(plan for *_, others in runs for plan in others)
    faults = []
    for trial, case, others in runs:
        for name, call in [("the function", function), *((plan.instance, through(plan)) for plan in others)]:
            if fault := fault_of(case, call, trial.replaces, trial.allocated, trial.at_end):
                faults.append(f"{name}: {fault}\n  {trial}")
    assert not faults, "\n".join(faults)


def test_mixes_of_types_and_functors(full, pytestconfig):
    mixed = st.sampled_from(OPS).flatmap(lambda op: trials(op, varied=True))
    drawn = distinct(mixed, 200 if full else 20, pytestconfig)
    runs = [(trial, case := trial.case(), shipped_registry(CPU).plan(case.problem)) for trial in drawn]
    compile_plans(plan for *_, plan in runs)
    for trial, case, plan in runs:
        fault = fault_of(case, function, trial.replaces, trial.allocated, trial.at_end)
        assert fault is None, f"{plan}: {fault}\n{trial}"


@pytest.mark.parametrize("target", [*GPU_TARGETS, "cpu-wave32"])
def test_every_problem_has_a_plan_and_every_refusal_a_reason(target, full, pytestconfig):
    registry = shipped_registry(target)

    def check(row):
        note(row)
        problem = problem_of(row)
        supported = registry.supported(problem)
        assert registry.plan(problem).instance == supported[0]
        for instance in registry.candidates(problem):
            assert (instance.why_not(problem) is None) == (instance in supported)

    huge = st.sampled_from(OPS).flatmap(lambda op: rows(op, varied=True, most_elements=2**34))
    explore(huge, 300 if full else 10, pytestconfig, check)
