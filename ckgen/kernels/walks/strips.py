"""How `column` fits its strips, their parts and its shared memory to a problem."""

from ckgen.kernels.kernel import Signature
from ckgen.kernels.walks.access import SECTOR_BYTES
from ckgen.kernels.walks.relay import padded, relay_values, room_for
from ckgen.kernels.walks.resident import resident_values
from ckgen.kernels.walks.weight_sums import largest, sum_values


def strip_values(signature: Signature, summing: str) -> dict[str, str]:
    return _strip(signature) | _PARTS | _resident(signature) | _memory(signature, summing)


def _strip(signature: Signature) -> dict[str, str]:
    """How wide a strip is, and how a block's threads lie on it."""
    lead = signature.steady.field
    return {
        **relay_values(signature),
        "lead": str(signature.operands.index(signature.steady)),
        "sector": f"max(VectorSize, {SECTOR_BYTES} // bytes)",
        "fold": "where(Folds, sector // gcd(sector, line.size), 1)",
        "lines": "cdiv(depth.size, fold)",
        "last_line": "where(Folds, (depth.size - (lines - 1) * fold) * line.size, 0)",  # its length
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
    """The recipe's values that lay out the shared memory and the workspace."""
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
