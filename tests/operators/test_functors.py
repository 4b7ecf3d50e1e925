"""The built-in functors' formulas are their reference too, so PyTorch checks them here."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import ckgen
from ckgen.errors import InputError
from ckgen.language.formula.evaluation import Evaluator
from ckgen.operators.builtin_functors import BUILT_IN, DERIVATIVES
from ckgen.operators.functors import DEFINED, find_functor

FINITE = [-30.0, -3.5, -1.0, -0.25, 0.0, 0.5, 1.0, 2.75, 30.0]
PARAMS = {"alpha": 0.75, "beta": 1.5, "gamma": 3.0, "scale": -2.5, "eps": 0.125}
PARAMS |= {"scale_in": 2.0, "scale_wei": 3.0, "scale_out": 5.0}
PLAIN = "exp log ceil floor sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh neg sigmoid relu"


def fast_gelu(t):
    return F.gelu(t, approximate="tanh")


TORCH = {
    **{name: getattr(torch, name) for name in (*PLAIN.split(), "add", "subtract", "multiply")},
    "pass_through": torch.clone,
    "unary_square": torch.square,
    "unary_abs": torch.abs,
    "unary_sqrt": torch.sqrt,
    "unary_divide": lambda x, scale: x.div(scale),
    "rcp": torch.reciprocal,
    "scale": lambda x, scale: x.mul(scale),
    "scale_and_reset_nan_to_minus_infinity": lambda x, scale: x.mul(scale).masked_fill(x.isnan(), -math.inf),
    "power": lambda x, alpha, beta, gamma: x.mul(beta).add(alpha).pow(gamma),
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "clipped_relu": lambda x, alpha, beta: F.hardtanh(x, alpha, beta),
    "elu": F.elu,
    "soft_relu": lambda x, alpha: F.softplus(x, alpha, threshold=100),
    "silu": F.silu,
    "swish": lambda x, beta: F.silu(beta * x) / beta,
    "logistic": lambda x, alpha: alpha * torch.sigmoid(x - math.log(alpha)),
    "gelu": F.gelu,
    "fast_gelu": fast_gelu,
    "conv_scale": lambda x, **scales: x * 30,
    "conv_invscale": lambda x, **scales: x / 30,
    "conv_scale_relu": lambda x, **scales: F.relu(x * 6) * 5,
    "conv_scale_add": lambda a, b, **scales: (a * 6 + b) * 5,
    "max": torch.maximum,
    "min": torch.minimum,
    "scale_add": lambda a, b, scale: torch.add(b, a, alpha=scale),
    "bilinear": lambda a, b, alpha, beta: torch.add(alpha * a, b, alpha=beta),
    "add_relu": lambda a, b: F.relu(a + b),
    "add_silu": lambda a, b: F.silu(a + b),
    "add_fast_gelu": lambda a, b: fast_gelu(a + b),
    "multiply_fast_gelu": lambda a, b: fast_gelu(a * b),
    "add_hardswish": lambda a, b: F.hardswish(a + b),
    "add_add": lambda *inputs: torch.stack(inputs).sum(0),
    "multiply_multiply": lambda *inputs: torch.stack(inputs).prod(0),
    "add_multiply": lambda a, b, c: a.add(b).mul(c),
    "multiply_add": lambda a, b, c: torch.addcmul(c, a, b),
    "add_relu_add": lambda a, b, c: F.relu(a + b) + c,
    "add_hardswish_add": lambda a, b, c: F.hardswish(a + b) + c,
    "add_add_fast_gelu": lambda a, b, c: fast_gelu(a + b + c),
    "multiply_add_fast_gelu": lambda a, b, c: fast_gelu(a * b + c),
    "scale_add_scale_add_relu": lambda a, b, c, alpha, beta: F.relu(alpha * a + beta * b + c),
    "normalize_in_infer": lambda x, *vectors, eps: F.batch_norm(x[None], *vectors, eps=eps)[0],
}


def computed(functor, program, inputs):
    params = {name: PARAMS[name] for name, _ in functor.params}
    with np.errstate(all="ignore"):
        names = dict(zip(functor.inputs, inputs, strict=True)) | params
        return Evaluator().results(program, names)[0], params


@pytest.mark.parametrize("name", BUILT_IN)
def test_against_pytorch(name):
    functor = find_functor(name)
    values = [*FINITE, math.nan, *([math.inf, -math.inf] if len(functor.inputs) == 1 else [])]
    inputs = np.array(list(itertools.product(values, repeat=len(functor.inputs)))).T.copy()
    result, params = computed(functor, functor.program, inputs)
    expected = TORCH[name](*torch.from_numpy(inputs), **params)
    np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if len(find_functor(name).inputs) == 1])
def test_derivatives_against_autograd(name):
    """Those that are given must agree at 0 and NaN too. The derived ones may differ at a corner."""
    values = [*FINITE, math.nan] if name in DERIVATIVES else [-2.6, -0.7, -0.2, 0.3, 0.8, 1.4, 3.1]
    x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    functor = find_functor(name)
    result, params = computed(functor, functor.slope, [x.detach().numpy()])
    TORCH[name](x, **params).sum().backward()
    is_defined = name in DERIVATIVES or TORCH[name](x, **params).isfinite().numpy()
    ours = np.broadcast_to(result, x.shape)[is_defined]
    np.testing.assert_allclose(ours, x.grad.numpy()[is_defined], rtol=1e-12, atol=1e-12)


def test_names():
    assert [find_functor(name).name for name in ("AddRelu", "TanH", "abs")] == [
        "add_relu",
        "tanh",
        "unary_abs",
    ]
    folded = find_functor("max", 4)
    assert computed(folded, folded.program, [1.0, 5.0, 7.0, 2.0])[0] == 7
    with pytest.raises(InputError, match='did you mean "swish"'):
        find_functor("swsh")


def test_a_users_functor_can_be_defined_again():
    x = np.array([1.0, 2.0])
    try:
        ckgen.functor("tested", "x", "x * k", {"k": 3})
        first = ckgen.instance("tested", "map", "f64")
        assert ckgen.reference("tested", x, k=2).tolist() == [2, 4]
        ckgen.functor("tested", "x", ["x + 1", "x - 1"])
        assert [y.tolist() for y in ckgen.reference("tested", x)] == [[2, 3], [0, 1]]
        assert "another definition" in first.why_not(ckgen.problem("tested", x))
    finally:
        del DEFINED["tested"]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (("a b", "x", "x"), "must be a letter"),
        (("relu", "x", "x"), "built-in"),
        (("wrong", ["x", "x"], "x"), "taken"),
        (("wrong", "x", "x", {"stream": 1}), "taken"),
        (("wrong", "x", "x", {"k": "1"}), "numbers"),
        (("wrong", [], "1"), "inputs must be"),
        (("wrong", "x", "x + y"), "column 5 .* unknown name"),
        (("wrong", "x", "2 * sigmod(x)"), 'column 5 .* did you mean "sigmoid"'),
        (("wrong", "x", "x[0]"), "column 1"),
    ],
)
def test_a_wrong_definition(arguments, cause):
    with pytest.raises(InputError, match=cause):
        ckgen.functor(*arguments)
    assert "wrong" not in DEFINED


@pytest.mark.parametrize("derivative", [["b", "a"], ("b",), [], 1])
def test_a_derivative_that_is_not_one_expression_is_refused_when_defined(derivative):
    with pytest.raises(InputError, match="the derivative of wrong must be one expression"):
        ckgen.functor("wrong", ["a", "b"], "a * b", derivative=derivative)
    assert "wrong" not in DEFINED
