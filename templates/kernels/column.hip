// column: for rows that interleave in memory, such as those of a strided axis or of channels-last groups.
// The tensor is seen as `depth` lines, each of which holds `interleave` neighbouring elements of every row.
// A block takes a strip of whole rows, and holds a tile of its lines at a time, in shared memory or in registers.
// A thread keeps one vector's place in the line, so each of its lanes stays in one row. A deep strip is cut into
// `parts`, whose states meet through a cluster or else in the workspace. A block of a resident team has several
// buffers, which it fills ahead of its work, and parks its first tiles in registers.
// Lines that no vector divides are relayed; or, if their states go to the workspace anyway, folded: several lines
// count as one that vectors divide, in which each row appears `fold` times.
// A formula of several stages needs its strips held whole, by a block, a cluster or a resident team.

{# The head of a loop over a thread's lines. Registers cannot be indexed, so a loop over them is unrolled whole. #}
{% macro for_lines(end, unroll=1) %}
#pragma unroll {{ params.VectorsPerThread or unroll }}
    for (int i = 0; i < {{ "U; ++i) if (i < " ~ end if params.VectorsPerThread else end ~ "; ++i" }})
{%- endmacro %}
{% include "kernels/operands.hip" %}

{% include "kernels/relay.hip" %}

{% include "kernels/resident.hip" %}

{% if params.get("SumsWeights") %}
{% include "kernels/weight_sums.hip" %}
{% endif %}

enum Step { Reduce, MergeParts, Resume, AddSegments, AddCopies };
constexpr int V = VectorSize;
constexpr int U = VectorsPerThread;  // above 0, the tile is in registers
constexpr int LastStage = ReductionStages - 1;
constexpr int Ahead = {{ constant("ahead") }};  // tiles on their way at once
constexpr int TileVectors = {{ constant("tile_vectors") }};  // of a resident thread
constexpr bool HasRounds = Rounds > 1 || Resident;
constexpr int Lead = {{ constant("lead") }};
constexpr bool KeepsWeights = {{ params.get("SameWeights", 1) }};
constexpr bool TablesWeights = {{ params.get("LineWeights", 0) }};
constexpr bool HoldsWeights = U > 0 && WholeRows && !KeepsWeights && !TablesWeights;  // beside each vector
constexpr bool SharesTile = Relays || TablesWeights;  // otherwise a thread touches only what it fetched itself

// A state, until the row is finished; then what `apply` needs.
union Slot {
    State state;
    Row result;
    Kept kept;
    alignas(StateBytes % 16 ? 1 : 16) char bytes[StateBytes];
};
static_assert(sizeof(Slot) == StateBytes, "the operator's state_size must keep its states aligned");

DEVICE int fold(const Arguments& a) { return Folds ? a.fold : 1; }
DEVICE int buffers(const Arguments& a) { return Resident ? a.buffers : 1; }

// Which row lies at a place in a folded line, and in which of its lines.
struct Unfolded {
    Index row;
    int line;

    DEVICE Unfolded(const Arguments& a, Index place) {
        line = Folds ? divide(place, a.rows, a.rows_reciprocal) : 0;
        row = place - line * a.rows;
    }
};

// Which vector of which lines a thread works on.
struct Seat {
    Index block;
    bool clustered;
    bool finishes;  // otherwise the block's states go to the workspace
    int parts, part;
    Strip strip;
    Index first_line;  // of the block's
    int lines;
    int layer;   // the thread takes every `layers`-th line of a tile, from this one on
    int column;  // its vector's place in the strip
    bool live;
    int first_lane;  // in the strip
    Place base;
    mutable Piece<V> held[U + 1];  // its vectors of the tile that was fetched last
    mutable Piece<V> parked[ParkedTiles + 1][TileVectors];
};

DEVICE Seat place_thread(const Arguments& a, Index block) {
    Seat seat;
    seat.block = block;
    seat.clustered = HasClusters && ClusterSize > 1 && !WholeRows && !Folds && a.cluster > 1;
    seat.parts = WholeRows ? 1 : a.parts;
    seat.finishes = Resident || seat.clustered || seat.parts * fold(a) == 1;
    const Portion portion = portion_of_block(a, block, Resident || seat.clustered, !Resident && a.step == Resume);
    seat.part = portion.part;
    seat.strip = strip_at(a, portion.rows);
    seat.first_line = seat.part * Index(a.chunk);
    seat.layer = divide_small(threadIdx.x, a.width_reciprocal);
    seat.column = threadIdx.x - seat.layer * int(a.width);
    seat.live = seat.layer < a.layers && seat.column * V < seat.strip.rows * a.interleave;
    seat.first_lane = seat.live ? seat.column * V : 0;
    const Index along = seat.strip.first_row * a.interleave + seat.first_lane;
    seat.base = Folds ? step_straight(a.line, along, Place()) : locate(a.line, along);
    const Index lines = a.lines - (Folds && along >= a.last_line);  // the last folded line may be short
    seat.lines = greater(lesser(a.chunk, lines - seat.first_line), Index(0));
    return seat;
}

// The lines that a block holds, of which a thread takes `count`.
struct Tile {
    const Arguments& a;
    const Seat& seat;
    int round;
    int offset;  // of its buffer
    Index top;
    int lines;
    int count;
    Staging<V> staging;
    Relay relay;
    Place first;   // of the thread's first line
    int position;  // of that in the relay

    DEVICE Tile(const Arguments& a, const Seat& seat, int round)
        : a(a), seat(seat), round(round),
          offset(Resident ? (round - divide_small(round, a.buffers_reciprocal) * buffers(a)) * int(a.buffer_bytes) : 0),
          staging(shared_memory() + a.scratch + offset, a.slots) {
        const int skipped = round * int(a.tile_lines);
        lines = greater(lesser(int(a.tile_lines), seat.lines - skipped), 0);
        top = seat.first_line + skipped;
        count = seat.live && lines > seat.layer ? divide_small(lines - seat.layer - 1, a.layers_reciprocal) + 1 : 0;
        const Index stride = a.depth.axis[0].step[Lead];
        const Index start = seat.base.offset[Lead] - seat.first_lane + top * stride;
        const int length = seat.strip.rows * int(a.interleave);
        const Runs runs = a.whole_lines ? Runs{start, lines * length, lines > 0, 0, 0}
                                        : Runs{start, length, lines, stride, int(a.pitch)};
        relay = {shared_memory() + a.scratch + offset, int(a.room), a.rows * a.length, runs};
        first = locate<1>(a.depth, (top + seat.layer) * fold(a), seat.base);
        position = relay.origin() + seat.layer * int(a.pitch) + seat.first_lane;
    }

    DEVICE Weights* table() const { return (Weights*)(shared_memory() + a.table + offset); }
    DEVICE int line(int i) const { return seat.layer + i * int(a.layers); }
    DEVICE Index index(int i) const { return (top + line(i)) * fold(a) * a.interleave; }
    DEVICE int slot(int i) const { return i * int(a.layers * a.width) + threadIdx.x; }

    DEVICE Along<V> direct(int i) const {
        Place place = locate<DepthAxes>(a.depth, top + line(i), seat.base);
        #pragma unroll
        for (int o = 0; DepthAxes == 1 && o < Operands; ++o) {  // the same, in fewer instructions
            place.offset[o] = advance(first.offset[o], Index(i), a.layers * fold(a) * a.depth.axis[0].step[o]);
        }
        place.inner = seat.base.inner;
        return {a.line, place};
    }

    DEVICE auto cursor(int i) const {
        if constexpr (Relays) return relayed(relay, position, i * int(a.layer_pitch), direct(i));
        else if constexpr (U == 0 || DepthAxes > 1) return direct(i);
        else return Further<Along<V>, Place>{direct(0), step_straight(a.depth, i * a.layers * fold(a), Place())};
    }

    // The first tiles wait in registers for the second read.
    DEVICE bool is_parked() const { return Applies && LastStage == 0 && round < ParkedTiles && a.step == 0; }

    // Calls move(a vector's registers, its slot). With one test for each tile, NVRTC would index the registers in memory.
    template <class Move>
    DEVICE void for_parked(Move move) const {
        #pragma unroll
        for (int i = 0; i < ParkedTiles * TileVectors; ++i) {
            const int own = i % TileVectors;
            if (round == i / TileVectors && own < count) move(seat.parked[i / TileVectors][own], slot(own));
        }
    }

    DEVICE void park() const {
        if (is_parked()) for_parked([&](Piece<V>& piece, int slot) { staging.take(piece, slot, a); });
    }

    DEVICE void fetch(bool again = false) const {
        if constexpr (Relays) relay.fetch(a);
{% if params.VectorsPerThread %}
        {{ for_lines("count") | indent }} {
            read_streamed(seat.held[i], a, cursor(i));
            if constexpr (HoldsWeights) read_early(seat.held[i], a, direct(i));
        }
{% else %}
        if (again && is_parked()) {
            for_parked([&](const Piece<V>& piece, int slot) { staging.put(slot, piece); });
        } else {
            #pragma unroll 4
            for (int i = 0; !Relays && i < count; ++i) staging.hold(slot(i), a, direct(i));
        }
{% endif %}
        #pragma unroll 1
        for (int i = threadIdx.x; TablesWeights && i < lines; i += BlockSize) {
            table()[i].read(a, {a.line, locate<DepthAxes>(a.depth, top + i)});
        }
        if constexpr (Ahead > 1) stage_commit();
    }

    DEVICE void arrive() const {
        await_streamed<U>(seat.held);
        stage_wait<Ahead - 1>();
        if constexpr (SharesTile) __syncthreads();
    }

    // Makes room for the next tile.
    DEVICE void leave() const {
        if constexpr (SharesTile) __syncthreads();
    }

    DEVICE void take(Piece<V>& piece, int i) const {
        if constexpr (Relays) read_streamed(piece, a, cursor(i));
        else if constexpr (HoldsWeights) piece = seat.held[i];
        else if constexpr (U > 0) copy_streamed(piece, seat.held[i]);
        else staging.take(piece, slot(i), a);
        if constexpr (TablesWeights) table()[line(i)].give(piece);
        else if constexpr (!KeepsWeights && !HoldsWeights) read_early(piece, a, direct(i));
    }
};

// What stays the same down a thread's lines.
struct Lanes {
    Piece<V> weights = {};
    Element rows[V];
    int row_of[V];  // in the strip

    DEVICE Lanes(const Arguments& a, const Seat& seat) {
        if constexpr (KeepsWeights) {
            read_early(weights, a, Along<V>{a.line, seat.base});
            read_weights(weights, a, Along<V>{a.line, seat.base});
        }
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) {
            const int element = seat.first_lane + lane;
            row_of[lane] = divide_small(element, a.interleave_reciprocal);
            const Unfolded at(a, seat.strip.first_row + row_of[lane]);
            const Place place = Folds ? locate<2>(a.line, at.row * Index(a.interleave)) : step_along(a.line, lane, seat.base);
            rows[lane] = read_row(a, a.line, place, a.length);
            rows[lane].index = element + (at.line - row_of[lane]) * a.interleave;
        }
    }
};

