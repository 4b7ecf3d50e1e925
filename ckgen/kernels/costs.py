"""What a kernel's cost model is given, and what it answers. selection/heuristic.py makes a time of that."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import gcd

from ckgen.language.formula.primitives import PRIMITIVES
from ckgen.language.formula.programs import Level, Program
from ckgen.operators.addressing import Access
from ckgen.problems.problem import Problem
from ckgen.problems.terms import Terms
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import WIDEST_ACCESS

_PLAIN_STEPS = 4


@dataclass(frozen=True)
class Work:
    """What a problem asks of any kernel."""

    terms: Terms
    full: Mapping[str, int]  # the bytes of an element of each full-size operand, by field
    lead: str  # the field of the one whose layout decides
    read_bytes: int  # for each element
    inputs: int  # how many of them are read
    weights: int
    state_size: int
    steps: int  # a rough count of the operator's steps for each element
    formula_steps: int  # A formula takes this many instructions for each element, beyond a plain operator's.
    repeated_steps: int  # It takes these too, unless the kernel keeps its terms from one pass to the next.
    row_steps: int  # a formula's, which every thread of the row repeats
    row_inputs: int  # A formula reads this many values of each row.
    accesses: Mapping[str, tuple[Access, int]]  # for the weights that have one, each with its element's bytes
    broadcast_bytes: Mapping[str, int]  # of each operand that is not of full size
    weight_sums: int
    reduces: bool
    rereads: bool  # whether a row that is not held must be read twice

    @classmethod
    def of(cls, problem: Problem) -> "Work":
        terms = problem.terms
        present = [operand for operand in terms.operands if operand.name in problem.tensors]
        full = {o.field: BYTES[problem.tensors[o.name].dtype] for o in present if o.spans == "all"}
        inputs = [operand.field for operand in present if operand.spans == "all" and not operand.output]
        weights = sum(operand.spans == "weights" and not operand.output for operand in present)
        has_index = any(operand.kind == "index" for operand in present)
        operator = problem.operator
        states = operator.program.states if operator.program else []
        state_size = sum(family.values + 2 * family.has_index for family, _ in states)
        program = operator.program if operator.is_derived else None
        once, in_all = _instructions(program, operator.streams) if program else (0, 0)
        return cls(
            terms=terms,
            full=full,
            lead=terms.operands[terms.lead].field,
            read_bytes=sum(full[name] for name in inputs),
            inputs=len(inputs),
            weights=weights,
            state_size=max(state_size, operator.state_size + 2 * has_index),
            steps=len(full) + operator.applies + 2 * (has_index + bool(operator.epilogue)),
            formula_steps=max(0, once - _PLAIN_STEPS),
            repeated_steps=in_all - once,
            row_steps=sum(step.level == Level.ROW for step in program.steps) if program else 0,
            row_inputs=sum(operand.spans == "kept" and not operand.output for operand in present)
            if program
            else 0,
            accesses={o.field: (o.access, BYTES[problem.tensors[o.name].dtype]) for o in present if o.access},
            broadcast_bytes={
                o.field: problem.tensors[o.name].distinct_bytes for o in present if o.spans != "all"
            },
            weight_sums=sum(operand.spans == "weights" for operand in problem.outputs),
            reduces=operator.reduces,
            rereads=operator.applies,
        )

    @property
    def writes(self) -> bool:
        """Whether there is a full-size output."""
        return len(self.full) > self.inputs

    @property
    def formula_registers(self) -> int:
        """A rough count of those that a formula's own values take."""
        return min(self.formula_steps, 48) // 2

    @property
    def size(self) -> int:
        """Of an element of the lead, in bytes."""
        return self.full[self.lead]

    def weight_loads(self, width: int) -> int:
        """How many loads the weights of a vector take, beyond one for each."""
        loads = 0
        for access, size in self.accesses.values():
            if access.stride == 0:
                loads += 0 if access.is_whole else 1 + width // 2
            else:
                loads += (-(-width * size // WIDEST_ACCESS) if access.is_whole else width) - 1
        return loads

    def vector_bytes(self, group: str) -> int:
        """The widest aligned vectors in which every full-size operand could move along a group of axes."""
        runs = (self.terms[f"{name}.{group}.run"] * size for name, size in self.full.items())
        return gcd(WIDEST_ACCESS, *runs, *(self.terms[f"{name}.{group}.align"] for name in self.full))

    def run_bytes(self, group: str) -> int:
        """How long the lead's contiguous runs along a group are."""
        return max(1, self.terms[f"{self.lead}.{group}.run"]) * self.size


@lru_cache(maxsize=1024)
def _instructions(program: Program, streams: bool) -> tuple[int, int]:
    """What an element's steps take if each runs once, and if each pass over a row runs all that it needs."""
    steps = program.steps
    passes: dict[int, list[int]] = {-1: [i for i in program.outputs if steps[i].level > Level.ROW]}
    for _, argument in program.states:
        passes.setdefault(-1 if streams else steps[argument].stage, []).append(argument)
    needed = [index for results in passes.values() for index in program.needed(results, program.kept)]
    runs = [i for i in needed if steps[i].level == Level.ELEMENT and steps[i].kind in PRIMITIVES]
    once, in_all = (sum(PRIMITIVES[steps[i].kind].cost for i in each) for each in (set(runs), runs))
    return once, in_all


@dataclass(frozen=True)
class Walk:
    """How one thread of an instance's launch walks a problem."""

    accesses: float  # to each full-size operand, those in which it idles included
    width: int  # elements in each
    registers: int  # an estimate
    merges: float = 0  # of two states
    trips: float = 1  # to memory, each of which waits for the last
    reads_twice: bool = False
    keeps_terms: bool = False
    holds_weights: bool = False  # It reads them once for many vectors.
    is_overkill: bool = False  # the tile is made for a harder layout than this
    # The kernel's own terms.
    traffic: Mapping[str, float] = field(default_factory=dict)  # as shares of a copy's
    instructions: Mapping[str, float] = field(default_factory=dict)  # how often the thread runs some


@dataclass(frozen=True)
class Model:
    """A function of a Work and, by keyword, of tile parameters, recipe values and the target's properties."""

    walk: Callable[..., Walk]
    needs: tuple[str, ...]
    may_read: tuple[str, ...]  # these have defaults, as a kernel has them only for some operators


MODELS: dict[str, Model] = {}


def cost_model(*kernels: str) -> Callable[[Callable[..., Walk]], Callable[..., Walk]]:
    """Decorates the model of these kernels."""

    def register(walk: Callable[..., Walk]) -> Callable[..., Walk]:
        _, *names = inspect.signature(walk).parameters.values()
        needs = tuple(name.name for name in names if name.default is name.empty)
        may_read = tuple(name.name for name in names if name.default is not name.empty)
        MODELS.update(dict.fromkeys(kernels, Model(walk, needs, may_read)))
        return walk

    return register
