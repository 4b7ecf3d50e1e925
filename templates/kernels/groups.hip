// Maxima over groups of neighbouring elements. They are taken after a row's reductions, just before `apply`.

constexpr int GroupSize = {{ group }};

// They merge across lanes as an operator's states do. A NaN wins.
struct Peaks {
    static constexpr int Count = {{ formula.peaks }};

    struct State {
        Real value[Count] = { {{ (["-infinity<Real>()"] * formula.peaks) | join(", ") }} };
    };

    static DEVICE State merge(State a, const State& b) {
        #pragma unroll
        for (int i = 0; i < Count; ++i) a.value[i] = {{ "maximum_magnitude" if formula.peaks_are_magnitudes else "maximum" }}(a.value[i], b.value[i]);
        return a;
    }

    template <int N>
    static DEVICE State of(const Piece<N>& piece, const Element& row, const Row& result, Index index) {
        State state, terms;
        #pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            Op::peak_terms(element(piece, lane, row, index + lane), result, terms.value);
            state = lane ? merge(state, terms) : terms;
        }
        return state;
    }
};

// Applies to a piece of a group. The piece that starts the group also writes the group's own results.
template <int N, class Cursor>
DEVICE void apply_in_group(const Arguments& a, const Place& base, const Cursor& cursor, const Piece<N>& piece, Element row,
                           const Row& result, Index index, const Peaks::State& peaks) {
    #pragma unroll
    for (int i = 0; i < Peaks::Count; ++i) row.of_group[i] = peaks.value[i];
    Op::finish_group(row, result);
    apply<1>(a, cursor, piece, &row, &result, index);
    if (index % GroupSize != 0) return;
    Element first = element(piece, 0, row, index);
    Op::apply(first, result);
    write_entry(a, base, index / GroupSize, first);
}
