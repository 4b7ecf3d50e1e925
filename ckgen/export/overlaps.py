"""The tests that a C function makes of its addresses, so that it refuses tensors that overlap.

Two tensors share a byte if steps along the axes of both lead from the first byte of one to the last byte
of the other. `reaches`, in templates/export/runtime.c, searches for such steps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ckgen.kernels.launches import Sources
from ckgen.language.integers.symbols import Number, value_at
from ckgen.launch.hazards import pairs_at_risk
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import TensorSpec

Print = Callable[[Number], str]


@dataclass(frozen=True)
class Overlap:
    written: int | None  # Both are places among the tensors, and None is the workspace.
    other: int
    same_view: bool  # whether they may be the very same view
    reach: str  # from the first byte of one to the last byte of the other, if their addresses are equal
    axes: list[tuple[str, str]]  # Each has a stride in bytes, and a last index.


def overlaps_in(problem: Problem, parts: Sequence[Sources], printed: Print) -> Iterator[Overlap]:
    def overlap(written: Operand | None, other: Operand, same_view: bool) -> Overlap:
        specs = [problem.tensors[operand.name] for operand in (written, other) if operand]
        return Overlap(
            problem.operands.index(written) if written else None,
            problem.operands.index(other),
            same_view,
            printed(specs[-1].span[1] - 1 - (specs[0].span[0] if written else 0)),
            [(printed(stride), printed(last)) for stride, last in _axes(specs)],
        )

    yield from (overlap(*pair) for pair in pairs_at_risk(problem, problem.operands, parts))
    yield from (overlap(None, each, False) for each in problem.operands if problem.tensors[each.name].size)


def _axes(specs: Sequence[TensorSpec]) -> list[tuple[Number, Number]]:
    """The search is quick if the longest stride comes first, and axes of equal strides are one."""
    lasts: dict[Number, Number] = defaultdict(int)
    for spec in specs:
        lasts[1] += BYTES[spec.dtype] - 1
        for length, stride in zip(spec.shape, spec.strides, strict=True):
            lasts[abs(stride) * BYTES[spec.dtype]] += length - 1
    lasts.pop(0, None)
    return sorted(lasts.items(), key=lambda axis: -value_at(axis[0], 2))
