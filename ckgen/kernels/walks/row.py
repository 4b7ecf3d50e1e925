"""`row`: threads read a row once and keep it in registers or shared memory."""

from collections.abc import Mapping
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
    SECTOR_BYTES,
    SHARED_FITS,
    VECTOR_SIZE,
    WHOLE_WAVES,
    contiguous,
    distinct_values,
    passed,
    power_of_two,
    vector_rules,
    weight_rules,
    weights_per_vector,
)
from ckgen.kernels.walks.resident import CAN_RESIDE, NO_CLUSTER, RESIDENT, RESIDENT_ARGUMENTS, resident_values
from ckgen.kernels.walks.share import EDGE_ELEMENTS, EDGES_NEED_VECTORS, SHARE_ARGUMENTS, share_values
from ckgen.kernels.walks.weight_sums import SUM_ARGUMENTS, SUM_STEPS, SUMS_WEIGHTS, largest, sum_values
from ckgen.language.integers.rules import Rule
from ckgen.operators.windows import Coordinate
from ckgen.tensors.specs import WIDEST_ACCESS

_CONSTRAINTS = (
    WHOLE_WAVES,
    power_of_two("VectorSize"),
    power_of_two("ClusterSize"),
    Rule("ClusterSize <= MaxSplits", "ClusterSize ({ClusterSize}) cannot exceed MaxSplits ({MaxSplits})"),
    EDGES_NEED_VECTORS,
    Rule(
        "RunByRun or not (SharedKB and EdgeElements) or BlockSize * EdgeElements >= 128",
        "with SharedKB, BlockSize ({BlockSize}) x EdgeElements ({EdgeElements}) must reach 128",
    ),
    Rule("not (RunByRun and Contiguous)", "RunByRun needs Contiguous to be 0"),
    Rule("not Resident or MaxSplits > 1", "Resident needs MaxSplits above 1"),
    NO_CLUSTER,
    INDEX_BITS,
)
_WEIGHT_CONSTRAINTS = (
    Rule("WeightsPerVector == VectorSize or not Contiguous", "Contiguous needs a weight for each lane"),
    Rule(
        "WeightsPerVector != 1 or not EdgeElements or RunByRun",
        "with EdgeElements, WeightsPerVector cannot be 1 unless RunByRun",
    ),
    Rule("WeightsPerVector == 1 or not RunByRun", "RunByRun needs WeightsPerVector to be 1"),
)
_PLAIN_VECTORS = (
    Rule(
        "not (EdgeElements or RunByRun) and (Contiguous or VectorSize == 1)",
        "pairs, short parts and groups need Contiguous or VectorSize 1, and no EdgeElements or RunByRun",
    ),
)
_IN_BLOCKS = Rule(
    "not (EdgeElements or SharedKB or Contiguous) and (RunByRun or VectorSize == 1)",
    "blocks need RunByRun or VectorSize 1, and no EdgeElements, SharedKB or Contiguous",
)


