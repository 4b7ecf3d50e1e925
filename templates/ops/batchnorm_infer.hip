struct Op : Steps {
    static DEVICE void apply(Element& e, const Row&) {
        e.y = epilogue(e, (e.x - e.mean) * (math::rsqrt(e.variance + e.eps) * e.scale) + e.bias);
    }
};
