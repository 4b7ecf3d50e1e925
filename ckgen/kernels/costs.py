"""What a kernel's cost model is given, and what it answers. selection/heuristic.py makes a time of that."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import gcd

from ckgen.language.formula.passes import Passes, passes_of
from ckgen.language.formula.programs import Level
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
    early_bytes: int  # A reduction needs this much of the weights for each element.
    late_bytes: int  # The results need this much more of those that have an access.
    state_size: int
    steps: int  # a rough count of the operator's steps for each element
    passes: Passes  # A formula's. Any other operator's cost nothing.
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
        sizes = {operand.field: BYTES[problem.tensors[operand.name].dtype] for operand in present}
        full = {operand.field: sizes[operand.field] for operand in present if operand.spans == "all"}
        inputs = [operand.field for operand in present if operand.spans == "all" and not operand.output]
        weights = sum(operand.spans == "weights" and not operand.output for operand in present)
        has_index = any(operand.kind == "index" for operand in present)
        operator = problem.operator
        states = operator.program.states if operator.program else []
        state_size = sum(family.values + 2 * family.has_index for family, _ in states)
        program = operator.program if operator.is_derived else None
        return cls(
            terms=terms,
            full=full,
            lead=terms.operands[terms.lead].field,
            read_bytes=sum(full[name] for name in inputs),
            inputs=len(inputs),
            weights=weights,
            early_bytes=sum(
                1 if o.access and o.access.stride == 0 else sizes[o.field] for o in present if o.early
            ),
            late_bytes=sum(sizes[o.field] for o in present if o.access and o.access.stride and not o.early),
            state_size=max(state_size, operator.state_size + 2 * has_index),
            steps=len(full) + operator.applies + 2 * (has_index + bool(operator.epilogue)),
            passes=passes_of(program, operator.streams) if program else Passes(0, {}),
            row_steps=sum(step.level == Level.ROW for step in program.steps) if program else 0,
            row_inputs=sum(operand.spans == "kept" and not operand.output for operand in present)
            if program
            else 0,
            accesses={o.field: (o.access, sizes[o.field]) for o in present if o.access},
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
    def moved_bytes(self) -> int:
        """The bytes of all full-size operands."""
        return self.terms["rows"] * self.terms["reduced.size"] * sum(self.full.values())

    @property
    def formula_registers(self) -> int:
        """A rough count of those that a formula's own values take."""
        return min(self.formula_steps(len(self.passes.terms)), 48) // 4

    @property
    def size(self) -> int:
        """The bytes of one element of the lead."""
        return self.full[self.lead]

    def formula_steps(self, room: int) -> int:
        """The instructions for an element beyond a plain operator's, with room for so many terms."""
        return max(0, self.passes.instructions_with(room) - _PLAIN_STEPS)

    def weight_loads(self, width: int) -> int:
        """How many loads the weights of a vector take, of those that have an access."""
        loads = 0
        for access, size in self.accesses.values():
            if access.stride == 0:
                loads += 1 if access.is_whole else 2 + width // 2
            else:
                loads += -(-width * size // WIDEST_ACCESS) if access.is_whole else width
        return loads

    def vector_bytes(self, group: str) -> int:
        """The widest aligned vectors in which every full-size operand could move along a group of axes."""
        runs = (self.terms[f"{name}.{group}.run"] * size for name, size in self.full.items())
        return gcd(WIDEST_ACCESS, *runs, *(self.terms[f"{name}.{group}.align"] for name in self.full))

    def run_bytes(self, group: str) -> int:
        """How long the lead's contiguous runs along a group are."""
        return max(1, self.terms[f"{self.lead}.{group}.run"]) * self.size


@dataclass(frozen=True)
class Walk:
    """How one thread of an instance's launch walks a problem."""

    accesses: float  # to each full-size operand, those in which it idles included
    width: int  # elements in each
    registers: int  # an estimate
    merges: float = 0  # of two states
    trips: float = 1  # to memory, each of which waits for the last
    reads_twice: bool = False
    turns: int = 1  # A resident block does all this so many times.
    meetings: int = 0  # in each stage, through the workspace
    room_for_terms: int = 0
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