@register_kernel("row")
def row(signature: Signature) -> Kernel:
    weight, constraint = weights_per_vector("VectorSize", "where(Contiguous, VectorSize, RunByRun)")
    constraints = [constraint, *_WEIGHT_CONSTRAINTS] if signature.declared_weights else []
    distinct = distinct_values(signature, "VectorSize", "EdgeElements", "Contiguous or RunByRun")
    summing = "SumsWeights" if signature.summed else "0"
    constraints.append(Rule(f"RunByRun or not {summing}", "SumsWeights needs RunByRun"))
    operator = signature.operator
    if operator.needs_plain_vectors:
        constraints += _PLAIN_VECTORS
    if operator.needs_plain_vectors and operator.has_parts:
        constraints.append(Rule("not SharedKB", "SharedKB cannot stage these parts of rows"))
    if operator.has_blocks:
        constraints.append(_IN_BLOCKS)
    if any(operand.is_packed for operand in signature.operands):
        constraints.append(Rule("VectorSize > 1", "a vector must fill whole bytes of a packed output"))
    if not operator.reduces:
        constraints.append(Rule("not Resident", "Resident is for operators that reduce"))
    resumes = int(operator.applies and operator.reduces)
    arguments = (
        f"{SHARE_ARGUMENTS} rows_per_block cluster blocks neighbours neighbours_reciprocal merges_first"
        f" {RESIDENT_ARGUMENTS}"
    )
    if signature.summed:
        arguments += (
            f" {SUM_ARGUMENTS} runs row_period row_period_reciprocal run_lanes run_lanes_reciprocal item_sums"
        )
    return Kernel(
        "kernels/row.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("VectorsPerThread", "u", "4", most=32),
            EDGE_ELEMENTS,
            Parameter("RunByRun", "r", "0", least=0, most=1),
            Parameter("Contiguous", "c", "1 - RunByRun", least=0, most=1),
            *([weight] if signature.declared_weights else []),
            *([SUMS_WEIGHTS] if signature.summed else []),
            Parameter("SharedKB", "s", "0", least=0, most=256),
            RESIDENT,
            Parameter("MaxSplits", "g", "where(Resident, 2 ** 17, 1)", infer="ClusterSize", most=2**17),
            Parameter("ClusterSize", "cl", "where(Resident, 1, pow2_down(min(MaxSplits, 16)))", most=16),
            *ACCESS,
        ),
        (*_CONSTRAINTS, *constraints),
        Recipe(
            steps=(
                Step("grid", "threads", "shared", "cluster", phases=f"Resident * {operator.stages + 1}"),
                Step("kept.size", "threads", "shared", when="merges_first"),
                Step("blocks", "threads", "shared", when=f"{resumes} and saves_states"),
                *(SUM_STEPS if signature.summed else ()),
            ),
            arguments={"kept": "kept.axes", "reduced": "reduced.axes", **passed(arguments)},
            rules=_rules(signature, distinct),
            limits=(CAN_RESIDE, *_limits(operator.group)),
            values=_values(signature, summing) | ({} if operator.reduces else _APART),
            workspace="workspace_bytes",
        ),
        widths={operand.field: "VectorSize" for operand in signature.operands if operand.spans != "kept"},
        sums_weights_if=summing,
        block_takes=("rows_per_block", "capacity * VectorSize"),
        index_arguments=True,
        distinct=distinct,
    )


def _limits(group: int) -> tuple[Rule, ...]:
    rule = Rule(
        f"group_lanes * VectorSize == {group} and pow2_up(group_lanes) == group_lanes <= wave_size",
        f"needs groups of a power of two from {{VectorSize}} to {{VectorSize * wave_size}}, not {group}",
    )
    return (rule,) if group else ()


# With nothing to reduce, the parts of a row never meet.
_APART = {"parts": "needed", "cluster": "1", "merges_first": "0", "neighbours": "parts", "states_bytes": "0"}


