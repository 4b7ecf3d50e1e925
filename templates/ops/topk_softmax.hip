{% include "ops/exponentials.hip" %}

{% set options = operator.options %}
struct Op : Exponentials {
    static DEVICE Row finish(const State& state, Element&) { return {state.max, math::rcp(state.sum)}; }

    static DEVICE Real score(const Element& e, const Row& row) {
        return {{ "sigmoid(e.x)" if options.score == "sigmoid" else "math::exp(e.x - row.max) * row.factor" }};
    }

    // Scores rise with x, which has not been rounded.
    static DEVICE Real key(const Element& e, const Row& row) { return {{ "score(e, row) + e.bias" if options.biased else "e.x" }}; }

    static DEVICE void choose(Element& e, Real score, Real chosen_total) {
        e.weights = {{ "chosen_total == 0 ? score : score / chosen_total" if options.renormalized else "score" }};
        e.ids = e.index;
    }
};
