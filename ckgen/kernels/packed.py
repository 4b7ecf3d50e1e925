"""`packed`: short rows that lie end to end move through shared memory as one span."""

from ckgen.kernels.access import (
    ACCESS,
    BLOCK_SIZE,
    BY_POSITION,
    HAS_ELEMENTS,
    INDEX_BITS,
    INDEX_FITS,
    SHARED_FITS,
    contiguous,
)
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.language.rules import Rule


@register_kernel("packed")
def packed(signature: Signature) -> Kernel:
    rules = [
        HAS_ELEMENTS,
        BY_POSITION,
        Rule(
            "lanes <= min(wave_size, BlockSize // 8)",
            "holds a row of at most {ElementsPerThread * min(wave_size, BlockSize // 8)} elements;"
            " it has {length}",
        ),
        *(contiguous(operand) for operand in (*signature.full, *signature.weights)),
    ]
    for operand in signature.full:
        terms = f"{operand.field}.line"
        rules += [
            Rule(
                f"{terms}.run == length * kept.size",
                f"needs all of {operand.name}'s rows end to end; its runs are {{{terms}.run}} elements",
            ),
            Rule(
                f"{terms}.align >= 16",
                f"needs {operand.name} aligned to 16 bytes; it is to {{{terms}.align}}",
            ),
        ]
    values = {
        "length": "reduced.size",
        "lanes": "pow2_up(cdiv(length, ElementsPerThread))",
        "lanes_reciprocal": "cdiv(2 ** 32, lanes)",
        "chunk": "cdiv(length, lanes) // 2 * 2 + 1",  # odd, to spread a row's threads over the banks
        "rows_per_block": "BlockSize // lanes",  # a multiple of 8, so every span starts on a vector
        "span": "rows_per_block * length",
        "shared": f"span * {sum(signature.bytes[operand.field] for operand in signature.full)}",
    }
    passed = "length lanes lanes_reciprocal chunk rows_per_block span"
    return Kernel(
        "kernels/packed.hip",
        (BLOCK_SIZE, Parameter("ElementsPerThread", "e", "96 // bytes", most=64), *ACCESS),
        (
            Rule(
                "pow2_up(BlockSize) == BlockSize >= 64",
                "BlockSize ({BlockSize}) must be a power of two from 64",
            ),
            INDEX_BITS,
        ),
        Recipe(
            steps=(Step("cdiv(kept.size, rows_per_block)", shared="shared"),),
            arguments={"kept": "kept.axes"} | {name: name for name in passed.split()},
            rules=(*rules, INDEX_FITS, SHARED_FITS),
            values=values,
        ),
    )