{% if formula is defined and formula.passes.has_costly_peak and not params.VectorsPerThread %}
// Adds N lines from `from` on. The anchors and the sums then share their costly terms.
template <int N>
DEVICE void reduce_batch(const Tile& tile, const Lanes& lanes, int from, State* states) {
    State fresh[V];
    Piece<V> pieces[N];
    #pragma unroll
    for (int i = 0; i < N; ++i) {
        tile.take(pieces[i] = lanes.weights, from + i);
        anchor<V>(fresh, pieces[i], lanes.rows, tile.index(from + i));
    }
    #pragma unroll
    for (int i = 0; i < N; ++i) add<V>(fresh, pieces[i], lanes.rows, tile.index(from + i));
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) states[lane] = Op::merge(states[lane], fresh[lane]);
}

DEVICE void reduce_tile(const Tile& tile, const Lanes& lanes, bool, State* states) {
    int from = 0;
    #pragma unroll 1
    for (; from + 4 <= tile.count; from += 4) reduce_batch<4>(tile, lanes, from, states);
    #pragma unroll 1
    for (; from < tile.count; ++from) reduce_batch<1>(tile, lanes, from, states);
}
{% else %}
// Adds a tile to each lane's state. Later tiles keep the first's anchor, unless every element must be an anchor.
DEVICE void reduce_tile(const Tile& tile, const Lanes& lanes, bool first, State* states) {
    constexpr bool Afresh = Op::AnchorsAll && HasRounds;
    State fresh[V];
    State* own = Afresh ? fresh : states;
    Piece<V> piece = lanes.weights;
    {{ for_lines("(Op::AnchorsAll ? tile.count : lesser(tile.count, int(first)))", 4) }} {
        tile.take(piece, i);
        anchor<V>(own, piece, lanes.rows, tile.index(i));
    }
    {{ for_lines("tile.count", 2 if operator.applies and params.VectorSize > 2 else 4) }} {
        tile.take(piece, i);
        add<V, false>(own, piece, lanes.rows, tile.index(i));
    }
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        Op::count(own[lane], tile.count);
        if (Afresh) states[lane] = Op::merge(states[lane], fresh[lane]);
    }
}
{% endif %}

