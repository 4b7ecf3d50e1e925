"""How long Inductor's own kernels would take for a region, from its measured rates on an H100.

That time is bytes over a rate. Inductor is as fast as a copy on a plain norm of short rows. Regions that
gather or reorder rows get the plain rates too: with lower ones, ckgen takes so many of Swin-T's that the
model runs 6% slower than under Inductor on an H200.
"""

from collections.abc import Collection
from math import prod

from torch.fx import Node

from ckgen.kernels.suitability import work_of
from ckgen.language.formula.reductions import REDUCTIONS
from ckgen.operators.plan_parts import results_of
from ckgen.problems.problem import Problem
from ckgen.selection.heuristic import copy_time
from ckgen.torch.backend.nodes import bytes_of, is_library_call, readers_of
from ckgen.torch.backend.offers import Offer

# Each is a share of a copy's speed, over all the bytes that Inductor's kernels move.
_ALONG_ROWS = 0.97
_ALONG_ODD_ROWS = 0.85
_MERGING_IN_A_LOOP = 0.75  # for a variance or a softmax along a row that it does not hold
_ACROSS_ROWS = 0.93  # for a row that is long, or that has other rows between its elements
_ACROSS_ODD_ROWS = 0.75  # where the number of those rows is no multiple of _WHOLE_BLOCK
_IN_GROUPS = 0.5  # for rows that interleave in runs, as the groups of a channels-last image do
_TRANSPOSING = 0.5  # where it saves a tensor with another axis innermost
_WHOLE_BLOCK = 64
_LONGEST_GROUP = 48  # A longer run is as good as a row of its own.
_LONGEST_HELD_ROW = 1024  # It loops over a longer one, in steps that a multiple of this suits best.
_LONGEST_CACHED_ROW = 16384  # One kernel takes such a row, and reads it again from the cache.
_LONGEST_UNSPLIT = 512  # A reduction across more rows than this takes a second kernel.
_REREAD_FOR_SUMS = 0.2  # Beside a row's reduction, sums onto weights read this share of their terms again.
_LAUNCH_US = 2.0


def inductors_time(offer: Offer) -> float:
    """The estimate for a region. All times here are in microseconds."""
    is_transposing = any(map(offer.layouts.is_saved_awry, offer.outputs))
    return sum(_time_of(problem, offer.registry.target, is_transposing) for problem in offer.problems)


def least_time(offer: Offer) -> float:
    """No plan of ckgen's is faster. Unlike an estimate, this needs no choice of tiles."""
    return sum(
        copy_time(_bytes_of(problem), offer.registry.target) + _LAUNCH_US for problem in offer.problems
    )


def cost_of_storing(offer: Offer, written: Collection[Node]) -> float:
    """Inductor would compute some inputs inside its kernels. For ckgen it must store them."""
    fused = [node for node in offer.inputs if node not in written and not _is_stored(node)]
    return sum(copy_time(2 * bytes_of(node), offer.registry.target) + _LAUNCH_US for node in fused)


def _is_stored(node: Node) -> bool:
    return is_library_call(node) or any(map(is_library_call, readers_of(node)))


def _time_of(problem: Problem, target: str, is_transposing: bool) -> float:
    """Unless one kernel can take a whole row, each stage is a pass over it, and so is what follows."""
    work, length, lengths = work_of(problem), problem.terms["reduced.size"], problem.space.lengths
    is_one_pass = problem.terms[f"{work.lead}.reduced.run"] == length <= _LONGEST_CACHED_ROW
    stages = problem.operator.stages if work.reduces and not is_one_pass else 0
    sums = [prod(lengths[axis] for axis in axes) for axes in problem.summed_axes.values() if axes]
    writes_elements = any(problem.tensors[each.name].size == prod(lengths) for each in problem.outputs)
    passes = max(1, stages + (writes_elements or bool(sums)))
    splits = stages * (length > _LONGEST_UNSPLIT) + (max(sums, default=0) > _LONGEST_UNSPLIT)
    rereads: float = passes - 1
    if writes_elements and sums:
        rereads += _REREAD_FOR_SUMS if work.reduces else 1
    reduced = sum(problem.tensors[name].distinct_bytes for name in _reduced_tensors(problem))
    rate = _TRANSPOSING if is_transposing else _rate(problem, stages)
    return copy_time(_bytes_of(problem) + rereads * reduced, target) / rate + (passes + splits) * _LAUNCH_US


def _rate(problem: Problem, stages: int) -> float:
    terms = problem.terms
    if not stages:
        return _rate_along(terms["reduced.size"], problem) if problem.operator.reduces else _ALONG_ROWS
    if terms["depth.size"] > 1 < terms["interleave"] <= _LONGEST_GROUP:
        return _IN_GROUPS
    return _ACROSS_ODD_ROWS if terms["line.size"] % _WHOLE_BLOCK else _ACROSS_ROWS


def _rate_along(length: int, problem: Problem) -> float:
    is_held = length <= _LONGEST_HELD_ROW
    if not is_held and work_of(problem).state_size > 1:
        return _MERGING_IN_A_LOOP
    return _ALONG_ODD_ROWS if length % (8 if is_held else _LONGEST_HELD_ROW) else _ALONG_ROWS


def _bytes_of(problem: Problem) -> int:
    return sum(spec.distinct_bytes for spec in problem.tensors.values())


def _reduced_tensors(problem: Problem) -> set[str]:
    """What the reductions and sums read. An output that waits for none is read in place of its inputs."""
    program = problem.operator.program
    assert program
    results = {
        steps[0]: operand for operand, steps in results_of(problem.operator).items() if not operand.is_summed
    }
    stored = {index: operand.name for index, operand in results.items() if not program.steps[index].stage}
    stored |= {index: step.atom for index, step in enumerate(program.steps) if step.kind == "input"}
    reached = {index for index, step in enumerate(program.steps) if step.kind in REDUCTIONS}
    reached |= {steps[0] for operand, steps in results_of(problem.operator).items() if operand.is_summed}
    for index in reversed(range(len(program.steps))):
        if index in reached and index not in stored:
            reached.update(program.steps[index].operands)
    return {stored[index] for index in reached & stored.keys()}
