{% include "ops/exponentials.hip" %}

{% set words = operator.functor.split("_") %}
struct Op : Exponentials {
    static DEVICE Row finish(const State& state, Element&) { return {state.max, math::rcp(state.sum)}; }

    static DEVICE Real score(const Element& e, const Row& row) {
        return {{ "sigmoid(e.x)" if "sigmoid" in words else "math::exp(e.x - row.max) * row.factor" }};
    }

    // Scores rise with x, which has not been rounded.
    static DEVICE Real key(const Element& e, const Row& row) { return {{ "score(e, row) + e.bias" if "biased" in words else "e.x" }}; }

    static DEVICE void choose(Element& e, Real score, Real chosen_total) {
        e.weights = {{ "chosen_total == 0 ? score : score / chosen_total" if "renormalized" in words else "score" }};
        e.ids = e.index;
    }
};
