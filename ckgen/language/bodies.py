"""Reads and writes a formula's body, which is a list of assignments. A mistake gives its line and column."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ckgen.errors import InputError, unknown
from ckgen.language.expressions import MAX_LENGTH, ExpressionError, Node, parse
from ckgen.language.formulas import ARITIES, CONSTANTS
from ckgen.language.programs import Level, Program, Step, Writer
from ckgen.language.reductions import REDUCTIONS, STABLE_FORMS

MAX_BODY = 30_000  # characters
MAX_STEPS = 1000
MAX_STAGES = 16
MAX_KEPT = 48  # a formula's states, or the values that it keeps for each row

LEVELS = {"all": Level.ELEMENT, "weights": Level.ELEMENT, "kept": Level.ROW, "table": Level.ELEMENT}
_OVER_THE_ROW = {
    "sum": "sum",
    "prod": "prod",
    "max": "_max",
    "min": "_min",
    "argmax": "argmax",
    "argmin": "argmin",
}
_ARITIES = ARITIES | {name: len(parameters) for name, (parameters, _) in STABLE_FORMS.items()}
_CURES = {
    "//": "write floor(a / b)",
    "%": "write a - b * floor(a / b)",
    "maximum": "write max(a, b)",
    "minimum": "write min(a, b)",
    "round": "write rint(v)",
    "amax": "write max(abs(v))",
    "var": "write mean((v - mean(v)) ** 2), or standardize(v, eps)",
}
_HABITS = {  # what Python and NumPy would take, as patterns, each with its cure
    r"\^": "write ** for a power",
    r"[&|~]": "write and, or and not",
    r"\b(axis|dims?|keepdims?) *=(?!=)": "`dims` names the row, in the call",
    r"\.[a-z]\w*\(": "write f(v) for v.f() or np.f(v)",
}
_ASSIGNMENT = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_]*)\s*=(?!=)")

# Given a functor's name, this gives the function that applies it to a step; None if the name is unknown.
FunctorFinder = Callable[[str], Callable[[Writer, int], int] | None]


class _Mistake(Exception):
    """Its arguments are a column of the expression, and the cause."""


class _Reader(Writer):
    def __init__(self, inputs: Mapping[str, str], typed: Collection[str], functors: FunctorFinder) -> None:
        super().__init__()
        self.typed = typed
        self.functors = functors
        self.names = {name: self.number(value) for name, value in CONSTANTS.items()}
        self.names["count"] = self.add("count")
        self.names["index"] = self.add("index", level=Level.ELEMENT)
        self.names |= {
            name: self.add("input", atom=name, level=LEVELS[kind]) for name, kind in inputs.items()
        }
        self.tables = {name: self.names.pop(name) for name, kind in inputs.items() if kind == "table"}
        self.entries: dict[str, int] = {}

    def read(self, node: Node) -> int:
        try:
            step = self._read(node)
        except InputError as error:
            raise _Mistake(node.column, error) from None
        if len(self.steps) > MAX_STEPS:
            raise _Mistake(node.column, f"a formula may have {MAX_STEPS} steps")
        if self.steps[step].stage > MAX_STAGES:
            raise _Mistake(node.column, f"at most {MAX_STAGES} reductions may each depend on the one before")
        return step

    def _read(self, node: Node) -> int:
        match node.kind, node.operands:
            case "name", _:
                return self._value(node.name)
            case ("number", _) | ("negate", [Node("number")]):
                return self.expression(node, {})
            case "item", [table, entry]:
                return self._item(table.name, self.read(entry))
            case "largest", [operand]:
                return self.add("largest", atom=self._operand(operand))
            case "rounded", [value, operand]:
                return self.add("rounded", self.read(value), atom=self._operand(operand))
            case kind, [value] if kind in _OVER_THE_ROW:
                return self.add(_OVER_THE_ROW[kind], self.read(value))
            case kind, [value] if kind in REDUCTIONS:  # the text of a gradient has the stable forms' parts
                return self.add(kind, self.read(value))
            case kind, operands if len(operands) == _ARITIES.get(kind):
                return self.apply(kind, *map(self.read, operands))
            case kind, [value] if kind not in _ARITIES and (functor := self.functors(kind)):
                return functor(self, self.read(value))
        raise self._misuse(node.kind)

    def _misuse(self, kind: str) -> InputError:
        counts = dict.fromkeys([*_OVER_THE_ROW, "largest"], 1) | _ARITIES | {"rounded": 2}
        if kind in ("max", "min"):
            return InputError(f"{kind} takes 1 argument, over the row, or 2, for each element")
        if kind in counts or self.functors(kind):
            cure = (
                "; `dims` names the row, in the call" if kind in _OVER_THE_ROW or kind in STABLE_FORMS else ""
            )
            return InputError(f"{kind} takes {counts.get(kind, 1)} argument(s){cure}")
        if kind in _CURES:
            return InputError(f'a formula has no "{kind}"; {_CURES[kind]}')
        return unknown(
            "function", kind, (name for name in counts if name.isidentifier() and name != "negate")
        )

    def _value(self, name: str) -> int:
        if name in self.names:
            return self.names[name]
        if name in self.tables:
            raise InputError(f"{name} is a table; write {name}[i], where i is an integer for each row")
        if name in self.typed:
            raise InputError(f"{name} has no value here; an output is read only after it is assigned")
        raise unknown("name", name, self.names)

    def _operand(self, node: Node) -> str:
        if node.name not in self.typed:
            raise _Mistake(node.column, f"this must name an operand or a dtype: {', '.join(self.typed)}")
        return node.name

    def _item(self, table: str, entry: int) -> int:
        if table not in self.tables:
            raise InputError(f'only an input that is a "table" takes an index, and {table} is none')
        if self.steps[entry].level == Level.ELEMENT or self.steps[entry].stage:
            raise InputError(f'the index of {table} must follow from "kept" inputs and parameters alone')
        if self.entries.setdefault(table, entry) != entry:
            raise InputError(f"{table} has another index already; pass it twice, under two names")
        return self.add("item", self.tables[table], entry, atom=table)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. A statement ends with a semicolon or a line, outside brackets."""
    start = 0
    depth = 0
    for offset, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character in ";\n" and depth <= 0:
            yield start, text[start:offset]
            start = offset + 1
    yield start, text[start:]


