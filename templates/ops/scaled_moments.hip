{% include "ops/moments.hip" %}

// The moments of an operator's x, which are kept in range.
struct ScaledMoments : Moments {
    static constexpr int Scaled = {{ scaled_states }};
    template <class Visit> static DEVICE void for_scaled(State& state, Visit visit) { visit(Moments(), state, 0); }
    static DEVICE Real floor_of(const Element& row, int) { return row.eps; }
    static DEVICE void load(Element& e) { e.x *= e.scaling_[0].unit; }
};
