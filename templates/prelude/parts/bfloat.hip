// Rounds to nearest even, into the upper 16 bits. The only NaN that it may be given is `plain_nan`'s.
DEVICE u32 round_to_bfloat(float value) {
    const u32 bits = bit_cast<u32>(value);
    return bits + 0x7fff + (bits >> 16 & 1);
}

// Rounding would turn some NaNs into infinities or zeros.
DEVICE float plain_nan(float value) { return value != value ? bit_cast<float>(0x7fff0000u) : value; }

DEVICE u32 upper_halves(u32 low, u32 high) {
#ifdef __AMDGCN__
    return __builtin_amdgcn_perm(high, low, 0x07060302);
#else
    return low >> 16 | (high & 0xffff0000);
#endif
}

{% if target.scarce_arithmetic %}
// One comparison finds a NaN in either of two values, and one branch serves them all.
#define PACKS_BFLOAT_VECTORS

template <int Words, class Value>
DEVICE void pack_bfloat_vector(u32* words, const Value* values) {
    float plain[2 * Words];
    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < 2 * Words; ++i) plain[i] = values[i];
#pragma unroll
    for (int i = 0; i < Words; ++i) has_nan |= __builtin_isunordered(plain[2 * i], plain[2 * i + 1]);
    if (__builtin_expect(has_nan, false)) {
#pragma unroll
        for (float& value : plain) value = plain_nan(value);
    }
#pragma unroll
    for (int i = 0; i < Words; ++i) words[i] = upper_halves(round_to_bfloat(plain[2 * i]), round_to_bfloat(plain[2 * i + 1]));
}

{% endif %}
DEVICE u32 pack_bfloats(float low, float high) {
    return upper_halves(round_to_bfloat(plain_nan(low)), round_to_bfloat(plain_nan(high)));
}