def _located(body: str, offset: int, cause: object) -> InputError:
    line = body.count("\n", 0, offset)
    column = offset - body.rfind("\n", 0, offset)
    text = body.split("\n")[line].strip()
    return InputError(f"line {line + 1}, column {column}: {cause} (in {text!r:.200})")


def read_body(
    body: str,
    inputs: Mapping[str, str],
    params: Collection[str],
    outputs: Sequence[str],
    dtypes: Collection[str],
    functors: FunctorFinder,
) -> Program:
    """`inputs` gives each one's kind, a key of LEVELS."""
    if len(body) > MAX_BODY:
        raise InputError(f"a body may have {MAX_BODY} characters; this one has {len(body)}")
    reader = _Reader(inputs, [*inputs, *outputs, *dtypes], functors)
    reader.names |= {name: reader.add("parameter", atom=name) for name in params}
    assigned = set()
    for offset, statement in _statements(re.sub("#.*", lambda comment: " " * len(comment[0]), body)):
        if not statement.strip():
            continue
        start = offset + len(statement) - len(statement.lstrip())
        if not (target := _ASSIGNMENT.match(statement)):
            raise _located(body, start, "each line must be an assignment, as in `y = x * r`")
        text = statement[target.end() :].rstrip()
        if len(text) > MAX_LENGTH:
            raise _located(body, start, f"a line may have {MAX_LENGTH} characters; give names to its parts")
        try:
            reader.names[target[1]] = reader.read(parse(text))
        except (ExpressionError, _Mistake) as error:
            column, cause = error.args[-2:]
            cause = f"{cause}" + "".join(
                f"; {cure}" for habit, cure in _HABITS.items() if re.search(habit, text)
            )
            raise _located(body, offset + target.end() + min(max(column - 1, 0), len(text)), cause) from None
        assigned.add(target[1])
    for name in outputs:
        if name not in assigned:
            raise InputError(f"the body never assigns the output {name}")
    program = reader.program(reader.names[name] for name in outputs)
    if max(len(program.states), len(program.kept)) > MAX_KEPT:
        raise InputError(f"a formula may have {MAX_KEPT} reductions, and keep as many values for each row")
    return program


def write_body(program: Program, outputs: Sequence[str]) -> str:
    """A body that gives this program again. Its own names start with _, as no operand's can."""
    steps = enumerate(program.steps)
    lines = [
        f"_{i} = {_written(step)}"
        for i, step in steps
        if step.kind != "input" or step.atom not in program.tables
    ]
    lines += [f"{name} = _{index}" for name, index in zip(outputs, program.outputs, strict=True)]
    return "\n".join(lines)


def _written(step: Step) -> str:
    operands = [f"_{operand}" for operand in step.operands]
    match step.kind:
        case "number" | "input" | "parameter":
            return step.atom
        case "index" | "count":
            return step.kind
        case "item":
            return f"{step.atom}[{operands[1]}]"
        case "rounded" | "largest":
            return f"{step.kind}({', '.join([*operands, step.atom])})"
        case "negate":
            return f"-{operands[0]}"
        case "not":
            return f"not {operands[0]}"
        case kind if kind.isidentifier() and kind not in ("and", "or"):
            return f"{kind}({', '.join(operands)})"
    return f" {step.kind} ".join(operands)
