{% include "ops/inverse_root.hip" %}
{% include "ops/sums.hip" %}

struct Op : Sums<1> {
    struct Row { Real inv_std; };

{% include "ops/residual.hip" %}
    static DEVICE void add(State& state, const Element& e) { state.sum[0] += e.x * e.x; }

    static DEVICE Row finish(const State& state, Element& row) {
        row.inv_std = inverse_root(state.sum[0] * math::rcp(row.count) + row.eps);
        return {row.inv_std};
    }

    static DEVICE void apply(Element& e, const Row& row) { e.y = epilogue(e, e.x * row.inv_std * e.gamma); }
};
