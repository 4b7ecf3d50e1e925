"""Composable Kernel's functors, under its names in snake case: inputs, formula and parameters."""


def _relu(t: str) -> str:
    return f"max({t}, 0)"


def _fast_gelu(t: str) -> str:
    return f"{t} * sigmoid({t} * (1.5957691216057308 + 0.07135481627260025 * {t} * {t}))"


_HARDSWISH = "(a + b) * clamp(a + b + 3, 0, 6) * 0.16666666666666666"
_NORMAL_CDF = "(0.5 + 0.5 * erf(x * 0.7071067811865476))"
_PLAIN = "exp log ceil floor sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_CONV = {"scale_in": 1.0, "scale_wei": 1.0, "scale_out": 1.0}

BUILT_IN: dict[str, tuple[str, str, dict[str, float]]] = {
    "pass_through": ("x", "x", {}),
    **{name: ("x", f"{name}(x)", {}) for name in _PLAIN.split()},
    "unary_square": ("x", "x * x", {}),
    "unary_abs": ("x", "abs(x)", {}),
    "unary_sqrt": ("x", "sqrt(x)", {}),
    "unary_divide": ("x", "x / scale", {"scale": 1.0}),
    "neg": ("x", "-x", {}),
    "rcp": ("x", "1 / x", {}),
    "scale": ("x", "scale * x", {"scale": 1.0}),
    "scale_and_reset_nan_to_minus_infinity": ("x", "where(x != x, -inf, scale * x)", {"scale": 1.0}),
    "power": ("x", "(alpha + beta * x) ** gamma", {"alpha": 0.0, "beta": 1.0, "gamma": 2.0}),
    "relu": ("x", _relu("x"), {}),
    "leaky_relu": ("x", "where(x >= 0, x, alpha * x)", {"alpha": 0.01}),
    "clipped_relu": ("x", "clamp(x, alpha, beta)", {"alpha": 0.0, "beta": 1.0}),
    "elu": ("x", "where(x > 0, x, alpha * expm1(x))", {"alpha": 1.0}),
    "soft_relu": ("x", "(max(alpha * x, 0) + log1p(exp(-abs(alpha * x)))) / alpha", {"alpha": 1.0}),
    "sigmoid": ("x", "sigmoid(x)", {}),
    "silu": ("x", "x * sigmoid(x)", {}),
    "swish": ("x", "x * sigmoid(beta * x)", {"beta": 1.0}),
    "logistic": ("x", "alpha / (1 + alpha * exp(-x))", {"alpha": 1.0}),
    "gelu": ("x", f"x * {_NORMAL_CDF}", {}),
    "fast_gelu": ("x", _fast_gelu("x"), {}),
    "conv_scale": ("x", "x * scale_in * scale_wei * scale_out", _CONV),
    "conv_invscale": ("x", "x / scale_in / scale_wei / scale_out", _CONV),
    "conv_scale_relu": ("x", _relu("x * scale_in * scale_wei") + " * scale_out", _CONV),
    "conv_scale_add": ("a b", "(a * scale_in * scale_wei + b) * scale_out", _CONV),
    "add": ("a b", "a + b", {}),
    "subtract": ("a b", "a - b", {}),
    "multiply": ("a b", "a * b", {}),
    "max": ("a b", "max(a, b)", {}),
    "min": ("a b", "min(a, b)", {}),
    "scale_add": ("a b", "scale * a + b", {"scale": 1.0}),
    "bilinear": ("a b", "alpha * a + beta * b", {"alpha": 1.0, "beta": 1.0}),
    "add_relu": ("a b", _relu("a + b"), {}),
    "add_silu": ("a b", "(a + b) * sigmoid(a + b)", {}),
    "add_fast_gelu": ("a b", _fast_gelu("(a + b)"), {}),
    "multiply_fast_gelu": ("a b", _fast_gelu("(a * b)"), {}),
    "add_hardswish": ("a b", _HARDSWISH, {}),
    "add_add": ("a b c", "a + b + c", {}),
    "multiply_multiply": ("a b c", "a * b * c", {}),
    "add_multiply": ("a b c", "(a + b) * c", {}),
    "multiply_add": ("a b c", "a * b + c", {}),
    "add_relu_add": ("a b c", _relu("a + b") + " + c", {}),
    "add_hardswish_add": ("a b c", _HARDSWISH + " + c", {}),
    "add_add_fast_gelu": ("a b c", _fast_gelu("(a + b + c)"), {}),
    "multiply_add_fast_gelu": ("a b c", _fast_gelu("(a * b + c)"), {}),
    "scale_add_scale_add_relu": ("a b c", _relu("alpha * a + beta * b + c"), {"alpha": 1.0, "beta": 1.0}),
    "normalize_in_infer": (
        "x mean variance gamma beta",
        "(x - mean) * rsqrt(variance + eps) * gamma + beta",
        {"eps": 1e-4},
    ),
}

ALIASES = {
    "square": "unary_square",
    "abs": "unary_abs",
    "sqrt": "unary_sqrt",
    **dict.fromkeys(("unary_convert", "convert_bf16_rtn"), "pass_through"),  # every store rounds to even
}

FOLDS = {"add": "{} + {}", "multiply": "{} * {}", "max": "max({}, {})", "min": "min({}, {})"}

DERIVATIVES = {
    "relu": "not x <= 0",  # 1 at NaN, as in PyTorch
    "silu": "sigmoid(x) * (1 + x * (1 - sigmoid(x)))",
    "swish": "sigmoid(beta * x) * (1 + beta * x * (1 - sigmoid(beta * x)))",
    "gelu": f"{_NORMAL_CDF} + 0.3989422804014327 * x * exp(-0.5 * x * x)",
}
