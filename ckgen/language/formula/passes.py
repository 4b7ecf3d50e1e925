"""A kernel's passes over a row: what an element costs in them, and which of its values are worth keeping."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from ckgen.language.formula import randomness
from ckgen.language.formula.primitives import PRIMITIVES, SHORTCUT_FOR
from ckgen.language.formula.programs import Level, Program
from ckgen.language.formula.reductions import REDUCTIONS

_COSTLY = 6  # A term that saves this many instructions is kept even where others have no room.


class Passes(NamedTuple):
    instructions: int  # for an element, if no term is kept
    # These are the last values that several passes compute alike, by what keeping each saves.
    terms: dict[int, int]
    has_costly_peak: bool = False  # The pass for a peak repeats much of the work of its sum.

    def kept(self, room: int) -> int:
        """How many terms a kernel keeps, with registers for so many. Only all together free the inputs."""
        if len(self.terms) <= room:
            return len(self.terms)
        return min(room, sum(saving >= _COSTLY for saving in self.terms.values()))

    def instructions_with(self, room: int) -> int:
        return self.instructions - sum(list(self.terms.values())[: self.kept(room)])


@lru_cache(maxsize=1024)
def passes_of(program: Program, streams: bool, ignored: frozenset[int] = frozenset()) -> Passes:
    """The `ignored` steps are neither kept, nor added to a state in any pass."""
    steps = program.steps
    results = _results(program, streams, ignored)
    finished = program.kept if program.stages else program.peaks
    uses = Counter(index for each in results for index in program.needed(each, finished))
    read = {index for each in results for index in each}
    read |= {operand for index, count in uses.items() if count == 1 for operand in steps[index].operands}
    shared = {
        i for i in read - ignored if uses[i] > 1 and steps[i].level == Level.ELEMENT and steps[i].operands
    }
    shared -= {index for index in shared if _is_one_step_from(program, shared, index)}

    def cost(index: int) -> int:
        kind, _, _, level, _ = steps[index]
        primitive = PRIMITIVES.get(SHORTCUT_FOR.get(kind, kind))
        if kind == "random":
            return randomness.COST
        return primitive.cost if primitive and level == Level.ELEMENT else 0

    savings = {}
    for term in sorted(shared):
        known = {*program.kept, *shared} - {term}
        savings[term] = (uses[term] - 1) * sum(map(cost, set(program.needed([term], known)) - known))
    best_first = dict(sorted(savings.items(), key=lambda item: -item[1]))
    peaks = program.needed(_peaks(program), program.kept)
    instructions = sum(count * cost(index) for index, count in uses.items())
    return Passes(instructions, best_first, sum(map(cost, peaks)) >= _COSTLY)


def _results(program: Program, streams: bool, ignored: Collection[int]) -> list[Sequence[int]]:
    """What each pass computes. Exponentials take one more, for their peak."""
    steps = program.steps
    outputs = [index for index in program.outputs if steps[index].level > Level.ROW]
    terms = [state.argument for state in program.states if state.argument not in ignored]
    if streams:
        return [outputs + terms]
    stages = [[term for term in terms if steps[term].stage == stage] for stage in range(program.stages)]
    return [*stages, _peaks(program), _of_groups(program), outputs]


def reduced_terms(program: Program) -> list[int]:
    """The terms of the passes before the last. A kernel must read their inputs before it keeps any term."""
    return [*(state.argument for state in program.states), *_of_groups(program)]


def _of_groups(program: Program) -> list[int]:
    """Terms are kept only up to the last reduction of a row, and groups come after that."""
    return [program.steps[peak].operands[0] for peak in program.peaks if not program.stages]


def _peaks(program: Program) -> list[int]:
    return [argument for family, argument in program.states if family == REDUCTIONS["_total"].family]


def _is_one_step_from(program: Program, terms: Collection[int], index: int) -> bool:
    step = program.steps[index]
    own = (operand for operand in step.operands if program.steps[operand].level == Level.ELEMENT)
    return step.kind in ("+", "-", "*") and all(operand in terms for operand in own)
