// Kernels that between them use everything a prelude gives.
struct Arguments {
    char* buffers[3];
    u32 count;
};

DEVICE u32 thread_index() {
    return ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
}

template <int Step = 1>
DEVICE u32 group_sum(u32 value, u32 lanes) {
    if constexpr (Step < WaveSize) {
        if (Step < lanes) {
            return group_sum<2 * Step>(value + exchange<Step>(value), lanes);
        }
    }
    return value;
}

DEVICE void sum_groups(const Arguments& a) {
    const u32 index = thread_index();
    ((u32*)a.buffers[1])[index] = group_sum(((u32*)a.buffers[0])[index], a.count);
}
KERNEL(sums, sum_groups, 1024, 1)

// Copies 32 bytes a thread, to a buffer that is chosen at run time.
template <bool NonTemporal>
DEVICE void copy_words(const Arguments& a) {
    const char* source = a.buffers[0] + 32 * thread_index();
    char* destination = a.buffers[a.count] + 32 * thread_index();
    u32 words[8];
    load_words<4, NonTemporal>(words, source);
    store_words<4, NonTemporal>(destination, words);
    load_words<2, NonTemporal>(words + 4, source + 16);
    store_words<2, NonTemporal>(destination + 16, words + 4);
    for (int word = 6; word < 8; ++word) {
        load_words<1, NonTemporal>(words + word, source + 4 * word);
        store_words<1, NonTemporal>(destination + 4 * word, words + word);
    }
}
KERNEL(copy, copy_words<false>, 256, 2)
KERNEL(stream, copy_words<true>, 256, 2)

// Stages 32 bytes a thread, and writes out those of the cluster's next block, threads reversed.
DEVICE void rotate_blocks(const Arguments& a) {
    const char* source = a.buffers[0] + 32 * thread_index();
    char* slot = shared_memory() + 32 * threadIdx.x;
    stage<16>(slot, source);
    stage<8>(slot + 16, source + 16);
    stage<4>(slot + 24, source + 24);
    stage<2>(slot + 28, source + 28);
    stage<2>(slot + 30, source + 30);
    stage_wait();
    cluster_arrive();
    cluster_wait();
    const u32* peer = cluster_peer((u32*)shared_memory(), (blockIdx.x + 1) % a.count);
    for (int word = 0; word < 8; ++word) {
        ((u32*)a.buffers[1])[8 * thread_index() + word] = peer[8 * (blockDim.x - 1 - threadIdx.x) + word];
    }
    cluster_arrive<false>();
    cluster_wait();
}
KERNEL(rotate, rotate_blocks, 256, 1)

// Threads from `count` on leave early; the others reverse their values.
DEVICE void reverse_threads(const Arguments& a) {
    __shared__ u32 values[256];
    if (threadIdx.x >= a.count) {
        return;
    }
    values[threadIdx.x] = ((u32*)a.buffers[0])[thread_index()];
    __syncthreads();
    ((u32*)a.buffers[1])[thread_index()] = values[a.count - 1 - threadIdx.x];
}
KERNEL(reverse, reverse_threads, 256, 1)

DEVICE void convert_numbers(const Arguments& a) {
    const u64 x = ((u64*)a.buffers[0])[thread_index()];
    const float low = bit_cast<float>(u32(x));
    const float high = bit_cast<float>(u32(x >> 32));
    u32* results = (u32*)a.buffers[1] + 6 * thread_index();
    results[0] = pack_halves(low, high);
    results[1] = pack_bfloats(low, high);
    results[2] = bit_cast<u32>(half_to_float(u16(thread_index())));
    results[3] = mul_high(u32(x), u32(x >> 32));
    *(i64*)(results + 4) = mul_high(x, ~x);
}
KERNEL(convert, convert_numbers, 256, 1)

template <class T>
DEVICE void evaluate(const Arguments& a) {
    const T x = ((T*)a.buffers[0])[thread_index()];
    const T other = T(0.5);
    T* result = (T*)a.buffers[1] + a.count * thread_index();
    *result++ = math::min(x, other);
    *result++ = math::max(x, other);
    *result++ = math::pow(x, other);
{% for function in functions %}
    *result++ = math::{{ function }}(x);
{% endfor %}
}
KERNEL(math_float32, evaluate<float>, 64, 1)
KERNEL(math_float64, evaluate<double>, 64, 1)
