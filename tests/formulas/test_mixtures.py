"""Seeded random mixtures of the language's features, and of the fused operators' options.

Each runs in every way that its plan can be split, with a random tile, against the reference.
"""

from random import Random

import pytest

import ckgen
from ckgen.catalog.workload_rows import problem_of
from ckgen.selection.registry import shipped_registry
from ckgen.timing.training import training_problems
from tests.formulas.test_random import OVER_THE_ROW, STEPS, needs_a_gpu
from tests.operators.harness import CPU, assert_right, fault_of_any_way

REDUCTIONS = [*OVER_THE_ROW, "argmax({}) / count", "sum({} > 0) / count", "sum(where(index == 1, {}, 0))"]
NORMS = [text for text in OVER_THE_ROW if "count" not in text]  # Only these can precede a cut.
CUTS = [("first", "second"), ("even", "odd")]
ALONG_THE_LAST_AXIS = ["cut input", "cut value", "cut output", "group", "fp4"]
FEATURES = [*ALONG_THE_LAST_AXIS, "table", "gather", "scatter", "random", "index"]
JOINS = [text for text in STEPS if text.count("{}") == 2]
SWITCHES = {
    "layernorm": {"residual": True, "gamma_offset": 1, "save_stats": True},
    "rmsnorm": {"residual": True, "gamma_offset": 1, "save_stats": True},
    "gated": {"interleaved": True},
    "quantize": {},
    "softmax": {"mask": True, "causal": True, "scale": 0.5},
    "cross_entropy": {"gradient": True, "label_smoothing": 0.1, "soft_cap": 2.0},
}


def random_shape(random):
    """The last length is a multiple of 4, so that half of it is still even."""
    length = random.choice([4, 28, 128, 520, 2044, 4096, 20_004, 131_072, 280_004])
    return [random.choice([1, 2, 3]), random.choice([1, 2] if length > 5000 else [1, 5, 16, 37]), length]


def chain(random, leaves, reductions):
    """Lines that join all the leaves into v, with up to two reductions among them."""
    lines = [f"v = {random.choice(JOINS).format('v', leaf)}" for leaf in leaves[1:]]
    for reduction in random.sample(reductions, random.choice([0, 0, 1, 1, 2])):
        step = random.choice(JOINS).format("v", f"({reduction.format('v')})")
        lines.insert(random.randint(0, len(lines)), f"v = {step}")
    return [f"v = {leaves[0]}", *lines]


