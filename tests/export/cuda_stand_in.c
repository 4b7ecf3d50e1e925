/* A stand-in for libcuda that hands every call to `hook`, which test_launches.py sets. */
int (*hook)(const char* function, long a, long b, long c, long d);

#define FORWARD(function) \
    int function(long a, long b, long c, long d) { return hook(#function, a, b, c, d); }

FORWARD(cuInit)
FORWARD(cuDeviceGet)
FORWARD(cuDeviceGetAttribute)
FORWARD(cuDevicePrimaryCtxRetain)
FORWARD(cuCtxGetCurrent)
FORWARD(cuCtxSetCurrent)
FORWARD(cuCtxGetDevice)
FORWARD(cuCtxGetId)
FORWARD(cuThreadExchangeStreamCaptureMode)
FORWARD(cuModuleLoadData)
FORWARD(cuModuleGetFunction)
FORWARD(cuFuncGetAttribute)
FORWARD(cuFuncSetAttribute)
FORWARD(cuLaunchKernelEx)
FORWARD(cuOccupancyMaxActiveBlocksPerMultiprocessor)