{% include "kernels/column_meeting.hip" %}

template <class Result>
DEVICE void apply_tile(const Arguments& a, const Tile& tile, const Lanes& lanes, Result* results, Real (*sums)[V] = nullptr) {
    const auto read = [&](Piece<V>& piece, int i) {
        piece = lanes.weights;
        tile.take(piece, i);
        if constexpr (!KeepsWeights && !TablesWeights) read_weights(piece, a, tile.direct(i));
    };
    const auto cursor = [&](int i) { return tile.cursor(i); };
    const auto index = [&](int i) { return tile.index(i); };
{% if params.VectorsPerThread %}
    {{ for_lines("tile.count") }} {
        Piece<V> piece;
        read(piece, i);
        read_prior(piece, a, cursor(i));
        apply<V>(a, cursor(i), piece, lanes.rows, results, index(i), sums);
    }
{% else %}
    apply_each<(V > 2 ? 2 : 4), V, V>(a, 0, tile.count, read, cursor, index, lanes.rows, results, sums);
{% endif %}
    if constexpr (Relays) tile.relay.flush(a);
}

{% if params.get("SumsWeights") %}
// Adds the layers' weight sums, where the tile was, and leaves them in the workspace.
DEVICE void save_sums(const Arguments& a, const Seat& seat, const Real (*sums)[V]) {
    constexpr int Pitch = {{ constant("sums_pitch") }};
    Real* by_thread = (Real*)(shared_memory() + a.scratch);
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < Summed * V; ++i) by_thread[i * Pitch + threadIdx.x] = sums[i / V][i % V];
    __syncthreads();
    const int elements = seat.strip.rows * int(a.interleave);
    #pragma unroll 1
    for (int i = threadIdx.x; i < Summed * elements; i += BlockSize) {
        const int which = u32(i) / u32(elements), element = i - which * elements;
        const Index along = seat.strip.first_row * a.interleave + element;
        const Index repeat = divide(along, a.period, a.period_reciprocal);
        const Real* layers = by_thread + (which * V + element % V) * Pitch + element / V;
        Real* copy = copy_of_sum(a, repeat * seat.parts + seat.part, which);
        copy[along - repeat * a.period] = total<8>(layers, a.layers, int(a.width));
    }
}
{% endif %}

