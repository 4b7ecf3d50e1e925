// Number formats, and the floating-point functions that differ from C's.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "interface.hpp"

template <class To, class From>
inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// The magnitudes of a narrow format, as if it had no largest value.
template <int Mantissa, int Bias>
struct Magnitudes {
    static constexpr u32 Dropped = 23 - Mantissa;
    static constexpr f32 Unit = 1.0f / (1 << (Bias - 1 + Mantissa));  // the smallest denormal

    static f32 decode(u32 code) {
        const f32 normal = bit_cast<f32>((code << Dropped) + ((127 - Bias) << 23));
        return code >> Mantissa ? normal : i32(code) * Unit;
    }

    // It rounds to nearest even.
    static u32 encode(f32 value) {
        const f32 size = std::fabs(value);
        const u32 bits = bit_cast<u32>(size);
        const u32 rounded = (bits + (1 << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
        const u32 denormal = bit_cast<u32>(size / Unit + 0x1p23f) & 0xffff;
        return size < Unit * (1 << Mantissa) ? denormal : rounded - ((127 - Bias) << Mantissa);
    }
};

inline f32 from_half(u32 code) {
    const u32 size = code & 0x7fff;
    const u32 finite = bit_cast<u32>(Magnitudes<10, 15>::decode(size));
    return bit_cast<f32>((size < 0x7c00 ? finite : size << 13 | 0x7f800000) | (code & 0x8000) << 16);
}

inline u32 to_half(f32 value) {
    const u32 size = Magnitudes<10, 15>::encode(value);
    return (value != value ? 0x7e00 : size < 0x7c00 ? size : 0x7c00) | (bit_cast<u32>(value) >> 16 & 0x8000);
}

// A 16-bit float operand. Arithmetic is done in f32, and rounded when it is written.
struct Half {
    f32 value;
    Half() = default;
    Half(f32 value) : value(value) {}
    operator f32() const { return value; }
};

// A conversion that overflows gives infinity in the one format that has it, and NaN in the others.
template <int Mantissa, bool Fnuz>
struct Float8 {
    using Sizes = Magnitudes<Mantissa, (1 << (6 - Mantissa)) - !Fnuz>;
    static constexpr bool HasInfinity = !Fnuz && Mantissa == 2;
    static constexpr u32 Overflow = Fnuz ? 0x80 : HasInfinity ? 0x7c : 0x7f;

    static f32 decode(u32 code) {
        const u32 size = code & 0x7f;
        if (Fnuz ? (code & 0xff) == Overflow : size >= Overflow + HasInfinity) return NAN;
        const f32 value = size == Overflow ? INFINITY : Sizes::decode(size);
        return code & 0x80 ? -value : value;
    }

    static u32 encode(f32 value) {
        const u32 size = Sizes::encode(value);
        const u32 sign = std::signbit(value) && (size || !Fnuz) ? 0x80 : 0;
        if (value != value) return Fnuz ? Overflow : 0x7f | sign;
        return (size < Overflow ? size : Overflow) | sign;
    }
};

// These two prefer a number to a NaN, and take -0 to be less than +0.
template <class T>
inline T least(T a, T b) {
    return b != b || a < b || (a == b && std::copysign(T(1), a) < 0) ? a : b;
}

template <class T>
inline T greatest(T a, T b) {
    return b != b || a > b || (a == b && std::copysign(T(1), a) > 0) ? a : b;
}

inline f32 median(f32 a, f32 b, f32 c) {
    const bool has_nan = a != a || b != b || c != c;
    return has_nan ? least(least(a, b), c) : greatest(least(a, b), least(greatest(a, b), c));
}

// The transcendental unit takes and gives no f32 denormals, whatever the kernel's mode.
inline f32 flushed(f32 value) { return std::fabs(value) < 0x1p-126f ? std::copysign(0.0f, value) : value; }

template <class Integer, class T>
inline Integer saturated(T value) {
    using Limits = std::numeric_limits<Integer>;
    if (value != value) return 0;
    return value <= T(Limits::min()) ? Limits::min() : value >= T(Limits::max()) ? Limits::max() : Integer(value);
}

template <class T>
inline T fraction(T value) {
    const T rest = value - std::floor(value);
    return rest == 1 ? std::nextafter(T(1), T(0)) : rest;
}

template <class T>
inline i32 exponent_of(T value) {
    int exponent = 0;
    std::frexp(value, &exponent);
    return std::isfinite(value) ? exponent : 0;
}

template <class T>
inline T mantissa_of(T value) {
    return std::ldexp(value, -exponent_of(value));
}

// The bit that V_CMP_CLASS tests for a value.
template <int Mantissa, class Bits>
inline u32 class_of(Bits bits) {
    const Bits size = Bits(bits << 1) >> 1;
    const Bits infinity = Bits(~Bits(0)) >> 1 >> Mantissa << Mantissa;
    if (size > infinity) return size >> (Mantissa - 1) & 1;
    const u32 rank = size == infinity ? 3 : size >> Mantissa ? 2 : size ? 1 : 0;
    return bits == size ? 6 + rank : 5 - rank;
}

// V_TRIG_PREOP_F64 gives 53 bits of 2/pi, from a place that depends on the argument's exponent.
inline f64 part_of_two_over_pi(f64 argument, u32 segment) {
    static constexpr u64 Digits[] = {
        0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
        0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
        0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
    };
    const i32 exponent = bit_cast<u64>(argument) >> 52 & 0x7ff;
    const i32 first = (segment & 31) * 53 + (exponent > 1077 ? exponent - 1077 : 0);
    u64 part = 0;
    for (i32 bit = first; bit < first + 53; ++bit) {
        part = part << 1 | (bit < 1201 && Digits[bit / 64] >> (63 - bit % 64) & 1);
    }
    return std::ldexp(f64(part), (exponent >= 1968 ? 128 : 0) - 53 - first);
}
