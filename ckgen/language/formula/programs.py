"""A functor or a formula as a list of steps, in which equal values are one step."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from ckgen.language.expressions import Node, parse
from ckgen.language.formula.primitives import BITS, CONSTANTS, PRIMITIVES, TESTS
from ckgen.language.formula.reductions import REDUCTIONS, STABLE_FORMS, Family

_KEEPING_INTEGERS = {
    "item",
    "put",
    *(kind for kind, primitive in PRIMITIVES.items() if primitive.integer_cpp),
    *(kind for kind, reduction in REDUCTIONS.items() if reduction.keeps_integers),
}
_ALWAYS_INTEGERS = (
    "index",
    "index_along",
    "count_along",
    "argmax",
    "argmin",
    "_pooled_at",
    "_image_index",
    "_integer",
    "_row_number",
    "_entries",
    *BITS,
)


class Level(IntEnum):
    """How often a value changes."""

    CONSTANT = 0
    ROW = 1
    GROUP = 2  # of neighbouring elements
    ELEMENT = 3


class Step(NamedTuple):
    # A primitive, a reduction, or one of: number, input, parameter, index, count, index_along,
    # count_along, largest, _least, rounded, item, put, _inside, _entries, group_max, random,
    # _row_number, _placed, _unit, _size, inside, _covered, _image_index.
    kind: str
    operands: tuple[int, ...] = ()  # earlier steps
    atom: str = ""  # a number's text, or the operand, parameter, dtype or axis that it is about
    level: Level = Level.CONSTANT
    stage: int = 0  # how many reductions must finish, one after another, before it has a value

    @property
    def is_whole_number(self) -> bool:
        return self.kind == "number" and self.atom.lstrip("-").isdecimal() and abs(int(self.atom)) < 2**63


class State(NamedTuple):
    family: Family
    argument: int  # a step


@dataclass(frozen=True)
class Program:
    """Every step serves an output, and comes after its operands."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @cached_property
    def stages(self) -> int:
        """How many passes over a row its reductions take."""
        return max(step.stage for step in self.steps)

    @cached_property
    def text(self) -> str:
        """Formulas share this text if they differ only in spacing and in the names of their own values."""
        return repr(([step[:3] for step in self.steps], self.outputs))

    def uses(self, *kinds: str) -> bool:
        return any(step.kind in kinds for step in self.steps)

    @cached_property
    def states(self) -> list[State]:
        reductions = (step for step in self.steps if step.kind in REDUCTIONS)
        return list(dict.fromkeys(map(state_of, reductions)))

    @cached_property
    def tables(self) -> dict[str, tuple[int, ...]]:
        """For each table that it reads or writes, the steps that say which of its entries a row takes."""
        return {step.atom: step.operands[1:] for step in self.steps if step.kind in ("item", "put")}

    @cached_property
    def seeds(self) -> set[str]:
        """The inputs that `random` is given."""
        return {self.steps[step.operands[0]].atom for step in self.steps if step.kind == "random"}

    @cached_property
    def peaks(self) -> list[int]:
        """The maxima over groups. They follow all reductions, and so are no stage."""
        return [index for index, step in enumerate(self.steps) if step.kind == "group_max"]

    @property
    def group(self) -> int:
        """How many elements each of those covers; 0 if there is none."""
        return int(self.steps[self.peaks[0]].atom) if self.peaks else 0

    def atoms(self, *kinds: str) -> list[str]:
        return list(dict.fromkeys(step.atom for step in self.steps if step.kind in kinds))

    def spread_value(self, index: int) -> int | None:
        """The step that `Writer.spread` has given to each element, if this is its result."""
        kind, operands, *_ = self.steps[index]
        return operands[1] if kind == "where" and self.steps[operands[0]][:3] == ("number", (), "1") else None

    @cached_property
    def kept(self) -> list[int]:
        """The values of a row that follow from a reduction, and that an element or a later stage reads."""
        read = {
            operand
            for step in self.steps
            for operand in step.operands
            if step.level > Level.ROW or step.stage > self.steps[operand].stage
        }
        return sorted(i for i in read if self.steps[i].level == Level.ROW and self.steps[i].stage)

    @cached_property
    def passed(self) -> list[int]:
        """The `kept` values as one launch hands them to another. A divisor stands for its reciprocal."""
        quotients = ((step, self.quotient(index)) for index, step in enumerate(self.steps))
        divisors = {step.operands[1]: quotient[1] for step, quotient in quotients if quotient}
        return sorted({divisors.get(index, index) for index in self.kept})

    def needed(self, results: Iterable[int], known: Collection[int] = ()) -> list[int]:
        """The steps that these results take, in order. The operands of `known` ones are not needed."""
        needed = set(results)
        for index in reversed(range(len(self.steps))):
            if index in needed and index not in known:
                needed.update(self.steps[index].operands)
        return sorted(needed)

    def quotient(self, index: int) -> tuple[int, int] | None:
        """The dividend and the divisor of a step that is `a * (1 / b)`, where a changes more often than b."""
        kind, operands, *_ = self.steps[index]
        if kind != "*" or self.steps[operands[1]].kind != "/":
            return None
        one, divisor = self.steps[operands[1]].operands
        is_hoisted = self.steps[divisor].level < self.steps[operands[0]].level >= Level.GROUP
        return (operands[0], divisor) if is_hoisted and self.steps[one][:3] == ("number", (), "1") else None

    def rewritten(self, rewrite: "Rewrite", first: Iterable[int] = ()) -> "Program":
        """A copy in which `rewrite` may write any step otherwise. The steps in `first` are copied early."""
        writer = Writer()
        places = [-1] * len(self.steps)
        for index in dict.fromkeys([*self.needed(first), *range(len(self.steps))]):
            written = rewrite(writer, index, places)
            places[index] = writer.copy(self.steps[index], places) if written is None else written
        return writer.program(places[output] for output in self.outputs)

    def integers(self, integer_inputs: Collection[str], integer_outputs: Iterable[int] = ()) -> set[int]:
        """The steps that are computed in integers, and so exactly. `integer_outputs` are stored as such.

        A whole number, a test and the count are integers where an integer reads them, and so is what
        follows from those alone.
        """
        found: set[int] = set()
        able: set[int] = set()  # those that would be integers if they were asked to
        for index, step in enumerate(self.steps):
            operands = set(_values_read(step))
            is_closed = step.kind in _KEEPING_INTEGERS and operands <= found | able
            if (
                step.kind in _ALWAYS_INTEGERS
                or (step.kind in ("input", "parameter") and step.atom in integer_inputs)
                or (is_closed and operands & found)
            ):
                found.add(index)
            elif is_closed or step.is_whole_number or step.kind in (*TESTS, "count", "inside", "_covered"):
                able.add(index)
        found |= able.intersection(integer_outputs)
        for index in reversed(range(len(self.steps))):
            operands = set(_values_read(self.steps[index]))
            if index in found and self.steps[index].kind in _KEEPING_INTEGERS and operands <= found | able:
                found |= operands
        return found

    def state_bytes(self, integers: Collection[int], real_bytes: int) -> int:
        """The size of a slot that holds either its states or its `kept` values, and keeps both aligned."""
        states = []
        for family, argument in self.states:
            is_integer = family.takes_integers and argument in integers
            states += [8 if is_integer else real_bytes] * family.values + [8] * family.has_index
        kept = [8 if index in integers else real_bytes for index in self.kept]
        size = max(real_bytes, *(len(sizes) * max(sizes, default=0) for sizes in (states, kept)))
        return size + -size % max([*states, *kept, real_bytes])


