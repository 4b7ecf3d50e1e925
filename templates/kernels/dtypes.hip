// The element types, and the conversions of those that are narrower than 16 bits or are integers.

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
using f32 = float;
using f64 = double;

// An FNUZ type has no infinity and no negative zero: the code of -0 is its NaN.
template <int MantissaBits, bool IsFnuz>
struct Float8 {
    static constexpr int Mantissa = MantissaBits;
    static constexpr bool Fnuz = IsFnuz;
    static constexpr int Bias = (1 << (6 - Mantissa)) - 1 + Fnuz;
    static constexpr u32 LargestCode = Fnuz ? 0x7f : Mantissa == 3 ? 0x7e : 0x7b;
    u8 bits;
};
using f8e4m3 = Float8<3, false>;
using f8e5m2 = Float8<2, false>;
using f8e4m3fnuz = Float8<3, true>;
using f8e5m2fnuz = Float8<2, true>;
// A power of two: 2^(bits - 127), or NaN if all bits are set.
struct e8m0 { u8 bits; };

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;
template <class T> constexpr bool is_float8 = false;
template <int Mantissa, bool Fnuz> constexpr bool is_float8<Float8<Mantissa, Fnuz>> = true;
template <class T> constexpr bool is_real = same_type<T, f32> || same_type<T, f64>;

template <class T> DEVICE constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE constexpr T greater(T a, T b) { return b > a ? b : a; }

template <class Real> DEVICE Real infinity() { return bit_cast<float>(0x7f800000u); }
template <class Real> DEVICE Real not_a_number() { return bit_cast<float>(0x7fc00000u); }
DEVICE float power_of_two(int exponent) { return bit_cast<float>(u32(127 + exponent) << 23); }

// The value of a finite code with no sign. Its bits are placed as a float's, and the bias is corrected.
template <class T>
DEVICE float magnitude_of(u32 code) { return bit_cast<float>(code << (23 - T::Mantissa)) * power_of_two(127 - T::Bias); }

template <class T>
DEVICE float float8_to_float(u32 word, int byte) {
#ifdef HARDWARE_FLOAT8_IS_FNUZ
    if constexpr (T::Fnuz == HARDWARE_FLOAT8_IS_FNUZ) return hardware::float8_to_float<T::Mantissa>(word, byte);
#endif
    const u32 code = word >> (8 * byte) & 0x7f;
    const bool negative = word >> (8 * byte) & 0x80;
    const bool is_infinite = same_type<T, f8e5m2> && code == T::LargestCode + 1;
    const bool is_nan = T::Fnuz ? negative && code == 0 : code > T::LargestCode;
    const float magnitude = is_infinite ? infinity<float>() : is_nan ? not_a_number<float>() : magnitude_of<T>(code);
    return negative ? -magnitude : magnitude;
}

// Rounds to nearest even, and saturates.
template <class T>
DEVICE u32 round_to_float8(float value) {
    constexpr int Dropped = 23 - T::Mantissa;
    const float magnitude = math::min(math::abs(value), magnitude_of<T>(T::LargestCode));
    const u32 bits = bit_cast<u32>(magnitude) - ((127 - T::Bias) << 23);
    const u32 normal = (bits + (1 << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
    // The last bit of this sum is worth one subnormal step, so the addition does the rounding.
    const u32 subnormal = bit_cast<u32>(magnitude + power_of_two(Dropped + 1 - T::Bias)) & 0x7f;
    const u32 code = magnitude < power_of_two(1 - T::Bias) ? subnormal : normal;
    const u32 sign = T::Fnuz && code == 0 ? 0 : bit_cast<u32>(value) >> 24 & 0x80;
    return value != value ? 0x7f + T::Fnuz : sign | code;
}

template <class T>
DEVICE u32 pack_float8s(float low, float high) {
#ifdef HARDWARE_FLOAT8_IS_FNUZ
    if constexpr (T::Fnuz == HARDWARE_FLOAT8_IS_FNUZ) {
        return hardware::pack_float8s<T::Mantissa>(low, high, magnitude_of<T>(T::LargestCode));
    }
#endif
    return round_to_float8<T>(low) | round_to_float8<T>(high) << 8;
}

DEVICE float e8m0_to_float(u32 code) { return bit_cast<float>(code << 23 | u32(code == 0 || code == 255) << 22); }

// Rounds up, so that nothing overflows after a division by it, and saturates. No scale covers an infinity.
DEVICE u32 round_to_e8m0(float value) {
    const u32 code = lesser((bit_cast<u32>(value) + 0x7fffff) >> 23, 254u);
    return !(value < infinity<float>()) ? 255 : value > e8m0_to_float(0) ? code : 0;
}

// A real or an i64 as a T that C++ knows. An integer is rounded to nearest even and saturates, and NaN gives 0.
template <class T, class Value>
DEVICE T converted(Value value) {
    if constexpr (is_real<T> || same_type<T, Value> || same_type<T, bool>) {
        return T(value);
    } else {
        constexpr T Most = same_type<T, u8> ? 255 : ~u64(0) >> (65 - 8 * sizeof(T));
        constexpr T Least = same_type<T, u8> ? 0 : -Most - 1;
        if constexpr (sizeof(T) == 1 && same_type<Value, f32>) {
            // The last bit of this sum is worth 1, so it rounds, and at four times the rate of a conversion.
            const float held = math::min(math::max(value != value ? 0 : value, float(Least)), float(Most));
            return T(bit_cast<u32>(held + 0x1.8p23f));
        }
        if constexpr (is_real<Value>) value = value != value ? 0 : math::rint(value);
        return value >= Value(Most) ? Most : T(greater(value, Value(Least)));
    }
}
