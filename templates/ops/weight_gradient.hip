{% include "ops/gradient.hip" %}

struct Op : Gradient {
    static DEVICE void add(State& state, const Element& e) {
        state.sum[0] += e.dy * e.x;
        state.sum[1] += e.dy;
    }

    static DEVICE Row finish(const State& state, Element& row) {
        row.dgamma = state.sum[0];
        row.dbeta = state.sum[1];
        return {};
    }
};
