"""A program's steps as C++. Every name in it is generated, so no text of the user's reaches the source."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import isinf, isnan
from typing import NamedTuple

from ckgen.kernels.kernel import Signature
from ckgen.language.formulas import FUNCTIONS, INTEGER_FORMS
from ckgen.language.programs import Level, Program, State, state_of
from ckgen.language.reductions import REDUCTIONS
from ckgen.ops.roles import integer_inputs
from ckgen.tensors.dtypes import DTYPES


class StateCode(NamedTuple):
    name: str
    family: str
    term: str


class StageCode(NamedTuple):
    states: list[StateCode]
    terms: list[str]  # the statements that the states' terms need
    finish: list[str]


class FormulaCode(NamedTuple):
    """What templates/ops/formula.hip is given."""

    states: list[StateCode]
    stages: list[StageCode]
    kept: list[str]  # declarations
    look_up: list[str]
    peaks: int  # how many maxima over groups it has
    peak_terms: list[str]
    apply: list[str]


def _real(number: float) -> str:
    if isnan(number):
        return "not_a_number<Real>()"
    return f"{'-' * (number < 0)}infinity<Real>()" if isinf(number) else f"Real({number!r})"


def inline(program: Program, names: Mapping[str, str]) -> str:
    """A functor of reals as one expression. `names` gives each input's and parameter's C++."""
    texts: list[str] = []
    for step in program.steps:
        if step.operands:
            texts.append(f"Real({FUNCTIONS[step.kind][0].format(*(texts[i] for i in step.operands))})")
        else:
            texts.append(_real(float(step.atom)) if step.kind == "number" else names[step.atom])
    return texts[program.outputs[0]]


def formula_code(signature: Signature, scalars: Mapping[str, str]) -> FormulaCode:
    """`scalars` gives each parameter's name in C++."""
    program = signature.operator.program
    assert program
    integers = program.integers(integer_inputs(signature.operator, signature.dtypes))
    fields = {o.key if o.counts is None else str(o.counts): o.field for o in signature.operands}
    return _Printer(program, signature, integers, {**fields, **scalars}).code()


