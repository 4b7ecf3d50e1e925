struct Op : Steps {
    struct State { Real squares = 0; };
    struct Row { Real scale; };

    static DEVICE void add(State& state, const Element& e) { state.squares += e.x * e.x; }

    static DEVICE State merge(const State& a, const State& b) { return {a.squares + b.squares}; }

    static DEVICE Row finish(const State& state, Element& row) {
        row.norm = math::sqrt(state.squares);
        return {1 / maximum(row.norm, row.eps)};
    }

    static DEVICE void apply(Element& e, const Row& row) { e.y = e.x * row.scale; }
};
