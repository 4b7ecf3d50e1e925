"""`band`: a block walks many rows, and keeps their weights and any weight sums in registers."""

from functools import reduce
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
    SHARED_FITS,
    VECTOR_SIZE,
    WHOLE_WAVES,
    contiguous,
    passed,
    power_of_two,
    vector_rules,
)
from ckgen.kernels.walks.share import EDGE_ELEMENTS, EDGES_NEED_VECTORS, SHARE_ARGUMENTS, share_values
from ckgen.kernels.walks.weight_sums import SUM_ARGUMENTS, SUM_STEPS, sum_values
from ckgen.language.integers.rules import Rule
from ckgen.tensors.specs import WIDEST_ACCESS


@register_kernel("band")
def band(signature: Signature) -> Kernel:
    arguments = f"{SHARE_ARGUMENTS} teams bands slab_rows"
    if signature.summed:
        arguments += f" {SUM_ARGUMENTS} window"
    return Kernel(
        "kernels/band.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("VectorsPerThread", "u", "2", most=16),
            EDGE_ELEMENTS,
            Parameter("Prefetches", "pre", "0", least=0, most=1),
            Parameter("ClusterSize", "cl", "1", most=16),
            *ACCESS,
        ),
        (
            WHOLE_WAVES,
            power_of_two("VectorSize"),
            power_of_two("ClusterSize"),
            EDGES_NEED_VECTORS,
            INDEX_BITS,
        ),
        Recipe(
            steps=(Step("blocks", "threads", "shared", "parts"), *(SUM_STEPS if signature.summed else ())),
            arguments={
                "kept": "kept.axes",
                "reduced": "reduced.axes",
                **passed(arguments),
            },
            rules=_rules(signature),
            values=_values(signature),
            workspace="workspace_bytes",
            sums_weights=bool(signature.summed),
        ),
        widths={operand.field: "VectorSize" for operand in (*signature.full, *signature.weights)},
        block_takes=("teams", ""),
        index_arguments=True,
    )


def _rules(signature: Signature) -> tuple[Rule, ...]:
    rules = [HAS_ELEMENTS, INDEX_FITS]
    rules.append(Rule(f"not EdgeElements or {BY_POSITION.holds}", BY_POSITION.otherwise))
    rules += [contiguous(operand) for operand in (*signature.full, *signature.weights)]
    for operand in signature.full:
        rules += vector_rules(signature, operand, "reduced", "VectorSize", "EdgeElements")
    for operand in () if signature.operator.is_derived else (*signature.weights, *signature.summed):
        rules.append(
            Rule(
                f"{operand.field}.kept.period == 1",
                f"needs one {operand.name} for all {{kept.size}} rows;"
                f" it changes every {{{operand.field}.kept.repeat}}",
            )
        )
    for operand in signature.summed:
        count = f"{operand.field}.count"
        rules.append(
            Rule(
                f"{count} == 0 or {count} == period and {operand.field}.reduced.period == length",
                f"needs a {operand.name} for each of {{period}} columns; it has {{{count}}}",
            )
        )
    rules.append(
        Rule(
            "not Prefetches or kept.rank <= 1 or slab_rows <= kept.lengths[0]",
            "needs rows along one axis; they lie along {kept.rank}",
        )
    )
    rules.append(
        Rule(
            "slabs == 1 or slab_rows >= 2 * teams",
            "needs the same weights for {2 * teams} rows; they last for {slab_rows}",
        )
    )
    too_long = Rule(
        "parts <= largest_cluster and wanted <= BlockSize",
        "holds a row of at most {BlockSize * VectorsPerThread * VectorSize * largest_cluster} elements;"
        " it has {length}",
    )
    return (*rules, too_long, SHARED_FITS)


def _values(signature: Signature) -> dict[str, str]:
    fields = (operand.field for operand in (*signature.weights, *signature.summed))
    repeats = (f"where({field}.kept.period == 1, kept.size, {field}.kept.repeat)" for field in fields)
    return {
        **share_values(signature),
        "slab_rows": reduce(
            "min({}, {})".format, repeats if signature.operator.is_derived else (), "kept.size"
        ),
        "slabs": "max(1, kept.size // max(1, slab_rows))" if signature.operator.is_derived else "1",
        "by_run": "0",
        "flat": "1",
        "largest_cluster": "min(ClusterSize, cluster_size)",
        "parts": "pow2_up(cdiv(vectors, BlockSize * VectorsPerThread))",
        "teams": "where(parts > 1, 1, BlockSize // lanes)",
        "threads": "teams * lanes",
        "phases": "where(EdgeElements, VectorSize, 1)",
        # Every block must be resident from the start. Clusters cannot fill the last places of a chip.
        "blocks_on_unit": "max(1, MinBlocks) * BlockSize // threads",
        "places": "compute_units * blocks_on_unit * where(parts > 2, 13, 16) // 16",
        "bands": "phases * min(cdiv(slab_rows, teams * phases), max(1, places // parts // phases // slabs))",
        "blocks": "slabs * bands * parts",
        "scratch": f"16 + 96 * {signature.state_bytes}",
        "window": "min(chunk * VectorSize + edge_chunk, 64 * BlockSize // real_bytes // teams)",
        "staged": f"threads * VectorsPerThread * VectorSize * {signature.held_bytes} + 64",
        "stages_rows": "Prefetches and VectorSize > 1",
        "shared": "scratch + max(stages_rows * staged, (copies > 0) * teams * window * real_bytes)",
        "states_bytes": "0",
        **sum_values(signature, "slabs * length", "bands"),
    }


@cost_model("band")
def _walk(
    work: Work,
    *,
    VectorSize: int,
    VectorsPerThread: int,
    lanes: int,
    teams: int,
    bands: int,
    EdgeElements: int,
    Prefetches: int,
    parts: int,
    slab_rows: int,
    summed: int,
) -> Walk:
    rows = max(1, slab_rows or work.terms["kept.size"])
    turns = -(-rows // max(1, bands * teams))
    vectors = max(1, -(-(work.terms["reduced.size"] // VectorSize) // (lanes * parts)))
    takes_any_alignment = EdgeElements > 0 or VectorSize * work.size < WIDEST_ACCESS
    is_aligned = work.vector_bytes("reduced") == WIDEST_ACCESS
    room = 32 // (VectorsPerThread * VectorSize)
    values = work.inputs + work.weights + work.weight_sums + work.passes.kept(room)
    registers = 40 + VectorsPerThread * VectorSize * values * 3 // 4 + 12 * (EdgeElements + Prefetches)
    return Walk(
        accesses=turns * vectors,
        width=VectorSize,
        registers=registers + work.formula_registers,
        merges=turns * (1 + log2(lanes * parts)) * work.reduces,
        trips=1 if Prefetches else turns,
        room_for_terms=room,
        holds_weights=True,
        is_overkill=(takes_any_alignment and is_aligned) or summed > 0 == work.weight_sums,
        traffic={
            "copies of the sums": bands / rows * work.weight_sums / 2,
            "short pieces": 8 / (lanes * VectorSize * work.size),
            # With edges, a block takes only one in VectorSize rows, and shares their ends with other blocks.
            "skipped rows": 8 * EdgeElements * VectorSize / work.run_bytes("reduced"),
        },
        instructions={
            "a slab's weights and sums": (work.weights + 4 * work.weight_sums)
            * (vectors * VectorSize + teams)
            * 4
            * (rows < work.terms["kept.size"]),
            "edges": 40 * turns * EdgeElements,
            "staging": 20 * turns * vectors * Prefetches,
            "a formula's steps for each row": 3 * turns * work.row_steps,
        },
    )
