// band: for backward operators. As in `row`, a team of threads holds a row in registers; but a block stays
// resident and walks many rows, and each thread adds up the weight gradients of its own columns on the way.
// The block leaves those sums in the workspace, and step 1 adds the blocks' sums in a fixed order.

{% include "kernels/operands.hip" %}

constexpr int V = VectorSize;
constexpr int U = VectorsPerThread;

DEVICE Along<V> cursor_at(const Arguments& a, Place place, int k) {
    #pragma unroll
    for (int o = 0; o < Operands; ++o) place.offset[o] += k;
    return {a.reduced, place};
}

// The sum of `count` values that lie `stride` apart.
DEVICE Real total(const Real* values, int count, i64 stride) {
    Real sum = 0;
    #pragma unroll 4
    for (int i = 0; i < count; ++i) sum += values[i * stride];
    return sum;
}

// A block takes 16 columns of one gradient.
DEVICE void add_bands(const Arguments& a, Real* by_thread) {
    constexpr int Layers = BlockSize / 16;
    const int which = blockIdx.x % Summed, layer = threadIdx.x / 16;
    const int k = blockIdx.x / Summed * 16 + threadIdx.x % 16;
    const Real* sums = (const Real*)a.workspace + (layer * Summed + which) * a.length + k;
    const int count = k < a.length ? (int(a.bands) + Layers - 1 - layer) / Layers : 0;
    by_thread[threadIdx.x] = total(sums, count, Layers * Summed * a.length);
    __syncthreads();
    if (layer == 0 && k < a.length) {
        write_sum(a, which, locate(a.reduced, Index(k)), total(by_thread + threadIdx.x, Layers, 16));
    }
}

DEVICE void run(const Arguments& a) {
    State* by_wave = (State*)shared_memory();
    Real* by_thread = (Real*)(shared_memory() + 64 * StateBytes);
    if (a.step == 1) return add_bands(a, by_thread);
    const int lanes = a.lanes, teams = a.teams, length = a.length;
    const int team = divide_small(threadIdx.x, a.lanes_reciprocal);
    const int lane = threadIdx.x - team * lanes;
    const auto column = [&](int u) { return (u * lanes + lane) * V; };

    Piece<V> pieces[U];
    #pragma unroll
    for (int u = 0; u < U; ++u) {
        if (column(u) >= length) continue;
        read_early(pieces[u], a, cursor_at(a, {}, column(u)));
        read_weights(pieces[u], a, cursor_at(a, {}, column(u)));
    }

    Real sums[U][Summed][V] = {};
    int turn = 0;  // the two halves of `by_wave` take turns, which saves a barrier
    #pragma unroll 1
    for (Index first = blockIdx.x * teams; first < Index(a.kept.size); first += Index(a.bands) * teams) {
        const int live_length = first + team < Index(a.kept.size) ? length : 0;
        const Place base = locate(a.kept, live_length ? first + team : 0);
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            if (column(u) < live_length) read_streamed(pieces[u], a, cursor_at(a, base, column(u)));
        }
        Element row = read_row(a, a.kept, base, length);
        State state;
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            if (column(u) < live_length) anchor<1>(&state, pieces[u], &row, column(u));
        }
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            if (column(u) < live_length) add<1>(&state, pieces[u], &row, column(u));
        }
        turn ^= 32;
        const Row result = Op::finish(merge_threads<Op>(state, lanes, team * lanes, by_wave + turn), row);
        if (live_length && lane == 0) write_rows<1>(a, a.kept, base, &row);
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            if (column(u) >= live_length) continue;
            read_prior(pieces[u], a, cursor_at(a, base, column(u)));
            apply<1>(a, cursor_at(a, base, column(u)), pieces[u], &row, &result, column(u), sums[u]);
        }
    }

    #pragma unroll
    for (int i = 0; i < U * Summed; ++i) {
        const int u = i / Summed, which = i % Summed;
        __syncthreads();
        #pragma unroll
        for (int j = 0; j < V; ++j) by_thread[threadIdx.x * V + j] = sums[u][which][j];
        __syncthreads();
        Real* band = (Real*)a.workspace + (i64(blockIdx.x) * Summed + which) * length + u * lanes * V;
        #pragma unroll 1
        for (int k = threadIdx.x; k < lesser(lanes * V, length - u * lanes * V); k += blockDim.x) {
            band[k] = total(by_thread + k, teams, lanes * V);
        }
    }
}
