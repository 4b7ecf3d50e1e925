{% include "ops/sums.hip" %}

struct Op : Sums<1> {
    struct Row { Real sum; };

    static DEVICE void add(State& state, const Element& e) { state.sum[0] += e.dy; }

    static DEVICE Row finish(const State& state, Element&) { return {state.sum[0]}; }

    static DEVICE void apply(Element& e, const Row& row) { e.dx = e.dy - math::exp(e.y) * row.sum; }
};
