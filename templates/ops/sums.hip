// The state of an operator that only adds up.
template <int Count>
struct Sums : Steps {
    struct State { Real sum[Count] = {}; };

    static DEVICE State merge(State a, const State& b) {
        #pragma unroll
        for (int i = 0; i < Count; ++i) a.sum[i] += b.sum[i];
        return a;
    }
};
