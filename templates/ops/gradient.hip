{% set has = operands | map(attribute="field") | list %}
{% include "ops/sums.hip" %}

// What every normalization's gradient starts from: x becomes the normalized input, and dy passes the epilogue.
struct Gradient : Sums<2> {
    static DEVICE void load(Element& e) {
        e.x = {{ "(e.x - e.mean)" if "mean" in has else "e.x" }} * e.inv_std;
{% if operator.epilogue %}
        e.dy *= epilogue_slope(e, e.x * e.gamma + e.beta);
{% endif %}
    }
};
