{% include "ops/inverse_root.hip" %}

// The mean and variance of a row. Sums are taken about a pivot that lies among the values, so a large mean
// cancels nothing, and pivot + offset carries the mean to more bits than one Real has.
struct Moments : Steps {
    struct State {
        Real count = 0;
        Real pivot = 0;
        Real sum = 0;      // of x - pivot
        Real squares = 0;  // of x - pivot
    };

    static DEVICE void anchor(State& state, const Element& e) { state.pivot = e.x; }

    static DEVICE void count(State& state, int added) { state.count += added; }

    static DEVICE void add(State& state, const Element& e) {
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

    // (x - pivot) * scale + shift is the normalized value.
    struct Row { Real pivot, scale, shift; };

    static DEVICE Row normalize(const State& state, Element& row, Real& variance) {
        const Real share = math::rcp(row.count);
        const Real offset = state.sum * share;
        variance = maximum(state.squares * share - offset * offset, Real(0));
        row.mean = state.pivot + offset;
        row.inv_std = inverse_root(variance + row.eps);
        return {state.pivot, row.inv_std, -offset * row.inv_std};
    }
};
