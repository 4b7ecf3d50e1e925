{% set has = operands | map(attribute="field") | list %}
{% set batch = "scale" in has %}
{% include "ops/gradient.hip" %}

// dx = inv_std * (g - mean(g) - x * mean(g * x)), where g is dy times the weight and x is normalized.
// Batchnorm's weight is the same over a row, so it is left out of the sums, which are then its weight gradients.
struct Op : Gradient {
    static constexpr bool Centred = {{ ("mean" in has) | lower }};
    struct Row { Real slope, centre; };

    static DEVICE Real weighted(const Element& e) { return e.dy{{ "" if batch else " * e.gamma" }}; }

    static DEVICE void add(State& state, const Element& e) {
        state.sum[0] += weighted(e) * e.x;
        state.sum[1] += Centred ? weighted(e) : 0;
    }

    static DEVICE Row finish(const State& state, Element& row) {
{% if batch %}
        row.dscale = state.sum[0];
        row.dbias = state.sum[1];
{% endif %}
        const Real share = math::rcp(row.count);
        return {state.sum[0] * share, Centred ? state.sum[1] * share : 0};
    }

    static DEVICE void apply(Element& e, const Row& row) {
        e.dx = (weighted(e) - row.centre - e.x * row.slope) * (e.inv_std{{ " * e.scale" if batch }});
{% for o in operands if o.output and o.spans == "weights" %}
        e.{{ o.field }} = {{ "e.dy * e.x" if loop.first else "e.dy" }};
{% endfor %}
    }
};
