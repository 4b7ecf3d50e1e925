// Rounds to nearest even, into the upper 16 bits.
DEVICE u32 round_to_bfloat(float value) {
    const u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7fff0000 : bits + 0x7fff + (bits >> 16 & 1);
}

DEVICE u32 pack_bfloats(float low, float high) {
    return round_to_bfloat(low) >> 16 | (round_to_bfloat(high) & 0xffff0000);
}
