// column: for rows that interleave in memory, such as those of a strided axis or of channels-last groups.
// The tensor is seen as `depth` lines, each of which holds `interleave` neighbouring elements of every row.
// A block copies a strip of whole rows to shared memory, a thread keeping one vector's place in the line,
// so each of its lanes stays in one row. A deep strip is cut into `parts`, whose states meet through a
// cluster; with more parts than that, step 0 leaves them in the workspace, 1 merges them and 2 applies.

{% include "kernels/operands.hip" %}

constexpr int V = VectorSize;
// With a weight for each lane, the weights are the same in every line and are read once.
constexpr bool SameWeights = V > 1 && {{ params.get("WeightsPerVector", 0) }} == V;

// A state, until the row is finished; then what `apply` needs.
union alignas(StateBytes % 16 ? alignof(State) : 16) Slot {
    State state;
    Row result;
    char bytes[StateBytes];
};

DEVICE Row finish_row(const Arguments& a, Index row_index, const State& state, bool writes) {
    const Place place = locate(a.line, row_index * Index(a.interleave));
    Element row = read_row(a, a.line, place, a.lines * a.interleave);
    const Row result = Op::finish(state, row);
    if (writes) write_rows<1>(a, a.line, place, &row);
    return result;
}

// The workspace holds each row's partial states; the first becomes the row's result.
DEVICE Slot* partials(const Arguments& a, i64 row_index) { return (Slot*)a.workspace + row_index * a.parts; }

DEVICE void merge_workspace(const Arguments& a) {
    const int team = a.finish_team;
    const int member = threadIdx.x & (team - 1);
    const i64 row_index = block_index() * (BlockSize / team) + threadIdx.x / team;
    const bool live = row_index < a.rows;
    State state;
    #pragma unroll 4
    for (int part = member; live && part < int(a.parts); part += team) {
        state = Op::merge(state, partials(a, row_index)[part].state);
    }
    state = merge_threads<Op>(state, team, threadIdx.x - member, (State*)shared_memory());
    if (live && member == 0) partials(a, row_index)->result = finish_row(a, row_index, state, true);
}

