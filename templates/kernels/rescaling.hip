// What kernels/ranges.hip asks of a kernel: to add elements again where their squares are out of range, and to finish
// a marked state in its units.

DEVICE void set_units(Element& row, u32 ranges) {
    #pragma unroll
    for (int which = 0; which < scaled_states<Op>; ++which) {
        row.scaling_[which] = {unit_of<Real>(range_in(ranges, which)), unit_of<Real>(range_in(ranges, which), true)};
    }
}

template <int N, class Cursor>
DEVICE Piece<N> read_reduced(const Arguments& a, const Cursor& cursor) {
    Piece<N> piece;
    read_streamed(piece, a, cursor);
    read_early(piece, a, cursor);
    return piece;
}

// The ranges of those of a thread's states that are out of range. Tiny squares matter only beside a tiny floor.
template <class Own>
DEVICE u32 ranges_needed(State state, const Element& row) {
    u32 ranges = 0;
    Own::for_scaled(state, [&](auto family, auto& own, int which) {
        const Real size = family.size(own);
        const bool is_tiny = size < Sizes<Real>::Least && Own::floor_of(row, which) < Sizes<Real>::Least * 0x1p16f;
        ranges |= (!(size < Sizes<Real>::Most) ? Huge : is_tiny ? Tiny : 0) << 3 * which;
    });
    return ranges;
}

// `states` hold a thread's own elements, and have not been merged with any other thread's, so no result has yet
// overwritten those elements. for_pieces(visit) must read them again, and call visit(piece, its index) for each.
// The result says whether that was needed.
template <int Rows, class ForPieces, class Own = Op>
DEVICE bool keep_in_range(State* states, const Element* rows, ForPieces for_pieces) {
    if constexpr (scaled_states<Own> > 0) {
        u32 ranges[Rows], any = 0;
        #pragma unroll
        for (int row = 0; row < Rows; ++row) any |= ranges[row] = ranges_needed<Own>(states[row], rows[row]);
        if (__builtin_expect(!any || stage_of(rows[0]) > 0, true)) return false;
        Element scaled[Rows];
        #pragma unroll
        for (int row = 0; row < Rows; ++row) {
            scaled[row] = rows[row];
            set_units(scaled[row], ranges[row]);
            states[row] = State();
        }
        // With both passes in one loop, AMD's compiler takes up to 200 more registers for the whole kernel, and
        // Hopper's spills a few. On NVIDIA's older chips it is the unrolled form that spills.
        #pragma unroll {{ 2 if target.scarce_arithmetic or target.cluster_size > 1 else 1 }}
        for (int pass = 0; pass < 2; ++pass) {
            for_pieces([&](auto piece, Index index) {
                keep_terms(piece, scaled[0], index);
                if (pass == 0) anchor<Rows>(states, piece, scaled, index);
                else add<Rows>(states, piece, scaled, index);
            });
        }
        #pragma unroll
        for (int row = 0; row < Rows; ++row) {
            Own::for_scaled(states[row], [&](auto family, auto& own, int which) {
                if (family.size(own) == 0) ranges[row] &= ~(7u << 3 * which);  // Zeros need no mark.
            });
            states[row] = marked<Own>(states[row], ranges[row]);
        }
    }
    return scaled_states<Own> > 0;
}

// Op::finish, for a state that may be marked.
template <class Own = Op>
DEVICE Row finish(const State& state, Element& row) {
    if constexpr (scaled_states<Own> > 0) {
        if (__builtin_expect(is_marked<Own>(state), false)) {
            const u32 ranges = ranges_of<Own>(state);
            set_units(row, ranges);
            const Row result = Own::finish(in_ranges<Own>(state, ranges), row);
            set_units(row, 0);
            return result;
        }
    }
    return Own::finish(state, row);
}
