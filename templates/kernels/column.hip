// column: for rows that interleave in memory, such as those of a strided axis or of channels-last groups.
// The tensor is seen as `depth` lines, each of which holds `interleave` neighbouring elements of every row.
// A block copies a strip of whole rows to shared memory, a thread keeping one vector's place in the line,
// so each of its lanes stays in one row. A deep strip is cut into `parts`, whose states meet through a
// cluster; with more parts than that, step 0 leaves them in the workspace, 1 merges them and 2 applies.

{% include "kernels/operands.hip" %}

constexpr int V = VectorSize;

// A state, until the row is finished; then what `apply` needs.
struct alignas(StateBytes % 16 ? alignof(State) : 16) Slot {
    char bytes[StateBytes];
    DEVICE State& state() { return *(State*)bytes; }
    DEVICE Row& result() { return *(Row*)bytes; }
};

DEVICE Row finish_row(const Arguments& a, Index row_index, const State& state, bool writes) {
    const Place place = locate(a.line, row_index * Index(a.interleave));
    Element row = read_row(a, a.line, place, a.depth.size * a.interleave);
    const Row result = Op::finish(state, row);
    if (writes) write_rows<1>(a, a.line, place, &row);
    return result;
}

// The workspace holds each row's partial states; the first becomes the row's result.
DEVICE State* partials(const Arguments& a, i64 row_index) {
    return (State*)(a.workspace + row_index * a.parts * StateBytes);
}

DEVICE void merge_workspace(const Arguments& a) {
    const int team = a.finish_team;
    const int member = threadIdx.x & (team - 1);
    const i64 row_index = block_index() * (BlockSize / team) + threadIdx.x / team;
    const bool live = row_index < a.rows;
    State state = merge_partials<Op>(partials(a, row_index), live ? a.parts : 0, member, team);
    state = merge_threads<Op>(state, team, threadIdx.x - member, (State*)shared_memory());
    if (live && member == 0) *(Row*)partials(a, row_index) = finish_row(a, row_index, state, true);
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
    const i64 outer = divide(block, clustered ? parts : a.strips);
    const int part = clustered ? block - outer * parts : outer;
    const Index first_row = (clustered ? outer : block - outer * a.strips) * a.strip_rows;
    const int rows = lesser(a.strip_rows, a.rows - first_row);
    const int layer = threadIdx.x / width;
    const int column = threadIdx.x - layer * width;
    const bool live = layer < layers && column * V < rows * interleave;
    const Index top = part * Index(a.chunk);
    const int count = live ? lesser(Index(a.chunk), Index(a.depth.size) - top) : 0;

    const Place base = locate(a.line, first_row * interleave + (live ? column * V : 0));
    const auto cursor_at = [&](int line) {
        Along<V> cursor = {a.line, locate(a.depth, top + line, base)};
        cursor.place.inner = base.inner;
        return cursor;
    };
    const Shelf<V> shelf(shared_memory() + a.scratch, a.chunk * width);
    #pragma unroll 2
    for (int line = layer; line < count; line += layers) shelf.hold(line * width + column, a, cursor_at(line));

    // The slot of a thread's states for one row is column + row, in its layer: the sum is never the same twice.
    Slot* slots = (Slot*)shared_memory();
    const int layer_slots = width + a.strip_rows;
    Slot* finished = slots + (clustered ? layers * layer_slots : 0);
    const auto first_column = [&](int row) { return row * interleave / V; };
    Element lane_rows[V];
    int row_of[V];
    row_of[0] = live ? column * V / interleave : 0;
    int within = live ? column * V - row_of[0] * interleave : 0;
    #pragma unroll
    for (int lane = 0; lane < V; ++lane) {
        lane_rows[lane] = read_row(a, a.line, step_along(a.line, lane, base), a.depth.size * interleave);
        lane_rows[lane].index = within;
        within = within + 1 == interleave ? 0 : within + 1;
        if (lane + 1 < V) row_of[lane + 1] = row_of[lane] + (within == 0);
    }

    if (resumed) {
        #pragma unroll 1
        for (int row = threadIdx.x; row < rows; row += BlockSize) {
            finished[first_column(row) + row].result() = *(const Row*)partials(a, first_row + row);
        }
        stage_wait();
    } else {
        stage_wait();
        State states[V];
        Piece<V> piece;
        #pragma unroll 2
        for (int line = layer; line < count; line += layers) {
            shelf.take(piece, line * width + column);
            anchor<V>(states, piece, lane_rows);
            if (!Op::AnchorsAll) break;
        }
        #pragma unroll 2
        for (int line = layer; line < count; line += layers) {
            shelf.take(piece, line * width + column);
            read_early(piece, a, cursor_at(line));
            add<V>(states, piece, lane_rows, i64(top + line) * interleave);
        }
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) {
            if (lane + 1 < V && row_of[lane + 1] == row_of[lane]) {
                states[lane + 1] = Op::merge(states[lane], states[lane + 1]);
            } else if (live) {
                slots[layer * layer_slots + column + row_of[lane]].state() = states[lane];
            }
        }
        __syncthreads();

        // A team of lanes gathers each row: first from the block's layers, then from the cluster's blocks.
        const int team = a.team;
        const int member = threadIdx.x & (team - 1);
        #pragma unroll 1
        for (int round = 0; round <= clustered; ++round) {
            #pragma unroll 1
            for (int row = threadIdx.x / team; row < rows + threadIdx.x / team; row += BlockSize / team) {
                const int first = first_column(row) + row;
                const int last = round ? first : ((row + 1) * interleave - 1) / V + row;
                State state;
                #pragma unroll 1
                for (int from = member; row < rows && from < (round ? parts : layers); from += team) {
                    Slot* source = round ? cluster_peer(slots, from) : slots + from * layer_slots;
                    #pragma unroll 1
                    for (int slot = first; slot <= last; ++slot) state = Op::merge(state, source[slot].state());
                }
                state = merge_lanes<Op>(state, team);
                if (member != 0 || row >= rows) continue;
                if (round || parts == 1) finished[first].result() = finish_row(a, first_row + row, state, part == 0);
                else if (clustered) slots[first].state() = state;
                else partials(a, first_row + row)[part] = state;
            }
            if (clustered && round == 0) {
                cluster_arrive();
                cluster_wait();
            }
        }
        if (clustered) cluster_arrive<false>();  // this block has read its peers
        else if (parts > 1) return;
    }

    if constexpr (Applies) {
        __syncthreads();
        Row results[V];
        #pragma unroll
        for (int lane = 0; lane < V; ++lane) results[lane] = finished[first_column(row_of[lane]) + row_of[lane]].result();
        Piece<V> piece;
        #pragma unroll 2
        for (int line = layer; line < count; line += layers) {
            const auto cursor = cursor_at(line);
            shelf.take(piece, line * width + column);
            read_early(piece, a, cursor);
            read_late(piece, a, cursor);
            apply<V>(a, cursor, piece, lane_rows, results);
        }
    }
    if (clustered) cluster_wait();  // no peer reads this block's memory any more
}
