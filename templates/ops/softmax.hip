{% include "ops/exponentials.hip" %}

struct Op : Exponentials {
    static DEVICE Row finish(const State& state, Element& row) { return {state.max, row.alpha * math::rcp(state.sum)}; }

    static DEVICE void apply(Element& e, const Row& row) { e.y = math::exp(e.x - row.max) * row.factor + e.beta * e.y; }
};