DEVICE void run(const Arguments& a) {
    if (a.step == 1) return merge_workspace(a);
    const i64 blocks = a.strips * a.parts;
    if (block_index() >= blocks) return;
    const bool resumed = Applies && a.step == 2;
    const bool clustered = ClusterSize > 1 && a.cluster > 1;
    const int parts = a.parts, width = a.width, layers = a.layers, interleave = a.interleave;

    // Blocks that run together take neighbouring strips, but a cluster's blocks must be neighbours.
    // The last step runs backwards, to start on what the cache still holds.
    const i64 block = resumed ? blocks - 1 - block_index() : block_index();
    const i64 outer = parts > 1 ? divide(block, clustered ? parts : a.strips) : 0;
    const int part = clustered ? block - outer * parts : outer;
    const Index first_row = (clustered ? outer : block - outer * a.strips) * a.strip_rows;
    const int rows = lesser(Index(a.strip_rows), Index(a.rows) - first_row);
    u64* mailbox = (u64*)shared_memory();
    if (clustered) mailbox_open(mailbox);
    const int layer = divide_small(threadIdx.x, a.per_width);
    const int column = threadIdx.x - layer * width;
    const bool live = layer < layers && column * V < rows * interleave;
    const int first_lane = live ? column * V : 0;
    const Index top = part * Index(a.chunk) + layer;  // the thread's first line; the others follow `layers` apart
    const int below = lesser(Index(a.chunk) - layer, Index(a.lines) - top);
    const int count = live && below > 0 ? divide_small(below - 1, a.per_layers) + 1 : 0;

    const Place base = locate(a.line, first_row * interleave + first_lane);
    const auto cursor_at = [&](int i) {
        Along<V> cursor = {a.line, locate<DepthAxes>(a.depth, top + i * layers, base)};
        cursor.place.inner = base.inner;
        return cursor;
    };
    const Staging<V> staging(shared_memory() + a.scratch, a.slots);
    const int active = layers * width;
    #pragma unroll 4
    for (int i = 0; i < count; ++i) staging.hold(i * active + threadIdx.x, a, cursor_at(i));

    Piece<V> piece;
    if constexpr (SameWeights) {
        read_early(piece, a, Along<V>{a.line, base});
        read_weights(piece, a, Along<V>{a.line, base});
    }
    const auto take = [&](int i) {
        staging.take(piece, i * active + threadIdx.x, a);
        if constexpr (!SameWeights) read_early(piece, a, cursor_at(i));
    };

    Element lane_rows[V];
    int row_of[V];
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        row_of[lane] = divide_small(first_lane + lane, a.per_row);
        lane_rows[lane] = read_row(a, a.line, step_along(a.line, lane, base), a.lines * interleave);
        lane_rows[lane].index = first_lane + lane - row_of[lane] * interleave;
    }
    // A thread's state for one row has the slot column + row in its layer: that sum is never the same twice.
    // A row's result replaces the first of its states.
    Slot* slots = (Slot*)(shared_memory() + 16);
    const int layer_slots = width + a.strip_rows;
    Slot* by_block = slots + layers * layer_slots;
    const auto first_slot = [&](int row) { return u32(row * interleave) / V + row; };

    if (resumed) {
        #pragma unroll 1
        for (int row = threadIdx.x; row < rows; row += BlockSize) {
            slots[first_slot(row)].result = partials(a, first_row + row)->result;
        }
        stage_wait();
    } else {
        stage_wait();
        State states[V];
        #pragma unroll 4
        for (int i = 0; i < (Op::AnchorsAll ? count : lesser(count, 1)); ++i) {
            take(i);
            anchor<V>(states, piece, lane_rows, (top + i * layers) * interleave);
        }
        #pragma unroll {{ 2 if operator.applies else 4 }}
        for (int i = 0; i < count; ++i) {
            take(i);
            add<V, false>(states, piece, lane_rows, (top + i * layers) * interleave);
        }
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) Op::count(states[lane], count);
        Slot* own = slots + layer * layer_slots + column;
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) {
            if (lane + 1 < V && row_of[lane + 1] == row_of[lane]) {
                states[lane + 1] = Op::merge(states[lane], states[lane + 1]);
            } else if (live) {
                own[row_of[lane]].state = states[lane];
            }
        }
        __syncthreads();
        if (clustered) cluster_wait();  // every peer has started

        // A team of lanes gathers each row: first from the block's layers, then from the cluster's blocks.
        const int team = a.team;
        const int member = threadIdx.x & (team - 1);
        const int own_row = divide_small(threadIdx.x, a.per_team);
        #pragma unroll 1
        for (int round = 0; round <= clustered; ++round) {
            #pragma unroll 1
            for (int row = own_row; row < rows + own_row; row += divide_small(BlockSize, a.per_team)) {
                Slot* source = round ? by_block + row * parts : slots + first_slot(row);
                const int across = round ? 1 : u32((row + 1) * interleave - 1) / V + row - first_slot(row) + 1;
                const int sources = row >= rows ? 0 : round ? parts : layers;
                State state;
                #pragma unroll 1
                for (int from = member; from < sources; from += team) {
                    #pragma unroll 1
                    for (int i = 0; i < across; ++i) {
                        state = Op::merge(state, source[from * (round ? 1 : layer_slots) + i].state);
                    }
                }
                state = merge_lanes<Op>(state, team);
                if (row >= rows) continue;
                if (clustered && round == 0) {
                    #pragma unroll 1
                    for (int peer = member; peer < parts; peer += team) {
                        send_state(mailbox, &by_block[row * parts + part].state, peer, state);
                    }
                } else if (member == 0) {
                    slots[first_slot(row)].state = state;
                }
            }
            if (clustered && round == 0) mailbox_wait(mailbox, rows * parts * sizeof(State));
        }
        #pragma unroll 1
        for (int row = own_row; member == 0 && row < rows; row += divide_small(BlockSize, a.per_team)) {
            Slot& slot = slots[first_slot(row)];
            if (clustered || parts == 1) slot.result = finish_row(a, first_row + row, State(slot.state), part == 0);
            else partials(a, first_row + row)[part].state = slot.state;
        }
        if (!clustered && parts > 1) return;
    }

    if constexpr (Applies) {
        __syncthreads();
        Row results[V];
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) results[lane] = slots[first_slot(row_of[lane])].result;
        #pragma unroll 2
        for (int i = 0; i < count; ++i) {
            take(i);
            if constexpr (!SameWeights) read_weights(piece, a, cursor_at(i));
            read_prior(piece, a, cursor_at(i));
            apply<V>(a, cursor_at(i), piece, lane_rows, results, (top + i * layers) * interleave);
        }
    }
}
