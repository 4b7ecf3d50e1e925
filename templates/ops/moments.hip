// The mean and variance of a row. Sums are taken about a pivot that lies among the values, so a large mean
// cancels nothing, and pivot + offset carries the mean to more bits than one Real has.
struct Moments : Steps {
    struct State {
        Real count = 0;
        Real pivot = 0;
        Real sum = 0;      // of x - pivot
        Real squares = 0;  // of x - pivot
    };

    template <class E>
    static DEVICE void anchor(State& state, const E& e) { state.pivot = e.x; }

    static DEVICE void count(State& state, int added) { state.count += added; }

    template <class E>
    static DEVICE void add(State& state, const E& e) {
        const Real distance = e.x - state.pivot;
        state.sum += distance;
        state.squares += distance * distance;
    }

    // Moves both states to a pivot at their common mean. It need not be exact, only the same for both.
    static DEVICE State merge(const State& a, const State& b) {
        const Real count = a.count + b.count;
        const Real share = math::rcp(math::max(count, Real(1)));
        const Real start = a.count != 0 ? a.pivot : b.pivot;
        const Real pivot = start + (a.sum + b.sum + b.count * (b.pivot - start)) * share;
        const Real a_shift = a.pivot - pivot;
        const Real b_shift = b.pivot - pivot;
        const Real a_sum = a.sum + a.count * a_shift;
        const Real b_sum = b.sum + b.count * b_shift;
        const Real squares = a.squares + b.squares + a_shift * (a.sum + a_sum) + b_shift * (b.sum + b_sum);
        return {count, pivot, a_sum + b_sum, squares};
    }

    static DEVICE Real& mark(State& state) { return state.count; }
    static DEVICE Real size(const State& state) { return state.pivot * state.pivot + state.squares; }
    static DEVICE State times(const State& s, Real by) { return {s.count, s.pivot * by, s.sum * by, s.squares * by * by}; }

    // The mean less the pivot.
    static DEVICE Real offset_of(const State& state, Real count) { return state.sum * math::rcp(count); }

    static DEVICE Real variance_of(const State& state, Real count) {
        const Real offset = offset_of(state, count);
        return maximum(state.squares * math::rcp(count) - offset * offset, Real(0));
    }
};
