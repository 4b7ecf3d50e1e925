{% include "ops/scaled_moments.hip" %}

// Layernorm and groupnorm, which differ only in their axes.
struct Op : ScaledMoments {
{% if "residual" in dtypes %}
    // The row that is normalized is the sum as it is stored.
    static DEVICE void load(Element& e) {
        e.x = e.sum = as_stored<tensor_sum::Type>(e.x + e.residual);
        ScaledMoments::load(e);
    }

{% endif %}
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
