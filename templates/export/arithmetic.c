/* The functions of the recipes' expressions. They round as Python does, and none can trap. */
typedef int64_t Int;
#define HELPER __attribute__((unused)) static inline

HELPER Int where(Int condition, Int a, Int b) { return condition ? a : b; }
HELPER Int lesser(Int a, Int b) { return a < b ? a : b; }
HELPER Int greater(Int a, Int b) { return a > b ? a : b; }
HELPER Int magnitude(Int a) { return a < 0 ? -a : a; }
HELPER Int floor_div(Int a, Int b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
HELPER Int floor_mod(Int a, Int b) { return a - floor_div(a, b) * b; }
HELPER Int cdiv(Int a, Int b) { return -floor_div(-a, b); }
HELPER Int shift(Int a) { return a <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)(a - 1)); }
HELPER Int pow2_up(Int a) { return (Int)((uint64_t)1 << shift(a)); }
HELPER Int pow2_down(Int a) { return (Int)1 << (63 - __builtin_clzll((uint64_t)greater(a, 1))); }

HELPER Int common_divisor(Int a, Int b) {
    while (b != 0) {
        const Int rest = a % b;
        a = b;
        b = rest;
    }
    return magnitude(a);
}

HELPER Int power(Int base, Int exponent) {
    uint64_t result = 1;
    for (Int i = 0; i < lesser(exponent, 64); ++i) result *= (uint64_t)base;
    return (Int)result;
}

/* With the length's `shift`, what a kernel multiplies by in order to divide by an axis's length. */
HELPER Int magic(Int length, Int bits) {
    __extension__ typedef unsigned __int128 Wide;
    return (Int)(uint64_t)(((Wide)1 << (63 + bits)) / (uint64_t)length + 1);
}

/* Scalars, as words of a kernel's arguments. */
HELPER Int float_pair(double first, double second) {
    const float pair[2] = {(float)first, (float)second};
    Int word;
    memcpy(&word, pair, sizeof word);
    return word;
}

HELPER Int double_bits(double value) {
    Int word;
    memcpy(&word, &value, sizeof word);
    return word;
}
