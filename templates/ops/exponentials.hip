// A row's sum of exponentials.
// The maximum starts finite, so that masked (-inf) entries give 0 and not NaN.
// A NaN slips past the maximum, but spoils the sum and with it the row.
struct Exponentials : Steps {
    struct State {
        Real max = sizeof(Real) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308;
        Real sum = 0;  // of exp(x - max)
    };
    struct Row { Real max, factor; };
    static constexpr bool AnchorsAll = true;

    template <class E>
    static DEVICE void anchor(State& state, const E& e) { state.max = math::max(state.max, e.x); }

    template <class E>
    static DEVICE void add(State& state, const E& e) { state.sum += math::exp(e.x - state.max); }

    static DEVICE State merge(const State& a, const State& b) {
        const Real lower = math::exp(-math::abs(a.max - b.max));
        const Real max = ScarceArithmetic ? greater(a.max, b.max) : math::max(a.max, b.max);  // neither is a NaN
        return {max, a.max < b.max ? a.sum * lower + b.sum : b.sum * lower + a.sum};
    }
};
