// row: a team of threads reads a row once, keeps it in registers or shared memory, and writes it once.
// Neighbouring threads take neighbouring vectors. The launch sizes the team to the row: several short rows
// share a block, and a long row is cut into `parts`, whose states meet through a cluster's shared memory.
// With more parts than a cluster has blocks they meet in the workspace, and a second step reads them again.
// A row that starts or ends between vectors has its few edge elements dealt out to the team one by one.

{% include "kernels/operands.hip" %}

constexpr int V = VectorSize;
constexpr int U = VectorsPerThread;
// A large team has threads for many edge elements. It starts its vectors on a cache line, and leaves a
// margin at both ends, so that the aligned vectors around any vector of the weights lie inside the row.
constexpr int Margin = SharedKB && EdgeElements ? V : 0;
constexpr bool Prefetches = U <= 2;  // whether there are registers for the weights during the reduction

template <int N>
DEVICE Along<N, EdgeElements ? Adjacent : Aligned> cursor_at(const Arguments& a, Place place, Index k) {
    if constexpr (Contiguous) {
        #pragma unroll
        for (int o = 0; o < Operands; ++o) place.offset[o] += k;
        return {a.reduced, place};
    } else {
        return {a.reduced, locate<2>(a.reduced, k, place)};
    }
}

DEVICE void run(const Arguments& a) {
    const int lanes = a.lanes;
    const int parts = MaxSplits > 1 ? a.parts : 1;
    const bool clustered = ClusterSize > 1 && a.cluster > 1;
    const bool resumed = MaxSplits > 1 && a.step == 1;
    if (block_index() >= a.blocks) return;
    u64* mailbox = (u64*)shared_memory();
    if (clustered) mailbox_open(mailbox);

    // The second step runs backwards, to start on what the cache still holds.
    const i64 block = resumed && Applies ? a.blocks - 1 - block_index() : block_index();
    // A cluster's blocks are neighbours. Otherwise the same parts of all rows are, since they share their weights.
    const i64 outer = parts > 1 ? divide(block, clustered ? parts : a.kept.size) : 0;
    const i64 group = clustered ? outer : block - outer * a.kept.size;
    const int part = clustered ? block - outer * parts : outer;
    if (resumed && !Applies && part > 0) return;
    const int team = divide_small(threadIdx.x, a.lanes_reciprocal);
    const int lane = threadIdx.x - team * lanes;
    const Index row_index = group * a.rows_per_block + team;
    const bool live = row_index < a.kept.size;  // a team past the last row has no elements, but still merges
    const Place base = locate(a.kept, live ? row_index : 0);
    const Index length = live ? a.length : 0;

    // The head follows the plan and never an address, so that the order of sums is the same in every call.
    const u32 offset = base.offset[{{ constant("aligned_operand") }}] + a.skew;
    const u32 boundary = {{ constant("boundary") }};
    const int head = EdgeElements ? lesser(Index(-offset % boundary + Margin), length) : 0;
    const Index vectors = u64(greater(length - head - Margin, Index(0))) / V;
    const Index first = part * Index(a.chunk);
    const int count = lesser(vectors - first, Index(a.chunk));  // this block's vectors; may be negative
    const Index start = head + first * V;
    const int edge_count = part == 0 ? length - vectors * V : 0;

    State* by_wave = (State*)(shared_memory() + 16);
    State* by_block = by_wave + 32;
    const Staging<V> staging(shared_memory() + 16 + 48 * StateBytes, a.chunk);
    Piece<V> pieces[U];
    Piece<1> edges[EdgeElements + 1];
    const auto edge_index = [&](int i) { return i < head ? Index(i) : vectors * V + i; };
    // Fills `pieces` with the thread's next U vectors, from vector `from` of the block's on.
    const auto take = [&](int from, bool late) {
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            const int v = from + u * lanes;
            if (v >= count) continue;
            const auto cursor = cursor_at<V>(a, base, start + v * V);
            if constexpr (SharedKB) staging.take(pieces[u], v, a);
            else read_streamed(pieces[u], a, cursor);
            read_early(pieces[u], a, cursor);
            if (late) read_late(pieces[u], a, cursor);
        }
    };

    if (Applies || !resumed) {
        if constexpr (SharedKB) {
            #pragma unroll 2
            for (int v = lane; v < count; v += lanes) staging.hold(v, a, cursor_at<V>(a, base, start + v * V));
        } else {
            take(lane, Prefetches);
        }
        #pragma unroll
        for (int e = 0; e < EdgeElements; ++e) {
            if (lane + e * lanes >= edge_count) continue;
            const auto cursor = cursor_at<1>(a, base, edge_index(lane + e * lanes));
            read_streamed(edges[e], a, cursor);
            read_early(edges[e], a, cursor);
            read_late(edges[e], a, cursor);
        }
    }
    Element row = read_row(a, a.kept, base, a.length);
    if constexpr (SharedKB) stage_wait();

    State state;
    if (resumed) {
        state = merge_partials<Op>((const State*)a.workspace + group * parts, parts, lane, lanes);
    } else {
        int from = lane;
        #pragma unroll 1
        do {
            if constexpr (SharedKB) take(from, false);
            const int edges_now = from == lane ? edge_count : 0;
            State fresh;
            #pragma unroll
            for (int e = 0; e < EdgeElements; ++e) {
                if (lane + e * lanes < edges_now) anchor<1>(&fresh, edges[e], &row, edge_index(lane + e * lanes));
            }
            #pragma unroll
            for (int u = 0; u < (Op::AnchorsAll ? U : 1); ++u) {
                if (from + u * lanes < count) anchor<1>(&fresh, pieces[u], &row, start + (from + u * lanes) * V);
            }
            #pragma unroll
            for (int e = 0; e < EdgeElements; ++e) {
                if (lane + e * lanes < edges_now) add<1>(&fresh, edges[e], &row, edge_index(lane + e * lanes));
            }
            #pragma unroll
            for (int u = 0; u < U; ++u) {
                if (from + u * lanes < count) add<1>(&fresh, pieces[u], &row, start + (from + u * lanes) * V);
            }
            state = SharedKB ? Op::merge(state, fresh) : fresh;
            from += U * lanes;
        } while (SharedKB && from < count);
    }
    state = merge_threads<Op>(state, lanes, team * lanes, by_wave);

    if (clustered) {
        cluster_wait();  // every peer has started
        if (lane < parts) send_state(mailbox, by_block + part, lane, state);
        mailbox_wait(mailbox, parts * sizeof(State));
        state = merge_shared<Op>(by_block, parts);
    } else if (parts > 1 && !resumed) {
        if (lane == 0) ((State*)a.workspace)[group * parts + part] = state;
        return;
    }

    const Row result = Op::finish(state, row);
    if (live && lane == 0 && part == 0) write_rows<1>(a, a.kept, base, &row);
    if constexpr (Applies) {
        int from = lane;
        #pragma unroll 1
        do {
            if constexpr (SharedKB) take(from, true);
            #pragma unroll
            for (int u = 0; u < U; ++u) {
                const int v = from + u * lanes;
                if (v >= count) continue;
                const auto cursor = cursor_at<V>(a, base, start + v * V);
                if constexpr (!Prefetches && !SharedKB) read_late(pieces[u], a, cursor);
                apply<1>(a, cursor, pieces[u], &row, &result, start + v * V);
            }
            from += U * lanes;
        } while (SharedKB && from < count);
        #pragma unroll
        for (int e = 0; e < EdgeElements; ++e) {
            const int i = lane + e * lanes;
            if (i < edge_count) apply<1>(a, cursor_at<1>(a, base, edge_index(i)), edges[e], &row, &result, edge_index(i));
        }
    }
}
