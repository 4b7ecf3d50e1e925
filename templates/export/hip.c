/* HIP's module API. These few functions are declared here, so that only the library is needed. */
#ifdef __cplusplus
extern "C" {
#endif
int hipGetDevice(int* device);
int hipThreadExchangeStreamCaptureMode(int* mode);
int hipModuleLoadData(void** module, const void* image);
int hipModuleGetFunction(void** function, void* module, const char* name);
int hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                          void* stream, void** parameters, void** extra);
#ifdef __cplusplus
}
#endif

static Status current_place(uint64_t* place) {
    int device = 0;
    DRIVER(hipGetDevice, &device);
    *place = (uint64_t)device;
    return OK;
}

static Status open_module(const Code* code, void** module) {
    DRIVER(hipModuleLoadData, module, code->words);
    return OK;
}

static Status find_function(void* module, const char* symbol, void** function) {
    DRIVER(hipModuleGetFunction, function, module, symbol);
    return OK;
}

static void exchange_capture_mode(int* mode) { hipThreadExchangeStreamCaptureMode(mode); }

static Status enqueue(void* function, const Shape* shape, void* arguments, void* stream) {
    size_t bytes = shape->argument_bytes;
    void* extra[] = {(void*)1, arguments, (void*)2, &bytes, (void*)3}; /* HIP_LAUNCH_PARAM_* */
    DRIVER(hipModuleLaunchKernel, function, shape->grid[0], shape->grid[1], shape->grid[2],
           shape->block, 1, 1, shape->shared_bytes, stream, NULL, extra);
    return OK;
}
