"""Reverse-mode differentiation of a program. The result is more steps of the same kinds."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial, reduce

from ckgen.errors import InputError
from ckgen.language.formula.primitives import PRIMITIVES
from ckgen.language.formula.programs import Level, Program, Step, Writer
from ckgen.language.formula.reductions import REDUCTIONS
from ckgen.language.formula.squares import root_at, squared_in

# What a base `v` gets from the root `y` of a sum of squares. No factor can leave the range.
_UNDER_ROOT = {
    "rsqrt": "(-g * y * y) * (v * y)",
    "sqrt": "g * (v / y)",
    "_root": "where(y == 0, 0, g) * (v / where(y == 0, 1, y))",
}


def _derivatives(step: Step) -> tuple[str | None, ...]:
    """What each of a step's operands gets of its gradient."""
    if step.kind in PRIMITIVES:
        return PRIMITIVES[step.kind].derivatives
    if step.kind in REDUCTIONS:
        return (REDUCTIONS[step.kind].derivative,)
    if step.kind == "rounded":
        return ("g",)
    if step.kind == "put":
        return "g", *[None] * len(step.operands[1:])
    if step.kind in ("item", "_inside", "random"):  # A table's gradient is never asked for.
        return (None,) * len(step.operands)
    raise InputError(f"{step.kind} has no gradient")


def gradients(writer: Writer, seeds: Iterable[tuple[int, int]], inputs: Collection[int]) -> list[int]:
    """Adds the steps of each input's gradient. `seeds` pairs results with their gradients' steps."""
    forward = Program(tuple(writer.steps), ())
    varying = set(inputs)
    for index, step in enumerate(forward.steps):
        if varying.intersection(step.operands) and any(_derivatives(step)):
            varying.add(index)
    shares = _Shares(writer)
    for result, gradient in seeds:
        # A row's value may be stored for each element, as the gradient of a sum is.
        is_spread = (
            forward.steps[result].level == Level.ROW and forward.steps[gradient].level == Level.ELEMENT
        )
        (shares.by_element if is_spread else shares.whole)[result].append(gradient)
    for index in sorted(varying - set(inputs), reverse=True):
        is_given = shares.whole[index] or shares.by_element[index]
        if is_given and not _pass_under_root(forward, index, shares):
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


def _pass_under_root(forward: Program, index: int, shares: _Shares) -> bool:
    """A root of the squares of elements passes its gradient straight to them. False for any other step."""
    if not (root := root_at(forward, index)):
        return False
    writer, total = shares.writer, forward.steps[root.total]
    is_variance = total.kind == "_variance"
    bases = total.operands if is_variance else squared_in(forward, total.operands[0])
    if any(forward.steps[base].level != Level.ELEMENT for base in bases):
        return False
    names = {"y": index, "g": shares.total(index), "count": writer.add("count")}
    if root.divisor is not None:
        names["g"] = writer.add("/", names["g"], root.divisor)
    if is_variance:
        names["g"] = writer.add("/", names["g"], names["count"])
    for base in bases:
        taken = {step.kind for step in forward.steps if step.operands == (base,)}
        centred = (
            "a - sum(a) / count" if "sum" in taken and "_pivot" not in taken else "a - _pivot(a) - _offset(a)"
        )
        names["v"] = writer.write(centred, names | {"a": base}) if is_variance else base
        shares.whole[base].append(writer.write(_UNDER_ROOT[forward.steps[index].kind], names))
    return True


def _pass_on(writer: Writer, index: int, shares: _Shares, varying: Collection[int]) -> None:
    step = writer.steps[index]
    levels = [writer.steps[operand].level for operand in step.operands]
    names = dict(zip("abc", step.operands, strict=False))
    names["y"] = index
    names["g"] = shares.total(index)
    names["count"] = writer.add("count")
    names["index"] = writer.add("index", level=Level.ELEMENT)
    is_relu = Level.CONSTANT in levels and not _is_in_softplus(writer, step)
    names["tie"] = writer.number(0 if is_relu else 0.5)  # The two are as PyTorch's relu, and its maximum.
    is_by_element = step.level == Level.ELEMENT or step.kind in REDUCTIONS
    for operand, level, rule in zip(step.operands, levels, _derivatives(step), strict=True):
        if rule and operand in varying:
            received = shares.by_element if is_by_element and level == Level.ROW else shares.whole
            received[operand].append(writer.write(rule, names))


def _is_in_softplus(writer: Writer, step: Step) -> bool:
    """In `max(t, 0) + log1p(exp(-abs(t)))` the two kinks cancel, but only if both take their middle slope."""
    found = [index for index in step.operands if step.kind in ("min", "max")]
    for kind in ("abs", "negate", "exp", "log1p"):
        steps = enumerate(writer.steps) if found else ()
        found = [index for index, each in steps if each.kind == kind and each.operands[0] in found]
    return bool(found)
