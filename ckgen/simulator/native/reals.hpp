// The vector unit's floating-point arithmetic and conversions. gfx12's scalar forms run as these too.
#pragma once

#include "division.hpp"
#include "integers.hpp"

inline u64 pair_of(f32 low, f32 high) { return to_bits(low) | u64(to_bits(high)) << 32; }

// T is the operands' type, and Wide the one that computes.
#define ARITHMETIC(name, T, Wide) \
    COMPARISON(name, T), \
    VECTOR("v_add_" name, T, (T a, T b), a + b), \
    VECTOR("v_sub_" name, T, (T a, T b), a - b), \
    VECTOR("v_mul_" name, T, (T a, T b), a * b), \
    VECTOR("v_fma_" name, T, (T a, T b, T c), std::fma(Wide(a), Wide(b), Wide(c))), \
    VECTOR("v_min_" name, T, (T a, T b), least<Wide>(a, b)), \
    VECTOR("v_max_" name, T, (T a, T b), greatest<Wide>(a, b)), \
    VECTOR("v_floor_" name, T, (T a), std::floor(Wide(a))), \
    VECTOR("v_ceil_" name, T, (T a), std::ceil(Wide(a))), \
    VECTOR("v_trunc_" name, T, (T a), std::trunc(Wide(a))), \
    VECTOR("v_rndne_" name, T, (T a), std::rint(Wide(a)))
#define FULL_PRECISION(T) \
    VECTOR("v_fract_" #T, T, (T a), fraction(a)), \
    VECTOR("v_ldexp_" #T, T, (T a, i32 b), std::ldexp(a, b)), \
    VECTOR("v_frexp_mant_" #T, T, (T a), mantissa_of(a)), \
    VECTOR("v_frexp_exp_i32_" #T, i32, (T a), exponent_of(a)), \
    VECTOR("v_div_scale_" #T, Flagged<T>, (T a, T b, T c), Division<T>::scale(a, b, c)), \
    VECTOR("v_div_fmas_" #T, T, (T a, T b, T c, bool vcc), Division<T>::fma(a, b, c, vcc)), \
    VECTOR("v_div_fixup_" #T, T, (T a, T b, T c), Division<T>::fix_up(a, b, c)), \
    VECTOR("v_cvt_i32_" #T, i32, (T a), saturated<i32>(a)), \
    VECTOR("v_cvt_u32_" #T, u32, (T a), saturated<u32>(a)), \
    VECTOR("v_cvt_" #T "_i32", T, (i32 a), a), \
    VECTOR("v_cvt_" #T "_u32", T, (u32 a), a)
#define TRANSCENDENTAL(name, ...) VECTOR(name, f32, (f32 a), a = flushed(a), flushed(__VA_ARGS__))
#define FLOAT8(name, ...) \
    VECTOR("v_cvt_f32_" name, f32, (u32 a), __VA_ARGS__::decode(a)), \
    VECTOR("v_cvt_pk_f32_" name, u64, (u32 a), pair_of(__VA_ARGS__::decode(a), __VA_ARGS__::decode(a >> 8))), \
    VECTOR("v_cvt_pk_" name "_f32", u16, (f32 a, f32 b), __VA_ARGS__::encode(a) | __VA_ARGS__::encode(b) << 8)

inline const Operation RealOperations[] = {
    ARITHMETIC("f16", Half, f32),
    ARITHMETIC("f32", f32, f32),
    ARITHMETIC("f64", f64, f64),
    FULL_PRECISION(f32),
    FULL_PRECISION(f64),
    VECTOR("v_mad_f32", f32, (f32 a, f32 b, f32 c), flushed(flushed(flushed(a) * flushed(b)) + flushed(c))),
    VECTOR("v_fma_mix_f16", Half, (f32 a, f32 b, f32 c), std::fma(a, b, c)),
    VECTOR("v_min3_f32", f32, (f32 a, f32 b, f32 c), least(least(a, b), c)),
    VECTOR("v_max3_f32", f32, (f32 a, f32 b, f32 c), greatest(greatest(a, b), c)),
    VECTOR("v_minmax_f32", f32, (f32 a, f32 b, f32 c), greatest(least(a, b), c)),
    VECTOR("v_maxmin_f32", f32, (f32 a, f32 b, f32 c), least(greatest(a, b), c)),
    VECTOR("v_med3_f32", f32, (f32 a, f32 b, f32 c), median(a, b, c)),
    VECTOR("v_cmp_class_f16", bool, (u16 a, u32 classes), classes >> class_of<10>(a) & 1),
    VECTOR("v_cmp_class_f32", bool, (f32 a, u32 classes), classes >> class_of<23>(to_bits(a)) & 1),
    VECTOR("v_cmp_class_f64", bool, (f64 a, u32 classes), classes >> class_of<52>(to_bits(a)) & 1),

    TRANSCENDENTAL("v_rcp_f32", 1 / a),
    TRANSCENDENTAL("v_rsq_f32", 1 / std::sqrt(f64(a))),
    TRANSCENDENTAL("v_sqrt_f32", std::sqrt(a)),
    TRANSCENDENTAL("v_exp_f32", std::exp2(a)),
    TRANSCENDENTAL("v_log_f32", std::log2(a)),
    VECTOR("v_rcp_f16", Half, (Half a), 1 / a),
    VECTOR("v_rsq_f16", Half, (Half a), 1 / std::sqrt(a.value)),
    VECTOR("v_sqrt_f16", Half, (Half a), std::sqrt(a.value)),
    VECTOR("v_rcp_f64", f64, (f64 a), 1 / a),
    VECTOR("v_rsq_f64", f64, (f64 a), 1 / std::sqrt(a)),
    VECTOR("v_sqrt_f64", f64, (f64 a), std::sqrt(a)),
    VECTOR("v_trig_preop_f64", f64, (f64 a, u32 segment), part_of_two_over_pi(a, segment)),

    VECTOR("v_cvt_f32_f16", f32, (Half a), a),
    VECTOR("v_cvt_f16_f32", Half, (f32 a), a),
    VECTOR("v_cvt_f32_f64", f32, (f64 a), a),
    VECTOR("v_cvt_f64_f32", f64, (f32 a), a),
    VECTOR("v_cvt_f16_i16", Half, (i16 a), a),
    VECTOR("v_cvt_f16_u16", Half, (u16 a), a),
    VECTOR("v_cvt_f32_ubyte0", f32, (u32 a), u8(a)),
    VECTOR("v_cvt_f32_ubyte1", f32, (u32 a), u8(a >> 8)),
    VECTOR("v_cvt_f32_ubyte2", f32, (u32 a), u8(a >> 16)),
    VECTOR("v_cvt_f32_ubyte3", f32, (u32 a), u8(a >> 24)),
    VECTOR("v_pack_b32_f16", u32, (Half a, Half b), to_half(a) | to_half(b) << 16),
    VECTOR("v_cvt_pk_f16_f32", u32, (f32 a, f32 b), to_half(a) | to_half(b) << 16),
    FLOAT8("fp8", Float8<3, false>),
    FLOAT8("bf8", Float8<2, false>),
    FLOAT8("fp8fnuz", Float8<3, true>),
    FLOAT8("bf8fnuz", Float8<2, true>),
};
