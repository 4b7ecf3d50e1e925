"""The last steps of a kernel that sums weights, as templates/kernels/weight_sums.hip makes them."""

from functools import reduce

from ckgen.kernels.kernel import Parameter, Signature, Step

SUMS_WEIGHTS = Parameter("SumsWeights", "sum", "0", least=0, most=1)
SUM_ARGUMENTS = "period copies sum_columns sums_start_bytes sum_blocks segments segment_copies"
SUM_STEPS = (
    Step("sum_blocks * segments", shared="BlockSize * real_bytes", when="segments > 1"),
    Step("sum_blocks", shared="BlockSize * real_bytes", when="copies > 0"),
)


def largest(signature: Signature, term: str) -> str:
    """The largest value of a term over the weight sums."""
    return reduce("max({}, {})".format, (f"{operand.field}.{term}" for operand in signature.summed), "0")


def sum_values(signature: Signature, period: str, copies: str, unless: str = "0") -> dict[str, str]:
    """For `copies` of sums that have `period` elements each. They follow the workspace's `states_bytes`."""
    return {
        "real_bytes": str(signature.real_bytes),
        "summed": str(len(signature.summed)),
        "period": period,
        "copies": f"where({unless} or {largest(signature, 'count')} == 0, 0, {copies})",
        # A thread adds up an element's copies alone if they are few, and the elements many.
        "sum_columns": "BlockSize if copies <= 16 and period >= 8192 else 8 if BlockSize < 256 else 16",
        "sum_blocks": "cdiv(period, sum_columns) * summed",
        "segment_copies": "16 * BlockSize // sum_columns",  # what a block loads at once
        "segments": "where(copies > 4 * segment_copies, cdiv(copies, segment_copies), 1)",
        "sums_start_bytes": "cdiv(states_bytes, 16) * 16",
        "workspace_bytes": "sums_start_bytes + copies * period * summed * real_bytes",
    }
