// column: for rows that interleave in memory, such as those of a strided axis or of channels-last groups.
// The tensor is seen as `depth` lines, each of which holds `interleave` neighbouring elements of every row.
// A block takes a strip of whole rows, and holds a tile of its lines at a time, in shared memory or in registers.
// A thread keeps one vector's place in the line, so each of its lanes stays in one row. A deep strip is cut into
// `parts`, whose states meet through a cluster or else in the workspace.
// Lines that no vector divides are relayed; or, if their states go to the workspace anyway, folded: several lines
// count as one that vectors divide, in which each row appears `fold` times.
// A formula of several stages needs its strips held whole, by a block or a cluster.

{# The head of a loop over a thread's lines. Registers cannot be indexed, so a loop over them is unrolled whole. #}
{% macro for_lines(end, unroll=1) %}
#pragma unroll {{ params.VectorsPerThread or unroll }}
    for (int i = 0; i < {{ "U; ++i) if (i < " ~ end if params.VectorsPerThread else end ~ "; ++i" }})
{%- endmacro %}
{% include "kernels/operands.hip" %}

{% include "kernels/relay.hip" %}

{% if params.get("SumsWeights") %}
{% include "kernels/weight_sums.hip" %}
{% endif %}

enum Step { Reduce, MergeParts, Resume, AddSegments, AddCopies };
constexpr int V = VectorSize;
constexpr int U = VectorsPerThread;  // above 0, the tile is in registers
constexpr int LastStage = ReductionStages - 1;
constexpr int Lead = {{ constant("lead") }};
constexpr bool KeepsWeights = {{ params.get("SameWeights", 1) }};
constexpr bool TablesWeights = {{ params.get("LineWeights", 0) }};
constexpr bool HoldsWeights = U > 0 && WholeRows && !KeepsWeights && !TablesWeights;  // beside each vector
constexpr bool SharesTile = Relays || TablesWeights;  // otherwise a thread touches only what it fetched itself

// A state, until the row is finished; then what `apply` needs.
union alignas(StateBytes % 16 ? alignof(State) : 16) Slot {
    State state;
    Row result;
    Kept kept;
    char bytes[StateBytes];
};

DEVICE int fold(const Arguments& a) { return Folds ? a.fold : 1; }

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
};

