struct Op : Steps {
    static DEVICE void apply(Element& e, const Row&) { e.y = e.scale * e.x; }
};
