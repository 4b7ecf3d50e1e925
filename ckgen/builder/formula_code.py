"""A program's steps as C++. Every name in it is generated, so no text of the user's reaches the source."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import isinf, isnan
from typing import NamedTuple

from ckgen.kernels.kernel import Signature
from ckgen.language.formula.passes import Passes, passes_of
from ckgen.language.formula.primitives import LOWERED, PRIMITIVES, TESTS
from ckgen.language.formula.programs import Level, Program, State, state_of
from ckgen.language.formula.reductions import REDUCTIONS
from ckgen.operators import addressing
from ckgen.operators.operand import Operand
from ckgen.tensors.dtypes import F4, VALUE_TYPES, least_scale

_SUM = REDUCTIONS["sum"].family
_OF_MAGNITUDES = {
    REDUCTIONS["_max"].family: "LargestMagnitude",
    REDUCTIONS["argmax"].family: "FirstExtreme<Real, true, LargestMagnitude>",
}


class StateCode(NamedTuple):
    member: str  # how it is reached from the operator's State, as in ".state0"; empty if it is that State
    family: str
    term: str


class StageCode(NamedTuple):
    states: list[StateCode]
    keep_terms: list[str]  # the statements that set the shared terms which this stage is the first to know
    terms: list[str]  # the statements that the states' terms need
    finish: list[str]


class FormulaCode(NamedTuple):
    """What templates/ops/formula.hip is given."""

    states: list[StateCode]
    stages: list[StageCode]
    kept: list[str]  # declarations
    row_stages: dict[str, int]  # For each output's field, it has the stage whose `finish` can first set it.
    look_up: list[str]
    gathers: dict[
        str, list[str]
    ]  # For each table with an index for each element, they give that entry's offset.
    has_entry: dict[str, list[str]]  # For each table that is written, they say whether a row's entry exists.
    hoisted: list[str]  # They use the values of a row that precede all reductions, and that elements read.
    passes: Passes
    peaks: int  # how many maxima over groups it has
    peaks_are_magnitudes: bool
    peak_terms: list[str]
    group_values: int  # how many it has, with those maxima
    finish_group: list[str]  # the statements that set the others
    picked: list[StateCode]
    is_near_pick: list[str]
    picks: list[str]  # the statements that add an element to them
    apply: list[str]
    scaled: list[StateCode]  # the states that are kept in range
    floors: list[str]  # the statements that give the least which is added to scaled state `which`


def _real(number: float) -> str:
    if isnan(number):
        return "not_a_number<Real>()"
    return f"{'-' * (number < 0)}infinity<Real>()" if isinf(number) else f"Real({number!r})"


def inline(program: Program, names: Mapping[str, str]) -> str:
    """A functor of reals as one expression. `names` gives each input's and parameter's C++."""
    texts: list[str] = []
    for step in program.steps:
        if step.operands:
            texts.append(f"Real({PRIMITIVES[step.kind].cpp.format(*(texts[i] for i in step.operands))})")
        else:
            texts.append(_real(float(step.atom)) if step.kind == "number" else names[step.atom])
    return texts[program.outputs[0]]


def formula_code(signature: Signature, scalars: Mapping[str, str]) -> FormulaCode:
    """`scalars` gives each parameter's name in C++."""
    assert signature.program
    fields = {_atom(operand): operand.field for operand in signature.operands}
    return _Printer(signature.program, signature, signature.integers, {**fields, **scalars}).code()


