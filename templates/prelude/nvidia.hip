// The prelude for NVIDIA GPUs. NVRTC has no headers, so what they would give is inline PTX.

#define DEVICE __device__ __forceinline__
#define __builtin_memcpy memcpy

{% include "prelude/parts/types.hip" %}

#if __CUDA_ARCH__ >= 900
// A kernel may be launched while the one before it still runs, which hides the launch's latency. It waits
// for that one's memory before anything else. The variable tells the back end that this code does so. A kernel that
// overloads `awaits_itself` waits later, where it chooses. Then it lets the next be launched, unless its instance's
// own ReleasesEarly is false.
extern "C" { __device__ int ckgen_awaits_predecessor; }
constexpr bool ReleasesEarly = true;
#define AWAIT_PREDECESSOR \
    asm volatile("griddepcontrol.wait;" ::: "memory"); \
    if (ReleasesEarly) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#else
#define AWAIT_PREDECESSOR
#endif

template <class Arguments>
DEVICE constexpr bool awaits_itself(const Arguments&) { return false; }

// Without __grid_constant__, a parameter indexed at run time is copied to local memory.
#define KERNEL(symbol, body, MaxThreads, MinBlocks) \
    extern "C" __global__ void __launch_bounds__(MaxThreads, MinBlocks) \
    symbol(const __grid_constant__ Arguments arguments) { \
        if (!awaits_itself(arguments)) { AWAIT_PREDECESSOR } \
        body(arguments); \
    }

extern __shared__ __align__(16) char dynamic_shared[];

DEVICE char* shared_memory() { return dynamic_shared; }

// One step of an all-reduce: the value of a lane in the other half of this group of 2 * Step lanes.
template <int Step>
DEVICE u32 exchange(u32 value) { return __shfl_xor_sync(0xffffffff, value, Step); }

#if __CUDA_ARCH__ >= 800
#define HAS_WAVE_MAXIMUM
DEVICE i32 wave_maximum(i32 value) { return __reduce_max_sync(0xffffffff, value); }
#endif

// True for the whole wave if any lane's condition is. The whole wave calls it.
DEVICE bool may_hold_in_wave(bool condition) { return __any_sync(0xffffffff, condition); }

{% if target.cluster_size > 1 %}
// A release waits for all earlier stores. To say only "I have started" or "I have read", do without.
template <bool Release = true>
DEVICE void cluster_arrive() {
    if constexpr (Release) {
        asm volatile("barrier.cluster.arrive.release;" ::: "memory");
    } else {
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }
}

DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

template <class T>
DEVICE T* cluster_peer(T* shared, int rank) {
    T* peer;
    asm("mapa.u64 %0, %1, %2;" : "=l"(peer) : "l"(shared), "r"(rank));
    return peer;
}

// parts/mailbox.hip says what these do. An mbarrier counts the bytes that arrive, which saves a second
// cluster barrier and the device-wide fence of its release.
DEVICE void mailbox_open(u64* boxes, int count = 1) {
    if (threadIdx.x < count) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                     "fence.mbarrier_init.release.cluster;"
                     :: "r"(u32(__cvta_generic_to_shared(boxes + threadIdx.x))) : "memory");
    }
    cluster_arrive<false>();
}

DEVICE u32 peer_offset(const void* shared, int rank) {
    u32 offset;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(offset) : "r"(u32(__cvta_generic_to_shared(shared))), "r"(rank));
    return offset;
}

#define SEND "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
template <int Count>
DEVICE void mailbox_send(u64* box, u32* slot, int rank, const u32* words) {
    const u32 to = peer_offset(slot, rank), counter = peer_offset(box, rank);
    if constexpr (Count == 4) {
        asm volatile(SEND ".v4.b32 [%0], { %2, %3, %4, %5 }, [%1];"
                     :: "r"(to), "r"(counter), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
    } else if constexpr (Count == 2) {
        asm volatile(SEND ".v2.b32 [%0], { %2, %3 }, [%1];" :: "r"(to), "r"(counter), "r"(words[0]), "r"(words[1]) : "memory");
    } else {
        asm volatile(SEND ".b32 [%0], %2, [%1];" :: "r"(to), "r"(counter), "r"(words[0]) : "memory");
    }
}
#undef SEND

DEVICE void mailbox_wait(u64* box, int bytes, u32 use = 0) {
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :: "r"(u32(__cvta_generic_to_shared(box))), "r"(bytes) : "memory");
    }
    for (u32 full = 0; !full;) {
        asm volatile("{ .reg .pred full; mbarrier.try_wait.parity.shared::cta.b64 full, [%1], %2; selp.u32 %0, 1, 0, full; }"
                     : "=r"(full) : "r"(u32(__cvta_generic_to_shared(box))), "r"(use % 2) : "memory");
    }
}
{% else %}
{% include "prelude/parts/no_clusters.hip" %}
{% endif %}

// The driver gives each cooperative launch a word for its barrier, whose address follows from two special registers.
// The blocks' arrivals add up to the word's top bit, and leave the others as they were.
DEVICE u32* grid_barrier() {
    u32 high, low;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    return (u32*)(u64(high) << 32 | low) + 1;
}

// One thread of each block arrives, and later waits with the ticket that it got.
DEVICE u32 grid_arrive() {
    const u32 share = blockIdx.x == 0 ? 0x80000000 - (gridDim.x - 1) : 1;
    u32 ticket;
    asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(grid_barrier()), "r"(share) : "memory");
    return ticket;
}

DEVICE void grid_wait(u32 ticket) {
    for (u32 now = ticket; i32(now ^ ticket) >= 0;) {
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(grid_barrier()) : "memory");
    }
}

