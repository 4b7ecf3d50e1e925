"""How long Inductor's own kernels would take for a region, from its measured rates on an H100."""

from collections.abc import Collection

from torch.fx import Node

from ckgen.backends import as_found
from ckgen.kernels.suitability import work_of
from ckgen.problems.problem import Problem
from ckgen.torch.backend.nodes import bytes_of, is_library_call, readers_of
from ckgen.torch.backend.offers import Offer

# Each is a share of a copy's speed, over all the bytes that Inductor's kernels move.
_ALONG_ROWS = 0.97
_ACROSS_ROWS = 0.8  # for a row that is long, or that has other rows between its elements
_IN_GROUPS = 0.55  # for rows that interleave in runs, as the groups of a channels-last image do
_LONGEST_CACHED_ROW = 16384  # One kernel takes such a row, and reads it again from the cache.
_SUMS_REREAD = 0.5  # the share of the inputs that is read again for sums onto weights
_LAUNCH_US = 2.0


def inductors_time(offer: Offer) -> float:
    """All times here are in microseconds."""
    return sum(_time_of(problem, offer) for problem in offer.problems)


def least_time(offer: Offer) -> float:
    """No plan of ckgen's is faster. Unlike an estimate, this needs no choice of tiles."""
    specs = (spec for problem in offer.problems for spec in problem.tensors.values())
    return _copy_time(sum(spec.distinct_bytes for spec in specs), offer) + _LAUNCH_US * len(offer.problems)


def cost_of_storing(offer: Offer, written: Collection[Node]) -> float:
    """Inductor would compute some inputs inside its own kernels. For ckgen it must write them, to be read again."""
    fused = [node for node in offer.inputs if node not in written and not _is_stored(node)]
    return sum(_copy_time(2 * bytes_of(node), offer) + _LAUNCH_US for node in fused)


def _copy_time(count: float, offer: Offer) -> float:
    chip = as_found(offer.registry.target)
    return count / (chip.compute_units * chip.bytes_per_us)


def _is_stored(node: Node) -> bool:
    return is_library_call(node) or any(map(is_library_call, readers_of(node)))


def _time_of(problem: Problem, offer: Offer) -> float:
    """A reduction that one kernel cannot finish takes two, and the elements then take a third."""
    work, terms = work_of(problem), problem.terms
    specs = [(operand, problem.tensors[operand.name]) for operand in problem.operands]
    moved = sum(spec.distinct_bytes for _, spec in specs)
    read = sum(spec.distinct_bytes for operand, spec in specs if not operand.output)
    is_contiguous = terms[f"{work.lead}.reduced.run"] == terms["reduced.size"]
    is_simple = not work.reduces or (is_contiguous and terms["reduced.size"] <= _LONGEST_CACHED_ROW)
    stages = 0 if is_simple else problem.operator.stages
    writes_elements = any(
        o.output and spec.size == terms["rows"] * terms["reduced.size"] for o, spec in specs
    )
    has_sums = any(problem.summed_axes.values())
    reads = max(1, stages + writes_elements) + _SUMS_REREAD * (has_sums and writes_elements)
    launches = max(1, 2 * stages + writes_elements) + has_sums
    is_grouped = 1 < terms["interleave"] < 64 and terms["depth.size"] > 1
    rate = _ALONG_ROWS if is_simple else _IN_GROUPS if is_grouped else _ACROSS_ROWS
    return _copy_time(moved + (reads - 1) * read, offer) / rate + launches * _LAUNCH_US
