// f4e2m1, which an output holds two to a byte. Its codes from 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.

// A magnitude, plus a power of two so large that the addition rounds to the nearest code. A NaN counts as 0.
DEVICE u32 raised_f4(float value) {
    const float magnitude = math::min(math::max(math::abs(value), 0.0f), 6.0f);
    const float binade = bit_cast<float>(bit_cast<u32>(math::max(magnitude, 1.0f)) & 0x7f800000);
    return bit_cast<u32>(math::fma(binade, 0x1p22f, magnitude));
}

// The low bits of that sum count steps, and each binade above 1 adds two codes.
DEVICE u32 round_to_f4(float value) {
    const u32 raised = raised_f4(value);
    return ((raised + (raised >> 22) - 2 * (127 + 22)) & 7) | (bit_cast<u32>(value) >> 28 & 8);
}

template <class Real>
DEVICE Real as_stored_in_f4(Real value) {
    const u32 raised = raised_f4(value);
    const float magnitude = bit_cast<float>(raised) - bit_cast<float>(raised & 0x7f800000);
    return value < 0 ? -magnitude : magnitude;
}

template <class O, int N, class Cursor, class Value>
DEVICE void write_nibbles(const Cursor& cursor, u8* tensor, const Value* values) {
    Packet<u8, N / 2> packet = {};
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) packet.word[lane / 8] |= round_to_f4(values[lane]) << lane % 8 * 4;
    store<N / 2, O::NonTemporal>(tensor + (cursor.template offset<O>() >> 1), packet);
}
