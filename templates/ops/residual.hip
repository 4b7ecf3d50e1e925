{% if "residual" in dtypes %}
    // The row that is normalized is the sum as it is stored.
    static DEVICE void load(Element& e) { e.x = e.sum = as_stored<tensor_sum::Type>(e.x + e.residual); }

{% endif %}
