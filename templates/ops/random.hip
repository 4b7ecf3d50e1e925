// language/formula/randomness.py gives the same numbers. The key is SplitMix64's, and a thread computes it once.
// An element then takes three rounds in 32 bits, at a fraction of the cost of Philox.

DEVICE u64 scrambled(u64 bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

DEVICE Real uniform(u64 seed, u64 stream, u64 position) {
    const u64 key = scrambled(scrambled(seed) + (stream + 1) * 0x9E3779B97F4A7C15);
    u32 word = u32(position) * 0x9E3779B1 + u32(key);
    word = (word ^ word >> 16) * 0x85EBCA6B + u32(key >> 32) + u32(position >> 32) * 0x9E3779B1;
    word = (word ^ word >> 13) * 0xC2B2AE35;
    return Real((word ^ word >> 16) * 0x7FEB352D >> 8) * Real(0x1p-24);
}
