// Device memory for whichever driver the export is for. A real program has its own, and includes the
// vendor's header; the functions are declared here so that the example builds where there is none.
#pragma once

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "ckgen.h"

namespace device {
#if defined(CKGEN_DRIVER_HIP)
extern "C" int hipMalloc(void** pointer, size_t bytes);
extern "C" int hipFree(void* pointer);
extern "C" int hipMemcpy(void* to, const void* from, size_t bytes, int kind);

inline int allocate(void** pointer, size_t bytes) { return hipMalloc(pointer, bytes); }
inline void release(void* pointer) { hipFree(pointer); }
inline int copy(void* to, const void* from, size_t bytes) { return hipMemcpy(to, from, bytes, 4 /* default */); }
#elif defined(CKGEN_DRIVER_CUDA)
extern "C" int cuMemAlloc_v2(void** pointer, size_t bytes);
extern "C" int cuMemFree_v2(void* pointer);
extern "C" int cuMemcpy(void* to, const void* from, size_t bytes);

inline int allocate(void** pointer, size_t bytes) { return cuMemAlloc_v2(pointer, bytes); }
inline void release(void* pointer) { cuMemFree_v2(pointer); }
inline int copy(void* to, const void* from, size_t bytes) { return cuMemcpy(to, from, bytes); }
#else
inline int allocate(void** pointer, size_t bytes) { return posix_memalign(pointer, 256, bytes); }
inline void release(void* pointer) { std::free(pointer); }
inline int copy(void* to, const void* from, size_t bytes) { return std::memcpy(to, from, bytes) != to; }
#endif
}  // namespace device

// Floats on the device. Copies are ordered with the work on the default stream.
class Buffer {
public:
    explicit Buffer(size_t count) : count(count) {
        if (device::allocate(&pointer, (count + 1) * sizeof(float))) throw std::runtime_error("cannot allocate");
    }

    explicit Buffer(const std::vector<float>& values) : Buffer(values.size()) { copy(pointer, values.data()); }
    Buffer(const Buffer&) = delete;
    ~Buffer() { device::release(pointer); }

    std::vector<float> read() const {
        std::vector<float> values(count);
        copy(values.data(), pointer);
        return values;
    }

    void* pointer = nullptr;

private:
    void copy(void* to, const void* from) const {
        if (count && device::copy(to, from, count * sizeof(float))) throw std::runtime_error("cannot copy");
    }

    size_t count;
};
