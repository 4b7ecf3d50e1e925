// Reads and writes operands, as the type that an instruction gives them. A bool is a bit of a lane mask.
#pragma once

#include <type_traits>

#include "floats.hpp"
#include "wave.hpp"

#define OUT_OF_LINE __attribute__((noinline))

// The results of an instruction that writes a lane mask too, or SCC.
template <class T>
struct Flagged {
    T value;
    bool flag;
};

template <class T>
constexpr bool IsHalf = std::is_same_v<T, Half>;
template <class T>
constexpr u32 Width = IsHalf<T> ? 16 : 8 * sizeof(T);
template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, u64, u32>;

inline u32 low_bits(u32 count) { return (u64(1) << count) - 1; }

template <class T>
inline Bits<T> uniform_bits(const Wave& wave, const Operand& operand) {
    if (operand.kind == Kind::Scalar) {
        const u32* words = wave.scalars + operand.value;
        return words[0] | (operand.words > 1 ? u64(words[1]) << 32 : 0);
    }
    if (operand.kind == Kind::Real) {
        const f64 real = bit_cast<f64>(operand.value);
        return sizeof(T) == 8 ? operand.value : IsHalf<T> || operand.is_half ? to_half(real) : bit_cast<u32>(f32(real));
    }
    if (operand.kind == Kind::Literal && std::is_same_v<T, f64>) return operand.value << 32;
    if (operand.kind == Kind::Literal && std::is_same_v<T, i64>) return i32(operand.value);
    return operand.value;
}

template <class T>
inline T from_bits(Bits<T> bits) {
    if constexpr (IsHalf<T>) return from_half(bits);
    else if constexpr (std::is_floating_point_v<T>) return bit_cast<T>(bits);
    else return T(bits);
}

template <class T>
inline Bits<T> to_bits(T value) {
    if constexpr (IsHalf<T>) return to_half(value);
    else if constexpr (std::is_floating_point_v<T>) return bit_cast<Bits<T>>(value);
    else return value;
}

template <class T>
OUT_OF_LINE T read_scalar(const Wave& wave, const Operand& operand) {
    return from_bits<T>(uniform_bits<T>(wave, operand));
}

// The destination `null` is a constant, and takes nothing.
OUT_OF_LINE inline void write_scalar(Wave& wave, const Operand& operand, u64 bits) {
    if (operand.kind != Kind::Scalar) return;
    wave.scalars[operand.value] = bits;
    if (operand.words > 1) wave.scalars[operand.value + 1] = bits >> 32;
}

template <class T>
inline void read_bits(const Wave& wave, const Operand& operand, Bits<T>* __restrict bits) {
    if (operand.kind == Kind::Vector) {
        const auto* registers = wave.vectors + operand.value;
        EACH_LANE(wave) bits[lane] = registers[0][lane] | (sizeof(T) == 8 ? u64(registers[1][lane]) << 32 : 0);
    } else {
        const Bits<T> uniform = uniform_bits<T>(wave, operand);
        EACH_LANE(wave) bits[lane] = uniform;
    }
    if (operand.bits) {
        const u32 above = 32 - operand.bits - operand.shift;
        const u32 unused = 32 - operand.bits;
        const u32 kept = operand.sign_extends ? ~0u : low_bits(operand.bits);
        EACH_LANE(wave) bits[lane] = i32(bits[lane] << above) >> unused & kept;
    }
    if (operand.is_half) EACH_LANE(wave) bits[lane] = bit_cast<u32>(from_half(bits[lane]));
    const Bits<T> sign = Bits<T>(1) << (Width<T> - 1);
    if (operand.absolute) EACH_LANE(wave) bits[lane] &= ~sign;
    if (operand.negated) EACH_LANE(wave) bits[lane] ^= sign;
}

// The operand's value in every lane. That is the register itself if it can be, and otherwise `buffer`.
template <class T>
OUT_OF_LINE const T* read(const Wave& wave, const Operand& operand, T* __restrict buffer) {
    if constexpr (std::is_same_v<T, bool>) {
        const u64 mask = uniform_bits<u64>(wave, operand);
        EACH_LANE(wave) buffer[lane] = mask >> lane & 1;
    } else {
        const bool is_plain = !(operand.bits || operand.absolute || operand.negated);
        if (Width<T> == 32 && operand.kind == Kind::Vector && is_plain) return (const T*)wave.vectors[operand.value];
        Bits<T> bits[64];
        read_bits<T>(wave, operand, bits);
        EACH_LANE(wave) buffer[lane] = from_bits<T>(bits[lane]);
    }
    return buffer;
}

// It writes one of a destination's registers, in the active lanes.
OUT_OF_LINE inline void write_words(Wave& wave, const Operand& operand, u32 word, const u32* __restrict values) {
    const u32 shift = operand.shift;
    const u32 part = operand.bits ? low_bits(operand.bits) << shift : ~0u;
    const u32 preserved = operand.preserves ? ~part : 0;
    for (u32 half = 0; half <= wave.is_wide; ++half) {
        u32* words = wave.vectors[operand.value + word] + 32 * half;
        const u32 active = wave.scalars[Exec + half];
        for (u32 lane = 0; lane < 32; ++lane) {
            const u32 written = (values[32 * half + lane] << shift & part) | (words[lane] & preserved);
            words[lane] = active >> lane & 1 ? written : words[lane];
        }
    }
}

template <class T>
OUT_OF_LINE void write(Wave& wave, const Instruction& instruction, T* values) {
    const Operand& operand = instruction.operands[0];
    if constexpr (IsHalf<T> || std::is_floating_point_v<T>) {
        if (instruction.clamps) EACH_LANE(wave) values[lane] = least<f64>(greatest<f64>(values[lane], 0), 1);
    }
    if (operand.kind != Kind::Vector) return write_scalar(wave, operand, to_bits(values[0]));
    u32 words[64];
    for (u32 word = 0; 32 * word < Width<T>; ++word) {
        EACH_LANE(wave) words[lane] = to_bits(values[lane]) >> 32 * word;
        write_words(wave, operand, word, words);
    }
}

// Lanes that are masked off give 0.
OUT_OF_LINE inline void write_mask(Wave& wave, const Operand& operand, const bool* flags) {
    u64 mask = 0;
    EACH_LANE(wave) mask |= u64(flags[lane]) << lane;
    write_scalar(wave, operand, mask & wave.exec());
}
