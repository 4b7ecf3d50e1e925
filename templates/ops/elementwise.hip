struct Op : Steps {
    static DEVICE void apply(Element& e, const Row&) {
{% for formula in formulas %}
        e.out{{ loop.index0 }} = {{ formula }};
{% endfor %}
    }
};
