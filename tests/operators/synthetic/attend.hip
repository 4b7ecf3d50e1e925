// A softmax whose logits take every kind of input. Its maximum must see every element, with its early weight.
struct Op : Steps {
    struct State {
        Real max = -3e38f;
        Real sum = 0;
        Real count = 0;
        Real peak = -infinity<Real>();
{% if "best" in dtypes %}
        i64 best = 0x7fffffffffffffff;
{% endif %}
    };
    struct Row { Real max, total; };
    static constexpr bool AnchorsAll = true;

    static DEVICE void load(Element& e) {
        e.logits = (e.scores + e.extra) * e.heat + e.bias + e.slope * (e.index % 7);
    }

    static DEVICE void anchor(State& state, const Element& e) { state.max = maximum(state.max, e.logits); }

    static DEVICE void count(State& state, int added) { state.count += added; }

    static DEVICE void keep_best(State& state, Real peak, i64 index) {
{% if "best" in dtypes %}
        if (peak > state.peak || (peak == state.peak && index < state.best)) state.best = index;
{% endif %}
        state.peak = maximum(state.peak, peak);
    }

    static DEVICE void add(State& state, const Element& e) {
        // An element that `anchor` missed, or saw otherwise, spoils the row.
        state.sum += e.logits > state.max + Real(1e-3) ? infinity<Real>() : math::exp(e.logits - state.max);
        keep_best(state, e.scores, e.index);
    }

    static DEVICE State merge(State a, const State& b) {
        const Real max = maximum(a.max, b.max);
        a.sum = a.sum * math::exp(a.max - max) + b.sum * math::exp(b.max - max);
        a.max = max;
        a.count += b.count;
        keep_best(a, b.peak, {{ "b.best" if "best" in dtypes else 0 }});
        return a;
    }

    static DEVICE Row finish(const State& state, Element& row) {
        const Real total = state.max + math::log(state.sum) + (state.count - row.count);
        row.total = total + row.blend * row.total;
        row.tally += total;
{% if "best" in dtypes %}
        row.best = state.best;
{% endif %}
        return {state.max, total};
    }

    static DEVICE void apply(Element& e, const Row& row) {
        const Real share = epilogue(e, math::exp(e.logits - row.max) * e.gain + row.total);
        e.shares = share + e.index % 7 + e.blend * e.shares;
    }
};
