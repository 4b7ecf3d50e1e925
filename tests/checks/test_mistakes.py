"""`verify` passes a user's operators, and fails each after a mistake that comes naturally."""

import re

from ckgen.checks.matrix import verify
from ckgen.selection.source import Source

PLUG_IN = """
from dataclasses import replace
from pathlib import Path

import numpy as np

from ckgen.extend import Operand, Operator, Space, axes_of, register_operator
from ckgen.operators.table import find_operator


def space(scores, bias=None, *, dims=-1, eps=1e-12, alpha=1.0, beta=1.0, save=False):
    axes = axes_of("dims", dims, scores)
    return Space(scores.shape, reduced=axes, weights=axes)


def softmax(v):
    logits = v.scores + v.bias
    top = logits.max(v.axes, keepdims=True)
    powers = np.exp(logits - top)
    total = powers.sum(v.axes, keepdims=True)
    return {"y": v.alpha * powers / total, "each": top + np.log(total)}


def standardize(v):
    variance = v.scores.var(v.axes, keepdims=True)
    y = (v.scores - v.scores.mean(v.axes, keepdims=True)) / np.sqrt(variance + v.eps)
    return {"y": v.alpha * y + v.beta * v.bias, "each": variance}


def geometric(v):
    mean = np.exp(np.log(v.scores).mean(v.axes, keepdims=True))
    return {"y": v.scores / mean, "each": mean}


def define(name, reference, early=True, domain=None):
    operands = (
        Operand("scores", domain=domain),
        Operand("bias", "weights", fill=0.0, early=early),
        Operand("y", output=True),
        Operand("each", "kept", output=True, when="save"),
    )
    register_operator(Operator(name, f"{name}.hip", operands, space, reference, folder=Path(__file__).parent))


def gradient(v):
    terms = v.dy * v.x * v.x * v.inv_std
    return backward.reference(v) | {"dgamma": terms.sum(v.weight_axes, keepdims=True)}


backward = find_operator("rmsnorm_backward")
register_operator(replace(backward, name="borrowed_weight_sums", reference=gradient))
"""
TEMPLATES = {
    "softmax": """
struct Op : Steps {
    struct State { Real max = -3e38f, sum = 0; };
    struct Row { Real max, factor; };
    static constexpr bool AnchorsAll = true;
    static DEVICE void anchor(State& s, const Element& e) { s.max = maximum(s.max, e.scores + e.bias); }
    static DEVICE void add(State& s, const Element& e) { s.sum += math::exp(e.scores + e.bias - s.max); }
    static DEVICE State merge(const State& a, const State& b) {
        if (a.sum == 0 || b.sum == 0) return a.sum == 0 ? b : a;
        const Real max = maximum(a.max, b.max);
        return {max, a.sum * math::exp(a.max - max) + b.sum * math::exp(b.max - max)};
    }
    static DEVICE Row finish(const State& s, Element& row) {
        row.each = s.max + math::log(s.sum);
        return {s.max, row.alpha / s.sum};
    }
    static DEVICE void apply(Element& e, const Row& r) {
        e.y = math::exp(e.scores + e.bias - r.max) * r.factor;
    }
};
""",
    "standardize": """
struct Op : Steps {
    struct State { Real count = 0, pivot = 0, sum = 0, squares = 0; };
    struct Row { Real pivot, offset, scale; };
    static DEVICE void anchor(State& s, const Element& e) { s.pivot = e.scores; }
    static DEVICE void add(State& s, const Element& e) {
        const Real distance = e.scores - s.pivot;
        s = {s.count + 1, s.pivot, s.sum + distance, s.squares + distance * distance};
    }
    static DEVICE State merge(const State& a, const State& b) {
        if (a.count == 0) return b;
        const Real shift = b.pivot - a.pivot, sum = b.sum + b.count * shift;
        return {a.count + b.count, a.pivot, a.sum + sum, a.squares + b.squares + shift * (b.sum + sum)};
    }
    static DEVICE Row finish(const State& s, Element& row) {
        const Real offset = s.sum / row.count;
        row.each = s.squares / row.count - offset * offset;
        return {s.pivot, offset, 1 / math::sqrt(row.each + row.eps)};
    }
    static DEVICE void apply(Element& e, const Row& r) {
        e.y = e.alpha * (e.scores - r.pivot - r.offset) * r.scale + e.beta * e.bias;
    }
};
""",
    "geometric": """
struct Op : Steps {
    struct State { Real sum = 0; };
    struct Row { Real mean; };
    static DEVICE void add(State& s, const Element& e) { s.sum += math::log(e.scores); }
    static DEVICE State merge(const State& a, const State& b) { return {a.sum + b.sum}; }
    static DEVICE Row finish(const State& s, Element& row) {
        row.each = math::exp(s.sum / row.count);
        return {row.each};
    }
    static DEVICE void apply(Element& e, const Row& r) { e.y = e.scores / r.mean; }
};
""",
}
WRONG = r"\] is \S+; it should be"
POSITIVE = ", domain=(0.5, 2.0)"
SOFTMAX_MERGE = "return {max, a.sum * math::exp(a.max - max) + b.sum * math::exp(b.max - max)};"
# Each has a reference, more arguments for `define`, a replacement in the template, and its fault's words.
VARIANTS = {
    "right_softmax": ("softmax", "", "", "", None),
    "right_standardize": ("standardize", "", "", "", None),
    "right_geometric": ("geometric", POSITIVE, "", "", None),
    "maximum_from_infinity": ("softmax", "", "-3e38f", "-infinity<Real>()", "with masked"),
    "maximum_from_zero": ("softmax", "", "-3e38f", "0", "with a large negative mean"),
    "maximum_without_bias": (
        "softmax",
        "",
        "s.max, e.scores + e.bias",
        "s.max, e.scores",
        "with a large mean",
    ),
    "no_anchors_all": ("softmax", "", "AnchorsAll = true", "AnchorsAll = false", "with masked"),
    "forgotten_early": ("softmax", ", early=False", "", "", WRONG),
    "merge_without_rescaling": ("softmax", "", SOFTMAX_MERGE, "return {max, a.sum + b.sum};", WRONG),
    "output_never_set": ("softmax", "", "row.each =", "", r"each\[.* is 0;"),
    "ignored_scalar": ("softmax", "", "row.alpha", "1", WRONG),
    "ignored_eps": ("standardize", "", " + row.eps", "", WRONG),
    "ignored_optional": ("standardize", "", " + e.beta * e.bias", "", WRONG),
    "swapped_scalars": ("standardize", "", "e.beta", "e.alpha", WRONG),
    "naive_variance": ("standardize", "", "s.pivot = e.scores;", "", "with a large mean"),
    "merge_divides_by_an_empty_count": (
        "standardize",
        "",
        "b.count * shift",
        "b.count * shift * b.count / b.count",
        WRONG,
    ),
    "undeclared_domain": ("geometric", "", "", "", "no finite y.*`domain`"),
    "wrong_in_its_domain": ("geometric", POSITIVE, "s.sum +=", "s.sum =", WRONG),
}
FAULTS = {name: variant[-1] for name, variant in VARIANTS.items()}
FAULTS["borrowed_weight_sums"] = "its weight_sums, weight_gradient, has another reference: dgamma"


def test_natural_mistakes_fail_and_the_right_operators_pass(tmp_path, forget_definitions):
    program = PLUG_IN
    for name, (reference, arguments, old, new, _) in VARIANTS.items():
        assert old in TEMPLATES[reference]
        (tmp_path / f"{name}.hip").write_text(TEMPLATES[reference].replace(old, new))
        program += f"define({name!r}, {reference}{arguments})\n"
    (tmp_path / "own.py").write_text(program)
    path = tmp_path / "instances.yaml"
    path.write_text(
        f"version: 1\noperators: [.]\ninstances: [{{op: {list(FAULTS)}, kernel: row, dtypes: f32}}]"
    )
    source = Source(instances=path, target="cpu-wave64")
    reasons = {v.instance.op: v.reason for v in verify(source, source.open().instances(), jobs=1)}
    assert reasons.keys() == FAULTS.keys()
    for name, fault in FAULTS.items():
        assert re.search(fault, reasons[name] or "") if fault else reasons[name] is None, (
            name,
            reasons[name],
        )
