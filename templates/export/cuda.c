/* CUDA's driver API. These few functions are declared here, so that only the library is needed. */
typedef struct {
    uint64_t id;
    unsigned value[16];
} LaunchAttribute; /* CUlaunchAttribute */

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void* stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
} LaunchConfig; /* CUlaunchConfig */

enum {
    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    CUDA_ERROR_NOT_SUPPORTED = 801,
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
};

#ifdef __cplusplus
extern "C" {
#endif
int cuInit(unsigned flags);
int cuDeviceGet(int* device, int ordinal);
int cuDeviceGetAttribute(int* value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxGetCurrent(void** context);
int cuCtxSetCurrent(void* context);
int cuCtxGetDevice(int* device);
int cuCtxGetId(void* context, unsigned long long* id);
int cuThreadExchangeStreamCaptureMode(int* mode);
int cuModuleLoadData(void** module, const void* image);
int cuModuleGetFunction(void** function, void* module, const char* name);
int cuFuncGetAttribute(int* value, int attribute, void* function);
int cuFuncSetAttribute(void* function, int attribute, int value);
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* function, int threads, size_t shared_bytes);
int cuLaunchKernelEx(const LaunchConfig* config, void* function, void** parameters, void** extra);
#ifdef __cplusplus
}
#endif

/* A module belongs to a context. As in CUDA's runtime, a thread that has none gets the first device's. */
static Status current_place(uint64_t* place) {
    void* context = NULL;
    unsigned long long id = 0;
    if (cuCtxGetCurrent(&context) != 0 || !context) {
        int device = 0;
        DRIVER(cuInit, 0);
        DRIVER(cuDeviceGet, &device, 0);
        DRIVER(cuDevicePrimaryCtxRetain, &context, device);
        DRIVER(cuCtxSetCurrent, context);
    }
    DRIVER(cuCtxGetId, context, &id);
    *place = id;
    return OK;
}

static Status open_module(const Code* code, void** module) {
    DRIVER(cuModuleLoadData, module, code->words);
    return OK;
}

/* Allows the function all of a block's shared memory, and the largest cluster. */
static Status find_function(void* module, const char* symbol, void** function) {
    int device = 0, limit = 0, used = 0;
    DRIVER(cuModuleGetFunction, function, module, symbol);
    DRIVER(cuCtxGetDevice, &device);
    DRIVER(cuDeviceGetAttribute, &limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    DRIVER(cuFuncGetAttribute, &used, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function);
    DRIVER(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit - used);
{% if target.cluster_size > 8 %}
    DRIVER(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
{% endif %}
    return OK;
}

static void exchange_capture_mode(int* mode) { cuThreadExchangeStreamCaptureMode(mode); }

/* This is asked first, since the driver's own refusal would end the capture of a graph. */
static Status check_resident(void* function, const Shape* shape) {
    int device = 0, units = 0, on_each = 0;
    DRIVER(cuCtxGetDevice, &device);
    DRIVER(cuDeviceGetAttribute, &units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &on_each, function, (int)shape->block, shape->shared_bytes);
    return shape->grid[0] > (uint32_t)(units * on_each) ? REFUSED : OK;
}

static Status enqueue(void* function, const Shape* shape, void* arguments, void* stream) {
    if (shape->resident) TRY(check_resident(function, shape));
    const LaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {shape->cluster, 1, 1}};
    const LaunchAttribute cooperative = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {1}};
    const LaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    LaunchAttribute attributes[3];
    unsigned count = 0;
    if (shape->cluster > 1) attributes[count++] = cluster;
    if (shape->resident) attributes[count++] = cooperative;
    if (shape->starts_early) attributes[count++] = early;
    const LaunchConfig config = {
        {shape->grid[0], shape->grid[1], shape->grid[2]}, {shape->block, 1, 1}, shape->shared_bytes,
        stream, attributes, count,
    };
    const int error = cuLaunchKernelEx(&config, function, &arguments, NULL);
    const int is_refusal = error == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE || error == CUDA_ERROR_NOT_SUPPORTED;
    if (shape->resident && is_refusal) return REFUSED;
    return error ? fail(DRIVER_ERROR, "cuLaunchKernelEx failed with error %d", error) : OK;
}
