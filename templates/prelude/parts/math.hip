// The accurate functions, from the library that LIBRARY_F32 and LIBRARY_F64 name.
#ifndef FUSED
#define FUSED(function) __builtin_##function
#endif
#define UNARY(name, function) \
    DEVICE float name(float x) { return LIBRARY_F32(function)(x); } \
    DEVICE double name(double x) { return LIBRARY_F64(function)(x); }
#define BINARY(name, function) \
    DEVICE float name(float x, float y) { return LIBRARY_F32(function)(x, y); } \
    DEVICE double name(double x, double y) { return LIBRARY_F64(function)(x, y); }

namespace math {
BINARY(min, fmin) BINARY(max, fmax) BINARY(pow, pow) BINARY(fmod, fmod)
UNARY(abs, fabs) UNARY(floor, floor) UNARY(ceil, ceil) UNARY(rint, rint) UNARY(sqrt, sqrt)
UNARY(expm1, expm1) UNARY(log, log) UNARY(log1p, log1p) UNARY(log2, log2) UNARY(log10, log10)
UNARY(erf, erf) UNARY(erfc, erfc)
UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan)
UNARY(asin, asin) UNARY(acos, acos) UNARY(atan, atan)
UNARY(sinh, sinh) UNARY(cosh, cosh) UNARY(tanh, tanh)
UNARY(asinh, asinh) UNARY(acosh, acosh) UNARY(atanh, atanh)

DEVICE float fma(float a, float b, float c) { return FUSED(fmaf)(a, b, c); }
DEVICE double fma(double a, double b, double c) { return FUSED(fma)(a, b, c); }

DEVICE double exp(double x) { return LIBRARY_F64(exp)(x); }
DEVICE double rcp(double x) { return 1.0 / x; }
DEVICE double rsqrt(double x) { return 1.0 / sqrt(x); }

// One instruction each, good to about an ulp; subnormal arguments and results count as zero.
DEVICE float exp(float x) { return hardware::exp2(x * 1.44269504088896341f); }
DEVICE float rcp(float x) { return hardware::rcp(x); }
DEVICE float rsqrt(float x) { return hardware::rsqrt(x); }
}  // namespace math

#undef UNARY
#undef BINARY
