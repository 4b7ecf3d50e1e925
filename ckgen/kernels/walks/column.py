"""`column`: a block takes a strip of rows that interleave in memory."""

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
    VECTOR_SIZE,
    distinct_values,
    line_weight_rules,
    passed,
    power_of_two,
    vector_rules,
    weight_rules,
    weights_per_vector,
)
from ckgen.kernels.walks.relay import relay_rules
from ckgen.kernels.walks.resident import CAN_RESIDE, NO_CLUSTER, RESIDENT, RESIDENT_ARGUMENTS
from ckgen.kernels.walks.strips import strip_values
from ckgen.kernels.walks.weight_sums import SUM_ARGUMENTS, SUM_STEPS, SUMS_WEIGHTS
from ckgen.language.integers.rules import Rule

_ARGUMENTS = (
    "blocks neighbours neighbours_reciprocal strips_per_slab strips_per_slab_reciprocal slab_rows strip_rows"
    " parts cluster chunk rounds tile_lines width width_reciprocal layers layers_reciprocal"
    " interleave interleave_reciprocal team team_reciprocal finish_team"
    " scratch slots whole_lines pitch layer_pitch room table lines fold last_line rows_reciprocal"
    f" {RESIDENT_ARGUMENTS} buffers buffers_reciprocal buffer_bytes merges_first members"
)
_CONSTRAINTS = (
    Rule("BlockSize >= 64", "BlockSize ({BlockSize}) must be at least 64"),
    *map(power_of_two, ("BlockSize", "VectorSize", "ClusterSize")),
    Rule("not Folds or not Relays and DepthAxes == 1", "Folds excludes Relays and DepthAxes"),
    Rule("not Relays or DepthAxes <= 2", "Relays takes at most 2 DepthAxes"),
    Rule("not (Folds and WholeRows)", "Folds excludes WholeRows"),
    Rule("not (Relays and VectorsPerThread)", "Relays excludes VectorsPerThread"),
    Rule(
        "not (Resident and (WholeRows or VectorsPerThread))",
        "Resident excludes WholeRows and VectorsPerThread",
    ),
    Rule("Resident and not Relays or not ParkedTiles", "ParkedTiles needs Resident, and excludes Relays"),
    NO_CLUSTER,
    INDEX_BITS,
)


@register_kernel("column")
def column(signature: Signature) -> Kernel:
    parameters, constraints = _for_weights(signature)
    distinct = distinct_values(signature, "VectorSize")
    if signature.weights or signature.summed:
        constraints.append(Rule("not Folds", "Folds is for operators without weights"))
    if signature.operator.stages > 1:
        constraints.append(Rule("Rounds == 1 and not Folds", "dependent reductions exclude Rounds and Folds"))
    summing = "SumsWeights" if signature.summed else "0"
    arguments = f"{_ARGUMENTS} {SUM_ARGUMENTS} period_reciprocal" if signature.summed else _ARGUMENTS
    merge = Step(
        "cdiv(kept.size * finish_team, BlockSize)",
        shared=f"32 * {signature.state_bytes}",
        when="saves_states",
    )
    return Kernel(
        "kernels/column.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("Relays", "relay", "0", least=0, most=1),
            Parameter("Folds", "fold", "0", least=0, most=1),
            Parameter("WholeRows", "whole", "0", least=0, most=1),
            Parameter("StripBytes", "w", "128", most=4096),
            Parameter("SharedKB", "s", "32", most=256),
            Parameter("VectorsPerThread", "u", "0", least=0, most=32),
            Parameter("Rounds", "r", "1", most=256),
            RESIDENT,
            Parameter("ParkedTiles", "p", "0", least=0, most=16),
            Parameter("ClusterSize", "cl", "where(Resident, 1, 16)", most=16),
            Parameter("DepthAxes", "d", "1", most=8),
            *parameters,
            *([SUMS_WEIGHTS] if signature.summed else []),
            *ACCESS,
        ),
        (*_CONSTRAINTS, *constraints),
        Recipe(
            steps=(
                Step(
                    "grid",
                    shared="shared",
                    cluster="cluster",
                    phases=f"Resident * {2 * signature.operator.stages + 1}",
                ),
                merge,
                Step("blocks", shared="shared", when=f"{int(signature.operator.applies)} and saves_states"),
                *(SUM_STEPS if signature.summed else ()),
            ),
            arguments={
                "line": "line.axes",
                "depth": "depth.axes",
                "rows": "kept.size",
                "length": "reduced.size",
                **passed(arguments),
            },
            rules=(
                *_layout_rules(signature),
                *weight_rules(signature, "line", "VectorSize", distinct),
                *_weight_rules(signature),
                *_FITS,
                *([_HELD_WHOLE] if signature.operator.stages > 1 else []),
            ),
            limits=(CAN_RESIDE,),
            values=strip_values(signature, summing),
            workspace="workspace_bytes",
        ),
        widths={o.field: "VectorSize" for o in signature.operands if o.spans != "kept" or o.output},
        sums_weights_if=summing,
        block_takes=("strip_rows", "most_lines"),
        index_arguments=True,
        distinct=distinct,
    )