def _atom(operand: Operand) -> str:
    """What a program's steps call an operand."""
    if isinstance(operand.addressing, addressing.RowNumber):
        return "_rows"
    return str(operand.addressing.axis) if type(operand.addressing) is addressing.Counter else operand.key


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
        streamed = program.states if self.signature.operator.streams else []
        results = [*stores.values(), *(state.argument for state in streamed)]
        terms = [program.steps[peak].operands[0] for peak in program.peaks]
        peak_stores = (f"terms[{place}] = v{index};" for place, index in enumerate(terms))
        derived = self._of_group[len(terms) :]
        group_stores = (f"e.of_group[{self._of_group.index(index)}] = v{index};" for index in derived)
        written = (operand for operand in self.signature.operands if operand.written)
        return FormulaCode(
            states=[self._state(state) for state in program.states],
            stages=stages,
            kept=[f"{self._type(index)} v{index}" for index in program.kept],
            row_stages={
                o.field: max(0, program.steps[i].stage - 1)
                for o, i in zip(written, program.outputs, strict=True)
            },
            look_up=self._look_up(),
            gathers=self._gathers(),
            has_entry=self._has_entry(),
            hoisted=self._hoisted(),
            passes=self._passes,
            peaks=len(terms),
            peaks_are_magnitudes=all(map(self._is_magnitude, terms)),
            peak_terms=[*self._statements(terms, program.kept), *peak_stores],
            group_values=len(self._of_group),
            finish_group=[*self._statements(derived, program.kept), *group_stores],
            picked=[self._state(state) for state in self._picks],
            is_near_pick=self._is_near_pick(),
            picks=self._add_picks(),
            apply=[
                *self._statements(results, [*program.kept, *derived]),
                *stores,
                *self._additions(streamed),
            ],
            scaled=[self._state(self._scaled_by(unit)) for unit in self._units],
            floors=self._floors(),
        )

    @cached_property
    def _of_group(self) -> list[int]:
        """A group's maxima, and the reals that follow from them, which a compiler repeats for each lane."""
        steps = enumerate(self.program.steps)
        own = (index for index, step in steps if step.level == Level.GROUP and index not in self.integers)
        return list(dict.fromkeys([*self.program.peaks, *own]))

    @cached_property
    def _units(self) -> list[int]:
        steps = self.program.steps
        return sorted(
            (i for i, step in enumerate(steps) if step.kind == "_unit"), key=lambda i: int(steps[i].atom)
        )

    def _scaled_by(self, unit: int) -> State:
        return next(state for state in self._states_of(0) if unit in self.program.needed([state.argument]))

    def _floors(self) -> list[str]:
        floors = [self.program.steps[unit].operands[0] for unit in self._units]
        choices = "".join(f"which == {which} ? v{floor} : " for which, floor in enumerate(floors))
        return [*self._statements(floors, ()), f"return {choices}0;"]

    def _stage(self, stage: int) -> StageCode:
        program = self.program
        steps = self.program.steps
        states = self._states_of(stage - 1)
        earlier = [index for index in program.kept if steps[index].stage < stage]
        own = {f"{self._holder}.v{i} = v{i};": i for i in program.kept if steps[i].stage == stage}
        stores = own | self._stores(Level.ROW, (0, 1) if stage == 1 else (stage,))
        return StageCode(
            [self._state(state) for state in states],
            self._keep_terms(stage - 1),
            self._statements((state.argument for state in states), earlier),
            [*self._statements(stores.values(), earlier), *stores],
        )

    def _states_of(self, stage: int) -> list[State]:
        """The states that every element adds to, once this many stages have finished."""
        states = (state for state in self.program.states if state not in self._picks)
        return [state for state in states if self.program.steps[state.argument].stage == stage]

    @property
    def _holder(self) -> str:
        """The C++ variable that holds the values of the `kept` inputs."""
        return "e" if self.program.stages > 1 else "row"

    def _stores(self, level: Level, stages: Collection[int]) -> dict[str, int]:
        """The statements that set outputs, and the step that each reads."""
        stores = {}
        outputs = (operand for operand in self.signature.operands if operand.written)
        for operand, index in zip(outputs, self.program.outputs, strict=True):
            step = self.program.steps[index]
            is_applied = operand.spans != "kept" or operand.is_listed
            if step.kind == "rounded" and step.atom == operand.name and step.operands[0] not in self.integers:
                is_kept = is_applied and index in self.program.kept
                index = index if is_kept else step.operands[0]  # the store itself rounds
            if is_applied == (level == Level.ELEMENT) and step.stage in stages:
                stores[f"e.{operand.field} = converted<decltype(e.{operand.field})>(v{index});"] = index
        return stores

    def _look_up(self) -> list[str]:
        tables = {key: entry for key, entry in self.program.tables.items() if key not in self._gathered}
        lines = self._statements(chain(*tables.values()), ())
        for table, entry in tables.items():
            offset = f"place.offset[tensor_{self.fields[table]}::Id]"
            lines.append(f"if ({self._is_inside(table, entry)}) {offset} += {self._offset(table, entry)};")
        return lines

    @cached_property
    def _gathered(self) -> list[str]:
        return [operand.key for operand in self.signature.operands if operand.is_gathered]

    def _gathers(self) -> dict[str, list[str]]:
        return {
            self.fields[table]: [
                *self._statements(entry, ()),
                f"return {self._is_inside(table, entry)} ? {self._offset(table, entry)} : 0;",
            ]
            for table, entry in self.program.tables.items()
            if table in self._gathered
        }

    def _offset(self, table: str, entry: Iterable[int]) -> str:
        terms = (
            f"Index(v{index}) * a.{self.fields[table]}_pitch{axis or ''}" for axis, index in enumerate(entry)
        )
        return " + ".join(terms)

    def _has_entry(self) -> dict[str, list[str]]:
        puts = {step.atom: step.operands[1:] for step in self.program.steps if step.kind == "put"}
        return {
            self.fields[table]: [*self._statements(entry, ()), f"return {self._is_inside(table, entry)};"]
            for table, entry in puts.items()
        }

    def _hoisted(self) -> list[str]:
        steps = self.program.steps
        read = {operand for step in steps if step.level > Level.ROW for operand in step.operands}
        early = (i for i in sorted(read) if steps[i].level <= Level.ROW and not steps[i].stage)
        values = [index for index in early if steps[index].operands]
        uses = [f"USE_VALUE(v{index});" for index in values]
        places = self._picks.values()
        uses += [f"USE_VALUE(converted<Index>(v{place}));" for place in places]
        return [*self._statements([*values, *places], ()), *uses]

    @cached_property
    def _passes(self) -> Passes:
        operator = self.signature.operator
        ignored = frozenset({*self.integers, *(state.argument for state in self._picks)})
        passes = passes_of(self.program, operator.streams, ignored)
        return passes if operator.numerics.keeps_terms else passes._replace(terms={})

    @cached_property
    def _shared_terms(self) -> list[int]:
        return list(self._passes.terms)

    def _keep_terms(self, stage: int) -> list[str]:
        own = [index for index in self._shared_terms if self.program.steps[index].stage == stage]
        places = {index: self._shared_terms.index(index) for index in own}
        stores = (f"if ({place} < KeptTerms) terms[{place}] = v{index};" for index, place in places.items())
        return [*self._statements(own, self.program.kept, fresh=own), *stores]

    def _is_inside(self, table: str, entry: Iterable[int]) -> str:
        """A compiler may make `&&` a branch for each element."""
        tests = (f"(v{i} >= 0) & (v{i} < {self._entries(table, axis)})" for axis, i in enumerate(entry))
        return " & ".join(tests)

    def _entries(self, table: str, axis: int) -> str:
        return f"e.{self.fields[table]}_entries{axis or ''}"

    def _state(self, state: State) -> StateCode:
        kind = self._type(state.argument) if state.family.takes_integers else "Real"
        is_bare = self.signature.operator.numerics.bare_state and len(self.program.states) == 1
        member = "" if is_bare else f".state{self.program.states.index(state)}"
        family = state.family.cpp.format(T=kind)
        if self._is_magnitude(state.argument):
            family = _OF_MAGNITUDES.get(state.family, family)
        term = f"Term<{kind}>{{{kind}(v{state.argument}), e.index}}"
        return StateCode(member, family, term)

    def _is_magnitude(self, index: int) -> bool:
        return self.program.steps[index].kind == "abs" and index not in self.integers

    @cached_property
    def _picks(self) -> dict[State, int]:
        """The first stage's sums of `where(index == place, value, 0)`, each with its place in the row."""
        steps = self.program.steps
        picks = {}
        for state in self.program.states:
            term = steps[state.argument]
            if state.family != _SUM or term.kind != "where" or term.stage > 0:
                continue
            test, _, otherwise = (steps[operand] for operand in term.operands)
            if test.kind != "==" or not (otherwise.is_whole_number and int(otherwise.atom) == 0):
                continue
            index, place = test.operands
            if self._is_index(index) and place in self.integers and steps[place].level <= Level.ROW:
                picks[state] = place
        return picks

    def _is_near_pick(self) -> list[str]:
        places = self._picks.values()
        tests = (f"u32(converted<Index>(v{place})) - u32(e.index) < count" for place in places)
        return [*self._statements(places, ()), f"return {' || '.join(tests)};"]

    def _add_picks(self) -> list[str]:
        terms = self._statements((state.argument for state in self._picks), ())
        return [*terms, *self._additions(self._picks)]

    def _additions(self, states: Iterable[State]) -> list[str]:
        return [f"{code.family}::add(state{code.member}, {code.term});" for code in map(self._state, states)]

    def _statements(
        self, results: Iterable[int], held: Collection[int], fresh: Collection[int] = ()
    ) -> list[str]:
        """They define these results. The `held` values are read, and reductions come from their states.

        Shared terms are read where the kernel keeps them, except for the `fresh` ones.
        """
        reductions = [index for index, step in enumerate(self.program.steps) if step.kind in REDUCTIONS]
        reductions += self.program.peaks
        lines = []
        for index in self.program.needed(results, {*held, *reductions}):
            text = self._held(index) if index in held else self._expression(index)
            if index in self._shared_terms and index not in fresh:
                place = self._shared_terms.index(index)
                text = f"{place} < KeptTerms ? e.terms[{place}] : Real({text})"
            lines.append(f"const {self._type(index)} v{index} = {text};")
        return lines

    def _held(self, index: int) -> str:
        is_of_group = index in self._of_group
        return f"e.of_group[{self._of_group.index(index)}]" if is_of_group else f"{self._holder}.v{index}"

    def _type(self, index: int) -> str:
        return "i64" if index in self.integers else "Real"

    def _expression(self, index: int) -> str:
        step = self.program.steps[index]
        # These give an integer of reals too.
        is_integer = index in self.integers and (
            step.kind not in (*TESTS, "_integer") or set(step.operands) <= {*self.integers}
        )
        operands = [self._operand(operand, is_integer) for operand in step.operands]
        approximates = self.signature.operator.numerics.approximates
        match step.kind:
            case "number":
                return f"i64({int(step.atom)})" if is_integer else _real(float(step.atom))
            case "count" if is_integer:
                return "e.length"
            case "_unit" | "_size":
                return f"e.scaling_[{step.atom}].{step.kind[1:]}"
            case "_least":
                return _real(least_scale(self._dtype(step.atom), self.signature.dtypes["compute"]))
            case kind if kind in LOWERED:
                return LOWERED[kind].format(*operands)
            case "random":
                seed, row, place = step.operands
                return f"uniform(v{seed}, {int(step.atom)}, v{row} * e.length + v{place})"
            case "input" | "parameter" | "index_along" | "_row_number":
                return f"e.{self.fields[step.atom]}"
            case "index" | "count":
                return f"e.{step.kind}"
            case "count_along":
                return f"e.{self.fields[step.atom]}_length"
            case "group_max":
                return self._held(index)
            case "_placed":
                return "placed<Real>(e.{}, e.{}, e.index)".format(*map(self.fields.get, step.atom.split()))
            case "largest":
                return _real(float(VALUE_TYPES[self._dtype(step.atom)].largest))
            case "rounded" if self._dtype(step.atom) == F4:
                return f"as_stored_in_f4({operands[0]})"
            case "rounded":
                return f"as_stored<{self._dtype(step.atom)}>({operands[0]})"
            case "==" if is_integer and self._is_index(step.operands[0]):
                return f"is_at(e, converted<Index>({operands[1]}))"
            case "<" | "<=" | ">" | ">=" | "==" | "!=" if is_integer and self._is_index(step.operands[0]):
                return f"e.index {step.kind} converted<Index>({operands[1]})"  # in 32 bits where it can be
            case "item":
                outside = "0" if is_integer else "not_a_number<Real>()"
                return f"{self._is_inside(step.atom, step.operands[1:])} ? {operands[0]} : {outside}"
            case "put":
                return operands[0]
            case "_inside":
                return self._is_inside(step.atom, step.operands)
            case "_entries":
                table, axis = step.atom.split()
                return self._entries(table, int(axis))
            case "inside":
                return "e.inside"
            case "_covered":
                return f"e.frame.covered({int(step.atom == 'padded')})"
            case "_image_index":
                return f"e.frame.image_index({operands[0]})"
            case "where":
                return PRIMITIVES["where"].cpp.format(f"v{step.operands[0]}", *operands[1:])
            case kind if kind in REDUCTIONS:
                return REDUCTIONS[kind].cpp.format(state=f"state{self._state(state_of(step)).member}")
            case "rsqrt" if approximates:
                return f"inverse_root({operands[0]})"
            case "/" if approximates and step.level == Level.ROW:  # by a count or a sum of exponentials
                return "({} * math::rcp({}))".format(*operands)
        primitive = PRIMITIVES[step.kind]
        return (primitive.integer_cpp if is_integer and primitive.integer_cpp else primitive.cpp).format(
            *operands
        )

    def _dtype(self, name: str) -> str:
        """The dtype that a name stands for, which is an operand's or a dtype's own."""
        dtypes = self.signature.dtypes
        own = {o.name: o.value_type(dtypes[o.role]) for o in self.signature.operands}
        return own.get(name, dtypes.get(name, name))

    def _is_index(self, index: int) -> bool:
        return self.program.steps[index].kind == "index"

    def _operand(self, index: int, as_integer: bool) -> str:
        return f"Real(v{index})" if index in self.integers and not as_integer else f"v{index}"
