{% include "ops/scaled_moments.hip" %}

// A row is a channel, so its scale and bias fold into the row's result.
struct Op : ScaledMoments {
    static DEVICE Row finish(const State& state, Element& row) {
        Real variance;
        const Row unit = normalize(state, row, variance);
        if (row.count > 0) {
            const Real unbiased = variance * row.count * math::rcp(math::max(row.count - 1, Real(1)));
            row.running_mean = (1 - row.momentum) * row.running_mean + row.momentum * row.mean;
            row.running_variance = (1 - row.momentum) * row.running_variance + row.momentum * unbiased;
        }
        return {unit.pivot, unit.scale * row.scale, unit.shift * row.scale + row.bias};
    }

    static DEVICE void apply(Element& e, const Row& row) {
        e.y = epilogue(e, (e.x - row.pivot) * row.scale + row.shift);
    }
};
