{% include "ops/exponentials.hip" %}

{% include "ops/moments.hip" %}

// The states that a formula's reductions have. Each follows the contract of an operator's, but is shown a Term.
template <class T>
struct Term {
    T x;
    Index index;
};

template <class T>
struct Sum : Steps {
    struct State { T value = 0; };
    static DEVICE void add(State& state, const Term<T>& term) { state.value += term.x; }
    static DEVICE State merge(const State& a, const State& b) { return {a.value + b.value}; }
};

// A sum whose terms are squares.
struct Squares : Sum<Real> {
    static DEVICE Real& mark(State& state) { return state.value; }
    static DEVICE Real size(const State& state) { return state.value; }
    static DEVICE State times(const State& state, Real by) { return {state.value * by * by}; }
};

template <class T>
struct Product : Steps {
    struct State { T value = 1; };
    static DEVICE void add(State& state, const Term<T>& term) { state.value *= term.x; }
    static DEVICE State merge(const State& a, const State& b) { return {a.value * b.value}; }
};

// A NaN wins.
template <class T, bool Largest>
struct Extreme : Steps {
    static DEVICE T weakest() {
        if constexpr (is_real<T>) return Largest ? -infinity<T>() : infinity<T>();
        else return Largest ? -0x7fffffffffffffff - 1 : 0x7fffffffffffffff;
    }

    struct State { T value = weakest(); };
    static DEVICE T fold(T a, T b) { return Largest ? maximum(a, b) : minimum(a, b); }
    static DEVICE void add(State& state, const Term<T>& term) { state.value = fold(state.value, term.x); }
    static DEVICE State merge(const State& a, const State& b) { return {fold(a.value, b.value)}; }
};

// The largest of terms that are magnitudes.
struct LargestMagnitude : Extreme<Real, true> {
    static DEVICE Real fold(Real a, Real b) { return maximum_magnitude(a, b); }
    static DEVICE void add(State& state, const Term<Real>& term) { state.value = fold(state.value, term.x); }
    static DEVICE State merge(const State& a, const State& b) { return {fold(a.value, b.value)}; }
};

// How many elements hold the largest value.
struct Ties : Steps {
    struct State { Real value = -infinity<Real>(), ties = 0; };

    static DEVICE State merge(const State& a, const State& b) {
        const Real value = maximum(a.value, b.value);
        return {value, (a.value == value ? a.ties : 0) + (b.value == value ? b.ties : 0)};
    }

    static DEVICE void add(State& state, const Term<Real>& term) { state = merge(state, {term.x, 1}); }
};

// Of the elements that hold the extreme, the earliest.
template <class T, bool Largest, class Values = Extreme<T, Largest>>
struct FirstExtreme : Steps {
    struct State {
        T value = Values::weakest();
        Index index = sizeof(Index) == 4 ? 0x7fffffff : 0x7fffffffffffffff;
    };

    static DEVICE State merge(const State& a, const State& b) {
        const T value = Values::fold(a.value, b.value);
        const bool a_holds = a.value == value || a.value != a.value;
        const bool b_holds = b.value == value || b.value != b.value;
        return {value, a_holds && (!b_holds || a.index < b.index) ? a.index : b.index};
    }

    static DEVICE void add(State& state, const Term<T>& term) { state = merge(state, {term.x, term.index}); }
};

// The largest of terms that come in order. The first wins a tie, and the last NaN wins.
template <class T>
struct Pooled : Steps {
    struct State {
        T value = Extreme<T, true>::weakest();
        Index index = 0;
    };

    static DEVICE State merge(const State& a, const State& b) {
#ifdef HARDWARE_MAXIMUM_PASSES_NAN
        if constexpr (sizeof(T) == 4) return {hardware::maximum(a.value, b.value), wins(b.value, a.value) ? b.index : a.index};
#endif
        return wins(b.value, a.value) ? b : a;
    }

    static DEVICE bool wins(T later, T earlier) { return (later > earlier) | (later != later); }
    static DEVICE void add(State& state, const Term<T>& term) { state = merge(state, {term.x, term.index}); }
};
