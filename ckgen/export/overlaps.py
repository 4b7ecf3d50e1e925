"""The tests that a C function makes of its addresses, so that it refuses tensors that overlap.

Two tensors share a byte if steps along the axes of both lead from the first byte of one to the last byte
of the other. `reaches`, in templates/export/runtime.c, searches for such steps.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ckgen.export.printing import in_c
from ckgen.kernels.launches import Sources
from ckgen.language.integers.symbols import Number, value_at
from ckgen.launch.hazards import pairs_at_risk
from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import TensorSpec


@dataclass(frozen=True)
class Overlap:
    written: int  # Both are places among the tensors, after which comes the workspace.
    other: int
    same_view: bool  # whether they may be the very same view
    reach: str  # from the first byte of one to the last byte of the other, if their addresses are equal
    axes: list[tuple[str, str]]  # Each has a stride in bytes, and a last index.


def overlaps_in(problem: Problem, parts: Sequence[Sources]) -> Iterator[Overlap]:
    operands = problem.operands
    for written, other, same_view in pairs_at_risk(problem, operands, parts):
        first, second = problem.tensors[written.name], problem.tensors[other.name]
        reach = in_c(second.span[1] - 1 - first.span[0])
        yield Overlap(operands.index(written), operands.index(other), same_view, reach, _axes(first, second))
    for place, spec in enumerate(problem.tensors[operand.name] for operand in operands):
        if spec.size:
            axes = [*_axes(spec), ("1", "job->workspace_bytes - 1")]
            yield Overlap(len(operands), place, False, in_c(spec.span[1] - 1), axes)


def _axes(*specs: TensorSpec) -> list[tuple[str, str]]:
    """The search is quick if the longest stride comes first, and axes of equal strides are one."""
    lasts: dict[Number, Number] = defaultdict(int)
    for spec in specs:
        lasts[1] += BYTES[spec.dtype] - 1
        for length, stride in zip(spec.shape, spec.strides, strict=True):
            lasts[abs(stride) * BYTES[spec.dtype]] += length - 1
    lasts.pop(0, None)
    strides = sorted(lasts, key=lambda stride: -value_at(stride, 2))
    return [(in_c(stride), in_c(lasts[stride])) for stride in strides]
