// How `row` and `band` deal a row out to a team of threads. Neighbouring threads take neighbouring vectors.
// A row is one run or, with RunByRun, several. Each run has the same number of aligned vectors, and its few other
// elements, at its two ends, are dealt out one by one. Several blocks may each take a part of both kinds.

constexpr int V = VectorSize;
constexpr int U = VectorsPerThread;
constexpr bool ByRun = {{ constant("by_run") }} && EdgeElements;  // without edges, the runs' vectors follow on
constexpr bool Flat = {{ constant("flat") }};  // whether every operand is contiguous over the row

// The elements before a run's first vector. They follow the plan and never an address, so that the order of sums
// is the same in every call.
DEVICE int head_of(const Arguments& a, const Place& run) {
    const u32 offset = run.offset[{{ constant("aligned_operand") }}] + a.skew;
    return EdgeElements ? -offset % {{ constant("boundary") }} + {{ constant("margin") }} : 0;
}

template <int N, class Cursor = Along<N, EdgeElements ? Adjacent : Aligned>>
struct Spot {
    Cursor cursor;
    Index index;  // in the row
};

// Where item `first + i` lies, if each run has `each` items. `first` is item `first_within` of run `first_run`.
struct Items {
    int count;
    Index first_run, first_within;

    DEVICE Items(Index first, Index most, Index total, Index each, i64 each_reciprocal) {
        count = lesser(total - first, most);
        first_run = ByRun && each ? divide(first, each, each_reciprocal) : 0;
        first_within = first - first_run * each;
    }

    struct Where { Index run, within; };

    DEVICE Where operator()(int i, Index each, i64 each_reciprocal) const {
        if (!ByRun) return {0, first_within + i};
        const int ahead = first_within + i;
        const int runs = divide(ahead, int(each), each_reciprocal);
        return {first_run + runs, ahead - runs * each};
    }
};

// One block's part of a row.
struct Share {
    const Arguments& a;
    Place base;  // of the row
    int head;    // of its first run
    Items vectors, edges;

    DEVICE Share(const Arguments& a, const Place& base, int part)
        : a(a), base(base), head(head_of(a, base)),
          vectors(part * a.chunk, a.chunk, a.vectors, a.run_vectors, a.run_vectors_reciprocal),
          edges(part * a.edge_chunk, a.edge_chunk, a.edges, a.run_edges, a.run_edges_reciprocal) {}

    DEVICE void clear() { vectors.count = edges.count = 0; }

    DEVICE Place place_of(Index run, Index index) const {
        if (!Flat && !ByRun) return locate<2>(a.reduced, index, base);
        Place place = base;
        place.inner = Flat ? index : index - run * Index(a.run_length);
        #pragma unroll
        for (int o = 0; o < Operands; ++o) {
            if (Flat) place.offset[o] += index * spacing_of(o);
            else place.offset[o] = advance(advance(base.offset[o], index, a.reduced.axis[0].step[o]),
                                           run, a.reduced.axis[1].step[o]);
        }
        return place;
    }

    DEVICE int head_in(Index run) const { return ByRun ? head_of(a, place_of(run, run * Index(a.run_length))) : head; }

    template <int N>
    DEVICE Spot<N> spot(Index run, Index within) const {
        const Index index = run * Index(a.run_length) + within;
        return { {a.reduced, place_of(run, index)}, index };
    }

    DEVICE Spot<V> vector(int i) const {
        const Items::Where at = vectors(i, a.run_vectors, a.run_vectors_reciprocal);
        return spot<V>(at.run, head_in(at.run) + at.within * V);
    }

    // Vector `from + more`, of a Flat row. All lanes have the same `more`.
    DEVICE auto vector_after(int from, int more) const {
        const Spot<V> first = vector(from);
        Place by;
        by.inner = more * V;
        #pragma unroll
        for (int o = 0; o < Operands; ++o) by.offset[o] = by.inner * spacing_of(o);
        return Spot<V, Further<decltype(first.cursor), Place>>{ {first.cursor, by}, first.index + by.inner };
    }

    DEVICE Spot<1> edge(int i) const {
        const Items::Where at = edges(i, a.run_edges, a.run_edges_reciprocal);
        return spot<1>(at.run, at.within < head_in(at.run) ? at.within : at.within + Index(a.run_vectors) * V);
    }

    // `keep_in_range` for the state of one thread's items.
    DEVICE bool keep_in_range_for(int lane, int lanes, State& state, const Element& row) const {
        return keep_in_range<1>(&state, &row, [&](auto visit) {
            #pragma unroll 1
            for (int i = lane; i < vectors.count; i += lanes) visit(read_reduced<V>(a, vector(i).cursor), vector(i).index);
            #pragma unroll 1
            for (int i = lane; EdgeElements && i < edges.count; i += lanes) visit(read_reduced<1>(a, edge(i).cursor), edge(i).index);
        });
    }
};

// What a thread has in registers.
struct Holding {
    Piece<V> vectors[U];
    Piece<1> edges[EdgeElements + 1];

    // These call visit(piece, spot, the piece's place in its array, the item's number in the share).
    template <class Visit>
    DEVICE void for_vectors(const Share& share, int from, int lanes, Visit visit) {
        #pragma unroll
        for (int u = 0; u < U; ++u) {
            if constexpr (U > 8) forget_unpacked(vectors[u]);  // so many leave no registers for that
            if (const int i = from + u * lanes; i < share.vectors.count) {
                if constexpr (ScarceArithmetic && Flat) visit(vectors[u], share.vector_after(from, u * lanes), u, i);
                else visit(vectors[u], share.vector(i), u, i);
            }
        }
    }

    template <class Visit>
    DEVICE void for_edges(const Share& share, int lane, int lanes, Visit visit) {
        #pragma unroll
        for (int e = 0; e < EdgeElements; ++e) {
            if (const int i = lane + e * lanes; i < share.edges.count) visit(edges[e], share.edge(i), e, i);
        }
    }

    template <class Visit>
    DEVICE void for_all(const Share& share, int from, int lanes, Visit visit) {
        for_vectors(share, from, lanes, visit);
        for_edges(share, from, lanes, visit);
    }

    DEVICE void compute_terms(const Share& share, int lane, int lanes, const Element& row) {
        if constexpr (KeptTerms > 0) {
            for_all(share, lane, lanes, [&](auto& piece, const auto& spot, int, int) { keep_terms(piece, row, spot.index); });
        }
    }

    // The state of the vectors from `from` on. Edges count only the first time, when `from` is the thread's lane.
    DEVICE State reduce(const Share& share, int from, int lanes, const Element& row) {
        Share now = share;
        if (from >= lanes) now.edges.count = 0;
        State state;
        for_all(now, from, lanes, [&](const auto& piece, const auto& spot, int held, int) {
            if (Op::AnchorsAll || held == 0) anchor<1>(&state, piece, &row, spot.index);
        });
        for_all(now, from, lanes, [&](const auto& piece, const auto& spot, int, int) {
            add<1>(&state, piece, &row, spot.index);
        });
        return state;
    }
};