DEVICE Seat place_thread(const Arguments& a) {
    Seat seat;
    seat.clustered = HasClusters && ClusterSize > 1 && !WholeRows && !Folds && a.cluster > 1;
    seat.parts = WholeRows ? 1 : a.parts;
    seat.finishes = seat.clustered || seat.parts * fold(a) == 1;
    const Portion portion = portion_of_block(a, seat.clustered, a.step == Resume);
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
    Index top;
    int lines;
    int count;
    Staging<V> staging;
    Relay relay;
    Place first;   // of the thread's first line
    int position;  // of that in the relay

    DEVICE Tile(const Arguments& a, const Seat& seat, int round)
        : a(a), seat(seat), staging(shared_memory() + a.scratch, a.slots) {
        const int skipped = round * int(a.tile_lines);
        lines = greater(lesser(int(a.tile_lines), seat.lines - skipped), 0);
        top = seat.first_line + skipped;
        count = seat.live && lines > seat.layer ? divide_small(lines - seat.layer - 1, a.layers_reciprocal) + 1 : 0;
        const Index stride = a.depth.axis[0].step[Lead];
        const Index start = seat.base.offset[Lead] - seat.first_lane + top * stride;
        const int length = seat.strip.rows * int(a.interleave);
        const Runs runs = a.whole_lines ? Runs{start, lines * length, lines > 0, 0, 0}
                                        : Runs{start, length, lines, stride, int(a.pitch)};
        relay = {shared_memory() + a.scratch, int(a.room), a.rows * a.length, runs};
        first = locate<1>(a.depth, (top + seat.layer) * fold(a), seat.base);
        position = relay.origin() + seat.layer * int(a.pitch) + seat.first_lane;
    }

    DEVICE Weights* table() const { return (Weights*)(shared_memory() + a.table); }
    DEVICE int line(int i) const { return seat.layer + i * int(a.layers); }
    DEVICE Index index(int i) const { return (top + line(i)) * (Folds ? a.fold : a.interleave); }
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

    DEVICE void fetch() const {
        if constexpr (Relays) relay.fetch(a);
{% if params.VectorsPerThread %}
        {{ for_lines("count") | indent }} {
            read_streamed(seat.held[i], a, cursor(i));
            if constexpr (HoldsWeights) read_early(seat.held[i], a, direct(i));
        }
{% else %}
        #pragma unroll 4
        for (int i = 0; !Relays && i < count; ++i) staging.hold(slot(i), a, direct(i));
{% endif %}
        #pragma unroll 1
        for (int i = threadIdx.x; TablesWeights && i < lines; i += BlockSize) {
            table()[i].read(a, {a.line, locate<DepthAxes>(a.depth, top + i)});
        }
    }

    DEVICE void arrive() const {
        await_streamed<U>(seat.held);
        stage_wait();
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
            const Unfolded at(a, seat.strip.first_row + element);
            const Place place = Folds ? locate<1>(a.line, at.row) : step_along(a.line, lane, seat.base);
            rows[lane] = read_row(a, a.line, place, a.length);
            rows[lane].index = Folds ? at.line : element - row_of[lane] * a.interleave;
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
    constexpr bool Afresh = Op::AnchorsAll && Rounds > 1;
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

// Shared memory starts with the mailboxes and each layer's slots. Each stage then has a slot for each row from each
// block of the cluster, and where there are several stages each row has one for what they keep.
// A thread's state for one row has the slot column + row in its layer: that sum is never the same twice.
DEVICE u64* mailbox(int stage) { return (u64*)shared_memory() + stage; }
DEVICE Slot* first_slot() { return (Slot*)(shared_memory() + {{ constant("mailbox_bytes") }}); }
DEVICE Slot* layer_slots(const Arguments& a, int layer) { return first_slot() + layer * int(a.width + a.strip_rows); }

DEVICE Slot* peer_slots(const Arguments& a, int stage, int row) {
    return layer_slots(a, a.layers) + (stage * int(a.strip_rows) + row) * int(a.parts);
}

DEVICE Kept& kept_of(const Arguments& a, int row) { return peer_slots(a, a.cluster > 1 ? ReductionStages : 0, 0)[row].kept; }

DEVICE int slot_of(const Arguments& a, int row, int element) {
    return u32(row * int(a.interleave) + element) / V + row;
}

// A row's result replaces the first of its states, here and in the workspace.
DEVICE Row& result_of(const Arguments& a, int row) { return layer_slots(a, 0)[slot_of(a, row, 0)].result; }
DEVICE Slot* partials(const Arguments& a, i64 row_index) { return (Slot*)a.workspace + row_index * a.parts * fold(a); }

// Where there are several stages, `kept` has the earlier ones' values and gets this one's.
DEVICE Row finish_row(const Arguments& a, Index row_index, const State& state, bool writes, int stage = 0, Kept* kept = nullptr) {
    const Place place = locate(a.line, row_index * Index(a.interleave));
    Element row = read_row(a, a.line, place, a.length);
    if (stage > 0) (Kept&)row = *kept;
    start_stage(row, stage);
    const Row result = finish(state, row);
    if (LastStage > 0 && kept) *kept = row;
    if (writes) write_rows<1>(a, a.line, place, &row, stage);
    return result;
}

// Puts a thread's states in its slots, merging those of lanes that share a row.
DEVICE void publish(const Arguments& a, const Seat& seat, const Lanes& lanes, State* states) {
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        if (lane + 1 < V && lanes.row_of[lane + 1] == lanes.row_of[lane]) {
            states[lane + 1] = merge_states<Op>(states[lane], states[lane + 1]);
        } else if (seat.live) {
            layer_slots(a, seat.layer)[seat.column + lanes.row_of[lane]].state = states[lane];
        }
    }
}

// A team of lanes merges state_of(row, i) for each i below count(row), and calls use(row, the merge, its member).
template <int Stage, class Count, class StateOf, class Use>
DEVICE void gather_rows(const Arguments& a, int rows, Count count, StateOf state_of, Use use) {
    const int team = a.team;
    const int member = threadIdx.x & (team - 1);
    #pragma unroll 1
    for (int from = 0; from < rows; from += divide_small(BlockSize, a.team_reciprocal)) {
        const int row = from + divide_small(threadIdx.x, a.team_reciprocal);
        State state;
        #pragma unroll 1
        for (int i = member; i < (row < rows ? count(row) : 0); i += team) state = merge_states<Op>(state, state_of(row, i));
        state = merge_lanes<StageMerge<Stage>>(state, team);
        if (row < rows) use(row, state, member);
    }
}

// Merges each row's states: the block's, and then the cluster's. It finishes the row, or leaves it in the workspace.
template <int Stage>
DEVICE void meet(const Arguments& a, const Seat& seat) {
    const auto conclude = [&](int row, const State& state, int member) {
        const Unfolded at(a, seat.strip.first_row + row);
        if (member > 0) return;
        if (seat.finishes) result_of(a, row) = finish_row(loaded_here(a), at.row, state, seat.part == 0, Stage, &kept_of(a, row));
        else partials(a, at.row)[seat.part * fold(a) + at.line].state = state;
    };
    __syncthreads();
    if (Stage == 0 && seat.clustered) cluster_wait();  // every peer has started
    gather_rows<Stage>(
        a, seat.strip.rows,
        [&](int row) { return (slot_of(a, row, a.interleave - 1) - slot_of(a, row, 0) + 1) * int(a.layers); },
        [&](int row, int i) {
            const int across = divide_small(i, a.layers_reciprocal);
            return layer_slots(a, i - across * int(a.layers))[slot_of(a, row, 0) + across].state;
        },
        [&](int row, const State& state, int member) {
            if (!seat.clustered) return conclude(row, state, member);
            #pragma unroll 1
            for (int peer = member; peer < seat.parts; peer += int(a.team)) {
                send_state(mailbox(Stage), peer_slots(a, Stage, row) + seat.part, peer, state);
            }
        });
    if (!seat.clustered) return;
    mailbox_wait(mailbox(Stage), seat.strip.rows * seat.parts * sizeof(State));
    gather_rows<Stage>(
        a, seat.strip.rows, [&](int) { return seat.parts; },
        [&](int row, int i) { return peer_slots(a, Stage, row)[i].state; }, conclude);
}

// Where each lane has a whole row, there is nothing to merge.
DEVICE void finish_lanes(const Arguments& a, const Seat& seat, Lanes& lanes, const State* states, Row* results, int stage) {
    Element rows[V];
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        rows[lane] = lanes.rows[lane];
        results[lane] = finish(states[lane], rows[lane]);
        (Kept&)lanes.rows[lane] = rows[lane];
    }
    if (seat.live) write_rows<V, Anyhow>(a, a.line, seat.base, rows, stage);
}

