// The scalar unit's arithmetic. Names are gfx11's, where it has the instruction.
#pragma once

#include "handlers.hpp"

template <class T>
inline Flagged<T> nonzero(T value) { return {value, value != 0}; }

inline Flagged<i32> with_overflow(i64 sum) { return {i32(sum), sum != i32(sum)}; }

#define LOGICAL(name, ...) \
    SCALAR(name "_b32", Flagged<u32>, (u32 a, u32 b), nonzero<u32>(__VA_ARGS__)), \
    SCALAR(name "_b64", Flagged<u64>, (u64 a, u64 b), nonzero<u64>(__VA_ARGS__))
#define SCALAR_COMPARISON(name, T) SCALAR("s_cmp_" name, bool, (T a, T b, u32 relations), holds(a, b, relations))

inline const Operation ScalarOperations[] = {
    SCALAR("s_mov_b32", u32, (u32 a), a),
    SCALAR("s_mov_b64", u64, (u64 a), a),
    SCALAR("s_cselect_b32", u32, (u32 a, u32 b, bool scc), scc ? a : b),
    SCALAR("s_cselect_b64", u64, (u64 a, u64 b, bool scc), scc ? a : b),
    SCALAR("s_sext_i32_i8", i32, (u32 a), i8(a)),
    SCALAR("s_sext_i32_i16", i32, (u32 a), i16(a)),
    SCALAR("s_pack_ll_b32_b16", u32, (u32 a, u32 b), b << 16 | (a & 0xffff)),
    SCALAR("s_pack_lh_b32_b16", u32, (u32 a, u32 b), (b & 0xffff0000) | (a & 0xffff)),
    SCALAR("s_pack_hl_b32_b16", u32, (u32 a, u32 b), b << 16 | a >> 16),
    SCALAR("s_pack_hh_b32_b16", u32, (u32 a, u32 b), (b & 0xffff0000) | a >> 16),

    SCALAR("s_add_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) + b)),
    SCALAR("s_sub_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) - b)),
    SCALAR("s_addc_u32", Flagged<u32>, (u32 a, u32 b, bool scc), with_carry(u64(a) + b + scc)),
    SCALAR("s_subb_u32", Flagged<u32>, (u32 a, u32 b, bool scc), with_carry(u64(a) - b - scc)),
    SCALAR("s_add_i32", Flagged<i32>, (i32 a, i32 b), with_overflow(i64(a) + b)),
    SCALAR("s_sub_i32", Flagged<i32>, (i32 a, i32 b), with_overflow(i64(a) - b)),
    SCALAR("s_add_nc_u64", u64, (u64 a, u64 b), a + b),
    SCALAR("s_sub_nc_u64", u64, (u64 a, u64 b), a - b),
    SCALAR("s_lshl1_add_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) * 2 + b)),
    SCALAR("s_lshl2_add_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) * 4 + b)),
    SCALAR("s_lshl3_add_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) * 8 + b)),
    SCALAR("s_lshl4_add_u32", Flagged<u32>, (u32 a, u32 b), with_carry(u64(a) * 16 + b)),
    SCALAR("s_mul_i32", u32, (u32 a, u32 b), a * b),
    SCALAR("s_mul_u64", u64, (u64 a, u64 b), a * b),
    SCALAR("s_mul_hi_u32", u32, (u32 a, u32 b), u64(a) * b >> 32),
    SCALAR("s_mul_hi_i32", i32, (i32 a, i32 b), i64(a) * b >> 32),
    SCALAR("s_abs_i32", Flagged<i32>, (i32 a), nonzero(a < 0 ? -a : a)),
    SCALAR("s_min_i32", Flagged<i32>, (i32 a, i32 b), {lesser(a, b), a < b}),
    SCALAR("s_min_u32", Flagged<u32>, (u32 a, u32 b), {lesser(a, b), a < b}),
    SCALAR("s_max_i32", Flagged<i32>, (i32 a, i32 b), {greater(a, b), a > b}),
    SCALAR("s_max_u32", Flagged<u32>, (u32 a, u32 b), {greater(a, b), a > b}),

    LOGICAL("s_and", a & b),
    LOGICAL("s_or", a | b),
    LOGICAL("s_xor", a ^ b),
    LOGICAL("s_nand", ~(a & b)),
    LOGICAL("s_nor", ~(a | b)),
    LOGICAL("s_xnor", ~(a ^ b)),
    LOGICAL("s_and_not1", a & ~b),
    LOGICAL("s_or_not1", a | ~b),
    LOGICAL("s_not", ~a),
    LOGICAL("s_lshl", a << b % (8 * sizeof a)),
    LOGICAL("s_lshr", a >> b % (8 * sizeof a)),
    SCALAR("s_ashr_i32", Flagged<i32>, (i32 a, u32 b), nonzero(a >> b % 32)),
    SCALAR("s_ashr_i64", Flagged<i64>, (i64 a, u32 b), nonzero(a >> b % 64)),
    SCALAR("s_bfe_u32", Flagged<u32>, (u32 a, u32 b), nonzero(bit_field(a, b % 32, b >> 16 & 127))),
    SCALAR("s_bfe_i32", Flagged<i32>, (i32 a, u32 b), nonzero(bit_field(a, b % 32, b >> 16 & 127))),
    SCALAR("s_bfe_u64", Flagged<u64>, (u64 a, u32 b), nonzero(bit_field(a, b % 64, b >> 16 & 127))),
    SCALAR("s_bfe_i64", Flagged<i64>, (i64 a, u32 b), nonzero(bit_field(a, b % 64, b >> 16 & 127))),
    SCALAR("s_bfm_b32", u32, (u32 a, u32 b), low_bits(a % 32) << b % 32),
    SCALAR("s_brev_b32", u32, (u32 a), reversed(a)),
    SCALAR("s_bitset0_b32", u32, (u32 bit, u32 old), old & ~(1u << bit % 32)),
    SCALAR("s_bitset1_b32", u32, (u32 bit, u32 old), old | 1u << bit % 32),
    SCALAR("s_bcnt1_i32_b32", Flagged<i32>, (u32 a), nonzero(__builtin_popcount(a))),
    SCALAR("s_bcnt1_i32_b64", Flagged<i32>, (u64 a), nonzero(__builtin_popcountll(a))),
    SCALAR("s_ctz_i32_b32", i32, (u32 a), trailing_zeros(a)),
    SCALAR("s_ctz_i32_b64", i32, (u64 a), trailing_zeros(a)),
    SCALAR("s_clz_i32_u32", i32, (u32 a), leading_zeros(a, 32)),
    SCALAR("s_clz_i32_u64", i32, (u64 a), leading_zeros(a, 64)),
    SCALAR("s_cls_i32", i32, (i32 a), leading_signs(a, 32)),

    SCALAR("s_bitcmp0_b32", bool, (u32 a, u32 bit), !(a >> bit % 32 & 1)),
    SCALAR("s_bitcmp1_b32", bool, (u32 a, u32 bit), a >> bit % 32 & 1),
    SCALAR("s_bitcmp0_b64", bool, (u64 a, u32 bit), !(a >> bit % 64 & 1)),
    SCALAR("s_bitcmp1_b64", bool, (u64 a, u32 bit), a >> bit % 64 & 1),
    SCALAR_COMPARISON("i32", i32),
    SCALAR_COMPARISON("u32", u32),
    SCALAR_COMPARISON("u64", u64),
    SCALAR_COMPARISON("f16", Half),
    SCALAR_COMPARISON("f32", f32),
};
