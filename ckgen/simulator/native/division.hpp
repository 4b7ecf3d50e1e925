// The three instructions that turn a reciprocal into a correctly rounded quotient.
#pragma once

#include "operands.hpp"

template <class T>
struct Division {
    using Limits = std::numeric_limits<T>;
    static constexpr int Scale = Limits::max_exponent == 128 ? 64 : 128;

    static bool is_tiny(T value) { return std::fabs(value) < Limits::min(); }

    // It scales `value`, which is one of the other two. The flag says that the quotient must be scaled back.
    static Flagged<T> scale(T value, T denominator, T numerator) {
        if (numerator == 0 || denominator == 0) return {NAN, false};
        const T up = std::ldexp(value, Scale);
        const T down = std::ldexp(value, -Scale);
        const bool is_huge = exponent_of(numerator) - exponent_of(denominator) >= Limits::max_exponent * 3 / 4;
        const bool tiny_quotient = is_tiny(numerator / denominator);
        if (is_huge) return {value == denominator ? up : value, true};
        if (is_tiny(denominator)) return {up, false};
        if (is_tiny(1 / denominator)) return {!tiny_quotient || value == denominator ? down : value, tiny_quotient};
        if (tiny_quotient) return {value == numerator ? up : value, true};
        return {exponent_of(numerator) < Limits::min_exponent + Limits::digits ? up : value, false};
    }

    static T fma(T a, T b, T quotient, bool is_scaled) {
        if (!is_scaled) return std::fma(a, b, quotient);
        return std::ldexp(std::fmal(a, b, quotient), std::fabs(quotient) >= 1 ? Scale : -Scale);
    }

    static T fix_up(T quotient, T denominator, T numerator) {
        const T exact = numerator / denominator;
        const bool is_special = !std::isfinite(exact) || exact == 0;
        return is_special ? exact : std::copysign(quotient, exact);
    }
};