DEVICE void merge_parts(const Arguments& a) {
    const int team = a.finish_team;
    const int member = threadIdx.x & (team - 1);
    const i64 row_index = block_index() * (BlockSize / team) + threadIdx.x / team;
    const bool live = row_index < a.rows;
    await_predecessor();
    State state = merge_partials<Op, 4>(partials(a, row_index), live ? a.parts * fold(a) : 0, member, team);
    state = merge_threads<Op>(state, team, threadIdx.x - member, (State*)shared_memory());
    if (live && member == 0) partials(a, row_index)->result = finish_row(a, row_index, state, true);
}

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

// Takes the strip's rows through this stage and the later ones.
template <int Stage = 0>
DEVICE void reduce_strip(const Arguments& a, const Seat& seat, Lanes& lanes, int last_round, Row* results) {
    State states[V];
    #pragma unroll
    for (Element& row : lanes.rows) start_stage(row, Stage);
    #pragma unroll 1
    for (int round = 0; round <= last_round; ++round) {
        const Tile tile(a, seat, round);
        if (round > 0) tile.leave(), tile.fetch();
        if (Stage == 0) tile.arrive();
        if constexpr (Streams) apply_tile(a, tile, lanes, states);
        else reduce_tile(tile, lanes, round == 0, states);
    }
    keep_in_range<V>(states, lanes.rows, [&](auto visit) {
        #pragma unroll 1
        for (int round = 0; round <= last_round; ++round) {
            const Tile tile(a, seat, round);
            #pragma unroll 1
            for (int i = 0; i < tile.count; ++i) visit(read_reduced<V>(a, tile.direct(i)), tile.index(i));
        }
    });
    if constexpr (WholeRows) {
        finish_lanes(a, seat, lanes, states, results, Stage);
    } else {
        publish(a, seat, lanes, states);
        meet<Stage>(a, seat);
        if constexpr (LastStage > 0) {
            __syncthreads();
            #pragma unroll
            for (int lane = 0; lane < V; ++lane) (Kept&)lanes.rows[lane] = kept_of(a, lanes.row_of[lane]);
        }
    }
    if constexpr (Stage < LastStage) reduce_strip<Stage + 1>(a, seat, lanes, last_round, results);
}