def mixed_formula(random):
    """Like the two functions below, it gives a workload row, and whether that has a gradient."""
    features = set(random.sample(FEATURES, random.choice([1, 2, 2, 3])))
    if features & {"cut output", "scatter"}:
        features.discard("fp4")
    if features & {"cut input", "gather", "random"}:
        features.discard("cut value")
    shape = random_shape(random)
    shape[-1] += random.choice([0, 1]) * features.isdisjoint({"cut input", "cut value", "fp4"})
    row = {"op": "mixed", "shape": shape}
    if features.isdisjoint({*ALONG_THE_LAST_AXIS, "gather", "scatter"}):
        row["dims"] = random.choice([[2], [1], [1, 2]])
    space = [*shape[:-1], shape[-1] // 2] if "cut input" in features else shape
    inputs = {"x": "all", "z": "all", "w": "weights", "k": "kept"}
    operands = {"z": {"shape": [length if random.random() < 0.6 else 1 for length in space]}}
    leaves = [f"x.{part}" for part in random.choice(CUTS)] if "cut input" in features else ["x"]
    if features & {"table", "scatter"}:
        inputs["i"], operands["i"] = "kept", {"dtype": "i64"}
    if "table" in features:
        inputs["t"] = "table"
        leaves.append("where(0 <= i and i < 2, t[i], 0)")
    if "gather" in features:
        inputs |= {"u": "table", "j": "all"}
        operands["j"] = {"dtype": "i32", "shape": [*space[:-1], random.choice([1, space[-1]])]}
        operands["u"] = {"shape": [3, space[-1]]}
        leaves.append("where(0 <= j and j < 3, u[j], 0)")
    if "random" in features:
        inputs["seed"], operands["seed"] = "kept", {"dtype": "i64", "shape": []}
        leaves.append("random(seed)")
    if "index" in features:
        leaves.append("(index / count_along(-1) + index_along(0))")
    leaves += random.sample(["z", "w", "k"], random.choice([1, 2, 3]))

    lines = chain(random, leaves, NORMS if "cut value" in features else REDUCTIONS)
    if "cut value" in features:
        operands["z"]["shape"][-1] = shape[-1]
        lines += ["v = v + z", "v = v.{} * v.{}".format(*random.choice(CUTS))]
    outputs = {"y": "f4e2m1" if "fp4" in features else "x"}
    if random.random() < 0.3:
        outputs["s"] = "f32"
        lines.append("s = mean(v)")
    if "group" in features:
        outputs["g"] = "f32"
        lines += [f"g = group_max(abs(v), {random.choice([2, 8, 32, 100, 128])})", "v = v / (1 + g)"]
    target = "y[i]" if "scatter" in features else "y"
    if "cut output" in features:
        first, second = random.choice(CUTS)
        lines += [f"{target}.{first} = v", f"{target}.{second} = v * k"]
    else:
        lines.append(f"{target} = v")
    ckgen.formula("mixed", inputs, outputs, "\n".join(lines))
    return row | {"operands": operands}, not features & {"group", "fp4"}


def windowed_formula(random):
    lines = chain(random, ["x", *random.sample(["w", "inside", "x"], 2)], REDUCTIONS)
    lines.append(f"y = {random.choice(['sum(v)', 'max(v)', 'logsumexp(v)', 'v'])}")
    ckgen.formula("mixed", {"x": "windows", "w": "weights"}, {"y": "x"}, "\n".join(lines))
    shape = [random.choice(lengths) for lengths in ([1, 3], [1, 5, 16, 72], [5, 12], [7, 16, 33])]
    options = {"window": [2, 3], "stride": [1, 2], "padding": [0, 1], "layout": ["nchw", "nhwc"]}
    return {"op": "mixed", "shape": shape} | {key: random.choice(options[key]) for key in options}, True


def fused_operator(random):
    op, shape = random.choice(list(SWITCHES)), random_shape(random)
    row = {key: value for key, value in SWITCHES[op].items() if random.random() < 0.5}
    code = random.choice(["f8e4m3", "i8", "f4e2m1"])
    scales = {"group": random.choice([None, 16, 32, 100, 128]), "scale_dtype": random.choice(["f32", "e8m0"])}
    if op.endswith("norm") and random.random() < 0.3:
        row["operands"] = {"gamma": {"shape": [shape[0], 1, shape[2]]}}
    if op == "quantize":
        row |= scales | {"out_dtype": code}
    elif op in ("layernorm", "rmsnorm", "gated"):
        row["quantize"] = [code, scales]
    return {"op": op, "shape": shape} | row, False


def check_mixture(registry, seed):
    random = Random(seed)
    row, has_gradient = random.choice([*[mixed_formula] * 5, *[fused_operator] * 2, windowed_formula])(random)
    row["dtype"] = random.choice(["f16", "bf16", "f32", "f64"])
    if "layout" not in row and random.random() < 0.4:
        row |= {"alignment": 8} if random.random() < 0.5 else {"layout": "nhwc"}
    problem = problem_of(row)
    for each in training_problems(problem) if has_gradient else [problem]:
        assert (fault := fault_of_any_way(registry, each, random)) is None, f"{row}: {fault}"


@pytest.mark.parametrize("seed", range(48))
@pytest.mark.sampled(12)
def test_on_the_cpu(seed):
    check_mixture(shipped_registry(CPU), seed)


@needs_a_gpu
@pytest.mark.parametrize("seed", range(48))
def test_on_a_gpu(seed):
    check_mixture(ckgen.Registry.from_yaml(), seed)


@pytest.mark.parametrize("length", [256, 100_001])
def test_groups_whose_terms_read_weights(length):
    """With no reduction of a row, these terms are kept. A long norm's last part is such a formula."""
    body = "v = x * w + w; scale = group_max(abs(v), 32); q = v / scale"
    ckgen.formula("grouped", {"x": "all", "w": "weights"}, {"q": "x", "scale": "f32"}, body)
    rows = [{"op": "grouped"}, {"op": "layernorm", "quantize": ["f8e4m3", {"group": 32}]}]
    assert_right([problem_of(row | {"dtype": "f16", "shape": [2, length]}) for row in rows])
