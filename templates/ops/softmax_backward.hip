{% include "ops/sums.hip" %}

struct Op : Sums<1> {
    static constexpr bool Logarithmic = {{ (operator.name == "log_softmax_backward") | lower }};
    struct Row { Real sum; };

    static DEVICE void add(State& state, const Element& e) { state.sum[0] += Logarithmic ? e.dy : e.dy * e.y; }

    static DEVICE Row finish(const State& state, Element&) { return {state.sum[0]}; }

    static DEVICE void apply(Element& e, const Row& row) {
        e.dx = Logarithmic ? e.dy - math::exp(e.y) * row.sum : e.y * (e.dy - row.sum);
    }
};
