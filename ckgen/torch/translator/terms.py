"""The arithmetic of a region. It is simplified as it is written, and printed as a formula's body.

A rewrite may change how a value is rounded, but not what it is at a zero, a tie or an infinity.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ckgen.language.expressions import Node, parse
from ckgen.language.formula.programs import Program, Writer

_MEAN = "sum(v) / count"
_REWRITES = {
    **dict.fromkeys(("1 * v", "v * 1", "v / 1", "v + 0", "0 + v", "v - 0", "v ** 1", "--v"), "v"),
    "v ** 0": "1",
    "v ** 2": "v * v",
    "v ** 3": "v * v * v",
    "v ** 0.5": "sqrt(v)",
    "v ** -0.5": "rsqrt(v)",
    "v ** -1": "1 / v",
    "v ** -2": "1 / (v * v)",
    "abs(v) * abs(v)": "v * v",
    "1 / (1 + exp(-v))": "sigmoid(v)",
    "1 / (exp(-v) + 1)": "sigmoid(v)",
    "max(v, 0) <= 0": "v <= 0",
    "count / max(count, 0)": "1",
    "v * count / count": "v",
    "sum(-v)": "-sum(v)",
    # These two reductions take one pass, where their parts would take two.
    f"sum((v - {_MEAN}) * (v - {_MEAN}))": "_variance(v) * count",
    f"sum(v * v) / count - ({_MEAN}) * ({_MEAN})": "_variance(v)",
    f"_variance(v - {_MEAN})": "_variance(v)",
    "sum(exp(v - _max(v)))": "_normal(where(_total(v) == 0, nan, _total(v)))",
}
_PEAK = "where(_total(v) == 0, -inf, where(_total(v) != _total(v) and _peak(v) < inf, nan, _peak(v)))"
# Where a program has one of these reductions of v, its state gives other values of v too.
_FROM_A_STATE = {
    "_variance": {f"v - {_MEAN}": "v - _pivot(v) - _offset(v)", _MEAN: "_pivot(v) + _offset(v)"},
    "_total": {"_max(v)": _PEAK},
}
_PATTERNS = [(parse(pattern), form) for pattern, form in _REWRITES.items()]
_MOST_PRODUCTS = 6

Products = dict[int, int]  # a sum of products, as the row's factor for each term


class Arithmetic(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.count = self.add("count")

    def form(self, text: str, /, **names: int) -> int:
        return self.write(text, names | {"count": self.count})

    def apply(self, kind: str, *operands: int) -> int:
        step = self.add(kind, *operands)
        for pattern, form in _PATTERNS:
            if pattern.kind == kind and (names := _matched(self.steps, pattern, step)):
                return self.form(form, **names)
        return step

    def early_sum(self, step: int, is_of_row: Callable[[int], bool]) -> int:
        """The sum of a step. Earlier sums become factors outside it, so that it needs no further pass."""
        products = self.steps[step].stage and self._products(step, is_of_row)
        if not products or len(products) > _MOST_PRODUCTS:
            return self.form("sum(v)", v=step)
        total = self.number(0)
        for term, factor in products.items():
            own = self.count if term == self.number(1) else self.form("sum(v)", v=term)
            is_masked = self.steps[term].kind == "where"  # Its factor may then be a NaN that no element sees.
            form = "total + where(own == 0, 0, factor * own)" if is_masked else "total + factor * own"
            total = self.form(form, total=total, factor=factor, own=own)
        return total

    def _products(self, step: int, is_of_row: Callable[[int], bool]) -> Products | None:
        kind, operands, *_, stage = self.steps[step]
        one = self.number(1)
        if is_of_row(step) or not stage:
            return {one: step} if is_of_row(step) else {step: one}
        is_linear = kind in ("+", "-", "*", "negate", "rounded") or (kind == "/" and is_of_row(operands[1]))
        if not is_linear and (kind != "where" or self.steps[operands[0]].stage):
            return None
        sides = [self._products(operand, is_of_row) or {} for operand in operands[kind == "where" :]]
        if not all(sides) or sum(map(len, sides)) > 2 * _MOST_PRODUCTS:
            return None
        pairs = [pair for side in sides for pair in side.items()]
        if kind in ("*", "/"):
            left, right = (side.items() for side in sides)
            pairs = [(self.apply("*", s, t), self.apply(kind, f, g)) for s, f in left for t, g in right]
        for place in range(len(pairs)):
            term, factor = pairs[place]
            is_first = place < len(sides[0])
            if kind == "where":
                term = self.form("where(c, t, 0)" if is_first else "where(c, 0, t)", c=operands[0], t=term)
            is_negative = kind == "negate" or (kind == "-" and not is_first)
            pairs[place] = term, self.apply("negate", factor) if is_negative else factor
        products: Products = {}
        for term, factor in pairs:
            if factor != self.number(0):
                products[term] = self.apply("+", products.get(term, self.number(0)), factor)
        return products

    def unrounded(self, index: int, dtype: str) -> int:
        """The step without a last rounding to this dtype, which storing an output does anyway."""
        step = self.steps[index]
        return step.operands[0] if (step.kind, step.atom) == ("rounded", dtype) else index

    def finished(self, outputs: Sequence[int]) -> Program:
        """The steps that these outputs need, with no state that another one can stand for."""
        program = self.program(outputs)
        shared = {(step.kind, step.operands[0]) for step in program.steps if step.kind in _FROM_A_STATE}

        def rewrite(writer: Writer, index: int, places: list[int]) -> int | None:
            for reduction, forms in _FROM_A_STATE.items():
                for pattern, form in forms.items():
                    names = _matched(program.steps, parse(pattern), index)
                    if names and (reduction, names["v"]) in shared:
                        return writer.write(form, {"v": places[names["v"]]})
            return None

        return program.rewritten(rewrite)


def _matched(steps: Sequence[Any], pattern: Node, index: int) -> dict[str, int] | None:
    """The step for each of a pattern's names; None if the step is no instance of the pattern."""
    names: dict[str, int] = {}

    def matches(node: Node, index: int) -> bool:
        kind, operands, atom, *_ = steps[index]
        if node.kind == "name":
            return names.setdefault(node.name, index) == index and (node.name != "count" or kind == "count")
        if node.kind == "number" or (node.kind == "negate" and node.operands[0].number):
            return kind == "number" and float(atom) == (node.number or -sum(n.number for n in node.operands))
        is_alike = (kind, len(operands)) == (node.kind, len(node.operands))
        return is_alike and all(map(matches, node.operands, operands))

    return names if matches(pattern, index) else None


def printed(program: Program, names: Mapping[tuple[str, str], str]) -> list[str]:
    """An assignment to t0, t1 and so on for each step. `names` has the text of its inputs and parameters."""
    lines = []
    for index, step in enumerate(program.steps):
        operands = [f"t{operand}" for operand in step.operands]
        if not operands:
            value = names.get((step.kind, step.atom)) or step.atom or step.kind
        elif step.kind == "negate":
            value = f"-{operands[0]}"
        elif step.kind in ("and", "or") or not step.kind.isidentifier():
            value = f" {step.kind} ".join(operands)
        else:
            value = f"{step.kind}({', '.join(filter(None, (*operands, step.atom)))})"
        lines.append(f"t{index} = {value}")
    return lines
