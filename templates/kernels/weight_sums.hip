// The end of sums over the rows, such as dgamma. Blocks leave theirs in the workspace as `copies` of every sum,
// each of which has `period` elements. These are added in a fixed order: many of them first in segments, whose
// totals replace their first copies.

constexpr int SumColumns = BlockSize < 256 ? 8 : 16;  // elements of a block, unless each thread has its own

DEVICE Real* copy_of_sum(const Arguments& a, i64 copy, int which) {
    return (Real*)(a.workspace + a.sums_start_bytes) + (copy * Summed + which) * a.period;
}

// The sum of `count` values that lie `stride` apart, with Batch loads in flight.
template <int Batch, class Stride>
DEVICE Real total(const Real* values, int count, Stride stride) {
    Real sum = 0;
    #pragma unroll 1
    for (int left = count; left > 0; left -= Batch) {
        Real batch[Batch];
        #pragma unroll
        for (int i = 0; i < Batch; ++i, values += stride) batch[i] = i < left ? *values : 0;
        #pragma unroll
        for (int i = 0; i < Batch; ++i) sum += batch[i];
    }
    return sum;
}

// A block takes a few elements of one sum, in one segment or, if `last`, in all. place_of(element) is its Place.
template <class PlaceOfElement>
DEVICE void add_copies(const Arguments& a, bool last, PlaceOfElement place_of) {
    constexpr int Batch = MinBlocks * BlockSize > 512 ? 8 : 16;  // as many as the registers allow
    constexpr int Layers = BlockSize / SumColumns;
    const bool is_alone = a.sum_columns == BlockSize;
    const Index segment = divide(block_index(), a.sum_blocks);
    if (segment >= (last ? 1 : a.segments)) return;
    const Index block = Index(block_index()) - segment * a.sum_blocks;
    const int which = block % Summed;
    const Index element = block / Summed * int(a.sum_columns) + (is_alone ? threadIdx.x : threadIdx.x % SumColumns);
    const int layer = threadIdx.x / SumColumns;
    const Place place = place_of(lesser(element, a.period - 1));

    const bool of_segments = last && a.segments > 1;
    const Index in_segment = lesser(a.segment_copies, a.copies - segment * a.segment_copies);
    const int copies = of_segments ? a.segments : last ? a.copies : in_segment;
    const int count = element < a.period ? (copies + Layers - 1 - layer) / Layers : 0;
    const i64 stride = i64(of_segments ? a.segment_copies : 1) * Summed * a.period;
    Real* first = copy_of_sum(a, segment * a.segment_copies, which) + element;
    Real* by_thread = (Real*)shared_memory();
    await_predecessor();
    if (is_alone) {
        if (element < a.period) write_sum(a, which, place, total<4>(first, copies, stride));
        return;
    }
    by_thread[threadIdx.x] = total<Batch>(first + layer * stride, count, Layers * stride);
    __syncthreads();
    if (layer > 0 || element >= a.period) return;
    const Real sum = total<4>(by_thread + threadIdx.x, Layers, SumColumns);
    if (last) write_sum(a, which, place, sum);
    else *first = sum;
}