def _for_weights(signature: Signature) -> tuple[list[Parameter], list[Rule]]:
    """The parameters and constraints that only an operator with weights has."""
    parameters = [LINE_WEIGHTS] if signature.weights else []
    constraints = (
        [Rule("not (LineWeights and SameWeights)", "LineWeights excludes SameWeights")] if parameters else []
    )
    are_steady = all(operand.access.is_steady for operand in signature.weights if operand.access)
    same = (
        "WeightsPerVector == VectorSize > 1"
        if are_steady and signature.declared_weights
        else str(int(are_steady))
    )
    if signature.weights:
        parameters.insert(0, Parameter("SameWeights", "same", same, least=0, most=1))
    if signature.declared_weights:
        parameter, constraint = weights_per_vector("VectorSize", "VectorSize")
        parameters.insert(0, parameter)
        constraints += [
            constraint,
            Rule("WeightsPerVector == 1 or not LineWeights", "LineWeights needs WeightsPerVector to be 1"),
        ]
    return parameters, constraints


def _layout_rules(signature: Signature) -> list[Rule]:
    rules = [HAS_ELEMENTS, INDEX_FITS, Rule(f"depth.size > 1 or {BY_POSITION.holds}", BY_POSITION.otherwise)]
    for operand in signature.full:
        rules += vector_rules(signature, operand, "line", "VectorSize", unless="Folds")
    stride = f"{signature.steady.field}.line.stride"
    steps = f"{signature.steady.field}.depth.strides"
    return [
        *rules,
        *relay_rules(signature, unless="not (Relays or Folds)"),
        Rule(f"not (Relays or Folds) or {stride} == 1", f"needs lines of stride 1; they have {{{stride}}}"),
        Rule(
            f"not Relays or depth.rank <= 1 or {steps}[1] == {steps}[0] * depth.lengths[0]",
            "needs lines that lie evenly apart",
        ),
        Rule("not Folds or kept.rank == 1", "needs rows along one axis; they lie along {kept.rank}"),
        Rule(
            "not Folds or line.size * depth.size % VectorSize == 0",
            "needs a multiple of {VectorSize} elements; there are {line.size * depth.size}",
        ),
        Rule(
            "not WholeRows or interleave == 1",
            "needs rows that run for 1; they run for {interleave}",
        ),
        Rule(
            "depth.rank <= DepthAxes", "needs at most {DepthAxes} strided axes in a row; it has {depth.rank}"
        ),
    ]


def _weight_rules(signature: Signature) -> list[Rule]:
    rules = line_weight_rules(signature, "line")
    for operand in signature.weights:
        rules.append(
            Rule(
                f"not SameWeights or {operand.field}.depth.period == 1",
                f"keeps {operand.name} in registers, so needs it the same in all {{depth.size}} lines",
            )
        )
    for operand in signature.summed:
        count = f"{operand.field}.count"
        fits = f"{count} == period and {operand.field}.depth.period == 1"
        rules.append(
            Rule(
                f"not SumsWeights or {count} == 0 or ({fits})",
                f"needs one {operand.name} for each of {{period}} places in a line; it has {{{count}}}",
            )
        )
    return rules


