// Makes an instruction's handler from a function of one lane's values, whose signature gives the operands' types.
#pragma once

#include <utility>

#include "operands.hpp"

template <class T>
constexpr bool IsFlagged = false;
template <class T>
constexpr bool IsFlagged<Flagged<T>> = true;

template <class T>
struct Buffer {
    T values[64];
    Buffer() {}  // This keeps the values from being zeroed.
};

template <class Lane, class Signature = decltype(Lane::compute)>
struct Lifted;

template <class Lane, class Result, class... Sources>
struct Lifted<Lane, Result(Sources...)> {
    using Places = std::index_sequence_for<Sources...>;

    static void vector(Wave& wave, const Instruction& instruction) { vector(wave, instruction, Places()); }
    static void scalar(Wave& wave, const Instruction& instruction) { scalar(wave, instruction, Places()); }

  private:
    template <std::size_t... Place>
    static void vector(Wave& wave, const Instruction& instruction, std::index_sequence<Place...>) {
        const Operand* sources = instruction.operands + 1 + IsFlagged<Result>;
        in_each_lane(wave, instruction, read(wave, sources[Place], Buffer<Sources>().values + 0)...);
    }

    static void in_each_lane(Wave& wave, const Instruction& instruction, const Sources*... sources) {
        Result results[64];
        EACH_LANE(wave) results[lane] = Lane::compute(sources[lane]...);
        if constexpr (IsFlagged<Result>) {
            decltype(Result::value) values[64];
            bool flags[64];
            EACH_LANE(wave) values[lane] = results[lane].value, flags[lane] = results[lane].flag;
            write(wave, instruction, values);
            write_mask(wave, instruction.operands[1], flags);
        } else if constexpr (std::is_same_v<Result, bool>) {
            write_mask(wave, instruction.operands[0], results);
        } else {
            write(wave, instruction, results);
        }
    }

    // In a scalar instruction a bool, read or written, is SCC.
    template <class T>
    static T scalar_source(const Wave& wave, const Operand& operand) {
        if constexpr (std::is_same_v<T, bool>) return wave.scc;
        else return read_scalar<T>(wave, operand);
    }

    template <std::size_t... Place>
    static void scalar(Wave& wave, const Instruction& instruction, std::index_sequence<Place...>) {
        const Operand* sources = instruction.operands + !std::is_same_v<Result, bool>;
        const Result result = Lane::compute(scalar_source<Sources>(wave, sources[Place])...);
        if constexpr (IsFlagged<Result>) {
            write_scalar(wave, instruction.operands[0], to_bits(result.value));
            wave.scc = result.flag;
        } else if constexpr (std::is_same_v<Result, bool>) {
            wave.scc = result;
        } else {
            write_scalar(wave, instruction.operands[0], to_bits(result) & (Width<Result> == 16 ? 0xffff : ~u64(0)));
        }
    }
};

// A row of a table: the name, the result's type, the sources, and the result.
#define LIFTED(unit, name, Result, sources, ...) \
    Operation { \
        name, [] { \
            struct Lane { \
                static Result compute sources { return __VA_ARGS__; } \
            }; \
            return Handler(Lifted<Lane>::unit); \
        }() \
    }
#define VECTOR(...) LIFTED(vector, __VA_ARGS__)
#define SCALAR(...) LIFTED(scalar, __VA_ARGS__)

// The bits of `relations` accept less, equal, greater and unordered.
template <class T>
inline bool holds(T a, T b, u32 relations) {
    return relations & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8);
}

template <class T>
inline T lesser(T a, T b) { return a < b ? a : b; }

template <class T>
inline T greater(T a, T b) { return a > b ? a : b; }

inline Flagged<u32> with_carry(u64 sum) { return {u32(sum), bool(sum >> 32)}; }

inline u32 reversed(u32 bits) {
    u32 result = 0;
    for (u32 bit = 0; bit < 32; ++bit) result |= (bits >> bit & 1) << (31 - bit);
    return result;
}

template <class T>
inline T bit_field(T bits, u32 first, u32 count) {
    if (first + count >= Width<T>) return bits >> first;
    return count ? T(Bits<T>(bits) << (Width<T> - first - count)) >> (Width<T> - count) : 0;
}

// These three give -1 if there is no such bit.
inline i32 leading_zeros(u64 bits, u32 width) { return bits ? __builtin_clzll(bits) - (64 - width) : -1; }
inline i32 leading_signs(i64 bits, u32 width) { return leading_zeros(bits < 0 ? ~bits : bits, width); }
inline i32 trailing_zeros(u64 bits) { return bits ? __builtin_ctzll(bits) : -1; }
