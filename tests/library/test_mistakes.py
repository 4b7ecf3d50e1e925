"""A wrong call of a fused operator names its cause."""

import numpy as np
import pytest

import ckgen
from ckgen.errors import InputError

X = np.ones((4, 8), "f4")
HEADS = np.ones((4, 2, 8), "f4")
TABLE = np.ones((4, 4), "f4")
TARGET = np.zeros(4, "i8")
MISTAKES = {
    "one of f8e4m3": lambda: ckgen.quantize(X, "f16"),
    "group must be from 1": lambda: ckgen.quantize(X, group=0),
    "group must be an integer": lambda: ckgen.quantize(X, group=2.0),
    "at most 127 for i8": lambda: ckgen.quantize(X, "i8", limit=200),
    "this one is given": lambda: ckgen.quantize(X, scale=1.0, group=4),
    "scale must have shape": lambda: ckgen.quantize(X, scale=np.ones(8, "f4")),
    "scale_dtype must be one of f16, bf16, f32, f64, e8m0": lambda: ckgen.quantize(X, scale_dtype="i8"),
    "dtype of x must be": lambda: ckgen.quantize(X.astype("i4")),
    'did you mean "group"': lambda: ckgen.quantize(X, grup=4),
    "missing a required argument": lambda: ckgen.quantize(),
    "option of quantize": lambda: ckgen.rmsnorm(X, quantize=("i8", {"groups": 4})),
    "quantize must be a dtype": lambda: ckgen.rmsnorm(X, quantize={"group": 4}),
    "is quantised to i8": lambda: ckgen.rmsnorm(X, quantize="i8", out_dtype="f16"),
    "along the last axis": lambda: ckgen.rmsnorm(X, dims=0, quantize=("i8", {"group": 2})),
    "gamma, which is missing": lambda: ckgen.layernorm(X, gamma_offset=1.0),
    "gamma_offset must be a number": lambda: ckgen.layernorm(X, X[0], gamma_offset=X[0]),
    "residual must have shape": lambda: ckgen.rmsnorm(X, residual=X[0], quantize="i8"),
    "must be even": lambda: ckgen.gated(X[:, :7]),
    "cannot go with up": lambda: ckgen.gated(X, X, interleaved=True),
    'did you mean "silu"': lambda: ckgen.gated(X, activation="sylu"),
    "one input and one output": lambda: ckgen.gated(X, activation="add"),
    "interleaved must be True or False": lambda: ckgen.gated(X, interleaved="no"),
    "tokens, heads, D": lambda: ckgen.rotary(X, TABLE, TABLE),
    "R from 2 to D = 8": lambda: ckgen.rotary(HEADS, X, X),
    "sin must have cos's shape": lambda: ckgen.rotary(HEADS, TABLE, TABLE[:3]),
    "each of 4 tokens; it has 3": lambda: ckgen.rotary(HEADS, TABLE[:3], TABLE[:3]),
    "positions must broadcast": lambda: ckgen.rotary(HEADS, TABLE, TABLE, TARGET[:3]),
    "positions must be i32 or i64": lambda: ckgen.rotary(HEADS, TABLE, TABLE, X[:, 0]),
    "mask must broadcast": lambda: ckgen.softmax(X[0], mask=X),
    "causal needs": lambda: ckgen.softmax(HEADS, 0, causal=True),
    "not logsumexp": lambda: ckgen.reduce("logsumexp", X, indices=True),
    'did you mean "logsumexp"': lambda: ckgen.reduce("logsumex", X),
    "target must have shape": lambda: ckgen.cross_entropy(X, TARGET[:3]),
    "label_smoothing must be from 0 to 1": lambda: ckgen.cross_entropy(X, TARGET, label_smoothing=2),
    "soft_cap must be positive": lambda: ckgen.cross_entropy(X, TARGET, soft_cap=0),
    "k must be from 1 to the 8": lambda: ckgen.topk_softmax(X, 9),
    'did you mean "sigmoid"': lambda: ckgen.topk_softmax(X, 2, score="sigmod"),
    "quantises, which has no gradient": lambda: ckgen.backward("quantize", (X, None), X),
    "has no variant": lambda: ckgen.instance("gated", "map", "f16", functor="thirds"),
    "argument of gated": lambda: ckgen.gated(X, dims=0),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake(cause):
    with pytest.raises(InputError, match=cause):
        MISTAKES[cause]()