def _rules(signature: Signature, distinct: Mapping[str, str]) -> tuple[Rule, ...]:
    rules = [HAS_ELEMENTS, INDEX_FITS]
    for operand in signature.full:
        run = f"{operand.field}.reduced.run"
        rules += [
            contiguous(operand, unless="RunByRun or not (Contiguous or EdgeElements)"),
            Rule(
                f"not RunByRun or {run} % run_length == 0",
                f"needs {operand.name} contiguous over runs of {{run_length}}; its runs are {{{run}}}",
            ),
        ]
    for operand in signature.weights:
        by_lane = "not RunByRun and (Contiguous or EdgeElements and WeightsPerVector == VectorSize)"
        rules.append(contiguous(operand, unless="not Contiguous" if operand.access else f"not ({by_lane})"))
    for operand in signature.full:
        rules += vector_rules(signature, operand, "reduced", "VectorSize", "EdgeElements")
    rules += [
        Rule(f"not EdgeElements or {BY_POSITION.holds}", BY_POSITION.otherwise),
        *weight_rules(signature, "reduced", "VectorSize", distinct, "EdgeElements", "RunByRun"),
        Rule("reduced.rank <= 2", "needs a row of at most 2 axes; it has {reduced.rank}"),
        Rule(
            "not RunByRun or run_length < 2 ** 30 and (EdgeElements or run_length % VectorSize == 0)",
            "needs runs of a multiple of {VectorSize} elements, and under 2^30; they have {run_length}",
        ),
        Rule(
            "needed <= MaxSplits",
            "holds a row of at most {capacity * MaxSplits * VectorSize} elements,"
            " {edge_capacity * MaxSplits} of them edges; it has {length} and {edges}",
        ),
    ]
    rules.append(
        Rule("not Resident or needed <= places", "has {places} resident blocks; a row needs {needed}")
    )
    for operand in (operand for operand in signature.operands if operand.addressing.may_be_short):
        length = f"{operand.field}.length"
        rules.append(
            Rule(
                f"{length} % VectorSize == 0",
                f"needs {operand.key} divisible by {{VectorSize}}; it has {{{length}}}",
            )
        )
    for field in (o.field for o in signature.operands if isinstance(o.addressing, Coordinate)):
        rules.append(
            Rule(
                f"{field}.reduced.stride == 0 or {field}.length % VectorSize == 0",
                f"needs the contiguous axis divisible by {{VectorSize}}; it has {{{field}.length}}",
            )
        )
    if signature.operator.stages > 1:
        longest = "{capacity * largest_cluster * VectorSize}"
        rules.append(
            Rule(
                "not saves_states",
                f"holds {longest} elements through dependent reductions; a row has {{length}}",
            )
        )
    for operand in signature.summed:
        count = f"{operand.field}.count"
        rules.append(
            Rule(
                f"not SumsWeights or {count} == 0"
                f" or ({count} == period and {operand.field}.reduced.stride == 0)",
                f"needs one {operand.name} for each run of a row; it has {{{count}}} for {{period}} runs",
            )
        )
    return (*rules, SHARED_FITS)


def _values(signature: Signature, summing: str) -> dict[str, str]:
    state = signature.state_bytes
    stages = signature.operator.stages
    applies = int(signature.operator.applies)
    staged = "room // (vector_bytes + item_bytes)"
    if signature.operator.group:
        staged += " // group_lanes * group_lanes"
    return {
        **share_values(signature, staged="SharedKB"),
        **resident_values(signature, "rows", "needed", "max(needed, min(MaxSplits, vectors // BlockSize))"),
        "by_run": "RunByRun",
        "flat": "Contiguous",
        "vector_bytes": f"VectorSize * {signature.held_bytes}",
        "item_bytes": f"{summing} * summed * real_bytes",
        "scratch": f"{16 * stages} + {48 * stages} * {state}",
        "edge_capacity": "BlockSize * EdgeElements",
        "room": "min(SharedKB * 1024, shared_limit - scratch - 64 - edge_capacity * item_bytes)",
        "capacity": f"where(SharedKB, {staged}, BlockSize * VectorsPerThread)",
        "needed": "max(max(1, cdiv(vectors, capacity)), cdiv(edges, max(1, edge_capacity)))",
        "largest_cluster": "min(min(ClusterSize, cluster_size), MaxSplits)",
        # Few rows are spread over more blocks than they need, to fill the device.
        "spread": "pow2_down(min(min(largest_cluster, 2 * compute_units // rows), vectors // BlockSize))",
        "parts": "resident_parts if Resident"
        " else where(pow2_up(needed) <= largest_cluster, max(pow2_up(needed), spread), needed)",
        "senders": "parts",
        "saves_states": "not Resident and parts > cluster",
        "cluster": "where(parts <= largest_cluster, parts, 1)",
        # A step of its own merges the parts' states, where they are too many for each block to merge them.
        "merges_first": f"saves_states and (not {applies} or parts > 128)",
        # A block that only reads is soon done, and smaller ones could not be started fast enough.
        "full_block": f"min(BlockSize, {'4 * wave_size' if applies else 'max(4 * wave_size, 256)'})",
        "rows_per_block": "where(parts > 1 or SharedKB or Resident, 1, max(1, full_block // lanes))",
        "blocks": "cdiv(kept.size, rows_per_block) * parts",
        "neighbours": "where(cluster > 1 or Resident, parts, blocks // parts)",
        "neighbours_reciprocal": "where(MaxSplits > 1, cdiv(2 ** 32, neighbours), 0)",
        "threads": "lanes * rows_per_block",
        "item_sums": "scratch + where(SharedKB, cdiv(chunk * vector_bytes, 16) * 16 + 64, 0)",
        "shared": "item_sums + rows_per_block * (chunk + edge_chunk) * item_bytes",
        "states_bytes": f"letters_bytes if Resident else where(saves_states, blocks * {state}, 0)",
        "row_period": largest(signature, "kept.period"),
        "row_period_reciprocal": "cdiv(2 ** 32, row_period)",
        "run_lanes": "pow2_down(min(wave_size, lanes // cdiv(runs, parts)))",
        "run_lanes_reciprocal": "2 ** 32 // run_lanes",
        **sum_values(signature, "row_period * runs", "kept.size // row_period * parts", f"not {summing}"),
    }


