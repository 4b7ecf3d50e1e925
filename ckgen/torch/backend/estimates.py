"""How long Inductor's own kernels would take for a region, from its measured rates on an H100."""

from collections.abc import Collection
from math import prod

from torch.fx import Node

from ckgen.backends import as_found
from ckgen.kernels.suitability import work_of
from ckgen.language.formula.reductions import REDUCTIONS
from ckgen.operators.plan_parts import results_of
from ckgen.problems.problem import Problem
from ckgen.torch.backend.nodes import bytes_of, is_library_call, readers_of
from ckgen.torch.backend.offers import Offer

# Each is a share of a copy's speed, over all the bytes that Inductor's kernels move.
_ALONG_ROWS = 0.97
_ALONG_ODD_ROWS = 0.85
_ACROSS_ROWS = 0.8  # for a row that is long, or that has other rows between its elements
_IN_GROUPS = 0.6  # for rows that interleave in runs, as the groups of a channels-last image do
_LONGEST_GROUP = 48  # A longer run is as good as a row of its own.
_LONGEST_CACHED_ROW = 16384  # One kernel takes such a row, and reads it again from the cache.
_LONGEST_UNSPLIT = 512  # A reduction across more rows than this takes a second kernel.
_SUMS_REREAD = 0.4  # the share of the inputs that is read again for sums onto weights
_LAUNCH_US = 2.0


def inductors_time(offer: Offer) -> float:
    """All times here are in microseconds."""
    return sum(_time_of(problem, offer) for problem in offer.problems)


def least_time(offer: Offer) -> float:
    """No plan of ckgen's is faster. Unlike an estimate, this needs no choice of tiles."""
    return sum(_copy_time(_bytes_of(problem), offer) + _LAUNCH_US for problem in offer.problems)


def cost_of_storing(offer: Offer, written: Collection[Node]) -> float:
    """Inductor would compute some inputs inside its kernels. For ckgen it must store them."""
    fused = [node for node in offer.inputs if node not in written and not _is_stored(node)]
    return sum(_copy_time(2 * bytes_of(node), offer) + _LAUNCH_US for node in fused)


def _copy_time(count: float, offer: Offer) -> float:
    chip = as_found(offer.registry.target)
    return count / (chip.compute_units * chip.bytes_per_us)


def _is_stored(node: Node) -> bool:
    return is_library_call(node) or any(map(is_library_call, readers_of(node)))


def _time_of(problem: Problem, offer: Offer) -> float:
    """Unless one kernel can take a whole row, each stage is a pass over it, and so is what follows."""
    work, length, lengths = work_of(problem), problem.terms["reduced.size"], problem.space.lengths
    is_contiguous = problem.terms[f"{work.lead}.reduced.run"] == length
    stages = 0 if is_contiguous and length <= _LONGEST_CACHED_ROW else problem.operator.stages * work.reduces
    sums = [prod(lengths[axis] for axis in axes) for axes in problem.summed_axes.values() if axes]
    writes_elements = any(problem.tensors[each.name].size == prod(lengths) for each in problem.outputs)
    passes = max(1, stages + (writes_elements or bool(sums)))
    splits = stages * (length > _LONGEST_UNSPLIT) + (max(sums, default=0) > _LONGEST_UNSPLIT)
    reread = sum(problem.tensors[name].distinct_bytes for name in _reduced_inputs(problem))
    moved = _bytes_of(problem) + reread * (passes - 1 + _SUMS_REREAD * (writes_elements and bool(sums)))
    return _copy_time(moved, offer) / _rate(problem, stages) + (passes + splits) * _LAUNCH_US


def _rate(problem: Problem, stages: int) -> float:
    terms = problem.terms
    if not stages:
        return _ALONG_ODD_ROWS if problem.operator.reduces and terms["reduced.size"] % 8 else _ALONG_ROWS
    is_grouped = terms["depth.size"] > 1 < terms["interleave"] <= _LONGEST_GROUP
    return _IN_GROUPS if is_grouped else _ACROSS_ROWS


def _bytes_of(problem: Problem) -> int:
    return sum(spec.distinct_bytes for spec in problem.tensors.values())


def _reduced_inputs(problem: Problem) -> set[str]:
    """Those that a reduction or a sum onto weights reads."""
    program = problem.operator.program
    assert program
    reductions = [index for index, step in enumerate(program.steps) if step.kind in REDUCTIONS]
    sums = [steps[0] for operand, steps in results_of(problem.operator).items() if operand.is_summed]
    needed = (program.steps[index] for index in program.needed([*reductions, *sums]))
    return {step.atom for step in needed if step.kind == "input"}