// Gives each lane the state of its own lines. The first tiles are on their way.
template <int Stage>
DEVICE void reduce_lines(const Arguments& a, const Seat& seat, const Lanes& lanes, int last_round, State* states) {
    #pragma unroll 1
    for (int round = 0; round <= last_round; ++round) {
        const Tile tile(a, seat, round);
        if (round > 0 && Stage == 0) tile.leave(), Tile(a, seat, round + Ahead - 1).fetch();
        if (Stage == 0) tile.arrive();
        if constexpr (Streams) apply_tile(a, tile, lanes, states);
        else reduce_tile(tile, lanes, round == 0, states);
        tile.park();
    }
    keep_in_range<V>(states, lanes.rows, [&](auto visit) {
        #pragma unroll 1
        for (int round = 0; round <= last_round; ++round) {
            const Tile tile(a, seat, round);
            #pragma unroll 1
            for (int i = 0; i < tile.count; ++i) visit(read_reduced<V>(a, tile.direct(i)), tile.index(i));
        }
    });
}

// Takes the strip's rows through this stage and the later ones. It says whether the launch goes on.
template <int Stage = 0>
DEVICE bool reduce_strip(const Arguments& a, const Seat& seat, Lanes& lanes, int last_round, Row* results) {
    #pragma unroll
    for (Element& row : lanes.rows) start_stage(row, Stage);
    if (runs_phase(a, 2 * Stage)) {
        State states[V];
        reduce_lines<Stage>(a, seat, lanes, last_round, states);
        if constexpr (WholeRows) {
            finish_lanes(a, seat, lanes, states, results, Stage);
        } else {
            publish(a, seat, lanes, states);
            if (Stage == 0) await_clearing(a, seat.block);
            meet<Stage>(a, seat);
        }
    }
{% if params.Resident %}
    if (!meet_residents<Stage>(a, seat)) return false;
{% endif %}
    if constexpr (!WholeRows && LastStage > 0) {
        __syncthreads();
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) (Kept&)lanes.rows[lane] = kept_of(a, lanes.row_of[lane]);
    }
    if constexpr (Stage < LastStage) return reduce_strip<Stage + 1>(a, seat, lanes, last_round, results);
    return true;
}

