struct Op : Steps {
    struct State { Real sum[2] = {}; };

    static DEVICE State merge(const State& a, const State& b) { return { {a.sum[0] + b.sum[0], a.sum[1] + b.sum[1]} }; }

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
