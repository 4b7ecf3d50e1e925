"""`sorting`: the stable counting sort of `moe_sort`."""

from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import SHARED_FITS, WHOLE_WAVES, passed

_MOST_BLOCKS = 128  # Each block reads the counts of all.


@register_kernel("sorting")
def sorting(signature: Signature) -> Kernel:
    values = {
        "tokens": "ids.shape[0]",
        "choices": "ids.shape[1]",
        "experts": "space.entries",
        "block": "space.listed",
        "capacity": "entries.shape[0]",
        "rounds": f"max(1, cdiv(ids.count, {_MOST_BLOCKS} * BlockSize))",
        "stretches": "max(1, cdiv(ids.count, rounds * BlockSize))",
        "padders": f"max(1, min(cdiv(capacity, 2 * BlockSize), {_MOST_BLOCKS}))",
        "blocks": "where(stretches > 1, stretches, padders)",
    }
    pitches = {
        f"{operand.field}_pitch{axis}": f"{operand.field}.strides[{axis}]"
        for operand in signature.operands
        for axis in range(2 if operand.spans == "all" else 1)
    }
    shared = "4 * (BlockSize + (BlockSize // 32 + 4) * experts + cdiv(experts, 32) + 1)"
    return Kernel(
        "kernels/sorting.hip",
        (Parameter("BlockSize", "b", "512"),),
        (WHOLE_WAVES,),
        Recipe(
            steps=(Step("blocks", shared="shared", when="stretches > 1"), Step("blocks", shared="shared")),
            arguments=passed(" ".join(values)) | pitches,
            rules=(SHARED_FITS,),
            values=values | {"shared": shared},
            workspace="where(stretches > 1, 4 * blocks * experts, 0)",
        ),
    )
