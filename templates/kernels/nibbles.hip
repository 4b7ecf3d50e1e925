// f4e2m1, which an output holds two to a byte. Its codes from 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.

// The code of a value's magnitude, plus 2^23. Codes rise along three ramps, and the addition on the last of those rounds to the nearest.
// Each ramp is one saturating multiply-add, which makes a NaN 0.
DEVICE float raised_code(float value) {
    const auto ramp = [&](float start) { return math::min(math::max(math::fma(math::abs(value), 0.5f, -start / 2), 0.0f), 1.0f); };
    return math::fma(ramp(4), 1.0f, math::fma(ramp(2), 2.0f, math::fma(ramp(0), 4.0f, 0x1p23f)));
}

template <class Real>
DEVICE Real as_stored_in_f4(Real value) {
    const float code = raised_code(value) - 0x1p23f;
    const float magnitude = math::max(code / 2, math::max(code - 2, 2 * code - 8));
    return value < 0 ? -magnitude : magnitude;
}

// Up to eight values as a word. Codes and signs are shifted in apart, so each is masked once.
template <int Count, class Value>
DEVICE u32 pack_nibbles(const Value* values) {
    u32 codes = 0, signs = 0, raised = 0;
    #pragma unroll
    for (int lane = Count - 1; lane >= 0; --lane) {
        codes = codes * 16 + bit_cast<u32>(raised_code(values[lane]));
        raised = raised * 16 + bit_cast<u32>(0x1p23f);
        signs = signs << 4 | bit_cast<u32>(float(values[lane])) >> 28;
    }
    return (codes - raised) | (signs & 0x88888888);
}

template <class O, int N, class Cursor, class Value>
DEVICE void write_nibbles(const Cursor& cursor, u8* tensor, const Value* values) {
    Packet<u8, N / 2> packet;
    #pragma unroll
    for (int i = 0; i < packet.Words; ++i) packet.word[i] = pack_nibbles<lesser(N, 8)>(values + 8 * i);
    store<N / 2, O::NonTemporal>(tensor + (cursor.template offset<O>() >> 1), packet);
}