@dataclass(frozen=True)
class _Printer:
    program: Program
    signature: Signature
    integers: Collection[int]
    fields: Mapping[str, str]

    def code(self) -> FormulaCode:
        program = self.program
        stages = [self._stage(stage) for stage in range(1, max(1, program.stages) + 1)]
        stores = self._stores(Level.ELEMENT, range(program.stages + 1))
        terms = [program.steps[peak].operands[0] for peak in program.peaks]
        return FormulaCode(
            [self._state(state) for state in program.states],
            stages,
            [f"{self._type(index)} v{index}" for index in program.kept],
            self._look_up(),
            len(terms),
            [*self._statements(terms, program.kept), *(f"terms[{n}] = v{i};" for n, i in enumerate(terms))],
            [*self._statements(stores.values(), program.kept), *stores],
        )

    def _stage(self, stage: int) -> StageCode:
        program, steps = self.program, self.program.steps
        states = [state for state in program.states if steps[state.argument].stage == stage - 1]
        earlier = [index for index in program.kept if steps[index].stage < stage]
        own = {f"{self._holder}.v{i} = v{i};": i for i in program.kept if steps[i].stage == stage}
        stores = own | self._stores(Level.ROW, (0, 1) if stage == 1 else (stage,))
        return StageCode(
            [self._state(state) for state in states],
            self._statements((state.argument for state in states), earlier),
            [*self._statements(stores.values(), earlier), *stores],
        )

    @property
    def _holder(self) -> str:
        """What holds the `kept` values."""
        return "e" if self.program.stages > 1 else "row"

    def _stores(self, level: Level, stages: Collection[int]) -> dict[str, int]:
        """The statements that set outputs, and the step that each reads."""
        stores = {}
        outputs = (operand for operand in self.signature.operands if operand.output)
        for operand, index in zip(outputs, self.program.outputs, strict=True):
            step = self.program.steps[index]
            is_applied = operand.spans == "all" or operand.listed
            if step.kind == "rounded" and step.atom == operand.name and step.operands[0] not in self.integers:
                is_kept = is_applied and index in self.program.kept
                index = index if is_kept else step.operands[0]  # the store itself rounds
            if is_applied == (level == Level.ELEMENT) and step.stage in stages:
                stores[f"e.{operand.field} = converted<decltype(e.{operand.field})>(v{index});"] = index
        return stores

    def _look_up(self) -> list[str]:
        lines = self._statements(self.program.tables.values(), ())
        for table, entry in self.program.tables.items():
            field = self.fields[table]
            offset = f"place.offset[tensor_{field}::Id]"
            lines.append(
                f"if ({self._is_inside(table, entry)}) {offset} += Index(v{entry}) * a.{field}_pitch;"
            )
        return lines

    def _is_inside(self, table: str, entry: int) -> str:
        return f"v{entry} >= 0 && v{entry} < e.{self.fields[table]}_entries"

    def _state(self, state: State) -> StateCode:
        kind = self._type(state.argument) if state.family.takes_integers else "Real"
        name = f"state{self.program.states.index(state)}"
        return StateCode(
            name, state.family.cpp.format(T=kind), f"Term<{kind}>{{{kind}(v{state.argument}), e.index}}"
        )

    def _statements(self, results: Iterable[int], held: Collection[int]) -> list[str]:
        """They define these results. The `held` values are read, and reductions come from their states."""
        reductions = [index for index, step in enumerate(self.program.steps) if step.kind in REDUCTIONS]
        reductions += self.program.peaks
        lines = []
        for index in self.program.needed(results, {*held, *reductions}):
            text = f"{self._holder}.v{index}" if index in held else self._expression(index)
            lines.append(f"const {self._type(index)} v{index} = {text};")
        return lines

    def _type(self, index: int) -> str:
        return "i64" if index in self.integers else "Real"

    def _expression(self, index: int) -> str:
        step = self.program.steps[index]
        is_integer = index in self.integers
        operands = [self._operand(operand, is_integer) for operand in step.operands]
        match step.kind:
            case "number":
                return _real(float(step.atom))
            case "input" | "parameter" | "index_along":
                return f"e.{self.fields[step.atom]}"
            case "index" | "count":
                return f"e.{step.kind}"
            case "count_along":
                return f"e.{self.fields[step.atom]}_length"
            case "group_max":
                return f"e.peaks[{self.program.peaks.index(index)}]"
            case "_placed":
                return "placed<Real>(e.{}, e.{}, e.index)".format(*map(self.fields.get, step.atom.split()))
            case "largest":
                return _real(float(DTYPES[self._dtype(step.atom)].largest))
            case "rounded":
                return f"as_stored<{self._dtype(step.atom)}>({operands[0]})"
            case "<" | "<=" | ">" | ">=" | "==" | "!=" if is_integer and self._is_index(step.operands[0]):
                return f"e.index {step.kind} converted<Index>({operands[1]})"  # in 32 bits where it can be
            case "item":
                outside = "0" if is_integer else "not_a_number<Real>()"
                return f"{self._is_inside(step.atom, step.operands[1])} ? {operands[0]} : {outside}"
            case "where":
                return FUNCTIONS["where"][0].format(f"v{step.operands[0]}", *operands[1:])
            case kind if kind in REDUCTIONS:
                return REDUCTIONS[kind].cpp.format(state=f"state.{self._state(state_of(step)).name}")
        form = INTEGER_FORMS.get(step.kind) if is_integer else None
        return (form or FUNCTIONS[step.kind][0]).format(*operands)

    def _dtype(self, name: str) -> str:
        """That of an operand, or a dtype's own name."""
        roles = {operand.name: operand.role for operand in self.signature.operands}
        return self.signature.dtypes.get(roles.get(name, name), name)

    def _is_index(self, index: int) -> bool:
        return self.program.steps[index].kind == "index"

    def _operand(self, index: int, as_integer: bool) -> str:
        step = self.program.steps[index]
        if as_integer and step.is_whole_number:
            return f"i64({int(step.atom)})"
        return f"Real(v{index})" if index in self.integers and not as_integer else f"v{index}"
