"""What ATen's operators compute, in the language of formulas and with the names of their own arguments.

A key has the operator's name, and then its option if it has one. A clamp is written with `where`, since
PyTorch gives all of the gradient to a value that lies on a bound.
"""

_SAME_NAME = "abs sqrt rsqrt exp expm1 log log1p floor ceil sigmoid erf sin cos tan sinh cosh tanh"
_INVERSES = "asin acos atan asinh acosh atanh"
_TESTS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_VARIANCE = "var(self) * (count / (count - correction))"
_ROOT = "({0} != 0) * sqrt({0} + ({0} == 0))"  # Its gradient at 0 is 0, as that of PyTorch's std and norm.

TRUNCATED = "where(self < 0, ceil(self), floor(self))"

POINTWISE = {
    **{name: f"{name}(self)" for name in f"{_SAME_NAME} {_INVERSES}".split()},
    **{name: f"self {symbol} other" for name, symbol in _TESTS.items()},
    "add": "self + alpha * other",
    "sub": "self - alpha * other",
    "rsub": "other - alpha * self",
    "mul": "self * other",
    "div": "self / other",
    "neg": "-self",
    "reciprocal": "1 / self",
    "pow": "self ** exponent",
    "exp2": "2 ** self",
    "log2": "log(self) * 1.4426950408889634",
    "log10": "log(self) * 0.4342944819032518",
    "erfc": "1 - erf(self)",
    "round": "rint(self)",
    "trunc": TRUNCATED,
    "sign": "(self > 0) - (self < 0)",
    "isnan": "self != self",
    "maximum": "max(self, other)",
    "minimum": "min(self, other)",
    "clamp": "where(max(self, min) > max, max, where(self < min, min, self))",
    "clamp_min": "where(self < min, min, self)",
    "clamp_max": "where(self > max, max, self)",
    "hardtanh": "clamp(self, min_val, max_val)",
    "where": "where(condition, self, other)",
    "masked_fill": "where(mask, value, self)",
    **dict.fromkeys(("logical_and", "bitwise_and"), "self != 0 and other != 0"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "self != 0 or other != 0"),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), "(self != 0) != (other != 0)"),
    **dict.fromkeys(("logical_not", "bitwise_not"), "self == 0"),
    "relu": "relu(self)",
    "silu": "silu(self)",
    "gelu none": "gelu(self)",
    "gelu tanh": "self * sigmoid(1.5957691216057308 * (self + 0.044715 * self ** 3))",
    "softplus": "where(self * beta > threshold, self, log1p(exp(min(self * beta, threshold + 1))) / beta)",
    "mish": "self * tanh(log1p(exp(min(self, 30))))",
    "elu": "scale * where(self > 0, self, alpha * expm1(where(self > 0, 0, self) * input_scale))",
    "expand": "self",
    "scalar_tensor": "s",
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
}

# These have a form for each result.
OVER_A_ROW = {
    **{name: [f"{name}(self)"] for name in ("sum", "mean", "prod", "logsumexp", "argmax", "argmin")},
    **{f"a{name}": [f"{name}(self)"] for name in ("max", "min")},
    **{name: [f"{name}(self)", f"arg{name}(self)"] for name in ("max", "min")},
    "any": ["max(self != 0)"],
    "all": ["min(self != 0)"],
    "var": [_VARIANCE],
    "std": [_ROOT.format(_VARIANCE)],
    "var_mean": [_VARIANCE, "mean(self)"],
    "std_mean": [_ROOT.format(_VARIANCE), "mean(self)"],
    "linalg_vector_norm 1": ["sum(abs(self))"],
    "linalg_vector_norm 2": [_ROOT.format("sum(self * self)")],
    "linalg_vector_norm inf": ["max(abs(self))"],
    "_softmax": ["softmax(self)"],
    "_log_softmax": ["log_softmax(self)"],
    "native_layer_norm": [
        "standardize(input, eps) * weight + bias",
        "mean(input)",
        "rsqrt(var(input) + eps)",
    ],
}

# PyTorch's decompositions serve for these, and for the operators that it tags as pointwise.
DECOMPOSED = {"hardswish", "_prelu_kernel", "glu", "aminmax", "nansum"}
DECOMPOSED |= {"mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy_with_logits"}
DECOMPOSED |= {"leaky_relu", "leaky_relu_", "celu_", "elu_", "selu_", "hardsigmoid_", "hardtanh_"}

OPTIONS = ("approximate", "rounding_mode", "ord")
WHEN_ABSENT = {"weight": 1, "bias": 0, "correction": 1, "min": -float("inf"), "max": float("inf")}
# These arguments show in the result's shape and dtype.
SHAPING = {"dim", "keepdim", "normalized_shape", "size", "implicit", "half_to_float"}
SHAPING |= {"dtype", "layout", "device", "pin_memory", "memory_format"}
# On narrow integers these wrap round, and a formula's do not.
WRAPPING = ("add", "sub", "rsub", "mul", "neg", "pow", "sum", "prod")

RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze", "clone", "alias", "detach", "lift_fresh")
CASTS = ("_to_copy", "convert_element_type")
PERMUTATIONS = ("permute", "transpose", "t")
SLICES = ("slice", "select", "split", "split_with_sizes", "unbind")
