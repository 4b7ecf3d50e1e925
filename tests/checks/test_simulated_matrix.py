"""The matrix on AMD's own machine code. Without --full it is a fixed sample, mostly on gfx942 and gfx1100."""

import runpy
from pathlib import Path

import pytest

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.checks.matrix import verify
from ckgen.checks.mistakes import first_mistake, probe_among
from ckgen.checks.samples import samples
from ckgen.operators.builtin_functors import BUILT_IN
from ckgen.operators.table import DEFINITIONS
from ckgen.selection.registry import shipped_registry
from ckgen.selection.source import Source
from ckgen.simulator import simulating
from tests.checks.test_matrix import sample
from tests.formulas.examples import EXAMPLES, define, problem_for
from tests.simulator.harness import TARGETS

ROOT = Path(__file__).parents[2]
MAIN_TARGETS = ("gfx942", "gfx1100")
DTYPES = ("f16", "f32", "f64")


def covering(instances, salt):
    """Every kernel, and then every operator that those leave out."""
    chosen = sample(instances, salt, 1)
    by_operator = {instance.op: instance for instance in (*sample(instances, salt, len(instances)), *chosen)}
    return list(dict.fromkeys([*chosen, *by_operator.values()]))


@pytest.mark.parametrize(
    "target", [t if t in MAIN_TARGETS else pytest.param(t, marks=pytest.mark.full_only) for t in TARGETS]
)
def test_shipped_instances(target, full):
    source = Source(target=target)
    instances = source.open().instances()
    if not full:
        instances = covering(instances, target)
    verdicts = list(verify(source, instances, simulate=True))
    assert instances and {verdict.instance for verdict in verdicts} == set(instances)
    failures = [f"{verdict.instance.name}\n{verdict.reason}" for verdict in verdicts if verdict.reason]
    assert not failures, "\n\n".join(failures)


def test_a_build_in_the_first_format():
    source = Source(build=ROOT / "tests/data/format-1/folder", target="gfx942")
    reasons = [verdict.reason for verdict in verify(source, source.open().instances(), simulate=True, jobs=1)]
    assert reasons and not any(reasons), reasons


def assert_kernels_pass(target, problems, full):
    """One tile of each kernel for each problem's operator. Without --full, they take turns at the kernels."""
    instances = []
    for turn, problem in enumerate(problems, TARGETS.index(target)):
        of_each_kernel = sample(shipped_registry(target).candidates(problem), target, 1)
        instances += of_each_kernel if full else [of_each_kernel[turn % len(of_each_kernel)]]
    registry = ckgen.Registry.from_instances(instances, target)
    assert not compile_ahead(instances, jobs=1)
    with simulating(target):
        for instance in instances:
            drawn = samples(instance)
            assert drawn, instance
            for problem in drawn:
                fault = Case(problem).run(registry.plan(problem, instance))
                assert fault is None, f"{instance.name} on {problem}: {fault}"
            if probe := probe_among(drawn):
                assert (fault := first_mistake(registry.plan(probe, instance))) is None, (
                    f"{instance}: {fault}"
                )


@pytest.mark.parametrize("target", TARGETS)
def test_formulas(target, full, forget_definitions):
    """Those of examples/formulas.py, and those that between them use the whole language."""
    before = set(DEFINITIONS)
    runpy.run_path(str(ROOT / "examples/formulas.py"))
    shown = sorted(DEFINITIONS.keys() - before)
    assert len(shown) >= 3
    for name in EXAMPLES:
        define(name)
    problems = [problem_of({"op": name, "dtype": "bf16", "shape": [8, 8]}) for name in shown]
    problems += [problem_for(name, (8, 8)) for name in EXAMPLES]
    assert_kernels_pass(target, problems if full else problems[TARGETS.index(target) :: len(TARGETS)], full)


@pytest.mark.parametrize("target", TARGETS)
def test_narrow_types(target, full):
    """gfx942 converts the FNUZ forms itself, and gfx1201 the others."""
    rows = [
        {"op": "layernorm", "dtype": "f8e4m3"},
        {"op": "softmax", "dtype": "f8e5m2fnuz", "out_dtype": "f32"},
        {"op": "rmsnorm", "dtype": "bf16", "out_dtype": "i8"},
        {"op": "add", "dtype": "f32", "out_dtype": "f8e5m2"},
        {"op": "permute", "dtype": "u8", "order": [1, 0]},
        {"op": "batchnorm_infer", "dtype": "f8e4m3fnuz"},
    ]
    problems = [problem_of(row | {"shape": [8, 8]}) for row in rows]
    assert_kernels_pass(target, problems if full else problems[TARGETS.index(target) :: len(TARGETS)], full)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled(2)
def test_fused_variants_that_no_list_ships(target, full):
    rows = [
        {"op": "quantize", "group": 32, "scale_dtype": "e8m0"},
        {"op": "quantize", "out_dtype": "f8e4m3fnuz", "scale_dtype": "f16"},
        {"op": "rmsnorm", "dtype": "f16", "quantize": "i8"},
        {"op": "gated", "activation": "gelu", "interleaved": True, "quantize": "f8e5m2"},
        {"op": "rotary", "dtype": "f16", "shape": [4, 2, 64], "interleaved": True},
        {"op": "softmax", "dtype": "f16", "scale": 0.5, "causal": True},
        {"op": "cross_entropy", "label_smoothing": 0.1, "soft_cap": 30.0, "gradient": True},
        {"op": "topk_softmax", "k": 4, "score": "sigmoid", "bias": True, "renormalize": True},
        {"op": "topk_softmax", "k": 4, "bias": True, "groups": 4, "top_groups": 2, "scale": 2.5},
        {"op": "store_kv", "k_scale": 0.5, "operands": {"k_cache": {"dtype": "f8e4m3fnuz"}}},
        {"op": "moe_combine"},
        {"op": "pool", "name": "max", "shape": [2, 8, 5, 5], "window": 3, "indices": True},
        {"op": "pool", "name": "mean", "shape": [2, 8, 5, 5], "window": 3, "count_padding": False},
        {"op": "image_to_column", "shape": [2, 8, 5, 5], "window": 3},
        {"op": "column_to_image", "shape": [9, 8], "image": [1, 2, 4, 4], "window": 2},
        {"op": "quantize", "group": [128, 128]},
        {"op": "gated", "quantize": ["f4e2m1", {"group": 32, "scale_dtype": "e8m0"}]},
        {"op": "moe_sort", "dtype": "i32", "experts": 8, "block": 4, "weights": True},
        {
            "op": "quantize",
            "out_dtype": "f4e2m1",
            "group": 16,
            "scale_dtype": "f8e4m3",
            "scale_layout": "aiter",
        },
    ]
    problems = [problem_of({"dtype": "bf16", "shape": [8, 64]} | row) for row in rows]
    assert_kernels_pass(target, problems if full else problems[TARGETS.index(target) :: len(TARGETS)], full)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled(2, start=1)
def test_functors(target, full):
    """The compiler narrows arithmetic to f16 where that is exact, so each type has its own instructions."""
    rows = [{"op": "elementwise", "functor": name, "dtype": dtype} for name in BUILT_IN for dtype in DTYPES]
    problems = [
        problem_of(row | {"shape": [1024]}) for row in (rows if full else rows[TARGETS.index(target) :: 31])
    ]
    registry = shipped_registry(target)
    assert not compile_ahead(map(registry.select, problems), jobs=1)
    with simulating(target):
        faults = {str(problem): Case(problem).run(registry.plan(problem)) for problem in problems}
    assert not {problem: fault for problem, fault in faults.items() if fault}
