"""How `row` and `band` deal a row out to threads, as templates/kernels/share.hip does."""

from ckgen.kernels.kernel import Parameter, Signature
from ckgen.language.integers.rules import Rule

EDGE_ELEMENTS = Parameter("EdgeElements", "e", "0", least=0, most=16)
EDGES_NEED_VECTORS = Rule("VectorSize > 1 or not EdgeElements", "with VectorSize 1, EdgeElements must be 0")
SHARE_ARGUMENTS = (
    "length lanes lanes_reciprocal parts skew run_length vectors run_vectors run_vectors_reciprocal chunk"
    " edges run_edges run_edges_reciprocal edge_chunk"
)


def share_values(signature: Signature, staged: str = "0") -> dict[str, str]:
    """The values that share out a row. A kernel's recipe must add `by_run`, `flat` and `parts`."""
    aligned = signature.steady
    size = signature.bytes[aligned.field]
    values = {
        "aligned_operand": str(signature.operands.index(aligned)),
        "skew": f"{aligned.field}.alignment % 16 // {size}",
        # A staged row has threads for many edges. Its vectors start on a cache line, and leave a margin
        # at both ends, so that the aligned vectors around any vector of the weights lie inside the row.
        "roomy_edges": f"{staged} and EdgeElements and not by_run",
        "boundary": f"where(roomy_edges, max({128 // size}, VectorSize), VectorSize)",
        "margin": "where(roomy_edges, VectorSize, 0)",
        "length": "reduced.size",
        "run_length": "where(by_run, reduced.lengths[0], length)",
        "runs": "length // run_length",
        "run_vectors": "max(0, run_length - where(EdgeElements, boundary - 1 + 2 * margin, 0)) // VectorSize",
        "run_vectors_reciprocal": "where(by_run, cdiv(2 ** 32, max(1, run_vectors)), 0)",
        "run_edges": "where(EdgeElements, run_length - run_vectors * VectorSize, 0)",
        "run_edges_reciprocal": "where(by_run, cdiv(2 ** 32, max(1, run_edges)), 0)",
        "vectors": "runs * run_vectors",
        "edges": "runs * run_edges",
        "chunk": "cdiv(vectors, parts)",
        "edge_chunk": "cdiv(edges, parts)",
        "wanted": "max(cdiv(chunk, VectorsPerThread), cdiv(edge_chunk, max(1, EdgeElements)))",
        "lanes": "min(BlockSize, where(parts == 1 and wanted <= wave_size, pow2_up(wanted),"
        " cdiv(wanted, wave_size) * wave_size))",
        "lanes_reciprocal": "cdiv(2 ** 32, lanes)",
    }
    if group := signature.operator.group:  # a group lies in neighbouring lanes of one wave
        values["group_lanes"] = f"cdiv({group}, VectorSize)"
        values["chunk"] = "cdiv(vectors, parts * group_lanes) * group_lanes"
        values["wanted"] = f"max(group_lanes, {values['wanted']})"
    return values
