// Moments about a pivot, which `anchor` takes from any one element; and two sums over the rows.
struct Op : Steps {
    struct State { Real count = 0, pivot = 0, sum = 0, squares = 0; };
    struct Row { Real mean; };

    static DEVICE Real value(const Element& e) { return e.scores + e.spread + e.index % 7; }

    static DEVICE void anchor(State& state, const Element& e) { state.pivot = value(e); }

    static DEVICE void count(State& state, int added) { state.count += added; }

    static DEVICE void add(State& state, const Element& e) {
        state.sum += value(e) - state.pivot;
        state.squares += (value(e) - state.pivot) * (value(e) - state.pivot);
    }

    static DEVICE State merge(const State& a, const State& b) {
        if (a.count == 0) return b;
        const Real shift = b.pivot - a.pivot;
        const Real sum = b.sum + b.count * shift;
        return {a.count + b.count, a.pivot, a.sum + sum, a.squares + b.squares + shift * (b.sum + sum)};
    }

    static DEVICE Row finish(const State& state, Element& row) {
        const Real offset = state.sum / state.count;
        row.scatter = state.squares / row.count - offset * offset;
        return {state.pivot + offset};
    }

    static DEVICE void apply(Element& e, const Row& row) {
        e.centred = (value(e) - row.mean) * e.gate + e.offset - e.index % 7;
        e.d_spread = e.upstream * e.scores * e.scores * e.gate;
        e.d_offset = e.upstream * epilogue_slope(e, e.scores + e.offset) * e.lift;
    }
};
