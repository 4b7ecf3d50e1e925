{% set start, term, fold, result = {
    "sum":   ("0", "e.x", "a + b", "value"),
    "mean":  ("0", "e.x", "a + b", "value * math::rcp(row.count)"),
    "prod":  ("1", "e.x", "a * b", "value"),
    "min":   ("infinity<Real>()", "e.x", "minimum(a, b)", "value"),
    "max":   ("-infinity<Real>()", "e.x", "maximum(a, b)", "value"),
    "amax":  ("0", "math::abs(e.x)", "maximum_magnitude(a, b)", "value"),
    "norm1": ("0", "math::abs(e.x)", "a + b", "value"),
    "norm2": ("0", "e.x * e.x", "a + b", "math::sqrt(value)"),
}[operator.functor] %}
{% set indexed = operands | selectattr("kind", "eq", "index") | list %}
struct Op : Steps {
    struct State {
        Real value = {{ start }};
{% if indexed %}
        Index index = sizeof(Index) == 4 ? 0x7fffffff : 0x7fffffffffffffff;
{% endif %}
    };

    static DEVICE Real fold(Real a, Real b) { return {{ fold }}; }

    static DEVICE State merge(const State& a, const State& b) {
        const Real value = fold(a.value, b.value);
{% if indexed %}
        // Of the two that hold the result (a NaN always does), the earlier.
        const bool a_holds = a.value == value || a.value != a.value;
        const bool b_holds = b.value == value || b.value != b.value;
        return {value, a_holds && (!b_holds || a.index < b.index) ? a.index : b.index};
{% else %}
        return {value};
{% endif %}
    }

    static DEVICE void add(State& state, const Element& e) {
        state = merge(state, { {{ term }}{{ ", e.index" if indexed }} });
    }

    static DEVICE Row finish(const State& state, Element& row) {
        const Real value = state.value;
        row.y = row.alpha * {{ result }} + row.beta * row.y;
{% for o in indexed %}
        row.{{ o.field }} = state.index;
{% endfor %}
        return {};
    }
};
