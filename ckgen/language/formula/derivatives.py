"""Reverse-mode differentiation of a program. The result is more steps of the same kinds."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial, reduce

from ckgen.language.expressions import parse
from ckgen.language.formula.programs import Level, Writer
from ckgen.language.formula.reductions import REDUCTIONS

_POWER = ("where(b == 0, 0, g * b * a ** (b - 1))", "where(a == 0 and b >= 0, 0, g * y * log(a))")
_OTHER_FACTORS = "where(a != 0, y / a, (sum(a == 0) == 1) * prod(where(a == 0, 1, a)))"

# For y = f(a, b, c) with the gradient g, what each operand gets. A step that is not here passes nothing on.
# That is right for _peak and _pivot, since the stable forms do not depend on where those lie.
RULES: dict[str, tuple[str | None, ...]] = {
    "+": ("g", "g"),
    "-": ("g", "-g"),
    "*": ("g * b", "g * a"),
    "/": ("g / b", "-g * y / b"),
    "negate": ("-g",),
    "**": _POWER,
    "pow": _POWER,
    "where": (None, "where(a, g, 0)", "where(a, 0, g)"),
    "max": ("where(a == b, g * tie, where(a < b, 0, g))", "where(a == b, g * tie, where(b < a, 0, g))"),
    "min": ("where(a == b, g * tie, where(a > b, 0, g))", "where(a == b, g * tie, where(b > a, 0, g))"),
    "clamp": ("where(b <= a <= c, g, 0)", "where(a < b < c, g, 0)", "where(a > c or b > c, g, 0)"),
    "abs": ("g * ((a > 0) - (a < 0))",),
    "sqrt": ("g / (2 * y)",),
    "rsqrt": ("-0.5 * g * y * y * y",),
    "exp": ("g * y",),
    "expm1": ("g * exp(a)",),
    "log": ("g / a",),
    "log1p": ("g / (1 + a)",),
    "sigmoid": ("g * y * (1 - y)",),
    "erf": ("g * 1.1283791670955126 * exp(-a * a)",),
    "sin": ("g * cos(a)",),
    "cos": ("-g * sin(a)",),
    "tan": ("g * (1 + y * y)",),
    "sinh": ("g * cosh(a)",),
    "cosh": ("g * sinh(a)",),
    "tanh": ("g * (1 - y * y)",),
    "asin": ("g * rsqrt(1 - a * a)",),
    "acos": ("-g * rsqrt(1 - a * a)",),
    "atan": ("g / (1 + a * a)",),
    "asinh": ("g * rsqrt(a * a + 1)",),
    "acosh": ("g * rsqrt(a * a - 1)",),
    "atanh": ("g / (1 - a * a)",),
    "rounded": ("g",),
    "sum": ("g",),
    "prod": (f"g * {_OTHER_FACTORS}",),
    "_max": ("where(index == argmax(a), g, 0)",),
    "_min": ("where(index == argmin(a), g, 0)",),
    "_total": ("g * exp(a - _peak(a))",),
    "_offset": ("g / count",),
    "_variance": ("2 * g / count * (a - _pivot(a) - _offset(a))",),
}


def gradients(writer: Writer, seeds: Iterable[tuple[int, int]], inputs: Collection[int]) -> list[int]:
    """Adds the steps of each input's gradient. `seeds` pairs results with their gradients' steps."""
    forward = list(writer.steps)
    varying = set(inputs)
    for index, step in enumerate(forward):
        if step.kind in RULES and varying.intersection(step.operands):
            varying.add(index)
    shares = _Shares(writer)
    for result, gradient in seeds:
        shares.whole[result].append(gradient)
    for index in sorted(varying - set(inputs), reverse=True):
        if shares.whole[index] or shares.by_element[index]:
            _pass_on(writer, index, shares, varying)
    return [shares.total(index) for index in inputs]


class _Shares:
    """What each step has been given. A row's value adds up what the row's elements give it."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.whole: dict[int, list[int]] = defaultdict(list)
        self.by_element: dict[int, list[int]] = defaultdict(list)

    def total(self, index: int) -> int:
        add = partial(self.writer.add, "+")
        terms = list(self.whole[index])
        if self.by_element[index]:
            terms.append(self.writer.add("sum", reduce(add, self.by_element[index])))
        return reduce(add, terms) if terms else self.writer.number(0)


def _pass_on(writer: Writer, index: int, shares: _Shares, varying: Collection[int]) -> None:
    step = writer.steps[index]
    levels = [writer.steps[operand].level for operand in step.operands]
    names = dict(zip("abc", step.operands, strict=False))
    names["y"] = index
    names["g"] = shares.total(index)
    names["count"] = writer.add("count")
    names["index"] = writer.add("index", level=Level.ELEMENT)
    names["tie"] = writer.number(0 if Level.CONSTANT in levels else 0.5)  # as PyTorch's relu, and its maximum
    is_by_element = step.level == Level.ELEMENT or step.kind in REDUCTIONS
    for operand, level, rule in zip(step.operands, levels, RULES[step.kind], strict=True):
        if rule and operand in varying:
            received = shares.by_element if is_by_element and level == Level.ROW else shares.whole
            received[operand].append(writer.expression(parse(rule), names))
