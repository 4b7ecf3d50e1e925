// packed: for short rows that lie end to end, of a length that no vector divides. A block moves all of its
// rows between memory and shared memory as one span of full vectors. In between, a thread or a few take
// each row there, element by element.

{% include "kernels/operands.hip" %}

// Each full-size operand has its own span in shared memory.
template <class O>
DEVICE Held<typename O::Type, 1>* span_of(const Arguments& a) {
    int before = 0;
    for_full(a, [&](auto other, auto* tensor) { before += other.Id < O::Id ? sizeof(*tensor) : 0; });
    return (Held<typename O::Type, 1>*)(shared_memory() + before * int(a.span));
}

struct SharedCursor {
    const Arguments& a;
    Place place;  // of the row
    int first;    // the row's place in the span
    int k;

    template <class O>
    DEVICE Packet<typename O::Type, 1> read(const typename O::Type* tensor) const {
        if constexpr (O::Full && !O::Output) return span_of<O>(a)[first + k].get();
        else return load<1, 1>(tensor + place.offset[O::Id] + k);
    }

    template <class O>
    DEVICE void write(typename O::Type*, const Packet<typename O::Type, 1>& value) const {
        span_of<O>(a)[first + k].set(value);
    }
};

// Moves the inputs' spans in, or the outputs' out.
template <bool Out>
DEVICE void move_spans(const Arguments& a, i64 start, int count) {
    for_full(a, [&](auto operand, auto* tensor) {
        using O = decltype(operand);
        constexpr int V = 16 / sizeof(*tensor);
        if constexpr (O::Output == Out) {
            auto* elements = span_of<O>(a);
            auto* vectors = (Held<typename O::Type, V>*)elements;
            #pragma unroll 2
            for (int v = threadIdx.x; v < count / V; v += BlockSize) {
                if constexpr (Out) store<V, O::NonTemporal>(tensor + start + v * V, vectors[v].get());
                else vectors[v].fetch(tensor + start + v * V);
            }
            if (const int i = count / V * V + threadIdx.x; i < count) {
                if constexpr (Out) store<1>(tensor + start + i, elements[i].get());
                else elements[i].set(load<1, 1>(tensor + start + i));
            }
        }
    });
}

DEVICE void run(const Arguments& a) {
    const int length = a.length, lanes = a.lanes;
    const i64 first_row = block_index() * a.rows_per_block;
    if (first_row >= a.kept.size) return;
    const int rows = lesser(a.rows_per_block, a.kept.size - first_row);
    move_spans<false>(a, first_row * length, rows * length);

    const int team = divide_small(threadIdx.x, a.lanes_reciprocal);
    const int lane = threadIdx.x & (lanes - 1);
    const int begin = lane * int(a.chunk);
    const int end = team < rows ? lesser(begin + int(a.chunk), length) : 0;
    const Place base = locate(a.kept, Index(first_row + (team < rows ? team : 0)));
    Element row = read_row(a, a.kept, base, length);
    const auto piece_at = [&](int k) {
        Piece<1> piece;
        read_streamed(piece, a, SharedCursor{a, base, team * length, k});
        read_early(piece, a, SharedCursor{a, base, team * length, k});
        return piece;
    };
    stage_wait();
    __syncthreads();

    State state;
    #pragma unroll 4
    for (int k = begin; k < (Op::AnchorsAll ? end : lesser(begin + 1, end)); ++k) anchor<1>(&state, piece_at(k), &row, k);
    #pragma unroll 4
    for (int k = begin; k < end; ++k) add<1, false>(&state, piece_at(k), &row, k);
    Op::count(state, greater(end - begin, 0));
    const Row result = Op::finish(merge_lanes<Op>(state, lanes), row);
    if (team < rows && lane == 0) write_rows<1>(a, a.kept, base, &row);

    if constexpr (Applies) {
        // Reads a batch before it writes any of it, which the compiler may not do by itself.
        const auto apply_batch = [&](int k, auto& pieces) {
            constexpr int U = sizeof(pieces) / sizeof(*pieces);
            #pragma unroll
            for (int u = 0; u < U; ++u) {
                pieces[u] = piece_at(k + u);
                read_late(pieces[u], a, SharedCursor{a, base, team * length, k + u});
            }
            #pragma unroll
            for (int u = 0; u < U; ++u) {
                apply<1>(a, SharedCursor{a, base, team * length, k + u}, pieces[u], &row, &result, k + u);
            }
        };
        Piece<1> several[8], one[1];
        int k = begin;
        #pragma unroll 1
        for (; k + 8 <= end; k += 8) apply_batch(k, several);
        #pragma unroll 1
        for (; k < end; ++k) apply_batch(k, one);
        __syncthreads();
        move_spans<true>(a, first_row * length, rows * length);
    }
}
