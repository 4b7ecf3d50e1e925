"""Reads a formula's body, which is a list of assignments. A mistake gives its line and column."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ckgen.errors import InputError, unknown
from ckgen.language.expressions import MAX_LENGTH, ExpressionError, Node, is_function, parse
from ckgen.language.formula.bits import check_bits
from ckgen.language.formula.parts import HALVES, ORDER, PAIRS, split_key, with_use
from ckgen.language.formula.primitives import ARITIES, CONSTANTS, PRIMITIVES
from ckgen.language.formula.programs import Level, Program, Writer
from ckgen.language.formula.reductions import REDUCTIONS, STABLE_FORMS
from ckgen.language.formula.splitting import split

MAX_BODY = 30_000  # characters
MAX_STEPS = 1000
MAX_STAGES = 16
MAX_GROUP = 2**24
MAX_INDICES = 4  # of one entry of a table
MAX_ENTRIES = 16  # that a row takes of all its tables
MAX_STREAM = 2**31 - 1
MAX_KEPT = 48  # a formula's states, or the values that it keeps for each row

LEVELS = dict.fromkeys(("all", "weights", "table", "windows"), Level.ELEMENT) | {"kept": Level.ROW}
_OVER_THE_ROW = {
    "sum": "sum",
    "prod": "prod",
    "max": "_max",
    "min": "_min",
    "argmax": "argmax",
    "argmin": "argmin",
}
_ARITIES = ARITIES | {name: len(parameters) for name, (parameters, _) in STABLE_FORMS.items()}
# The manual leaves these out. They are for the shipped operators, and for the translator of PyTorch's graphs.
_PRIVATE_ARITIES = dict.fromkeys(REDUCTIONS.keys() - {"_pooled", "_pooled_at"}, 1)
_PRIVATE_ARITIES |= {name: len(row.derivatives) for name, row in PRIMITIVES.items() if name not in ARITIES}
_CURES = {
    "maximum": "write max(a, b)",
    "minimum": "write min(a, b)",
    "round": "write rint(v)",
    "amax": "write max(abs(v))",
    "std": "write sqrt(var(v))",
    "any": "write max(v != 0)",
    "all": "write min(v != 0)",
    **dict.fromkeys(("rand", "randn"), "random(seed) is uniform in [0, 1)"),
}
_HABITS = {  # what Python and NumPy would take, as patterns, each with its cure
    r"\b(axis|dims?|keepdims?) *=(?!=)": "`dims` names the row, in the call",
    r"\.[a-z]\w*\(": "write f(v) for v.f() or np.f(v)",
}
_ASSIGNMENT = re.compile(r"\s*([A-Za-z_]\w*(?:\.\w+)?(?:\[.*?\](?:\.\w+)?)?)\s*=(?!=)", re.ASCII | re.DOTALL)

# Given a functor's name, this gives the function that applies it to a step; None if the name is unknown.
FunctorFinder = Callable[[str], Callable[[Writer, int], int] | None]


class Body(NamedTuple):
    program: Program
    parts: Mapping[str, tuple[str, ...]]  # of the operands that it cuts; each part of an output is a result
    # An output that is assigned `_sum_onto(terms, *axes)` has those terms as its result, and these axes.
    sums: Mapping[str, tuple[int, ...]]
    entries: Mapping[str, tuple[int, int]]  # For each table, how many indices it takes, and how many times.
    gathered: Collection[str]  # the tables that have an index for each element


class _Mistake(Exception):
    """Its arguments are a column of the expression, and the cause."""


class _Reader(Writer):
    def __init__(
        self, inputs: Mapping[str, str], typed: Collection[str], functors: FunctorFinder, is_shipped: bool
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.is_shipped = is_shipped
        self.parts: dict[str, set[str]] = {}  # those of each operand that have been met; "" is the whole
        self.typed = typed
        self.functors = functors
        self.names = {name: self.number(value) for name, value in CONSTANTS.items()}
        self.names["count"] = self.add("count")
        self.names["index"] = self.add("index", level=Level.ELEMENT)
        if "windows" in inputs.values():
            self.names["inside"] = self.add("inside", level=Level.ELEMENT)
        self.names = {name: step for name, step in self.names.items() if name not in inputs}
        self.entries: dict[str, list[tuple[int, ...]]] = {}  # the indices that each table has been given
        self.sums: dict[str, tuple[int, ...]] = {}

    def assign(self, key: str, node: Node) -> None:
        if node.kind == "_sum_onto" and node.operands:
            node, *axes = node.operands
            self.sums[key] = tuple(int(self._whole(axis, -8, -1)) for axis in axes)
        self.names[key] = self.read(node)

    def read(self, node: Node) -> int:
        try:
            before = len(self.steps)
            step = self._read(node)
            self._check_groups(before)
        except InputError as error:
            raise _Mistake(node.column, error) from None
        if len(self.steps) > MAX_STEPS:
            raise _Mistake(node.column, f"a formula may have {MAX_STEPS} steps")
        if self.steps[step].stage > MAX_STAGES:
            raise _Mistake(node.column, f"at most {MAX_STAGES} reductions may each depend on the one before")
        return step

    def _check_groups(self, start: int) -> None:
        folded = [s.operands[0] for s in self.steps[start:] if s.kind in (*REDUCTIONS, "group_max")]
        if folded and (program := Program(tuple(self.steps), ())).peaks:
            if set(program.peaks) & set(program.needed(folded)):
                raise InputError("neither a reduction nor a group_max can depend on a group_max")
            if len(program.atoms("group_max")) > 1:
                raise InputError(f"every group_max must have the same size, and one has {program.group}")

    def _read(self, node: Node) -> int:
        match node.kind, node.operands:
            case "name", _:
                return self._value(node.name)
            case ("number", _) | ("negate", [Node("number")]):
                return self.expression(node, {})
            case "item", [table, *indices]:
                return self._item(table.name, indices)
            case ".even" | ".odd" | ".first" | ".second", [value]:
                return self._part(self.read(value), node.kind[1:])
            case "largest", [operand]:
                return self.add("largest", atom=self._operand(operand))
            case "rounded", [value, operand]:
                return self.add("rounded", self.read(value), atom=self._operand(operand))
            case "sum", [Node("name") as value] if self.steps[self.read(value)].kind == "inside":
                return self.add("_covered", atom="image", level=Level.ROW)
            case kind, [value] if kind in _OVER_THE_ROW:
                return self.add(_OVER_THE_ROW[kind], self.read(value))
            case "index_along", [axis]:
                return self.add(node.kind, atom=self._whole(axis, -8, 7), level=Level.ROW)
            case "count_along", [axis]:
                return self.add(node.kind, atom=self._whole(axis, -8, 7))
            case "group_max", [value, size]:
                return self.add(node.kind, self.read(value), atom=self._whole(size, 1, MAX_GROUP))
            case "random", [seed, *streams] if len(streams) < 2:
                return self._random(seed, self._whole(streams[0], 0, MAX_STREAM) if streams else "0")
            case "_least", [operand] if self.is_shipped:
                return self.add(node.kind, atom=self._operand(operand))
            case kind, operands if len(operands) == _PRIVATE_ARITIES.get(kind):
                return self.add(kind, *map(self.read, operands))
            case "_entries", [table, axis] if self.is_shipped:
                return self.add(node.kind, atom=f"{table.name} {axis.number}")
            case "_covered", [] if self.is_shipped:  # It counts the taps in the image and its padding.
                return self.add(node.kind, atom="padded", level=Level.ROW)
            case "_pooled" | "_pooled_at" | "_image_index", [value] if self.is_shipped:
                return self.add(node.kind, self.read(value))
            case "_placed", [values, places] if self.is_shipped:
                return self.add(node.kind, atom=f"{values.name} {places.name}", level=Level.ELEMENT)
            case kind, operands if len(operands) == _ARITIES.get(kind):
                return self.apply(kind, *map(self.read, operands))
            case kind, [value] if kind not in _ARITIES and (functor := self.functors(kind)):
                return functor(self, self.read(value))
        raise self._misuse(node.kind)

    def _misuse(self, kind: str) -> InputError:
        counts = dict.fromkeys([*_OVER_THE_ROW, "largest", "index_along", "count_along", "random"], 1)
        counts |= _ARITIES | {"rounded": 2, "group_max": 2}
        if kind in ("max", "min"):
            return InputError(f"{kind} takes 1 argument, over the row, or 2, for each element")
        if kind in counts or self.functors(kind):
            cure = (
                "; `dims` names the row, in the call" if kind in _OVER_THE_ROW or kind in STABLE_FORMS else ""
            )
            return InputError(f"{kind} takes {counts.get(kind, 1)} argument(s){cure}")
        if kind in _CURES:
            return InputError(f'a formula has no "{kind}"; {_CURES[kind]}')
        return unknown("function", kind, filter(is_function, counts))

    def _whole(self, node: Node, least: int, most: int) -> str:
        step = self.steps[self.read(node)]
        if not step.is_whole_number or not least <= int(step.atom) <= most:
            raise _Mistake(node.column, f"this must be a whole number from {least} to {most}")
        return step.atom

    def _value(self, key: str) -> int:
        name, part = split_key(key)
        if key in self.names:
            return self.names[key]
        if name in self.names and part in (*HALVES, *PAIRS):
            return self._part(self.names[name], part)
        if self.inputs.get(name) == "table":
            raise InputError(f"{name} is a table; write {key}[i], where i is an integer")
        if name in self.inputs:
            return self._input(key)
        if name in self.typed:
            raise InputError(f"{key} has no value here; an output is read only after it is assigned")
        raise unknown("name", key, [*self.names, *self.inputs])

    def _part(self, value: int, part: str) -> int:
        if self.steps[value].level != Level.ELEMENT:
            raise InputError(f"only a value for each element has .{part}")
        return self.add("_part", value, atom=part)

    def _input(self, key: str) -> int:
        name, part = split_key(key)
        if part and self.inputs[name] == "kept":
            raise InputError(f"{name} has one value for each row, and so no parts")
        self.meet(key)
        return self.add("input", atom=key, level=LEVELS[self.inputs[name]])

    def meet(self, key: str) -> None:
        name, part = split_key(key)
        if part and part not in (ORDER if self.is_shipped else (*HALVES, *PAIRS)):
            raise unknown(f"part of {name}", part, (*HALVES, *PAIRS))
        met = self.parts.setdefault(name, set())
        met.add(part)
        if met.intersection(HALVES) and met.intersection(PAIRS):
            raise InputError(f"{name} is cut in halves or in pairs, but not in both ways")
        if name not in self.inputs and "" in met and len(met) > 1:
            raise InputError(f"{name} is assigned whole or in parts, but not in both ways")

    def parts_of(self, name: str) -> tuple[str, ...]:
        """The parts of a name that the body uses. Using one half or pair counts as using both."""
        met = self.parts.get(name, set())
        met = met.union(*(both for both in (HALVES, PAIRS) if met.intersection(both)))
        return tuple(part for part in ORDER if part in met)

    def _operand(self, node: Node) -> str:
        if node.name not in self.typed:
            raise _Mistake(node.column, f"this must name an operand or a dtype: {', '.join(self.typed)}")
        return node.name

    def _random(self, seed: Node, stream: str) -> int:
        if self.inputs.get(seed.name) not in ("kept", "all") or seed.name in self.names:
            raise _Mistake(seed.column, 'this must name a "kept" input, which holds one i64')
        given = self.add("input", atom=seed.name, level=Level.ROW)
        row = self.add("_row_number", atom="_rows", level=Level.ROW)
        return self.add("random", given, row, self.add("index", level=Level.ELEMENT), atom=stream)

    def _item(self, table: str, indices: Sequence[Node]) -> int:
        if self.inputs.get(split_key(table)[0]) != "table":
            raise InputError(f'only an input that is a "table" takes an index, and {table} is none')
        self.meet(table)
        entry, use = self.entry(table, indices)
        key = with_use(table, use)
        return self.add("item", self.add("input", atom=key, level=Level.ELEMENT), *entry, atom=key)

    def entry(self, table: str, indices: Sequence[Node]) -> tuple[tuple[int, ...], int]:
        """The steps of a table's indices, and how many other entries it was given before that one."""
        entry = tuple(map(self.read, indices))
        if any(self.steps[index].stage or self.steps[index].level == Level.GROUP for index in entry):
            raise InputError(f"the index of {table} cannot depend on a reduction")
        if split_key(table)[0] not in self.inputs and self.varies_in_a_row(entry):
            raise InputError(f'the index of {table} must follow from "kept" inputs and parameters alone')
        known = self.entries.setdefault(split_key(table)[0], [])
        known += [entry] * (entry not in known)
        if len(entry) != len(known[0]) or len(entry) > MAX_INDICES:
            raise InputError(f"{table} must always have the same number of indices, up to {MAX_INDICES}")
        if sum(map(bool, chain(*self.entries.values()))) > MAX_ENTRIES:
            raise InputError(f"a row may take {MAX_ENTRIES} entries of tables")
        return entry, known.index(entry)

    def varies_in_a_row(self, entry: Iterable[int]) -> bool:
        return any(self.steps[index].level > Level.ROW for index in entry)

    def target(self, node: Node, outputs: Collection[str]) -> str:
        """The key that the left side of an assignment names."""
        key, *indices = node.operands or [node]
        name, part = split_key(key.name)
        if name in outputs:
            self.meet(key.name)
        elif part or indices:
            raise InputError(f"only an output is assigned in parts or by an index, and {name} is none")
        if name in outputs and self.entry(name, indices)[1]:
            raise InputError(f"{name} has another index already")
        return key.name

    def result(self, key: str) -> int:
        value = self.spread(self.names[key]) if "." in key else self.names[key]
        (entry,) = self.entries[split_key(key)[0]]
        if entry and self.steps[value].level == Level.GROUP:
            raise InputError(f"{key} has a value for each group, and so takes no index")
        return self.add("put", value, *entry, atom=key) if entry else value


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
    is_shipped: bool = False,
) -> Body:
    """`inputs` gives each one's kind, a key of LEVELS. A shipped body may use more private functions."""
    if len(body) > MAX_BODY:
        raise InputError(f"a body may have {MAX_BODY} characters; this one has {len(body)}")
    body = "\n".join(body.splitlines())  # A comment ends with any kind of line.
    reader = _Reader(inputs, [*inputs, *outputs, *dtypes], functors, is_shipped)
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
            key = reader.target(
                parse(target[1]) if "[" in target[1] else Node("name", 1, name=target[1]), outputs
            )
        except (ExpressionError, _Mistake) as error:
            raise _located(body, start + error.args[-2] - 1, error.args[-1]) from None
        except InputError as error:
            raise _located(body, start, error) from None
        try:
            reader.assign(key, parse(text))
        except (ExpressionError, _Mistake) as error:
            column, cause = error.args[-2:]
            cause = f"{cause}" + "".join(
                f"; {cure}" for habit, cure in _HABITS.items() if re.search(habit, text)
            )
            raise _located(body, offset + target.end() + min(max(column - 1, 0), len(text)), cause) from None
        assigned.add(key)
    parts = {name: cut for name in reader.parts if (cut := reader.parts_of(name))}
    keys = [f"{name}.{part}".rstrip(".") for name in outputs for part in parts.get(name, [""])]
    for key in keys:
        if key not in assigned:
            raise InputError(f"the body never assigns the output {key}")
    program, ways = split(reader.program([*map(reader.result, keys)]), keys)
    parts |= ways
    within_limits(program)
    for seed in program.seeds.intersection(reader.parts):
        raise InputError(f"{seed} is a seed, so only random may read it")
    check_bits(program, [*program.atoms("input"), *params])
    entries = {name: (len(known[0]), len(known)) for name, known in reader.entries.items() if known[0]}
    gathered = [name for name, known in reader.entries.items() if reader.varies_in_a_row(chain(*known))]
    return Body(program, parts, reader.sums, entries, gathered)


def within_limits(program: Program) -> Program:
    if max(len(program.states), len(program.kept)) > MAX_KEPT:
        raise InputError(f"a formula may have {MAX_KEPT} reductions, and keep as many values for each row")
    return program
