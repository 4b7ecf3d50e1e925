// This is no formula, since a formula's value has one type. Here an i64 stays exact if the scale is 1.
struct Op : Steps {
    static DEVICE void apply(Element& e, const Row&) {
        using Result = decltype(e.y);
        const bool is_exact = !is_real<decltype(e.x)> && e.scale == 1;
        e.y = is_exact ? converted<Result>(e.x) : converted<Result>(e.scale * e.x);
    }
};