def _values_read(step: Step) -> tuple[int, ...]:
    """Its operands, but for a condition or a table's index."""
    if step.kind in ("item", "put"):
        return step.operands[:1]
    return step.operands[1:] if step.kind == "where" else step.operands


def state_of(reduction: Step) -> State:
    return State(REDUCTIONS[reduction.kind].family, reduction.operands[0])


class Writer:
    """Adds the steps of checked expressions to a program."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.steps = list(steps)
        self._places = {step: index for index, step in enumerate(self.steps)}

    def add(self, kind: str, *operands: int, atom: str = "", level: Level = Level.CONSTANT) -> int:
        level = max([level, *(self.steps[operand].level for operand in operands)])
        stage = max((self.steps[operand].stage for operand in operands), default=0)
        if kind in REDUCTIONS:
            level = Level.ROW
            stage += 1
        elif kind == "group_max":
            level = Level.GROUP
        elif kind == "_each":
            level = Level.ELEMENT
        step = Step(kind, operands, atom, level, stage)
        if step not in self._places:
            self._places[step] = len(self.steps)
            self.steps.append(step)
        return self._places[step]

    def number(self, value: float) -> int:
        return self.add("number", atom=repr(value))

    def spread(self, value: int) -> int:
        """The same value for each element."""
        if self.steps[value].level == Level.ELEMENT:
            return value
        return self.add("where", self.number(1), value, self.add("index", level=Level.ELEMENT))

    def apply(self, kind: str, *operands: int) -> int:
        if kind in STABLE_FORMS:
            parameters, text = STABLE_FORMS[kind]
            names = dict(zip(parameters, operands, strict=True))
            names["v"] = self.spread(names["v"])
            return self.expression(parse(text), names | {"count": self.add("count")})
        levels = [self.steps[operand].level for operand in operands]
        if kind == "/" and Level.CONSTANT < levels[1] < levels[0] == Level.ELEMENT:
            return self.add("*", operands[0], self.add("/", self.number(1), operands[1]))
        return self.add(kind, *operands)

    def expression(self, node: Node, names: Mapping[str, int]) -> int:
        if node.kind == "name":
            return names[node.name] if node.name in names else self.number(CONSTANTS[node.name])
        if node.kind == "number":
            return self.number(node.number)
        if node.kind == "negate" and node.operands[0].number:
            return self.number(-node.operands[0].number)
        return self.apply(node.kind, *(self.expression(operand, names) for operand in node.operands))

    def inline(self, program: Program, names: Mapping[str, int]) -> list[int]:
        """Adds another program, whose inputs and parameters are the steps in `names`. Gives its outputs."""
        places: list[int] = []
        for step in program.steps:
            places.append(
                names[step.atom] if step.kind in ("input", "parameter") else self.copy(step, places)
            )
        return [places[output] for output in program.outputs]

    def copy(self, step: Step, places: Sequence[int] | Mapping[int, int]) -> int:
        """Adds a step of another program. `places` says where that program's steps are in this one."""
        level = Level.CONSTANT if step.operands and step.kind != "_unit" else step.level
        return self.add(
            step.kind, *(places[operand] for operand in step.operands), atom=step.atom, level=level
        )

    def write(self, text: str, names: Mapping[str, int]) -> int:
        return self.expression(parse(text), names)

    def program(self, outputs: Iterable[int]) -> Program:
        """The program for these outputs, without the steps that none of them needs."""
        whole = Program(tuple(self.steps), tuple(outputs))
        places = {old: new for new, old in enumerate(whole.needed(whole.outputs))}
        live = (self.steps[old] for old in places)
        steps = (step._replace(operands=tuple(places[old] for old in step.operands)) for step in live)
        return Program(tuple(steps), tuple(places[old] for old in whole.outputs))


# It is given the new program, a step of the old one, and the new places of the earlier steps.
# It gives the step's new place, or None to keep the step as it is.
Rewrite = Callable[[Writer, int, list[int]], int | None]
