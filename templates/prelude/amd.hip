// The prelude for AMD GPUs. It needs no header, not even hiprtc's built-in one.

#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define DEVICE __device__ inline __attribute__((always_inline))

{% include "prelude/parts/types.hip" %}

// The body reads the argument segment itself: a parameter indexed at run time is copied to scratch.
#define KERNEL(symbol, body, MaxThreads, MinBlocks) \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, MaxThreads))) void symbol(Arguments) { \
        body(*(const Arguments*)__builtin_amdgcn_kernarg_segment_ptr()); \
    }

// The argument segment, at an address that the compiler takes for a new one.
DEVICE const void* fresh_arguments() {
    auto segment = __builtin_amdgcn_kernarg_segment_ptr();
    asm volatile("" : "+s"(segment));
    return (const void*)segment;
}
#define FRESH_ARGUMENTS fresh_arguments()

// For kernels/hints.hip. To the compiler, these use a vector register, use a scalar one, and change a vector one.
#define USE_VALUE(value) asm volatile("" : : "v"(value))
#define USE_ARGUMENT(argument) asm volatile("" : : "s"(argument))
#define RENEW_VALUE(value) asm volatile("" : "+v"(value))

struct Index3 {
    u32 x, y, z;
};

extern "C" __device__ __attribute__((const)) __SIZE_TYPE__ __ockl_get_num_groups(u32);

#define threadIdx (Index3{__builtin_amdgcn_workitem_id_x(), 0, 0})
#define blockDim (Index3{__builtin_amdgcn_workgroup_size_x(), 1, 1})
#define blockIdx \
    (Index3{__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(), __builtin_amdgcn_workgroup_id_z()})
#define gridDim \
    (Index3{u32(__ockl_get_num_groups(0)), u32(__ockl_get_num_groups(1)), u32(__ockl_get_num_groups(2))})

DEVICE void block_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#define __syncthreads block_barrier

DEVICE char* shared_memory() {
    extern __shared__ __attribute__((aligned(16))) char dynamic_shared[];
    return dynamic_shared;
}

{% include "prelude/parts/amd_exchange.hip" %}

// True for the whole wave if any lane's condition is.
DEVICE bool may_hold_in_wave(bool condition) { return __builtin_amdgcn_ballot_w{{ target.wave_size }}(condition) != 0; }

{% include "prelude/parts/no_clusters.hip" %}

DEVICE float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }

DEVICE u32 pack_halves(float low, float high) {
    using Halves = _Float16 __attribute__((ext_vector_type(2)));
    return bit_cast<u32>(Halves{_Float16(low), _Float16(high)});
}

{% include "prelude/parts/bfloat.hip" %}

