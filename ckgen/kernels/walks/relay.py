"""What a kernel needs to move odd runs through shared memory, as templates/kernels/relay.hip does."""

from ckgen.kernels.kernel import Signature
from ckgen.kernels.walks.access import BY_POSITION
from ckgen.language.integers.rules import Rule


def relay_values(signature: Signature) -> dict[str, str]:
    """Where each buffer starts, in bytes for an element. An output replaces an input of its size."""
    starts: dict[str, int] = {}
    unclaimed: list[str] = []
    total = 0
    for operand in sorted(signature.full, key=lambda operand: operand.output):
        size = signature.bytes[operand.field]
        alike = [field for field in unclaimed if signature.bytes[field] == size]
        if operand.output and alike:
            starts[operand.field] = starts[alike[0]]
            unclaimed.remove(alike[0])
        else:
            starts[operand.field] = total
            total += size
            unclaimed += [] if operand.output else [operand.field]
    return {
        "granule": str(16 // min(signature.bytes[field] for field in starts)),
        "relayed_bytes": str(total),
        **{f"{field}_buffer": str(start) for field, start in starts.items()},
    }


def relay_rules(signature: Signature, unless: str) -> list[Rule]:
    rules = [Rule(f"{unless} or {BY_POSITION.holds}", BY_POSITION.otherwise)]
    for operand in signature.full:
        field, name = operand.field, operand.name
        rules += [
            Rule(
                f"{unless} or {field}.follows",
                f"needs {name} dense, and laid out like the other full-size operands",
            ),
            Rule(
                f"{unless} or {field}.alignment == 16",
                f"needs {name} aligned to 16 bytes; it is to {{{field}.alignment}}",
            ),
        ]
    return rules


def padded(length: str, stride: str) -> str:
    """The least pitch for runs of this length and stride at which their vectors do not collide."""
    return f"{length} + granule - 1 + ({stride} + granule * {length} - {length} + 1) % granule"


def room_for(elements: str) -> str:
    """The size of a buffer, with the parts of vectors at both ends."""
    return f"(cdiv({elements}, granule) + 1) * granule"