@cost_model("row")
def _walk(
    work: Work,
    *,
    VectorSize: int,
    VectorsPerThread: int,
    EdgeElements: int,
    Contiguous: int,
    SharedKB: int,
    IndexBits: int,
    lanes: int,
    chunk: int,
    parts: int,
    cluster: int,
    edge_chunk: int,
    RunByRun: int,
    run_lanes: int,
    runs: int,
    SumsWeights: int = 0,
    WeightsPerVector: int = 0,
    Resident: int = 0,
    turns: int = 1,
) -> Walk:
    has_whole_runs = work.terms["reduced.lengths"][0] * work.size % WIDEST_ACCESS == 0
    is_aligned = has_whole_runs and work.vector_bytes("reduced") == WIDEST_ACCESS
    takes_any_alignment = EdgeElements > 0 or VectorSize * work.size < WIDEST_ACCESS
    is_plain = work.terms["reduced.rank"] <= 1 and not work.weights
    suits_columns = work.terms["depth.size"] > 1 and work.vector_bytes("line") == WIDEST_ACCESS
    is_overkill = (
        ((takes_any_alignment or WeightsPerVector == 2 < VectorSize) and is_aligned)
        or (is_plain and not Contiguous)
        or (VectorSize == 1 and suits_columns)
        or work.terms["reduced.size"] == 1
    )
    vectors = -(-chunk // lanes)
    edges = -(-edge_chunk // lanes)
    elements = VectorsPerThread * VectorSize
    room = 0 if SharedKB else 32 // elements
    held = VectorsPerThread * (work.inputs * max(1, VectorSize * work.size // 4) + RunByRun)
    held += elements * (work.early_bytes + 2 * work.passes.kept(room)) // 4
    if VectorsPerThread <= 2 and not SharedKB:  # The other weights are then loaded before the reduction too.
        held += elements * work.late_bytes // 4
    for_edges = 3 * EdgeElements * (work.inputs + work.weights)
    registers = 20 + held + for_edges + 4 * work.weights + work.state_size + work.formula_registers
    return Walk(
        accesses=vectors,
        width=VectorSize,
        registers=registers,
        merges=log2(lanes * parts) * work.reduces,
        reads_twice=work.reduces and parts > cluster and not Resident,
        turns=turns if Resident else 1,
        meetings=Resident,
        room_for_terms=room,
        is_overkill=is_overkill,
        traffic={
            "short pieces": SECTOR_BYTES / min(work.run_bytes("reduced"), lanes * WIDEST_ACCESS),
            # The smaller the teams, the more rows one access to their edges touches.
            "scattered edges": edges / lanes / 2,
            "letters": Resident * parts / max(1, chunk),  # Each block of a team reads one from every other.
        },
        instructions={
            "staging": 20 * vectors * bool(SharedKB) * len(work.full),
            "edges": 10 * (EdgeElements + vectors * bool(EdgeElements)) * (len(work.full) + work.weights),
            "empty places": 10 * (-vectors % VectorsPerThread) * len(work.full),
            "wide indices": 100 * (IndexBits > 32),
            "wide divisions": 20 * (vectors + edges) * (IndexBits > 32 and RunByRun and EdgeElements > 0),
            "weight sums": 60 * SumsWeights * -(-runs * run_lanes // lanes),
        },
    )
