// Small kernels whose use of the chip is known, for hiprtc and NVRTC alike.

#ifdef __AMDGCN__
#define KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void
#define SHARED __attribute__((shared))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BARRIER() __builtin_amdgcn_s_barrier()
#else
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define SHARED __shared__
#define THREAD threadIdx.x
#define BARRIER() __syncthreads()
#endif

struct alignas(16) Vector {
    float lanes[4];
};

struct Arguments {
    void* input;
    void* output;
    long long count;
};

KERNEL(256) copy_vectors(Arguments arguments) {
    static_cast<Vector*>(arguments.output)[THREAD] = static_cast<Vector*>(arguments.input)[THREAD];
}

// Loads 2 bytes, stores 4, and holds 1024 bytes of shared memory.
KERNEL(256) reverse(Arguments arguments) {
    SHARED int staged[256];
    staged[THREAD] = static_cast<short*>(arguments.input)[THREAD];
    BARRIER();
    static_cast<int*>(arguments.output)[THREAD] = staged[255 - THREAD];
}

// Holds more values than a block of this size has registers for.
KERNEL(1024) spill(Arguments arguments) {
    constexpr int count = 200;
    volatile float* memory = static_cast<float*>(arguments.output) + THREAD;
    float values[count];
#pragma unroll
    for (int i = 0; i < count; i++) {
        values[i] = memory[i];
    }
#pragma unroll
    for (int i = 0; i < count; i++) {
        memory[i] = values[i];
    }
}