_FITS = (
    Rule(
        "unit_width <= BlockSize",
        "needs whole rows side by side in {BlockSize} vectors;"
        " rows that run for {interleave} need {unit_width}",
    ),
    Rule(
        "not WholeRows or depth.size <= most_lines",
        "holds a row of at most {most_lines} elements; it has {depth.size}",
    ),
    Rule(
        "not (Resident and Folds) or blocks <= places",
        "has {places} resident blocks; its strips need {blocks}",
    ),
    SHARED_FITS,
)
_HELD_WHOLE = Rule(
    "rounds <= buffers if Resident else not saves_states",
    "holds {most_lines * where(Resident, buffers * parts, largest_cluster)} lines"
    " through dependent reductions; there are {lines}",
)


@cost_model("column")
def _walk(
    work: Work,
    *,
    BlockSize: int,
    VectorSize: int,
    DepthAxes: int,
    strip_rows: int,
    layers: int,
    chunk: int,
    parts: int,
    cluster: int,
    VectorsPerThread: int,
    Relays: int,
    Folds: int,
    WholeRows: int,
    LineWeights: int = 0,
    SameWeights: int = 0,
    SumsWeights: int = 0,
    rounds: int,
    fold: int,
    Resident: int = 0,
    ParkedTiles: int = 0,
    buffers: int = 1,
    turns: int = 1,
    merges_first: int = 0,
) -> Walk:
    terms = work.terms
    strip_bytes = min(strip_rows * terms["interleave"] * work.size, work.run_bytes("line") * fold)
    line_bytes = terms[f"{work.lead}.depth.stride"] * work.size * fold
    sectors_cut = (strip_bytes != line_bytes) * SECTOR_BYTES / strip_bytes
    is_ragged = (strip_bytes | line_bytes) % SECTOR_BYTES > 0
    is_overkill = (
        terms["depth.size"] == 1
        or DepthAxes > terms["depth.rank"] == 1
        or ((Relays > 0 or VectorSize == 1) and work.vector_bytes("line") >= 8)
        or (Folds > 0 and fold == 1)
        or (LineWeights > 0 and not Relays and terms["interleave"] > 1)
    )
    lines = -(-chunk // layers)
    each_lane = work.state_size + work.weights + work.row_inputs + 2 * work.inputs + 2 * SumsWeights - 2
    held = VectorsPerThread * work.inputs * max(1, VectorSize * work.size // 4)
    holds_weights = bool(SameWeights or LineWeights)
    read_again = Resident * work.rereads * max(0, 1 - (buffers + ParkedTiles) / rounds)
    return Walk(
        accesses=lines,
        width=VectorSize,
        registers=40 + VectorSize * each_lane + held + 2 * work.formula_registers,
        merges=0 if WholeRows else VectorSize + log2(layers * cluster),
        trips=rounds
        + (work.early_bytes > 0 and bool(work.accesses) and not (holds_weights or VectorsPerThread)),
        reads_twice=not Resident and (parts * fold > cluster or rounds > 1),
        turns=turns if Resident else 1,
        meetings=Resident * (1 + merges_first),
        holds_weights=holds_weights,
        is_overkill=is_overkill,
        traffic={
            "short pieces": sectors_cut / 4,
            "ragged pieces": sectors_cut * is_ragged / 4,
            "what is not held": read_again * work.read_bytes / sum(work.full.values()),
            "saved states": (parts * fold > cluster) * work.state_size / (chunk * terms["interleave"]),
        },
        instructions={
            "relaying": 4 * lines * VectorSize * Relays,
            "finishing rows": 20 * work.state_size * cluster * strip_rows / BlockSize,
            "finishing a formula's rows": 10
            * (work.row_steps + work.row_inputs)
            * strip_rows
            / BlockSize
            * (not WholeRows),
            "a formula's lines": lines * work.formula_registers * (VectorSize + 2 * DepthAxes) / 2,
        },
    )
