"""What an operator declares decides what is done with it; the names that it uses decide nothing."""

import inspect
from dataclasses import replace

import numpy as np
import pytest

import ckgen
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.checks import Case, make_arrays
from ckgen.extend import InputError, Operand, Operator, Space
from ckgen.operators.table import DEFINITIONS
from ckgen.timing.torch_fixture import TorchFixture
from tests.operators.harness import CPU, ROWWISE
from tests.operators.synthetic.operators import CENTRE, CENTRE_SUMS, rows_space

pytestmark = pytest.mark.usefixtures("define")
X = np.ones((2, 4), np.float32)


def centre(shape=(6, 64), **row):
    return problem_of({"op": "centre", "dtype": "f32", "shape": list(shape)} | row)


def registry_of(*pairs, **variant):
    instances = [ckgen.instance(op, kernel, "f32", **variant) for op, kernel in pairs]
    return ckgen.Registry.from_instances(instances, CPU)


def changed(operator, name, /, **fields):
    """The operator with one operand changed."""
    return replace(
        operator, operands=tuple(replace(o, **fields) if o.name == name else o for o in operator.operands)
    )


def simple(*inputs, reference=lambda v: {"y": 0.0}):
    """An operator over the last axis, whose arguments are these inputs."""

    def space(**tensors):
        return rows_space(tensors[inputs[0].name], -1)

    parameters = [inspect.Parameter(o.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for o in inputs]
    space.__signature__ = inspect.Signature(parameters)
    return Operator("simple", "", (*inputs, Operand("y", output=True)), space, reference)


@pytest.mark.parametrize(
    "row",
    [
        {"lift": 3.0},
        {"shape": [5, 3, 8], "dims": [0, 2], "spread": False, "offset": False},
        {"shape": [5, 3, 8], "offset": False, "operands": {"spread": {"shape": [5, 1, 1]}}},
        {"shape": [0, 8]},
        {"epilogue": ["swish", {"beta": 2.0}]},
    ],
    ids=str,
)
def test_the_operator_named_in_weight_sums_gives_them(row):
    problem = centre(**row)
    registry = registry_of(("centre", "sweep"), ("centre_sums", "sweep"), epilogue=problem.epilogue)
    plan = registry.plan(problem)
    assert [task.instance.op for task in plan.tasks] == ["centre_sums", "centre"]
    assert Case(problem).run(plan) is None
    assert problem_of(row_of(problem.second_reduction)).tensors == problem.second_reduction.tensors


def test_without_weight_sums_only_a_kernel_that_sums_weights_accepts(define):
    """d_spread is upstream * scores * scores * gate, which no shipped operator computes."""
    define(replace(CENTRE, weight_sums=None))
    with pytest.raises(ckgen.UnsupportedProblem, match="does not sum weights"):
        registry_of(("centre", "row")).plan(centre())
    registry = registry_of(("centre", "row"), ("centre", "band"))
    assert registry.plan(centre(sums=False), "centre_row_f32").instance.kernel == "row"
    plan = registry.plan(centre())
    assert [task.instance.kernel for task in plan.tasks] == ["band"]
    assert Case(centre()).run(plan) is None
    with pytest.raises(ckgen.UnsupportedProblem, match="its weight sums need weight_sums"):
        registry.plan(centre((0, 64)))


def other_sums(space):
    return replace(CENTRE_SUMS, space=space)


MISFITS = [
    (replace(CENTRE, weight_sums="centre_sum"), 'unknown operator "centre_sum"; did you mean "centre_sums"'),
    (replace(CENTRE, weight_sums="weight_gradient"), "weight_gradient needs dy, which is not an input"),
    (changed(CENTRE_SUMS, "d_spread", name="d_other"), "outputs must be d_offset, d_spread.*d_other"),
    (changed(CENTRE_SUMS, "d_spread", spans="weights"), r"spanning the kept axes.*d_spread \(weights\)"),
    (changed(CENTRE_SUMS, "offset", fill=0.0), "fill for offset is 0.0, and not 0.25"),
    (changed(CENTRE_SUMS, "offset", fill=None), "needs offset"),
    (changed(CENTRE_SUMS, "offset", updated=True), "would write its input offset"),
    (changed(CENTRE_SUMS, "gate", spans="kept"), "gate must have shape"),
    (other_sums(lambda scores, upstream, gate, offset: None), "needs the argument dims"),
    (
        other_sums(lambda scores, upstream, gate, offset, dims, rate=1.0: None),
        "scalar rate, which centre lacks",
    ),
    (other_sums(lambda scores, upstream, gate, offset, dims, more: None), "argument more needs a default"),
    (
        other_sums(lambda scores, upstream, gate, offset, dims: Space(scores.shape, (1,))),
        r"dims \(0,\) reduced",
    ),
]


@pytest.mark.parametrize(("operator", "cause"), MISFITS, ids=[cause for _, cause in MISFITS])
def test_weight_sums_that_do_not_fit_are_refused(operator, cause, define):
    define(operator)
    with pytest.raises(InputError, match=rf"{cause}.*\(centre names \w+ in weight_sums\)"):
        registry_of(("centre", "sweep")).plan(centre(offset=False))


@pytest.mark.parametrize("op", [op for op in ROWWISE if op in DEFINITIONS and op != "reduce"])
@pytest.mark.sampled(2)
def test_a_renamed_operator_computes_the_same(op, define):
    define(replace(DEFINITIONS[op].operator(), name="renamed"))
    row = {"op": "renamed", "dtype": "f32", "shape": [3, 20]} | ROWWISE[op]
    problem = problem_of(row | {o.when: False for o in DEFINITIONS[op].operator().summed})
    kernel = "map" if "map" in problem.operator.kernels else "sweep"
    assert Case(problem).run(registry_of(("renamed", kernel), functor=problem.functor).plan(problem)) is None


def test_an_operator_may_have_several_names(define):
    total = DEFINITIONS["reduce"].operator()
    define(
        replace(total, name="totals", functors=("sum", "total"), space=lambda name, x: Space(x.shape, (0,)))
    )
    assert ckgen.call("totals", "Total", np.ones((3, 2), np.float32)).tolist() == [3, 3]
    assert problem_of({"op": "totals", "name": "total", "dtype": "f32", "shape": [3, 2]}).functor == "total"
    with pytest.raises(InputError, match='unknown name for totals "mean"'):
        ckgen.call("totals", "mean", np.ones(3, np.float32))


def test_the_lead_and_the_direction_are_declared_or_conventional(define):
    assert (CENTRE.lead.name, CENTRE.backward) == ("scores", True)
    conventional = simple(Operand("dy"), Operand("x"))
    assert (conventional.lead.name, conventional.backward) == ("x", True)
    assert not replace(conventional, backward=False).backward
    assert not simple(Operand("a"), Operand("b")).backward
    define(changed(conventional, "dy", leads=True))
    assert ckgen.problem("simple", X.astype("f2"), X).dtypes["y"] == "f16"


@pytest.mark.parametrize("draw", [make_arrays, lambda problem: TorchFixture(problem, CPU).arrays])
def test_data_lies_in_each_operands_domain(draw, define):
    inputs = (
        Operand("counts", domain=(3, 4)),
        Operand("mean", "kept", domain=(-9, -8)),
        Operand("variance", "kept"),
        Operand("steps", domain=lambda t, v: np.rint(t.clip(0, 1)) * v.count),
        Operand("label", "kept", kind="index"),
    )
    define(simple(*inputs))
    arrays = draw(problem_of({"op": "simple", "dtype": "f32", "shape": [200, 5]}))
    for name, low, high in ("counts", 3, 4), ("mean", -9, -8), ("variance", 0.5, 2):
        assert low <= arrays[name].min() < arrays[name].max() <= high
    assert set(arrays["steps"].flat) == {0, 5}
    assert set(arrays["label"]) == set(range(5))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"domain": (0, np.inf)}, r"domain of a must be a finite \(low, high\)"),
        ({"domain": (2, 1)}, "domain of a"),
        ({"domain": "positive"}, "domain of a"),
        ({"kind": "indices"}, "unknown kind of a"),
        ({"spans": "weight"}, 'did you mean "weights"'),
    ],
)
def test_a_wrong_declaration_is_named(fields, cause):
    with pytest.raises(InputError, match=cause):
        Operand("a", **fields)


def test_inputs_of_one_role_have_one_dtype(define):
    define(simple(Operand("a"), Operand("b", role="a")))
    with pytest.raises(InputError, match="b must have dtype f32; it has f16"):
        ckgen.problem("simple", X, X.astype("f2"))


@pytest.mark.parametrize("name", ["slope", "axes", "given", "xp"])
def test_an_operand_hides_the_references_other_names(name, define):
    define(simple(Operand(name), reference=lambda v: {"y": 2 * getattr(v, name)}))
    np.testing.assert_array_equal(ckgen.reference("simple", X), 2 * X)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [(lambda v: {"z": v.a}, "gives no y"), (lambda v: {"y": v.a.sum(1)}, r"gives y the shape \(2,\)")],
)
def test_a_wrong_reference_is_named(reference, cause, define):
    define(simple(Operand("a"), reference=reference))
    with pytest.raises(InputError, match=f"the reference of simple {cause}"):
        ckgen.reference("simple", X)