// Index arithmetic needs no memory, so it is done while the launch before still runs.
DEVICE constexpr bool awaits_itself(const Arguments&) { return true; }

DEVICE void run(const Arguments& a) {
{% if params.get("SumsWeights") %}
    if (a.step >= AddSegments) {
        return add_copies(a, a.step == AddCopies, [&](Index along) { return locate(a.line, along); });
    }
{% endif %}
    if (!WholeRows && a.step == MergeParts) return merge_parts(a);
    if (Index(block_index()) >= a.blocks) return;
    const Seat seat = place_thread(a);
    if (seat.clustered) mailbox_open(mailbox(0), ReductionStages);
    const bool resumed = Applies && !WholeRows && a.step == Resume;
    const int last_round = Rounds > 1 ? a.rounds - 1 : 0;
    const Tile first_tile(a, seat, resumed ? last_round : 0);
    // The step before writes no input, so a second read need not wait for it either.
    if (!resumed) await_predecessor();
    if constexpr (U > 0) hoist_addresses(a);
    first_tile.fetch();
    if (resumed) await_predecessor();
    Lanes lanes(a, seat);

    Row results[V];
    if (resumed) {
        #pragma unroll 1
        for (int row = threadIdx.x; row < seat.strip.rows; row += BlockSize) {
            result_of(a, row) = partials(a, Unfolded(a, seat.strip.first_row + row).row)->result;
        }
        await_streamed<U>(seat.held);
        stage_wait();
    } else {
        reduce_strip(a, seat, lanes, last_round, results);
    }
    if (!Applies || !(resumed || seat.finishes)) return;

    if constexpr (!WholeRows && LastStage == 0) {
        __syncthreads();
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) results[lane] = result_of(a, lanes.row_of[lane]);
    }
    Real sums[Summed + 1][V] = {};
    #pragma unroll 1
    for (int round = last_round; round >= 0; --round) {  // the last tile is still there
        const Tile tile(a, seat, round);
        if (round < last_round) tile.leave(), tile.fetch(), tile.arrive();
        apply_tile(a, tile, lanes, results, sums);
    }
{% if params.get("SumsWeights") %}
    if (a.copies > 0) save_sums(a, seat, sums);
{% endif %}
}
