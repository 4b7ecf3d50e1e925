// 1 / sqrt(value) for any value. math::rsqrt takes a subnormal for zero, so a small value is scaled first.
DEVICE Real inverse_root(Real value) {
    const Real scale = value < Real(0x1p-126) ? Real(0x1p12) : Real(1);
    return math::rsqrt(value * scale * scale) * scale;
}
