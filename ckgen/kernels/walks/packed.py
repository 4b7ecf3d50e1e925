"""`packed`: a block relays many short rows through shared memory, where a thread or a few take each."""

from collections import Counter
from functools import cache
from math import log2

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    BLOCK_SIZE,
    BY_POSITION,
    HAS_ELEMENTS,
    INDEX_BITS,
    INDEX_FITS,
    LINE_WEIGHTS,
    SECTOR_BYTES,
    SHARED_FITS,
    contiguous,
    line_weight_rules,
    passed,
)
from ckgen.kernels.walks.relay import padded, relay_rules, relay_values, room_for
from ckgen.language.integers.rules import Rule
from ckgen.tensors.specs import WIDEST_ACCESS

_ARGUMENTS = (
    "blocks strips_per_slab strips_per_slab_reciprocal slab_rows strip_rows whole_slabs"
    " across across_reciprocal pitch room table length length_reciprocal lanes lanes_reciprocal teams chunk"
)


@register_kernel("packed")
def packed(signature: Signature) -> Kernel:
    lead = signature.steady
    values = {
        **relay_values(signature),
        "lead": str(signature.operands.index(lead)),
        "length": "reduced.size",
        "length_reciprocal": "cdiv(2 ** 32, length)",
        "lanes": "pow2_up(cdiv(length, ElementsPerThread))",
        "lanes_reciprocal": "cdiv(2 ** 32, lanes)",
        "chunk": "cdiv(length, lanes) // 2 * 2 + 1",  # odd, to spread a row's threads over the banks
        "teams": "BlockSize // lanes",
        "most_rows": "teams * max(1, SharedKB * 1024 // (teams * length * relayed_bytes))",
        "across": f"where(Gathers, 1, max(1, {lead.field}.reduced.stride))",
        "whole_slabs": "across <= most_rows",
        "across_reciprocal": "where(whole_slabs, cdiv(2 ** 32, across), 0)",
        "rows_per_block": "where(whole_slabs, most_rows // across * across,"
        " cdiv(across, cdiv(across, most_rows)))",
        "slab_rows": "where(whole_slabs, kept.size, across)",
        "strips_per_slab": "cdiv(slab_rows, rows_per_block)",
        "strips_per_slab_reciprocal": "cdiv(2 ** 32, strips_per_slab)",
        "strip_rows": "rows_per_block",
        "blocks": "where(whole_slabs, 1, kept.size // across) * strips_per_slab",
        "pitch": f"where(whole_slabs, across, {padded('rows_per_block', 'across')})",
        "room": room_for("length * where(whole_slabs, rows_per_block, pitch)"),
        "table": "room * relayed_bytes",
        "shared": f"table + {'LineWeights' if signature.weights else 0} * length * {signature.weight_bytes}",
    }
    rules = (
        HAS_ELEMENTS,
        *relay_rules(signature, unless="Gathers"),
        *_gather_rules(signature),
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
        *line_weight_rules(signature, "kept"),
        INDEX_FITS,
        SHARED_FITS,
    )
    return Kernel(
        "kernels/packed.hip",
        (
            BLOCK_SIZE,
            Parameter("ElementsPerThread", "e", "96 // bytes", most=64),
            Parameter("Gathers", "gather", "0", least=0, most=1),
            Parameter("SharedKB", "s", "0", least=0, most=128),
            *([LINE_WEIGHTS] if signature.weights else []),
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
            arguments={"kept": "kept.axes", "reduced": "reduced.axes", **passed(_ARGUMENTS)},
            rules=rules,
            values=values,
        ),
        block_takes=("rows_per_block", ""),
        index_arguments=True,
    )


def _gather_rules(signature: Signature) -> list[Rule]:
    rules = [
        Rule(f"not Gathers or {BY_POSITION.holds}", BY_POSITION.otherwise),
        Rule("not Gathers or kept.rank <= 1", "needs rows along one axis; they lie along {kept.rank}"),
    ]
    for operand in signature.full:
        rules.append(contiguous(operand, unless="not Gathers"))
        terms = f"{operand.field}.line"
        if operand.output:
            rules.append(
                Rule(
                    f"not Gathers or ({terms}.run % (length * kept.size) == 0 and {terms}.align == 16)",
                    f"needs {operand.name}'s rows end to end, and aligned to 16 bytes",
                )
            )
    return rules


@cache
def _bank_conflicts(length: int, lanes: int, chunk: int, across: int, pitch: int, size: int) -> int:
    """How many of a wave's first elements lie in the fullest of 32 banks."""
    words = set()
    for thread in range(32):
        row, lane = divmod(thread, lanes)
        slab, column = divmod(row, across)
        words.add((slab * across * length + column + lane * chunk * pitch) * size // 4)
    return max(Counter(word % 32 for word in words).values())


@cost_model("packed")
def _walk(
    work: Work,
    *,
    BlockSize: int,
    ElementsPerThread: int,
    length: int,
    lanes: int,
    chunk: int,
    rows_per_block: int,
    across: int,
    pitch: int,
    LineWeights: int = 0,
    Gathers: int,
) -> Walk:
    turns = -(-rows_per_block * lanes // BlockSize)
    in_registers = ElementsPerThread < 16
    each = turns * (ElementsPerThread | 1 if in_registers else min(chunk, length))
    conflicts = _bank_conflicts(length, lanes, chunk, across, pitch, work.size)
    # Other kernels move aligned rows in vectors, though for a reduction of very short ones that is slower.
    has_vectors = work.vector_bytes("reduced") == WIDEST_ACCESS and (work.writes or in_registers)
    has_long_lines = across >= 32 and work.vector_bytes("line") == WIDEST_ACCESS
    is_overkill = has_vectors or has_long_lines or (Gathers > 0 and work.terms[f"{work.lead}.follows"])
    return Walk(
        accesses=each,
        width=1,
        registers=40,
        merges=turns * (1 + log2(lanes)),
        holds_weights=bool(LineWeights),
        is_overkill=is_overkill,
        traffic={"short pieces": (across > rows_per_block) * SECTOR_BYTES / (rows_per_block * work.size)},
        instructions={
            "loops": 50 * turns * (not in_registers),
            "bank conflicts": 2 * each * (conflicts - 1),
            "loads from memory": 5 * each * (work.weights * (not LineWeights) + Gathers * work.inputs),
        },
    )
