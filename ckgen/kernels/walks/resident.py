"""How `row` and `column` deal work out to the teams of templates/kernels/resident.hip."""

from ckgen.kernels.kernel import Parameter, Signature
from ckgen.language.integers.rules import Rule

RESIDENT = Parameter("Resident", "res", "0", least=0, most=1)
RESIDENT_ARGUMENTS = "senders states_bytes"
NO_CLUSTER = Rule("not Resident or ClusterSize == 1", "Resident needs ClusterSize to be 1")
CAN_RESIDE = Rule("not Resident or resident_units", "needs cooperative launches, which the target lacks")
RESERVED_SHARED = 1024  # bytes that a block of NVIDIA's takes beyond what it asks for


def resident_values(signature: Signature, items: str, needed: str, useful: str) -> dict[str, str]:
    """A team takes one of `items` at a time. It has `needed` blocks if it can, and no more than `useful`.

    The kernel adds `parts`, `blocks` and `senders`, which counts the letters that are merged for a row.
    """
    letters = f"kept.size * {signature.operator.stages} * (senders + 1)"
    return {
        "shared_limit": "min(shared_per_block, where(Resident,"
        f" shared_per_unit // max(1, MinBlocks) - {RESERVED_SHARED}, shared_per_block))",
        "places": "resident_units * max(1, MinBlocks)",
        "turns": f"cdiv(max(1, {items}), max(1, places // {needed}))",
        "teams": f"cdiv(max(1, {items}), turns)",
        "resident_parts": f"max(1, min(places // teams, {useful}))",
        "grid": "where(Resident, min(blocks, max(1, places // parts) * parts), blocks)",
        "letter_bytes": str(-(-signature.state_bytes // 8) * 16),
        "letters_bytes": f"{letters} * letter_bytes",
    }
