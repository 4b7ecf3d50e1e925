"""`band`: a block walks many rows and keeps their column sums, so weight gradients need no second read."""

from ckgen.errors import InputError
from ckgen.kernels.access import (
    ACCESS,
    BLOCK_SIZE,
    HAS_ELEMENTS,
    INDEX_BITS,
    INDEX_FITS,
    SHARED_FITS,
    VECTOR_SIZE,
    WHOLE_WAVES,
    contiguous,
    power_of_two,
    vector_rules,
)
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.language.rules import Rule
from ckgen.tensors.dtypes import BYTES


@register_kernel("band")
def band(signature: Signature) -> Kernel:
    if not signature.summed:
        raise InputError(
            f"kernel band is for operators with weight gradients; {signature.operator.name} has none"
        )
    real, summed = BYTES[signature.dtypes["compute"]], len(signature.summed)
    moved = (*signature.full, *signature.weights)
    rules = [HAS_ELEMENTS, INDEX_FITS]
    for operand in moved:
        rules += [contiguous(operand), *vector_rules(signature, operand, "reduced", "VectorSize")]
    for operand in (*signature.weights, *signature.summed):
        repeat = f"{operand.field}.kept.repeat"
        rules.append(
            Rule(
                f"{repeat} % kept.size == 0",
                f"needs one {operand.name} for all {{kept.size}} rows; it changes every {{{repeat}}}",
            )
        )
    rules += [
        Rule(
            f"{operand.field}.reduced.repeat <= 1",
            f"needs a {operand.name} for each column; it has one in {{{operand.field}.reduced.repeat}}",
        )
        for operand in signature.summed
    ]
    rules.append(
        Rule(
            "wanted <= BlockSize",
            "holds a row of at most {BlockSize * VectorsPerThread * VectorSize} elements; it has {length}",
        )
    )
    values = {
        "length": "reduced.size",
        "wanted": "cdiv(length, VectorSize * VectorsPerThread)",
        "lanes": "where(wanted <= wave_size, pow2_up(wanted), cdiv(wanted, wave_size) * wave_size)",
        "lanes_reciprocal": "cdiv(2 ** 32, lanes)",
        "teams": "BlockSize // lanes",
        "bands": "min(cdiv(kept.size, teams), compute_units * max(1, MinBlocks))",
        "shared": f"64 * {signature.state_bytes} + BlockSize * VectorSize * {real}",
    }
    return Kernel(
        "kernels/band.hip",
        (BLOCK_SIZE, VECTOR_SIZE, Parameter("VectorsPerThread", "u", "2", most=8), *ACCESS),
        (WHOLE_WAVES, power_of_two("VectorSize"), INDEX_BITS),
        Recipe(
            steps=(
                Step("bands", "lanes * teams", "shared"),
                Step(f"cdiv(length, 16) * {summed}", shared="shared"),
            ),
            arguments={"kept": "kept.axes", "reduced": "reduced.axes"}
            | {name: name for name in ("length", "lanes", "lanes_reciprocal", "teams", "bands")},
            rules=tuple(rules),
            limits=(SHARED_FITS,),
            values=values,
            workspace=f"bands * length * {summed * real}",
            sums_weights=True,
        ),
        widths={operand.field: "VectorSize" for operand in moved},
    )
