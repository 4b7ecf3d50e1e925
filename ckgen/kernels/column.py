"""`column`: a block takes a strip of rows that interleave in memory."""

from ckgen.kernels.access import (
    ACCESS,
    BLOCK_SIZE,
    BY_POSITION,
    HAS_ELEMENTS,
    INDEX_BITS,
    INDEX_FITS,
    SHARED_FITS,
    VECTOR_SIZE,
    power_of_two,
    vector_rules,
    weights,
)
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.language.rules import Rule


@register_kernel("column")
def column(signature: Signature) -> Kernel:
    state, applies = signature.state_bytes, int(signature.operator.applies)
    rules = [HAS_ELEMENTS, INDEX_FITS, Rule(f"depth.size > 1 or {BY_POSITION.holds}", BY_POSITION.otherwise)]
    for operand in signature.full:
        rules += vector_rules(signature, operand, "line", "VectorSize")
    weight, constraints, weight_rules = weights(signature, "line", "VectorSize", "VectorSize")
    rules += [
        *weight_rules,
        Rule(
            "depth.rank <= DepthAxes", "needs at most {DepthAxes} strided axes in a row; it has {depth.rank}"
        ),
    ]
    rules += [
        Rule(
            f"WeightsPerVector != VectorSize or VectorSize == 1"
            f" or {operand.field}.depth.repeat % depth.size == 0",
            f"keeps {operand.name} in registers, so needs it the same in all {{depth.size}} lines",
        )
        for operand in signature.weights
    ]
    rules.append(
        Rule(
            "unit_width <= BlockSize",
            "needs whole rows side by side in {BlockSize} vectors;"
            " rows that run for {interleave} need {unit_width}",
        )
    )
    values = {
        "vector_bytes": f"VectorSize * {signature.held_bytes}",
        # The narrowest strip that ends on both a vector and a row.
        "unit_rows": "VectorSize // gcd(VectorSize, interleave)",
        "unit_width": "interleave // gcd(VectorSize, interleave)",
        "capacity": "max(BlockSize, room // vector_bytes)",
        "room": "min(SharedKB * 1024, shared_per_block - most_scratch - 64)",
        "most_scratch": f"(BlockSize + 32) * (VectorSize + 1) * {state}",
        # A strip is StripBytes wide, or wider if it is shallow and there are strips enough.
        "least_units": "cdiv(StripBytes, unit_width * VectorSize * bytes)",
        "roomy_units": "min(capacity // depth.size // unit_width, rows // unit_rows // (2 * compute_units))",
        "units": "min(min(max(least_units, roomy_units), BlockSize // unit_width), cdiv(rows, unit_rows))",
        "width": "units * unit_width",
        "strip_rows": "units * unit_rows",
        "layers": "min(BlockSize // width, depth.size)",
        "needed": "cdiv(depth.size, capacity // width)",
        "reach": "min(ClusterSize, cluster_size)",
        # Few strips are spread over more blocks than they need, to fill the device.
        "spare": "2 * compute_units // cdiv(rows, strip_rows)",
        "spread": "pow2_down(min(min(reach, spare), depth.size // layers // 2))",
        "parts": "where(pow2_up(needed) <= reach, max(pow2_up(needed), spread), needed)",
        "cluster": "where(parts <= reach, parts, 1)",
        "chunk": "cdiv(depth.size, parts)",
        "strips": "cdiv(kept.size, strip_rows)",
        "blocks": "strips * parts",
        "team": "pow2_down(min(min(wave_size, BlockSize // strip_rows), 2 * max(layers, cluster) - 1))",
        "states": "layers * (width + strip_rows) + (cluster > 1) * cluster * strip_rows",
        "scratch": f"16 + cdiv(states * {state}, 16) * 16",  # a mailbox, and the states
        "per_width": "cdiv(2 ** 32, width)",
        "per_row": "cdiv(2 ** 32, interleave)",
        "per_team": "cdiv(2 ** 32, team)",
        "slots": "chunk * width",
        "per_layers": "cdiv(2 ** 32, layers)",
        "shared": "scratch + slots * vector_bytes + 64",
        "finish_team": "min(BlockSize, pow2_up(cdiv(parts, 4)))",
    }
    passed = (
        "width per_width strip_rows layers interleave per_row team per_team finish_team"
        " per_layers slots scratch strips parts cluster chunk"
    )
    return Kernel(
        "kernels/column.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("StripBytes", "w", "128", most=4096),
            Parameter("SharedKB", "s", "32", most=256),
            Parameter("ClusterSize", "cl", "16", most=16),
            Parameter("DepthAxes", "d", "1", most=8),
            *weight,
            *ACCESS,
        ),
        (
            Rule("BlockSize >= 64", "BlockSize ({BlockSize}) must be at least 64"),
            *map(power_of_two, ("BlockSize", "VectorSize", "ClusterSize")),
            *constraints,
            INDEX_BITS,
        ),
        Recipe(
            steps=(
                Step("blocks", shared="shared", cluster="cluster"),
                Step(
                    "cdiv(kept.size * finish_team, BlockSize)", shared=f"32 * {state}", when="parts > cluster"
                ),
                Step("blocks", shared="shared", when=f"{applies} and parts > cluster"),
            ),
            arguments={"line": "line.axes", "depth": "depth.axes", "rows": "kept.size", "lines": "depth.size"}
            | {name: name for name in passed.split()},
            rules=(
                *rules,
                SHARED_FITS,
            ),
            values=values,
            workspace=f"where(parts > cluster, kept.size * parts * {state}, 0)",
        ),
        widths={operand.field: "VectorSize" for operand in signature.operands if operand.spans != "kept"},
    )
