"""`choice`: a team within a wave picks the best few elements of a row."""

from math import log2

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import ACCESS, INDEX_BITS, INDEX_FITS, SHARED_FITS, WHOLE_WAVES, passed
from ckgen.language.integers.rules import Rule


@register_kernel("choice")
def choice(signature: Signature) -> Kernel:
    listed = next(operand for operand in signature.operands if operand.is_listed)
    groups = getattr(signature.operator.options, "groups", 0) or 1
    shares = 1 << (groups - 1).bit_length()  # of a team's lanes
    most = f"ElementsPerThread * (wave_size // {shares}) * {groups}"
    holds = Rule(
        f"not ElementsPerThread or reduced.size <= {most}",
        f"holds a row of at most {{{most}}} elements; it has {{reduced.size}}",
    )
    needed = f"{shares} * cdiv(reduced.size // {groups}, max(1, ElementsPerThread))"
    values = {
        "picks": f"{listed.field}.shape[-1]",
        "lanes": f"min(wave_size, pow2_up(max(picks, {needed})))",
        "group_lanes": f"lanes // {shares}",
        "group_lanes_reciprocal": "2 ** 32 // group_lanes",
        "lanes_reciprocal": "2 ** 32 // lanes",
        "rows_per_block": "BlockSize // lanes",
        "blocks": "cdiv(kept.size, rows_per_block)",
    }
    shared = f"where(ElementsPerThread, (ElementsPerThread + 1) * BlockSize * {2 * signature.real_bytes}, 0)"
    return Kernel(
        "kernels/choice.hip",
        (
            Parameter("BlockSize", "b", "128"),
            Parameter("ElementsPerThread", "e", "0", least=0, most=32),
            *ACCESS,
        ),
        (WHOLE_WAVES, INDEX_BITS),
        Recipe(
            steps=(Step("blocks", shared="shared"),),
            arguments={"kept": "kept.axes", "reduced": "reduced.axes", **passed(" ".join(values))},
            rules=(INDEX_FITS, holds, SHARED_FITS),
            values=values | {"shared": shared},
        ),
    )


@cost_model("choice")
def _walk(
    work: Work, *, ElementsPerThread: int, picks: int, lanes: int, wave_size: int, scarce_arithmetic: int
) -> Walk:
    own = -(-work.terms["reduced.size"] // lanes)
    is_one_step = lanes == wave_size and not scarce_arithmetic  # NVIDIA finds a whole wave's best at once.
    exchanges = 0 if is_one_step else picks * log2(lanes)
    return Walk(
        accesses=ElementsPerThread or own * (1 + picks),
        width=1,
        registers=32 + 3 * ElementsPerThread,
        merges=log2(lanes) + exchanges / 2,
        trips=2 if ElementsPerThread else 2 + picks,
        instructions={
            "rounds": 10 * picks * (1 if ElementsPerThread else own),
            "exchanges": 4 * exchanges,
            "sorting": 2 * ElementsPerThread * log2(max(1, ElementsPerThread)) ** 2,
        },
    )
