{% include "ops/inverse_root.hip" %}

// Quicker forms in f32, each within a few parts in a million. None has a branch.

// Near 0 the quotient would cancel, so a series takes its place there.
DEVICE Real quick_tanh(Real x) {
    const Real far = 1 - 2 * math::rcp(1 + hardware::exp2(x * 2.88539008f));
    return math::abs(x) < 0.0625f ? x * (1 - x * x * 0.333333333f) : far;
}

// The polynomial is a minimax fit to log2(erfc(z)) / z, and it falls for ever.
DEVICE Real one_plus_erf(Real x) {
    const Real z = math::abs(x);
    const Real slope = (((-0.002853449f * z + 0.029209213f) * z - 0.14813453f) * z - 0.9187908f) * z - 1.6278441f;
    const Real tail = hardware::exp2(slope * z);
    return x < 0 ? tail : 2 - tail;
}

// A divisor far from 1 is moved towards it first, since math::rcp has no subnormals.
DEVICE Real quick_quotient(Real a, Real b) {
    const Real shift = math::abs(b) < 0x1p-126f ? 0x1p24f : math::abs(b) > 0x1p126f ? 0.25f : 1;
    return a * shift * math::rcp(b * shift);
}
