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
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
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

static Status enqueue(void* function, const Shape* shape, void* arguments, void* stream) {
    LaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {shape->cluster, 1, 1}};
    const LaunchConfig config = {
        {shape->grid[0], shape->grid[1], shape->grid[2]}, {shape->block, 1, 1}, shape->shared_bytes,
        stream, &cluster, shape->cluster > 1,
    };
    DRIVER(cuLaunchKernelEx, &config, function, &arguments, NULL);
    return OK;
}
