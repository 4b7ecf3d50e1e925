"""`packed`: a block relays many short rows through shared memory, where a thread or a few take each."""

from ckgen.kernels.access import ACCESS, BLOCK_SIZE, HAS_ELEMENTS, INDEX_BITS, INDEX_FITS, SHARED_FITS
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.relay import padded, relay_rules, relay_values, room_for
from ckgen.language.rules import Rule

_PASSED = (
    "blocks strips_per_slab slab_rows rows_per_block whole_slabs across across_reciprocal pitch room"
    " length lanes lanes_reciprocal teams chunk"
)


@register_kernel("packed")
def packed(signature: Signature) -> Kernel:
    lead = signature.steady
    values = {
        **relay_values(signature),
        "lead": str(signature.operands.index(lead)),
        "length": "reduced.size",
        "lanes": "pow2_up(cdiv(length, ElementsPerThread))",
        "lanes_reciprocal": "cdiv(2 ** 32, lanes)",
        "chunk": "cdiv(length, lanes) // 2 * 2 + 1",  # odd, to spread a row's threads over the banks
        "teams": "BlockSize // lanes",
        "most_rows": "teams * max(1, SharedKB * 1024 // (teams * length * relayed_bytes))",
        "across": f"max(1, {lead.field}.reduced.stride)",
        "whole_slabs": "across <= most_rows",
        "across_reciprocal": "where(whole_slabs, cdiv(2 ** 32, across), 0)",
        "rows_per_block": "where(whole_slabs, most_rows // across * across,"
        " cdiv(across, cdiv(across, most_rows)))",
        "slab_rows": "where(whole_slabs, kept.size, across)",
        "strips_per_slab": "cdiv(slab_rows, rows_per_block)",
        "blocks": "where(whole_slabs, 1, kept.size // across) * strips_per_slab",
        "pitch": f"where(whole_slabs, across, {padded('rows_per_block', 'across')})",
        "room": room_for("length * where(whole_slabs, rows_per_block, pitch)"),
        "shared": "room * relayed_bytes",
    }
    rules = (
        HAS_ELEMENTS,
        *relay_rules(signature),
        Rule(
            "lanes <= min(wave_size, BlockSize // 8)",
            "holds a row of at most {ElementsPerThread * min(wave_size, BlockSize // 8)} elements;"
            " it has {length}",
        ),
        *(
            Rule(
                f"reduced.rank <= 1 or {operand.field}.reduced.run % length == 0",
                f"needs a row of one axis, or {operand.name} contiguous over it; it has {{reduced.rank}}",
            )
            for operand in (*signature.full, *signature.weights)
        ),
        INDEX_FITS,
        SHARED_FITS,
    )
    return Kernel(
        "kernels/packed.hip",
        (
            BLOCK_SIZE,
            Parameter("ElementsPerThread", "e", "96 // bytes", most=64),
            Parameter("SharedKB", "s", "0", least=0, most=128),
            *ACCESS,
        ),
        (
            Rule(
                "pow2_up(BlockSize) == BlockSize >= 64",
                "BlockSize ({BlockSize}) must be a power of two from 64",
            ),
            INDEX_BITS,
        ),
        Recipe(
            steps=(Step("blocks", shared="shared"),),
            arguments={"kept": "kept.axes", "reduced": "reduced.axes"} | {n: n for n in _PASSED.split()},
            rules=rules,
            values=values,
        ),
    )
