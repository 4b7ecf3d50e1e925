// The vector unit's integer arithmetic. Names are gfx11's, where it has the instruction.
#pragma once

#include "handlers.hpp"

inline u32 u24(u32 bits) { return bits & 0xffffff; }
inline i32 i24(u32 bits) { return i32(bits << 8) >> 8; }

inline Flagged<u64> sum_with_carry(u64 a, u64 b) { return {a + b, a + b < a}; }
inline Flagged<i64> sum_with_sign(i64 a, i64 b) { return {a + b, __int128(a) + b < 0}; }

// A selector picks one of the eight bytes, the sign of one of the four halves, 0x00 or 0xff.
inline u32 permuted_bytes(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (u32 shift = 0; shift < 32; shift += 8) {
        const u32 selector = selectors >> shift & 0xff;
        const bool is_filled = selector < 12 ? bytes >> (selector % 4 * 16 + 15) & 1 : selector > 12;
        result |= (selector < 8 ? bytes >> 8 * selector & 0xff : is_filled * 0xff) << shift;
    }
    return result;
}

// Each bit of the result is looked up in a table of eight, by the same bit of a, b and c. That of a counts four.
inline u32 by_truth_table(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (u32 row = 0; row < 8; ++row) {
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
}

#define COMPARISON(name, T) VECTOR("v_cmp_" name, bool, (T a, T b, u32 relations), holds(a, b, relations))
#define ORDERED(T) \
    COMPARISON(#T, T), \
    VECTOR("v_min_" #T, T, (T a, T b), lesser(a, b)), \
    VECTOR("v_max_" #T, T, (T a, T b), greater(a, b)), \
    VECTOR("v_min3_" #T, T, (T a, T b, T c), lesser(lesser(a, b), c)), \
    VECTOR("v_max3_" #T, T, (T a, T b, T c), greater(greater(a, b), c)), \
    VECTOR("v_med3_" #T, T, (T a, T b, T c), greater(lesser(a, b), lesser(greater(a, b), c))), \
    VECTOR("v_add_nc_" #T, T, (T a, T b), a + b), \
    VECTOR("v_sub_nc_" #T, T, (T a, T b), a - b), \
    VECTOR("v_add_nc_" #T " clamp", T, (T a, T b), saturated<T>(i64(a) + b)), \
    VECTOR("v_sub_nc_" #T " clamp", T, (T a, T b), saturated<T>(i64(a) - b))

inline const Operation IntegerOperations[] = {
    VECTOR("v_mov_b16", u16, (u16 a), a),
    VECTOR("v_mov_b32", u32, (u32 a), a),
    VECTOR("v_mov_b64", u64, (u64 a), a),
    VECTOR("v_cvt_u32_u16", u32, (u16 a), a),
    VECTOR("v_cvt_i32_i16", i32, (i16 a), a),
    VECTOR("v_cndmask_b16", u16, (u16 a, u16 b, bool chosen), chosen ? b : a),
    VECTOR("v_cndmask_b32", u32, (u32 a, u32 b, bool chosen), chosen ? b : a),

    ORDERED(i16),
    ORDERED(u16),
    ORDERED(i32),
    ORDERED(u32),
    COMPARISON("i64", i64),
    COMPARISON("u64", u64),
    VECTOR("v_minmax_i32", i32, (i32 a, i32 b, i32 c), greater(lesser(a, b), c)),
    VECTOR("v_maxmin_i32", i32, (i32 a, i32 b, i32 c), lesser(greater(a, b), c)),
    VECTOR("v_minmax_u32", u32, (u32 a, u32 b, u32 c), greater(lesser(a, b), c)),
    VECTOR("v_maxmin_u32", u32, (u32 a, u32 b, u32 c), lesser(greater(a, b), c)),

    VECTOR("v_add_co_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) + b)),
    VECTOR("v_sub_co_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) - b)),
    VECTOR("v_add_co_ci_u32", Flagged<u32>, (u32 a, u32 b, bool carry), with_carry(u64(a) + b + carry)),
    VECTOR("v_sub_co_ci_u32", Flagged<u32>, (u32 a, u32 b, bool borrow), with_carry(u64(a) - b - borrow)),
    VECTOR("v_add3_u32", u32, (u32 a, u32 b, u32 c), a + b + c),
    VECTOR("v_xad_u32", u32, (u32 a, u32 b, u32 c), (a ^ b) + c),
    VECTOR("v_sad_u32", u32, (u32 a, u32 b, u32 c), greater(a, b) - lesser(a, b) + c),
    VECTOR("v_add_lshl_u32", u32, (u32 a, u32 b, u32 c), (a + b) << c % 32),
    VECTOR("v_lshl_add_u32", u32, (u32 a, u32 b, u32 c), (a << b % 32) + c),
    VECTOR("v_lshl_add_u64", u64, (u64 a, u32 b, u64 c), (a << b % 8) + c),

    VECTOR("v_mul_lo_u16", u16, (u16 a, u16 b), u32(a) * b),
    VECTOR("v_mul_lo_u32", u32, (u32 a, u32 b), a * b),
    VECTOR("v_mul_hi_u32", u32, (u32 a, u32 b), u64(a) * b >> 32),
    VECTOR("v_mul_hi_i32", i32, (i32 a, i32 b), i64(a) * b >> 32),
    VECTOR("v_mul_u32_u24", u32, (u32 a, u32 b), u24(a) * u24(b)),
    VECTOR("v_mul_i32_i24", i32, (u32 a, u32 b), i24(a) * i24(b)),
    VECTOR("v_mul_hi_u32_u24", u32, (u32 a, u32 b), u64(u24(a)) * u24(b) >> 32),
    VECTOR("v_mul_hi_i32_i24", i32, (u32 a, u32 b), i64(i24(a)) * i24(b) >> 32),
    VECTOR("v_mad_u16", u16, (u16 a, u16 b, u16 c), u32(a) * b + c),
    VECTOR("v_mad_u32_u16", u32, (u16 a, u16 b, u32 c), u32(a) * b + c),
    VECTOR("v_mad_i32_i16", i32, (i16 a, i16 b, i32 c), a * b + c),
    VECTOR("v_mad_u32_u24", u32, (u32 a, u32 b, u32 c), u24(a) * u24(b) + c),
    VECTOR("v_mad_i32_i24", i32, (u32 a, u32 b, i32 c), i24(a) * i24(b) + c),
    VECTOR("v_mad_u64_u32", Flagged<u64>, (u32 a, u32 b, u64 c), sum_with_carry(u64(a) * b, c)),
    VECTOR("v_mad_i64_i32", Flagged<i64>, (i32 a, i32 b, i64 c), sum_with_sign(i64(a) * b, c)),

    VECTOR("v_not_b16", u16, (u16 a), ~a),
    VECTOR("v_and_b16", u16, (u16 a, u16 b), a & b),
    VECTOR("v_or_b16", u16, (u16 a, u16 b), a | b),
    VECTOR("v_xor_b16", u16, (u16 a, u16 b), a ^ b),
    VECTOR("v_not_b32", u32, (u32 a), ~a),
    VECTOR("v_and_b32", u32, (u32 a, u32 b), a & b),
    VECTOR("v_or_b32", u32, (u32 a, u32 b), a | b),
    VECTOR("v_xor_b32", u32, (u32 a, u32 b), a ^ b),
    VECTOR("v_xnor_b32", u32, (u32 a, u32 b), ~(a ^ b)),
    VECTOR("v_or3_b32", u32, (u32 a, u32 b, u32 c), a | b | c),
    VECTOR("v_xor3_b32", u32, (u32 a, u32 b, u32 c), a ^ b ^ c),
    VECTOR("v_bitop3_b16", u16, (u16 a, u16 b, u16 c, u32 table), by_truth_table(a, b, c, table)),
    VECTOR("v_bitop3_b32", u32, (u32 a, u32 b, u32 c, u32 table), by_truth_table(a, b, c, table)),
    VECTOR("v_and_or_b32", u32, (u32 a, u32 b, u32 c), (a & b) | c),
    VECTOR("v_lshl_or_b32", u32, (u32 a, u32 b, u32 c), a << b % 32 | c),
    VECTOR("v_lshlrev_b16", u16, (u16 count, u16 a), a << count % 16),
    VECTOR("v_lshrrev_b16", u16, (u16 count, u16 a), a >> count % 16),
    VECTOR("v_ashrrev_i16", i16, (u16 count, i16 a), a >> count % 16),
    VECTOR("v_lshlrev_b32", u32, (u32 count, u32 a), a << count % 32),
    VECTOR("v_lshrrev_b32", u32, (u32 count, u32 a), a >> count % 32),
    VECTOR("v_ashrrev_i32", i32, (u32 count, i32 a), a >> count % 32),
    VECTOR("v_lshlrev_b64", u64, (u32 count, u64 a), a << count % 64),
    VECTOR("v_lshrrev_b64", u64, (u32 count, u64 a), a >> count % 64),
    VECTOR("v_ashrrev_i64", i64, (u32 count, i64 a), a >> count % 64),
    VECTOR("v_alignbit_b32", u32, (u32 a, u32 b, u32 c), (u64(a) << 32 | b) >> c % 32),
    VECTOR("v_alignbyte_b32", u32, (u32 a, u32 b, u32 c), (u64(a) << 32 | b) >> c % 4 * 8),
    VECTOR("v_perm_b32", u32, (u32 a, u32 b, u32 c), permuted_bytes(u64(a) << 32 | b, c)),
    VECTOR("v_bfe_u32", u32, (u32 a, u32 b, u32 c), bit_field(a, b % 32, c % 32)),
    VECTOR("v_bfe_i32", i32, (i32 a, u32 b, u32 c), bit_field(a, b % 32, c % 32)),
    VECTOR("v_bfi_b32", u32, (u32 a, u32 b, u32 c), (a & b) | (~a & c)),
    VECTOR("v_bfm_b32", u32, (u32 a, u32 b), low_bits(a % 32) << b % 32),
    VECTOR("v_bfrev_b32", u32, (u32 a), reversed(a)),
    VECTOR("v_bcnt_u32_b32", u32, (u32 a, u32 b), __builtin_popcount(a) + b),
    VECTOR("v_ctz_i32_b32", i32, (u32 a), trailing_zeros(a)),
    VECTOR("v_clz_i32_u32", i32, (u32 a), leading_zeros(a, 32)),
    VECTOR("v_cls_i32", i32, (i32 a), leading_signs(a, 32)),
};
