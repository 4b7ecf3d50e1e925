{% include "ops/sums.hip" %}

struct Op : Sums<2> {
    static DEVICE void add(State& state, const Element& e) {
        state.sum[0] += e.upstream * e.scores * e.scores * e.gate;
        state.sum[1] += e.upstream * epilogue_slope(e, e.scores + e.offset) * e.lift;
    }

    static DEVICE Row finish(const State& state, Element& row) {
        row.d_spread = state.sum[0];
        row.d_offset = state.sum[1];
        return {};
    }
};
