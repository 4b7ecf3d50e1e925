"""Which of a call's tensors must not overlap."""

from collections.abc import Iterator, Sequence

from ckgen.kernels.launches import Sources
from ckgen.operators.operand import Operand
from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import BYTES


def pairs_at_risk(
    problem: Problem, given: Sequence[Operand], parts: Sequence[Sources]
) -> Iterator[tuple[Operand, Operand, bool]]:
    """Each tensor that is written with each other one, once, and whether they may be the same view."""
    filled = [operand for operand in given if problem.tensors[operand.name].size]
    last_use = {
        name: place for place, part in enumerate(parts) for name in part.pointers if isinstance(name, str)
    }
    for index, written in enumerate(filled):
        others = [o for position, o in enumerate(filled) if position < index or not o.written]
        for other in others if written.written else ():
            is_read_later = last_use.get(other.name, 0) > last_use.get(written.name, 0)
            yield written, other, is_same_view(problem, written, other) and not is_read_later


def is_same_view(problem: Problem, a: Operand, b: Operand) -> bool:
    """Whether each element of `a` may replace that of `b`, which the same thread has read just before."""
    sizes = {BYTES[problem.tensors[operand.name].dtype] for operand in (a, b)}
    return (
        not b.written
        and a.spans == b.spans == "all"
        and a.addressing == b.addressing
        and not (a.is_table or a.is_image)
        and len(sizes) == 1
        and problem.views[a.name] == problem.views[b.name]
    )
