"""The arithmetic of a trace. It is rewritten to the stable forms as it is written, and printed as a body."""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from ckgen.language.expressions import Node, parse
from ckgen.language.formula.programs import Program, Writer
from ckgen.operators.functors import MAX_TENSORS

_REWRITES = {
    **dict.fromkeys(("1 * v", "v * 1", "v / 1", "v + 0", "v - 0", "v ** 1"), "v"),
    "v ** 2": "v * v",
    "v ** 3": "v * v * v",
    "v ** 0.5": "sqrt(v)",
    "v ** -0.5": "rsqrt(v)",
    "v ** -1": "1 / v",
    "v ** -2": "1 / (v * v)",
    "abs(v) * abs(v)": "v * v",
    "count / count": "1",
    "sum(v) / count": "mean(v)",
    "mean(v) * count / count": "mean(v)",
    "v - mean(v)": "centred(v)",
    "mean(centred(v) * centred(v))": "var(v)",
    "sum(centred(v) * centred(v))": "var(v) * count",
    "mean(v * v) - mean(v) * mean(v)": "var(v)",
    "var(centred(v))": "var(v)",
    "exp(v) / sum(exp(v))": "softmax(v)",
    "exp(v) * (1 / sum(exp(v)))": "softmax(v)",
    "log(sum(exp(v)))": "logsumexp(v)",
    "v - logsumexp(v)": "log_softmax(v)",
    "log(softmax(v))": "log_softmax(v)",
}
for _peak in "max(v)", "detached(max(v))", "max(detached(v))":
    _REWRITES |= {
        f"softmax(v - {_peak})": "softmax(v)",
        f"log_softmax(v - {_peak})": "log_softmax(v)",
        f"logsumexp(v - {_peak}) + {_peak}": "logsumexp(v)",
        f"{_peak} + logsumexp(v - {_peak})": "logsumexp(v)",
    }
_PATTERNS = [(parse(pattern), form) for pattern, form in _REWRITES.items()]


class Text(NamedTuple):
    body: str
    inputs: list[int]  # the body's in0, in1, ..., by their numbers in the trace
    params: dict[str, float]
    has_places: bool  # whether it depends on the order of a row


class Terms(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.count = self.add("count")

    def write_form(self, form: str, /, **names: int) -> int:
        return self.expression(parse(form), names | {"count": self.count})

    def scalar(self, value: float, is_exact: bool) -> int:
        """Most numbers become parameters, so that functions which differ only in those share a kernel."""
        if not isfinite(value):
            return self.number(value)
        if is_exact or abs(value) in (0, 0.5, 1, 2):
            return self.number(int(value) if value == int(value) else value)
        return self.add("parameter", atom=repr(float(value)))

    def apply(self, kind: str, *operands: int) -> int:
        step = self.add(kind, *operands)
        for pattern, form in _PATTERNS:
            names: dict[str, int] = {"count": self.count}
            if pattern.kind == kind and self._matches(pattern, step, names):
                return self.write_form(form, **names)
        return step

    def _matches(self, pattern: Node, index: int, names: dict[str, int]) -> bool:
        if pattern.kind == "name":
            return names.setdefault(pattern.name, index) == index
        if pattern.kind in ("number", "negate"):
            return self.expression(pattern, {}) == index
        step = self.steps[index]
        return (step.kind, len(step.operands)) == (pattern.kind, len(pattern.operands)) and all(
            self._matches(*pair, names) for pair in zip(pattern.operands, step.operands, strict=True)
        )

    def unrounded(self, index: int, dtype: str) -> int:
        """An output is rounded as it is stored."""
        step = self.steps[index]
        return step.operands[0] if (step.kind, step.atom) == ("rounded", dtype) else index

    def text(self, outputs: Sequence[int]) -> Text:
        return _printed(self.program(outputs))


def _printed(program: Program) -> Text:
    inputs: list[int] = []
    params: dict[str, float] = {}
    lines = []
    for index, step in enumerate(program.steps):
        operands = [f"t{operand}" for operand in step.operands]
        if step.kind == "input":
            value = f"in{len(inputs)}"
            inputs.append(int(step.atom))
        elif step.kind == "parameter" and len(params) < MAX_TENSORS:
            value = f"p{len(params)}"
            params[value] = float(step.atom)
        elif not operands:
            value = step.atom or step.kind
        elif step.kind == "negate":
            value = f"-{operands[0]}"
        elif step.kind in ("and", "or") or not step.kind.isidentifier():
            value = f" {step.kind} ".join(operands)
        else:
            value = f"{step.kind}({', '.join(filter(None, (*operands, step.atom)))})"
        lines.append(f"t{index} = {value}")
    lines += [f"out{place} = t{index}" for place, index in enumerate(program.outputs)]
    return Text("\n".join(lines), inputs, params, program.uses("argmax", "argmin"))
