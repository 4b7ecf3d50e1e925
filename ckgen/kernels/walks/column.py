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
from ckgen.kernels.walks.relay import padded, relay_rules, relay_values, room_for
from ckgen.kernels.walks.resident import CAN_RESIDE, NO_CLUSTER, RESIDENT, RESIDENT_ARGUMENTS, resident_values
from ckgen.kernels.walks.weight_sums import SUM_ARGUMENTS, SUM_STEPS, SUMS_WEIGHTS, largest, sum_values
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
            values=_strip(signature) | _PARTS | _resident(signature) | _memory(signature, summing),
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
            "not Folds or kept.size * depth.size % VectorSize == 0",
            "needs a multiple of {VectorSize} elements; there are {kept.size * depth.size}",
        ),
        Rule(
            "not (WholeRows or Folds) or interleave == 1",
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


def _strip(signature: Signature) -> dict[str, str]:
    """How wide a strip is, and how a block's threads lie on it."""
    lead = signature.steady.field
    return {
        **relay_values(signature),
        "lead": str(signature.operands.index(signature.steady)),
        "sector": f"max(VectorSize, {SECTOR_BYTES} // bytes)",
        "fold": "where(Folds, sector // gcd(sector, kept.size), 1)",
        "lines": "cdiv(depth.size, fold)",
        "last_line": "where(Folds, (depth.size - (lines - 1) * fold) * kept.size, 0)",  # its length
        "rows_reciprocal": "where(Folds, cdiv(2 ** 32, kept.size), 0)",
        # A unit is the narrowest strip that ends on both a vector and a row.
        "unit_rows": "VectorSize // gcd(VectorSize, interleave)",
        "unit_width": "interleave // gcd(VectorSize, interleave)",
        "unit_bytes": "unit_width * VectorSize * bytes",
        "most_units": "BlockSize // unit_width",
        # A strip is StripBytes wide, in whole sectors. It takes all of a run of memory if it nearly would.
        "run_units": f"cdiv({lead}.line.run * fold * bytes, unit_bytes)",
        "sector_units": f"{SECTOR_BYTES} // gcd({SECTOR_BYTES}, unit_bytes)",
        "bare_units": "cdiv(StripBytes, unit_bytes)",
        "round_units": "cdiv(bare_units, sector_units) * sector_units",
        "least_units": "BlockSize if WholeRows"
        " else run_units if run_units * unit_bytes < 2 * StripBytes and run_units <= most_units"
        " else round_units if round_units < 2 * bare_units else bare_units",
        # It is wider if it is shallow, and there are strips enough.
        "line_room": "tile_room // lines - table_bytes - Relays * 2 * granule * element_bytes",
        "line_vectors": "BlockSize // cdiv(lines, VectorsPerThread) if VectorsPerThread"
        " else line_room // vector_bytes",
        "units_with_room": "min(line_vectors // unit_width, most_units)",
        "shallow_units": "min(units_with_room, rows * fold // unit_rows // (2 * compute_units))",
        "wanted_units": "min(max(least_units, shallow_units // sector_units * sector_units), most_units)",
        # A relayed strip stays within a slab of contiguous rows, and is as wide as the slab's others.
        "slab_rows": f"where(Relays, {lead}.line.run // interleave, kept.size * fold)",
        "units": "cdiv(run_units, cdiv(run_units, wanted_units)) if Relays"
        " else min(even_units, most_units) if Resident"
        " else min(wanted_units, cdiv(rows * fold, unit_rows))",
        "width": "units * unit_width",
        "strip_rows": "units * unit_rows",
        "strips_per_slab": "cdiv(slab_rows, strip_rows)",
        "strips": "where(Relays, kept.size // slab_rows, 1) * strips_per_slab",
        "layers": "where(WholeRows, 1, min(BlockSize // width, lines))",
        "line_stride": f"{lead}.depth.stride",
        "line_length": "width * VectorSize",
        "whole_lines": "Relays and line_length == line_stride",
        "pitch": f"line_length if whole_lines or not Relays else {padded('line_length', 'line_stride')}",
        "layer_pitch": "layers * pitch",
        "strips_per_slab_reciprocal": "cdiv(2 ** 32, strips_per_slab)",
        "width_reciprocal": "cdiv(2 ** 32, width)",
        "layers_reciprocal": "cdiv(2 ** 32, layers)",
        "interleave_reciprocal": "cdiv(2 ** 32, interleave)",
    }


# How a strip's lines are cut into parts for blocks, and those into tiles.
_PARTS = {
    "most_lines": "layers * VectorsPerThread if VectorsPerThread else layers * tile_vectors if Resident"
    " else max(layers, tile_room // (pitch * element_bytes + table_bytes))",
    "needed": "cdiv(lines, most_lines)",
    "largest_cluster": "where(WholeRows or Folds, 1, min(ClusterSize, cluster_size))",
    "nominal_strips": "where(Relays, strips, cdiv(rows * fold, strip_rows))",
    # A block takes several tiles only if the device is still full.
    "filling": "compute_units * max(2, MinBlocks) // nominal_strips",
    "least_parts": "max(cdiv(needed, Rounds), min(needed, filling))",
    # Few strips are spread over more blocks than they need, to fill the device.
    "spare": "2 * compute_units // nominal_strips",
    "spread": "pow2_down(min(min(largest_cluster, spare), lines // layers // 2))",
    "parts": "resident_parts if Resident"
    " else max(pow2_up(least_parts), spread) if least_parts <= largest_cluster else least_parts",
    "cluster": "where(parts <= largest_cluster, parts, 1)",
    "saves_states": "not Resident and parts * fold > cluster",
    "blocks": "strips * parts",
    "neighbours": "where(cluster > 1 or Resident, parts, strips)",
    "neighbours_reciprocal": "cdiv(2 ** 32, neighbours)",
    "chunk": "cdiv(lines, parts)",
    "rounds": "where(Rounds > 1 or Resident, cdiv(chunk, most_lines), 1)",
    "tile_lines": "where(Resident, most_lines, cdiv(chunk, rounds))",
    "row_states": "layers * cdiv(interleave, VectorSize)",
    "team": "pow2_down(min(min(wave_size, BlockSize // strip_rows), 2 * max(row_states, cluster) - 1))",
    "team_reciprocal": "2 ** 32 // team",
    "finish_team": "min(max(1, BlockSize // pow2_up(own_rows)), pow2_up(senders)) if Resident"
    " else min(BlockSize, pow2_up(cdiv(parts * fold, 4)))",
}


def _resident(signature: Signature) -> dict[str, str]:
    """How a resident team holds a strip. Reading a fifth of it again costs less than one more meeting."""
    is_whole = signature.operator.stages > 1
    return {
        **resident_values(signature, "nominal_strips", "where(Folds, 1, cdiv(lines, block_lines))", "needed"),
        "tile_vectors": "where(Resident, max(1, 96 // vector_bytes), 1)",
        "block_lines": "most_lines * most_buffers"
        if is_whole
        else "most_lines * (most_buffers + ParkedTiles) * 5 // 4",
        # A run's strips are equally wide. Folded ones are all held at once, so they must fill the places.
        # A run that ends inside a sector is one strip, since every cut would split a sector of most lines.
        "is_ragged": "run_units % sector_units and run_units <= most_units and not Folds",
        "wanted_strips": "where(is_ragged, 1, max(1, run_units // max(wanted_units, 1)))",
        "even_strips": "max(1, places // cdiv(places, wanted_strips)) if Folds else wanted_strips",
        "even_units": "min(cdiv(cdiv(run_units, even_strips), sector_units) * sector_units, run_units)"
        " if wanted_units < run_units else min(wanted_units, cdiv(rows * fold, unit_rows))",
        "ahead": "where(Resident, 2, 1)",
        "most_buffers": "max(ahead, min(SharedKB * 1024, shared_limit - scratch) // buffer_bytes)",
        "buffers": "where(Resident, min(most_buffers, max(ahead, rounds)), 1)",
        "buffers_reciprocal": "cdiv(2 ** 32, buffers)",
        "senders": "parts * fold",
        "merges_first": "Resident and senders > 2 * team",
        "members": "where(Folds, blocks, parts)",
        "own_rows": "cdiv(where(Folds, kept.size, strip_rows), members)",
    }


def _memory(signature: Signature, summing: str) -> dict[str, str]:
    """The shared memory and the workspace."""
    state = signature.state_bytes
    stages = signature.operator.stages
    period = largest(signature, "line.period")
    return {
        "element_bytes": f"where(Relays, relayed_bytes, {signature.held_bytes})",
        "vector_bytes": "VectorSize * element_bytes",
        "table_bytes": f"LineWeights * {signature.weight_bytes}" if signature.weights else "0",
        "most_scratch": f"(BlockSize + 32) * (VectorSize + 1) * {state}",
        "allowed_room": "min(SharedKB * 1024, shared_per_block - most_scratch - 256)",
        "tile_room": "max(BlockSize * vector_bytes, allowed_room)",
        "layer_states": "where(WholeRows, 0, layers * ((width + strip_rows) // 2 * 2 + 1))",
        "peer_states": f"32 if Resident else (cluster > 1) * cluster * {stages} * strip_rows",
        "kept_states": f"({stages} > 1 and not WholeRows) * strip_rows",
        "mailbox_bytes": str(-(-stages // 2) * 16),
        "scratch": f"mailbox_bytes + cdiv((layer_states + peer_states + kept_states) * {state}, 16) * 16",
        "slots": "where(VectorsPerThread, 0, tile_lines * width)",
        "room": room_for("tile_lines * pitch"),
        "tile_bytes": "where(Relays, room * relayed_bytes, cdiv(slots * vector_bytes, 16) * 16 + 64)",
        "table": "scratch + tile_bytes",
        "buffer_bytes": "tile_bytes + cdiv(tile_lines * table_bytes, 16) * 16",
        "sums_pitch": "BlockSize + 4",  # which spreads a vector's lanes over the banks
        "sums_room": f"{summing} * summed * VectorSize * sums_pitch * real_bytes",
        "shared": "scratch + max(buffers * buffer_bytes, sums_room)",
        "states_bytes": "letters_bytes if Resident"
        f" else where(saves_states, kept.size * parts * fold * {state}, 0)",
        "period_reciprocal": "cdiv(2 ** 32, period)",
        **sum_values(signature, period, "line.size // period * parts", unless=f"not {summing}"),
    }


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
