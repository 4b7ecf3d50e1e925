// The prelude for the CPU: it runs GPU kernels as they are, and faults on what a GPU would hide.

#define __device__
#define __shared__ static
#define DEVICE inline

{% include "prelude/parts/types.hip" %}

{% include "prelude/parts/fibers.hip" %}

// The entry returns 0, or 1 with the reason in host->fault, or 2 if it refuses a resident launch. `host` may be null.
#define KERNEL(symbol, body, MaxThreads, MinBlocks) \
    static void symbol##_thread(const void* arguments) { \
        body(*(const Arguments*)arguments); \
    } \
    extern "C" __attribute__((visibility("default"))) \
    int symbol(const LaunchShape* shape, const void* arguments, LaunchHost* host) { \
        return fibers::launch(shape, arguments, host, symbol##_thread, MaxThreads, sizeof(Arguments)); \
    }

inline void __syncthreads(u32 line = __builtin_LINE()) {
    fibers::run.fiber->place = line;
    fibers::pause(fibers::InBarrier);
}

inline char* shared_memory() { return fibers::shared_of(fibers::run.block); }

// The offset of an access into dynamic shared memory, which must hold all of it.
inline u64 shared_offset(const void* shared, u32 bytes) {
    const u64 offset = (const char*)shared - shared_memory();
    const u32 size = fibers::run.shape.shared_bytes;
    if (offset > size || offset + bytes > size) {
        fibers::fault("offset %d is outside the %u bytes of shared memory", offset, size);
    }
    return offset;
}

{% include "prelude/parts/amd_model.hip" %}

{% include "prelude/parts/amd_exchange.hip" %}

// It is true for the whole wave at least when any lane's condition is. A vote would cost as much as it saves here.
DEVICE bool may_hold_in_wave(bool) { return true; }

{% if target.cluster_size > 1 %}
template <bool Release = true>
void cluster_arrive() {
    fibers::Fiber* self = fibers::run.fiber;
    if (self->arrivals++ != self->waits) {
        fibers::fault("cluster_arrive twice with no cluster_wait between");
    }
}

inline void cluster_wait() {
    fibers::Fiber* self = fibers::run.fiber;
    if (++self->waits != self->arrivals) {
        fibers::fault("cluster_wait with no cluster_arrive before it");
    }
    fibers::pause(fibers::InClusterWait);
}

inline char* peer_shared_memory(u32 rank) {
    if (rank >= fibers::run.shape.cluster) {
        fibers::fault("a cluster of %u has no block %d", fibers::run.shape.cluster, rank);
    }
    if (fibers::run.blocks[rank].exited) {
        fibers::fault("the cluster's block %u has exited, but its shared memory is used", rank);
    }
    return fibers::shared_of(fibers::run.blocks + rank);
}

template <class T>
T* cluster_peer(T* shared, int rank) { return (T*)(peer_shared_memory(rank) + shared_offset(shared, 0)); }

{% include "prelude/parts/mailbox.hip" %}
{% else %}
{% include "prelude/parts/no_clusters.hip" %}
{% endif %}

inline void await_posts() { fibers::pause(fibers::Polling); }

inline u32 grid_arrive() {
    if (!fibers::run.shape.resident) fibers::fault("only a resident launch has a barrier");
    ++fibers::run.posts;
    return fibers::run.arrivals++ / gridDim.x;
}

inline void grid_wait(u32 ticket) {
    while (fibers::run.arrivals / gridDim.x == ticket) await_posts();
}

inline void post_pair(u32* marked, u32 first, u32 second) {
    ++fibers::run.posts;
    const u32 words[] = {first, 1, second, 1};
    __builtin_memcpy(marked, words, sizeof words);
}

inline bool take_pair(const u32* marked, u32& first, u32& second) {
    first = marked[0];
    second = marked[2];
    return marked[1] & marked[3];
}

__attribute__((flatten)) inline float half_to_float(u16 bits) {
    const u32 sign = u32(bits & 0x8000) << 16;
    const u32 magnitude = bits & 0x7fff;
    if (magnitude < 0x400) {  // subnormal
        return magnitude * (sign ? -0x1p-24f : 0x1p-24f);
    }
    const u32 rebias = magnitude < 0x7c00 ? 127 - 15 : 255 - 31;
    return bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

inline u32 round_to_half(float value) {
    const u32 bits = bit_cast<u32>(value);
    const u32 sign = bits >> 16 & 0x8000;
    const u32 magnitude = bits & 0x7fffffff;
    if (magnitude >= 0x47800000) {  // 65536, infinity or NaN
        return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
    }
    if (magnitude < 0x38800000) {  // subnormal: adding 0.5 rounds to a multiple of 2^-24
        return sign | (bit_cast<u32>(bit_cast<float>(magnitude) + 0.5f) & 0x7ff);
    }
    return sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

__attribute__((flatten)) inline u32 pack_halves(float low, float high) { return round_to_half(low) | round_to_half(high) << 16; }

{% include "prelude/parts/bfloat.hip" %}

inline u32 mul_high(u32 a, u32 b) { return u64(a) * b >> 32; }
inline u64 mul_high(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

namespace hardware {
inline float flush(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0.0f : x; }
inline float exp2(float x) { return x < -126.0f ? 0.0f : __builtin_exp2f(x); }
inline float rcp(float x) { return flush(1.0f / flush(x)); }
inline float rsqrt(float x) { return 1.0f / __builtin_sqrtf(flush(x)); }
}  // namespace hardware

#define LIBRARY_F32(function) __builtin_##function##f
#define LIBRARY_F64(function) __builtin_##function

{% include "prelude/parts/math.hip" %}

constexpr bool AnyAlignment = false;
template <int Bytes> using GlobalNarrow = Narrow<Bytes>;

inline void check_alignment(const void* address, u32 bytes) {
    if (u64(address) & (bytes - 1)) {
        fibers::fault("misaligned access of %u bytes, off by %u,", bytes, u64(address) % bytes);
    }
}

template <int Count, bool NonTemporal>
void load_words(u32* words, const void* global) {
    check_alignment(global, 4 * Count);
    __builtin_memcpy(words, global, 4 * Count);
}

template <int Count, bool NonTemporal>
void store_words(void* global, const u32* words) {
    check_alignment(global, 4 * Count);
    __builtin_memcpy(global, words, 4 * Count);
}

// The destination holds poison until stage_wait, so a missing wait shows.
template <int Bytes, bool NonTemporal = false>
void stage(void* shared, const void* global) {
    check_alignment(shared, Bytes);
    check_alignment(global, Bytes);
    if (shared < __bss_start || shared >= _end) {
        shared_offset(shared, Bytes);
    }
    fibers::Fiber* self = fibers::run.fiber;
    if (self->copy_count == fibers::MaxCopies) {
        __builtin_memcpy(shared, global, Bytes);
    } else {
        __builtin_memset(shared, fibers::Poison, Bytes);
        self->copies[self->copy_count++] = {shared, global, Bytes, 0};
    }
}

inline void stage_commit() {
    fibers::Fiber* self = fibers::run.fiber;
    for (u32 i = 0; i < self->copy_count; ++i) ++self->copies[i].commits;
}

template <int Pending = 0>
void stage_wait() {
    fibers::Fiber* self = fibers::run.fiber;
    const u32 count = self->copy_count;
    self->copy_count = 0;
    for (u32 i = 0; i < count; ++i) {
        const fibers::Copy copy = self->copies[i];
        if (Pending > 0 && copy.commits <= Pending) self->copies[self->copy_count++] = copy;
        else __builtin_memcpy(copy.shared, copy.global, copy.bytes);
    }
}