DEVICE u32 mul_high(u32 a, u32 b) { return u64(a) * b >> 32; }
DEVICE u64 mul_high(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

namespace hardware {
DEVICE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float rcp(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }
{% if target.name.startswith(("gfx94", "gfx95", "gfx12")) %}

// The same instructions give the FNUZ forms on gfx942, and the OCP forms on later chips.
#define HARDWARE_FLOAT8_IS_FNUZ {{ target.name.startswith("gfx94") | lower }}

template <int Mantissa>
DEVICE float float8_to_float(u32 word, int byte) {
    if constexpr (Mantissa == 3) return __builtin_amdgcn_cvt_f32_fp8(word >> 8 * byte, 0);
    else return __builtin_amdgcn_cvt_f32_bf8(word >> 8 * byte, 0);
}

// The conversion does not saturate, and a median would lose a NaN.
template <int Mantissa>
DEVICE u32 pack_float8s(float low, float high, float largest) {
    low = low != low ? low : __builtin_amdgcn_fmed3f(low, -largest, largest);
    high = high != high ? high : __builtin_amdgcn_fmed3f(high, -largest, largest);
    if constexpr (Mantissa == 3) return __builtin_amdgcn_cvt_pk_fp8_f32(low, high, 0, false);
    else return __builtin_amdgcn_cvt_pk_bf8_f32(low, high, 0, false);
}
{% endif %}
{% if target.name.startswith("gfx94") %}

// Four codes of an OCP form. A magnitude has the code that half of it has in the FNUZ form, whose bias is one more.
#define HARDWARE_PACKS_OCP_WORDS

template <int Mantissa>
DEVICE u32 pack_ocp_word(const float (&values)[4], float largest) {
    float halved[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float magnitude = __builtin_fabsf(values[i]);
        halved[i] = (magnitude > largest ? largest : magnitude) * 0.5f;
    }
    u32 codes;
    if constexpr (Mantissa == 3) {
        codes = __builtin_amdgcn_cvt_pk_fp8_f32(halved[0], halved[1], bit_cast<int>(halved[0]), false);
        codes = __builtin_amdgcn_cvt_pk_fp8_f32(halved[2], halved[3], codes, true);
    } else {
        codes = __builtin_amdgcn_cvt_pk_bf8_f32(halved[0], halved[1], bit_cast<int>(halved[0]), false);
        codes = __builtin_amdgcn_cvt_pk_bf8_f32(halved[2], halved[3], codes, true);
    }
    codes -= codes >> 7 & 0x01010101;  // a NaN goes from 0x80 to 0x7f
    const u32 low_signs = __builtin_amdgcn_perm(bit_cast<u32>(values[1]), bit_cast<u32>(values[0]), 0x0c0c0703);
    const u32 high_signs = __builtin_amdgcn_perm(bit_cast<u32>(values[3]), bit_cast<u32>(values[2]), 0x07030c0c);
    return ((low_signs | high_signs) & 0x80808080) | codes;
}
{% endif %}
}  // namespace hardware

// ROCm's device library, which hiprtc links.
#define LIBRARY_F32(function) __ocml_##function##_f32
#define LIBRARY_F64(function) __ocml_##function##_f64
#define UNARY(function) \
    __device__ float LIBRARY_F32(function)(float); \
    __device__ double LIBRARY_F64(function)(double);
#define BINARY(function) \
    __device__ float LIBRARY_F32(function)(float, float); \
    __device__ double LIBRARY_F64(function)(double, double);
extern "C" {
BINARY(fmin) BINARY(fmax) BINARY(pow) BINARY(fmod)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(erf) UNARY(erfc)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
}
#undef UNARY
#undef BINARY

{% include "prelude/parts/math.hip" %}

// One instruction moves a vector at any address of global memory.
constexpr bool AnyAlignment = true;

// Address space 1 is global memory; an unqualified pointer may cost a flat access.
template <int Count>
struct WordAccess {
    typedef u32 __attribute__((ext_vector_type(Count), may_alias)) Value;
    typedef Value __attribute__((address_space(1), aligned(1))) Global;
};

template <int Bytes>
struct NarrowAccess {
    typedef Narrow<Bytes> __attribute__((address_space(1), aligned(1), may_alias)) Global;
};
template <int Bytes> using GlobalNarrow = typename NarrowAccess<Bytes>::Global;

template <int Count, bool NonTemporal>
DEVICE void load_words(u32* words, const void* global) {
    using Global = typename WordAccess<Count>::Global;
    typename WordAccess<Count>::Value value;
    if constexpr (NonTemporal) {
        value = __builtin_nontemporal_load((const Global*)global);
    } else {
        value = *(const Global*)global;
    }
#pragma unroll
    for (int word = 0; word < Count; ++word) {
        words[word] = value[word];
    }
}

template <int Count, bool NonTemporal>
DEVICE void store_words(void* global, const u32* words) {
    using Global = typename WordAccess<Count>::Global;
    typename WordAccess<Count>::Value value;
#pragma unroll
    for (int word = 0; word < Count; ++word) {
        value[word] = words[word];
    }
    if constexpr (NonTemporal) {
        __builtin_nontemporal_store(value, (Global*)global);
    } else {
        *(Global*)global = value;
    }
}

template <int Bytes, bool NonTemporal = false>
DEVICE void stage(void* shared, const void* global) {
    if constexpr (Bytes < 4) {
        typedef Narrow<Bytes> __attribute__((may_alias)) Value;
        *(Value*)shared = *(const GlobalNarrow<Bytes>*)global;
    } else {
        using Access = WordAccess<Bytes / 4>;
        if constexpr (NonTemporal) *(typename Access::Value*)shared = __builtin_nontemporal_load((const typename Access::Global*)global);
        else *(typename Access::Value*)shared = *(const typename Access::Global*)global;
    }
}

DEVICE void stage_commit() {}

template <int Pending = 0>
DEVICE void stage_wait() {}
