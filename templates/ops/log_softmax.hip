{% include "ops/exponentials.hip" %}

struct Op : Exponentials {
    static DEVICE Row finish(const State& state, Element&) { return {state.max, math::log(state.sum)}; }

    static DEVICE void apply(Element& e, const Row& row) { e.y = (e.x - row.max) - row.factor; }
};
