{% include "ops/exponentials.hip" %}

{% set options = operator.options %}
struct Op : Exponentials {
    static DEVICE Row finish(const State& state, Element&) { return {state.max, math::rcp(state.sum)}; }

    static DEVICE Real score(const Element& e, const Row& row) {
        return {{ "sigmoid(e.x)" if options.score == "sigmoid" else "math::exp(e.x - row.max) * row.factor" }};
    }

    // Scores rise with x, which has not been rounded.
    static DEVICE Real key(const Element& e, const Row& row) { return {{ "score(e, row) + e.bias" if options.biased else "e.x" }}; }

    static constexpr int Groups = {{ options.groups or 1 }}, TopGroups = {{ options.top_groups }};

    // The key of a group, from its two best.
    static DEVICE Real group_key(Real first, Real second) { return {{ "first + second" if options.biased else "first" }}; }

    // About the logarithm of a score, but for a term that the whole row shares.
    static DEVICE Real level(const Element& e) { return {{ "math::min(e.x, Real(0))" if options.score == "sigmoid" else "e.x" }}; }

    // A score over exp(level), but for a factor that the whole row shares.
    static DEVICE Real relative_score(const Element& e, const Row& row, Real level) {
{% if options.score == "sigmoid" %}
        return math::rcp(math::exp(level) + math::exp(level - e.x));
{% else %}
        return math::exp(e.x - level) * row.factor;
{% endif %}
    }

    // `share` is its part of the chosen scores' sum.
    static DEVICE void choose(Element& e, const Row& row, Real share) {
        e.weights = {{ "share" if options.renormalized else "score(e, row)" }}{{ " * e.scale" if options.scaled }};
        e.ids = e.index;
    }
};
