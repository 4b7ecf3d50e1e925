import numpy as np
import pytest

import ckgen
from ckgen.builder.codegen import source
from ckgen.errors import InputError

INPUTS = {"x": "all", "w": "weights", "i": "kept", "t": "table"}
X = np.ones((2, 4), "f4")


def define(body="y = x", name="mine", inputs=INPUTS, outputs=None, params=None):
    return ckgen.formula(name, inputs, outputs or {"y": "x"}, body, params)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("r = mean(x)\n  y = x * rr", 'line 2, column 11: unknown name "rr"; did you mean "r"'),
        ("y = (x +\n  sqr(x))", 'line 2, column 3: unknown function "sqr"; did you mean "sqrt"'),
        ("y = any(x)", "write max(v != 0)"),
        ("y = ant(x)", 'unknown function "ant"; known: sum'),
        ("y = sum(x).even", "only a value for each element has .even"),
        ("y = x * (x * 2).even", "cannot meet a part"),
        ("v = (x * w).even; y = v.odd", "cannot meet a part"),
        ("y = (x * random(i)).first", "cannot meet random numbers"),
        ("y = (x * w).even + w.first", "in halves or in pairs, but not in both"),
        ("y = x.odd * argmax(x)", "argmax cannot take a value that is cut"),
        ("y = (x * count).odd", "write count_along(-1)"),
        ("y.odd = x; y.even = x.odd", "y.odd is a part, and is given a value of the whole row"),
        ("y = x +", "line 1, column 7: invalid syntax"),
        ("y = x  # fine\ny += 1", "line 2, column 1: each line must be an assignment"),
        ("y = y * x", "column 5: y has no value here"),
        ("y = sum(x, 1)", "sum takes 1 argument(s); `dims` names the row"),
        ("y = max(x, w, x)", "max takes 1 argument, over the row, or 2"),
        ("y = standardize(x)", "standardize takes 2 argument(s)"),
        ("y = exp(x) ^ 2", "^ takes integers, and is given a real; write ** for a power"),
        ("y = where(~((x > 0) & (x < 1)), x, 0)", "both true; write not"),
        ("y = random(i + 1)", 'column 12: this must name a "kept" input'),
        ("y = random(i) * i", "i is a seed, so only random may read it"),
        ("y = sum(x, axis=1)", "`dims` names the row"),
        ("y = x.sum()", "write f(v) for v.f()"),
        ("y = add(x)", "only a functor of one input"),
        ("y = rounded(x, 2)", "column 16: this must name an operand"),
        ("y = t", "t is a table; write t[i]"),
        ("y = x[i]", 'only an input that is a "table"'),
        ("y = t[index].first + (x * t[index]).first", "an index for each element cannot be cut"),
        ("y = t[argmax(x)]", "cannot depend on a reduction"),
        ("y = t[i] + t[i, 1]", "column 12: t must always have the same number of indices"),
        ("y = " + " + ".join(f"t[i + {n}]" for n in range(17)), "may take 16 entries"),
        ("y[i] = x; y[i + 1] = x", "column 11: y has another index already"),
        ("y[j] = x", 'column 3: unknown name "j"'),
        ("y[index] = x", 'must follow from "kept" inputs'),
        ("z[i] = x", "only an output is assigned in parts or by an index"),
        ("y[i] = group_max(x, 2)", "takes no index"),
        ("z = x", "never assigns the output y"),
        ("y = __import__('os')", "column 16: unexpected"),
        ("y = x.real", 'unknown part of x "real"'),
        ("y = x\n" * 6000, "may have 30000 characters"),
        ("y = x" + " + x" * 600, "a line may have 2000 characters"),
        ("y = x\n" + "y = gelu(y)\n" * 600, "may have 1000 steps"),
        ("y = x\n" + "y = x - sum(y)\n" * 17, "line 18, column 9: at most 16 reductions"),
        ("y = x\n" + "".join(f"y = y + sum(x + {n})\n" for n in range(49)), "may have 48 reductions"),
    ],
    ids=lambda text: text[:24],
)
def test_in_the_body(body, message):
    with pytest.raises(InputError, match=r"^formula mine: ") as error:
        define(body)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "softmax"}, "name of an operator or a functor"),
        ({"name": "relu"}, "name of an operator or a functor"),
        ({"name": "a b"}, "must be a letter"),
        ({"inputs": ["x"]}, "inputs must map names"),
        ({"inputs": {"x": "weights"}}, 'spans "all", or a "table" and a "kept" one'),
        ({"inputs": {"x": "all", "w": "weight"}}, 'did you mean "weights"'),
        ({"inputs": {"x": "all", "count": "kept"}}, '"count": it is taken'),
        ({"outputs": {"x": "x"}}, '"x": it is taken'),
        ({"outputs": {"y": "f17"}}, "unknown dtype or input for the output y"),
        ({"params": {"shape": 1}}, '"shape": it is taken'),
        ({"params": {"eps": "small"}}, "must map names to numbers"),
        ({"body": ["y = x"]}, "must be text"),
    ],
)
def test_in_the_declaration(arguments, message):
    with pytest.raises(InputError, match=message):
        define(**arguments)


def test_in_a_call():
    function = define("y = x * w * t[i] + eps", params={"eps": 0})
    w, i, t = X[0], np.zeros(2, "i4"), X
    for inputs, options, message in [
        ((X, X[:, 0], i, t), {}, r"w must have shape \(4,\)"),
        ((X, w, i, t[:, :3]), {}, r"each entry of t must have shape \(4,\)"),
        ((X, w, i, t[:0]), {}, "the table t needs an entry"),
        ((X, w, i), {}, "missing a required argument: 't'"),
        ((X, w, i, t), {"esp": 1.0}, 'unknown argument of mine "esp"'),
        ((X, w, i, t), {"dims": 2}, "dims names axis 2"),
    ]:
        with pytest.raises(InputError, match=message):
            function(*inputs, **options)


def test_no_name_or_comment_of_the_users_reaches_the_source():
    inputs = {"asm": "all", "axes": "weights", "xp": "kept"}
    function = define(
        "volatile = sum(asm * axes) + xp # secret\nconstinit = volatile * goto",
        "mine",
        inputs,
        {"constinit": "f32"},
        {"goto": 2},
    )
    text = source(ckgen.instance("mine", "row", "f32"))
    assert not [word for word in ("volatile =", "constinit", "goto", "secret", "e.asm") if word in text]
    for call in function, lambda *inputs: ckgen.reference("mine", *inputs):
        assert call(X, X[0], X[:, 0]).tolist() == [10, 10]
