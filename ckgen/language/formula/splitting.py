"""Parts of a computed value. A kernel holds only parts, so each step on a whole row becomes two."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckgen.errors import InputError
from ckgen.language.formula.parts import HALVES, PAIRS, split_key
from ckgen.language.formula.programs import Level, Program, Step, Writer
from ckgen.language.formula.reductions import REDUCTIONS

Way = tuple[str, str]  # HALVES or PAIRS
_A_PART, _RANDOM = "a part", "random numbers"  # These stand among the names of the inputs that a step reads.
_PLACES = {"first": "index", "second": "index + count", "even": "2 * index", "odd": "2 * index + 1"}
_GAP = "(_pivot(b) - _pivot(a) + (_offset(b) - _offset(a)))"
_PEAK = "where(_total(a) == 0, _peak(b), where(_total(b) == 0, _peak(a), max(_peak(a), _peak(b))))"
_OF_BOTH = {  # a reduction of a whole row, from its parts a and b
    "sum": "sum(a + b)",
    "prod": "prod(a * b)",
    "_max": "_max(max(a, b))",
    "_min": "_min(min(a, b))",
    "_pivot": "_pivot(a)",
    "_offset": f"_offset(a) + {_GAP} / 2",
    "_variance": f"_variance(a) / 2 + _variance(b) / 2 + {_GAP} / 2 * ({_GAP} / 2)",
    "_peak": _PEAK,
    "_total": " + ".join(
        f"where(_total({v}) == 0, 0, _total({v}) * exp(_peak({v}) - {_PEAK}))" for v in "ab"
    ),
}


class Split(NamedTuple):
    program: Program
    ways: Mapping[str, Way]  # of the operands that it cuts, although the body takes them whole


def split(program: Program, keys: Sequence[str]) -> Split:
    """`keys` name the outputs. One that has the whole row's length becomes two results."""
    sources = _sources(program)
    ways = _ways(program, sources)
    if not ways and not program.uses("_part"):
        return Split(program, {})
    splitter = _Splitter(
        program, [next((ways[name] for name in own if name in ways), None) for own in sources]
    )
    for index, own in enumerate(sources):
        is_free = not own and program.steps[index].level == Level.ELEMENT  # It follows from `index` alone.
        for part in splitter.ways[index] or ("", *_PLACES)[: None if is_free else 1]:
            splitter.places[index, part] = splitter.written(index, part)
    results = []
    for key, index in zip(keys, program.outputs, strict=True):
        if (way := splitter.ways[index]) and split_key(key)[1]:
            raise InputError(f"{key} is a part, and is given a value of the whole row")
        ways |= {key: way} if way else {}
        results += [splitter.places[index, part] for part in way or [""]]
    return Split(splitter.writer.program(results), ways)


def _way_of(part: str) -> Way:
    return PAIRS if part in PAIRS else HALVES


def _sources(program: Program) -> list[set[str]]:
    """For each step, the inputs whose elements it reads."""
    sources: list[set[str]] = []
    for kind, operands, atom, level, _ in program.steps:
        if level != Level.ELEMENT:
            sources.append(set())
        elif kind == "_part" or (kind == "input" and split_key(atom)[1]):
            sources.append({_A_PART})
        elif kind in ("input", "random"):
            sources.append({split_key(atom)[0] if kind == "input" else _RANDOM})
        else:
            sources.append(set().union(*(sources[operand] for operand in operands)))
    return sources


def _ways(program: Program, sources: Sequence[set[str]]) -> dict[str, Way]:
    """An input has the whole row's length if something cuts it, or cuts an input that it meets."""
    cuts = [(sources[step.operands[0]], step.atom) for step in program.steps if step.kind == "_part"]
    cuts += [({name}, part) for name, part in map(split_key, program.atoms("input")) if part]
    waiting = [(name, _way_of(part)) for names, part in cuts for name in names if {name} in sources]
    ways: dict[str, Way] = {}
    for name, way in waiting:
        if name in (_A_PART, _RANDOM):
            raise InputError(f"a value that is cut into parts cannot meet {name}, unless it is reduced first")
        if name not in ways:
            waiting += [(other, way) for other in set().union(*(own for own in sources if name in own))]
        if ways.setdefault(name, way) != way:
            raise InputError(f"{name} is cut in halves or in pairs, but not in both ways")
    return ways


class _Splitter:
    def __init__(self, program: Program, ways: Sequence[Way | None]) -> None:
        self.steps = program.steps
        self.ways = ways  # of the steps that have a value for each element of a whole row
        self.writer = Writer()
        self.places: dict[tuple[int, str], int] = {}  # of each step's parts, or with "" of its one value

    def _place(self, index: int, part: str) -> int:
        return self.places[index, part if (index, part) in self.places else ""]

    def written(self, index: int, part: str) -> int:
        step, writer = self.steps[index], self.writer
        if step.kind == "_part":
            return self._place(step.operands[0], step.atom)
        if step.kind == "index" and part:
            return writer.write(
                _PLACES[part], {"index": self.places[index, ""], "count": writer.add("count")}
            )
        if step.kind in (*REDUCTIONS, "group_max") and (way := self.ways[step.operands[0]]):
            if step.kind not in _OF_BOTH:
                raise InputError(f"{step.kind} cannot take a value that is cut into parts")
            a, b = (self.places[step.operands[0], each] for each in way)
            return writer.write(_OF_BOTH[step.kind], {"a": a, "b": b})
        if any(self.steps[operand].kind == "count" for operand in step.operands):
            return self._with_count(step)
        if part and step.kind in ("input", "item", "put"):
            if any(self.steps[operand].level == Level.ELEMENT for operand in step.operands[1:]):
                raise InputError("a table with an index for each element cannot be cut into parts")
            name, at, use = step.atom.partition("@")
            step = step._replace(atom=f"{name}.{part}{at}{use}")
        return writer.copy(step, {operand: self._place(operand, part) for operand in step.operands})

    def _with_count(self, step: Step) -> int:
        """Only a mean says whether it counts a part or the whole."""
        total = self.steps[step.operands[0]]
        if step.kind != "/" or total.kind != "sum":
            raise InputError("count is unclear where a value is cut into parts; write count_along(-1)")
        text = "total / (2 * count)" if self.ways[total.operands[0]] else "total / count"
        names = {"total": self.places[step.operands[0], ""], "count": self.writer.add("count")}
        return self.writer.write(text, names)
