{% include "ops/moments.hip" %}

// Layernorm and groupnorm, which differ only in their axes.
struct Op : Moments {
{% include "ops/residual.hip" %}
    static DEVICE Row finish(const State& state, Element& row) {
        Real variance;
        return normalize(state, row, variance);
    }

    static DEVICE void apply(Element& e, const Row& row) {
        e.y = epilogue(e, ((e.x - row.pivot) * row.scale + row.shift) * e.gamma + e.beta);
    }
};