DEVICE void run_block(const Arguments& a, Index block) {
    const Seat seat = place_thread(a, block);
    if (seat.clustered) mailbox_open(mailbox(0), ReductionStages);
    const bool resumed = Applies && !WholeRows && !Resident && a.step == Resume;
    const int last_round = HasRounds ? a.rounds - 1 : 0;
    if constexpr (Resident) {
        // A later phase starts with the tiles that the first would have left in the buffers, and one that only merges with none.
        const int from = runs_phase(a, 0) ? 0 : greater(last_round + 1 - buffers(a), 0);
        const int tiles = runs_phase(a, 0) ? Ahead : ~a.step % 2 ? 0 : buffers(a);
        #pragma unroll 1
        for (int round = from; round < from + tiles; ++round) Tile(a, seat, round).fetch();
        if (!runs_phase(a, 0)) stage_wait();
    } else {
        const Tile first_tile(a, seat, resumed ? last_round : 0);
        // The step before writes no input, so a second read need not wait for it either.
        if (!resumed) await_predecessor();
        if constexpr (U > 0) hoist_addresses(a);
        first_tile.fetch();
        if (resumed) await_predecessor();
    }
    Lanes lanes(a, seat);

    Row results[V];
    if (resumed) {
        #pragma unroll 1
        for (int row = threadIdx.x; row < seat.strip.rows; row += BlockSize) {
            result_of(a, row) = partials(a, Unfolded(a, seat.strip.first_row + row).row)->result;
        }
        await_streamed<U>(seat.held);
        stage_wait();
    } else if (!reduce_strip(a, seat, lanes, last_round, results)) {
        return;
    }
    if (!Applies || !(resumed || seat.finishes)) return;

    if constexpr (!WholeRows && LastStage == 0) {
        __syncthreads();
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) results[lane] = result_of(a, lanes.row_of[lane]);
    }
    Real sums[Summed + 1][V] = {};
    #pragma unroll 1
    for (int round = last_round; round >= 0; --round) {  // the last tiles are still there
        const Tile tile(a, seat, round);
        if (round < last_round) {
            tile.leave();
            if (!Resident || round + 1 >= buffers(a)) Tile(a, seat, round + 1 - buffers(a)).fetch(true);
            else stage_commit();
            if (round <= last_round - buffers(a)) tile.arrive();
        }
        apply_tile(a, tile, lanes, results, sums);
    }
{% if params.get("SumsWeights") %}
    if (a.copies > 0) save_sums(a, seat, sums);
{% endif %}
}

// Index arithmetic needs no memory, so it is done while the launch before still runs.
DEVICE constexpr bool awaits_itself(const Arguments&) { return true; }

DEVICE void run(const Arguments& a) {
{% if params.get("SumsWeights") %}
    if (a.step >= AddSegments) {
        return add_copies(a, a.step == AddCopies, [&](Index along) { return locate(a.line, along); });
    }
{% endif %}
    if (!WholeRows && !Resident && a.step == MergeParts) return merge_parts(a);
    for_blocks(a, [&](Index block) { run_block(a, block); });
}
