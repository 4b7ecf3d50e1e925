"""`row`: threads read a row once and keep it in registers or shared memory."""

from ckgen.kernels.access import (
    ACCESS,
    BLOCK_SIZE,
    BY_POSITION,
    HAS_ELEMENTS,
    INDEX_BITS,
    INDEX_FITS,
    VECTOR_SIZE,
    WHOLE_WAVES,
    contiguous,
    power_of_two,
    vector_rules,
    weights,
)
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.language.rules import Rule


@register_kernel("row")
def row(signature: Signature) -> Kernel:
    state, applies = signature.state_bytes, int(signature.operator.applies)
    rules = [HAS_ELEMENTS, INDEX_FITS]
    for operand in (*signature.full, *signature.weights):
        edges = "EdgeElements" + ("" if operand.spans == "all" else " and WeightsPerVector == VectorSize")
        rules.append(contiguous(operand, unless=f"not (Contiguous or {edges})"))
    for operand in signature.full:
        rules += vector_rules(signature, operand, "reduced", "VectorSize", "EdgeElements")
    weight, constraints, weight_rules = weights(
        signature, "reduced", "VectorSize", "where(Contiguous, VectorSize, 0)", "EdgeElements"
    )
    if weight:
        constraints += [
            Rule(
                "WeightsPerVector == VectorSize or not Contiguous", "Contiguous needs a weight for each lane"
            ),
            Rule(
                "WeightsPerVector != 1 or not EdgeElements", "with EdgeElements, WeightsPerVector cannot be 1"
            ),
        ]
    rules += [
        Rule(f"not EdgeElements or {BY_POSITION.holds}", BY_POSITION.otherwise),
        *weight_rules,
        Rule("reduced.rank <= 2", "needs a row of at most 2 axes; it has {reduced.rank}"),
        Rule(
            "needed <= MaxSplits",
            "holds a row of at most {capacity * MaxSplits * VectorSize} elements; it has {reduced.size}",
        ),
    ]
    # Stores cannot be pieced together as loads can, so vectors are aligned to an output if there is one.
    aligned = max(signature.full, key=lambda operand: operand.output)
    size = signature.bytes[aligned.field]
    values = {
        "aligned_operand": str(signature.operands.index(aligned)),
        "skew": f"{aligned.field}.alignment % 16 // {size}",
        "boundary": f"where(SharedKB, max({128 // size}, VectorSize), VectorSize)",
        "vectors": "max(1, reduced.size // VectorSize)",
        "vector_bytes": f"VectorSize * {signature.held_bytes}",
        "scratch": f"16 + 48 * {state}",  # a mailbox, and a state for each wave and each block of a cluster
        "capacity": "where(SharedKB, min(SharedKB * 1024, shared_per_block - scratch - 64) // vector_bytes,"
        " BlockSize * VectorsPerThread)",
        "needed": "cdiv(vectors, capacity)",
        "reach": "min(min(ClusterSize, cluster_size), MaxSplits)",
        # Few rows are spread over more blocks than they need, to fill the device.
        "spread": "pow2_down(min(min(reach, 2 * compute_units // rows), vectors // BlockSize))",
        "parts": "where(pow2_up(needed) <= reach, max(pow2_up(needed), spread), needed)",
        "cluster": "where(parts <= reach, parts, 1)",
        "chunk": "cdiv(vectors, parts)",
        "edge_lanes": "where(EdgeElements, cdiv(where(SharedKB, 128, 2 * VectorSize - 2), EdgeElements), 1)",
        "wanted": "max(cdiv(chunk, VectorsPerThread), edge_lanes)",
        "lanes": "min(BlockSize, where(parts == 1 and wanted <= wave_size, pow2_up(wanted),"
        " cdiv(wanted, wave_size) * wave_size))",
        "lanes_reciprocal": "cdiv(2 ** 32, lanes)",
        "length": "reduced.size",
        "rows_per_block": "where(parts > 1 or SharedKB, 1, max(1, min(BlockSize, 4 * wave_size) // lanes))",
        "blocks": "cdiv(kept.size, rows_per_block) * parts",
        "threads": "lanes * rows_per_block",
        "shared": "scratch + where(SharedKB, chunk * vector_bytes + 64, 0)",
    }
    passed = "lanes lanes_reciprocal length rows_per_block parts cluster chunk blocks skew"
    return Kernel(
        "kernels/row.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("VectorsPerThread", "u", "4", most=32),
            Parameter("EdgeElements", "e", "0", least=0, most=16),
            Parameter("Contiguous", "c", "1", least=0, most=1),
            *weight,
            Parameter("SharedKB", "s", "0", least=0, most=256),
            Parameter("MaxSplits", "g", "1", infer="ClusterSize", most=4096),
            Parameter("ClusterSize", "cl", "pow2_down(min(MaxSplits, 16))", most=16),
            *ACCESS,
        ),
        (
            WHOLE_WAVES,
            power_of_two("VectorSize"),
            power_of_two("ClusterSize"),
            Rule(
                "ClusterSize <= MaxSplits",
                "ClusterSize ({ClusterSize}) cannot exceed MaxSplits ({MaxSplits})",
            ),
            Rule("VectorSize > 1 or not EdgeElements", "with VectorSize 1, EdgeElements must be 0"),
            Rule(
                "not (SharedKB and EdgeElements) or BlockSize * EdgeElements >= 128",
                "with SharedKB, BlockSize ({BlockSize}) x EdgeElements ({EdgeElements}) must reach 128",
            ),
            *constraints,
            INDEX_BITS,
        ),
        Recipe(
            steps=(
                Step("blocks", "threads", "shared", "cluster"),
                Step("blocks" if applies else "kept.size", "threads", "shared", when="parts > cluster"),
            ),
            arguments={
                "kept": "kept.axes",
                "reduced": "reduced.axes",
                **{name: name for name in passed.split()},
            },
            rules=tuple(rules),
            values=values,
            workspace=f"where(parts > cluster, blocks * {state}, 0)",
        ),
        widths={operand.field: "VectorSize" for operand in signature.operands if operand.spans != "kept"},
    )
