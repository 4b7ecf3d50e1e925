struct Op : Steps {
    static DEVICE void load(Element& e) { e.summed = e.values + e.extra; }

    static DEVICE void apply(Element& e, const Row&) { e.mixed = epilogue(e, e.summed * e.gain) + e.blend * e.mixed; }
};
