{% include "ops/moments.hip" %}

// Layernorm and groupnorm, which differ only in their axes.
struct Op : Moments {
{% include "ops/residual.hip" %}
    static DEVICE Row finish(const State& state, Element& row) {
        Real variance;
        return normalize(state, row, variance);
    }

    static DEVICE void apply(Element& e, const Row& row) {
        const Real distance = e.x - row.pivot;
        e.y = epilogue(e, WeightsRecur ? distance * (row.scale * e.gamma) + (row.shift * e.gamma + e.beta)
                                       : (distance * row.scale + row.shift) * e.gamma + e.beta);
    }
};