// Eight aligned bytes arrive as one, so each word travels beside its own mark.
DEVICE void post_pair(u32* marked, u32 first, u32 second) {
    const u64 mark = u64(1) << 32;
    asm volatile("st.relaxed.gpu.global.v2.u64 [%0], { %1, %2 };" :: "l"(marked), "l"(mark | first), "l"(mark | second) : "memory");
}

DEVICE bool take_pair(const u32* marked, u32& first, u32& second) {
    u64 low, high;
    asm volatile("ld.relaxed.gpu.global.v2.u64 { %0, %1 }, [%2];" : "=l"(low), "=l"(high) : "l"(marked) : "memory");
    first = low;
    second = high;
    return (low & high) >> 32;
}

DEVICE void await_posts() { asm volatile("nanosleep.u32 50;"); }

DEVICE float half_to_float(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 pack_halves(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 pack_bfloats(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#else
DEVICE u32 round_to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE u32 pack_halves(float low, float high) { return round_to_half(low) | round_to_half(high) << 16; }

{% include "prelude/parts/bfloat.hip" %}

#endif

DEVICE u32 mul_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 mul_high(u64 a, u64 b) { return __umul64hi(a, b); }

namespace hardware {
DEVICE float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float rcp(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float rsqrt(float x) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#if __CUDA_ARCH__ >= 800
#define HARDWARE_MAXIMUM_PASSES_NAN

// It is for reductions only: NVRTC never merges equal asm statements, so each lane would repeat what follows from one.
DEVICE float maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

#if __CUDA_ARCH__ >= 890
#define HARDWARE_FLOAT8_IS_FNUZ false

// The instruction converts a pair, so neighbouring bytes share one.
template <int Mantissa>
DEVICE float float8_to_float(u32 word, int byte) {
    const u16 pair = word >> (byte / 2 * 16);
    u32 halves;
    if constexpr (Mantissa == 3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return half_to_float(halves >> (byte % 2 * 16));
}

template <int Mantissa>
DEVICE u32 pack_float8s(float low, float high, float) {
    u16 pair;
    if constexpr (Mantissa == 3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif
}  // namespace hardware

#define LIBRARY_F32(function) ::function##f
#define LIBRARY_F64(function) ::function
#if __CUDA_ARCH__ >= 900  // On older chips, the call takes registers that a block of 1024 threads lacks.
#define RARE __device__ __noinline__
#endif
#define FUSED(function) ::function

{% include "prelude/parts/math.hip" %}

constexpr bool AnyAlignment = false;
template <int Bytes> using GlobalNarrow = Narrow<Bytes>;

// PTX, so that an access is never split or generic. ptxas still schedules and predicates it.
// The cache operator .cs marks data as streaming: it is evicted first.
#define LOAD_WORDS(instruction) \
    if constexpr (Count == 4) { \
        asm volatile(instruction ".v4.u32 { %0, %1, %2, %3 }, [%4];" \
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(address) : "memory"); \
    } else if constexpr (Count == 2) { \
        asm volatile(instruction ".v2.u32 { %0, %1 }, [%2];" \
                     : "=r"(words[0]), "=r"(words[1]) : "l"(address) : "memory"); \
    } else { \
        asm volatile(instruction ".u32 %0, [%1];" : "=r"(words[0]) : "l"(address) : "memory"); \
    }

#define STORE_WORDS(instruction) \
    if constexpr (Count == 4) { \
        asm volatile(instruction ".v4.u32 [%0], { %1, %2, %3, %4 };" \
                     :: "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory"); \
    } else if constexpr (Count == 2) { \
        asm volatile(instruction ".v2.u32 [%0], { %1, %2 };" \
                     :: "l"(address), "r"(words[0]), "r"(words[1]) : "memory"); \
    } else { \
        asm volatile(instruction ".u32 [%0], %1;" :: "l"(address), "r"(words[0]) : "memory"); \
    }

template <int Count, bool NonTemporal>
DEVICE void load_words(u32* words, const void* address) {
    if constexpr (NonTemporal) {
        LOAD_WORDS("ld.global.cs")
    } else {
        LOAD_WORDS("ld.global")
    }
}

template <int Count, bool NonTemporal>
DEVICE void store_words(void* address, const u32* words) {
    if constexpr (NonTemporal) {
        STORE_WORDS("st.global.cs")
    } else {
        STORE_WORDS("st.global")
    }
}

template <int Bytes>
struct alignas(Bytes) Staged {
    Narrow<Bytes> parts[(Bytes + 1) / 2];
};

// Only a 16-byte copy can bypass L1 (.cg), and there is none under 4 bytes.
// It takes no hint for the cache, since NVRTC 13.0 can make an illegal instruction of a copy that has one.
template <int Bytes, bool NonTemporal = false>
DEVICE void stage(void* shared, const void* global) {
    const u32 offset = __cvta_generic_to_shared(shared);
    if constexpr (__CUDA_ARCH__ < 800 || Bytes < 4) {
        __builtin_assume(__isGlobal(global));
        *(Staged<Bytes>*)shared = *(const Staged<Bytes>*)global;
    } else if constexpr (Bytes == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(offset), "l"(global) : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(offset), "l"(global), "n"(Bytes) : "memory");
    }
}

// Closes a group of staged copies.
DEVICE void stage_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all copies but those of the last Pending groups.
template <int Pending = 0>
DEVICE void stage_wait() {
#if __CUDA_ARCH__ >= 800
    if constexpr (Pending == 0) asm volatile("cp.async.wait_all;" ::: "memory");
    else asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
}
