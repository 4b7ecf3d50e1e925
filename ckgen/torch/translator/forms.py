"""What ATen's operators compute, in the language of formulas and with the names of their own arguments.

A key has the operator's name, and then its option if it has one. No gradient is derived from these forms.
"""

_SAME_NAME = "abs sqrt rsqrt exp expm1 log log1p floor ceil sigmoid erf sin cos tan sinh cosh tanh"
_INVERSES = "asin acos atan asinh acosh atanh"
_VARIANCE = "_variance(self) * (count / max(count - correction, 0))"
_FINITE = "where(_max(self) == -inf, -inf, _max(self) + log(sum(exp(self - _max(self)))))"
_LOGSUMEXP = f"where(_min(-self) == -inf, inf, {_FINITE})"  # The minimum tells a NaN beside an infinity.

TESTS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# Their tensor gives only a shape.
FILLS = {
    "scalar_tensor": "s",
    "fill": "value",
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    **dict.fromkeys(("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"), "0"),
}
_LEFT_SHIFTS = ("bitwise_left_shift", "__lshift__")
# They take their operands as truths, unless OF_INTEGERS has them too.
LOGIC = {
    **dict.fromkeys(("logical_and", "bitwise_and"), "self and other"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "self or other"),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), "self != other"),
    **dict.fromkeys(("logical_not", "bitwise_not"), "not self"),
}
# Their results jump, so their operands must first be rounded as PyTorch has stored them.
JUMPS = {
    **{name: f"self {symbol} other" for name, symbol in TESTS.items()},
    **{name: f"{name}(self)" for name in ("floor", "ceil")},
    "round": "rint(self)",
    "trunc": "where(self < 0, ceil(self), floor(self))",
    "div trunc": "where(self / other < 0, ceil(self / other), floor(self / other))",
    **dict.fromkeys(("div floor", "floor_divide"), "self // other"),
    "remainder": "self % other",
    "fmod": "_fmod(self, other)",
}
POINTWISE = {
    **{name: f"{name}(self)" for name in f"{_SAME_NAME} {_INVERSES}".split()},
    **{name: f"_{name}(self)" for name in ("log2", "log10", "erfc")},
    "add": "self + alpha * other",
    "sub": "self - alpha * other",
    "rsub": "other - alpha * self",
    "mul": "self * other",
    "div": "self / other",
    "fma": "a * b + c",
    "neg": "-self",
    "reciprocal": "1 / self",
    "pow": "self ** exponent",
    "exp2": "2 ** self",
    **dict.fromkeys(("sign", "sgn"), "(self > 0) - (self < 0)"),
    "maximum": "max(self, other)",
    "minimum": "min(self, other)",
    "fmax": "where(self != self or other > self, other, self)",
    "fmin": "where(self != self or other < self, other, self)",
    "clamp_min": "max(self, min)",
    "clamp_max": "min(self, max)",
    "where": "where(condition, self, other)",
    "masked_fill": "where(mask, value, self)",
    "relu": "max(self, 0)",
    "silu": "self * sigmoid(self)",
    "copy": "src",
    **dict.fromkeys(_LEFT_SHIFTS, "self << other"),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), "self >> other"),
    **FILLS,
    **LOGIC,
    **JUMPS,
}
_TRUNCATED = "(self // other + (self % other != 0 and (self < 0) != (other < 0)))"
OF_INTEGERS = {
    "div trunc": _TRUNCATED,
    "fmod": f"self - other * {_TRUNCATED}",
    "bitwise_and": "self & other",
    "bitwise_or": "self | other",
    "bitwise_xor": "self ^ other",
    "bitwise_not": "-1 - self",
}
CONDITIONS = ("condition", "mask")
# These keep a number in f32 beside a tensor of 16 bits. The others round it to that tensor's type.
ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "pow")
# Integers may leave their type's range in these.
WRAPPING = (
    *ARITHMETIC,
    "fma",
    "neg",
    "abs",
    "sum",
    "prod",
    "div trunc",
    "div floor",
    "floor_divide",
    "bitwise_not",
    *_LEFT_SHIFTS,
)
# For each of these, the operands in which it is linear together.
LINEAR = {
    **dict.fromkeys(("add", "sub", "where"), ({"self", "other"},)),
    **dict.fromkeys(("neg", "div"), ({"self"},)),
    "mul": ({"self"}, {"other"}),
}

SUMS = ("sum", "mean")
# These have a form for each result.
OVER_A_ROW = {
    **{name: [f"{name}(self)"] for name in ("prod", "argmax", "argmin")},
    **{f"a{name}": [f"_{name}(self)"] for name in ("max", "min")},
    **{name: [f"_{name}(self)", f"arg{name}(self)"] for name in ("max", "min")},
    "any": ["_max(self != 0)"],
    "all": ["_min(self != 0)"],
    "var": [_VARIANCE],
    "var_mean": [_VARIANCE, "sum(self) / count"],
    "logsumexp": [_LOGSUMEXP],
    "prepare_softmax_online": ["_max(self)", "sum(exp(self - _max(self)))"],
}
REDUCTIONS = (*SUMS, *OVER_A_ROW)

RESHAPES = ("view", "_unsafe_view", "reshape", "unsqueeze", "squeeze", "alias", "detach")
COPIES = ("clone", "lift_fresh_copy")
BROADCASTS = ("expand",)
PERMUTATIONS = ("permute", "transpose", "t")
SLICES = ("slice", "select", "split", "split_with_sizes", "unbind")
VIEWS = (*RESHAPES, *BROADCASTS, *PERMUTATIONS, *SLICES)
CASTS = ("_to_copy", "convert_element_type")

OPTIONS = ("rounding_mode",)
WHEN_ABSENT = {"correction": 1, "alpha": 1}
# These arguments show in the result's shape and dtype.
SHAPING = {
    "self",
    "size",
    "stride",
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
}
