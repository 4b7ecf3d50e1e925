/* The CPU back end: a code object is a shared library, and a launch returns when it is done. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    char* memory;
    char fault[248];
} LaunchHost;

static Status current_place(uint64_t* place) {
    *place = 0;
    return OK;
}

static Status open_module(const Code* code, void** module) {
    char path[32];
    const int file = memfd_create("ckgen", MFD_CLOEXEC); /* it stays open, which keeps its path unique */
    if (file < 0) return fail(DRIVER_ERROR, "memfd_create failed with error %d", errno);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    const int whole = write(file, code->words, code->bytes) == (ssize_t)code->bytes;
    *module = whole ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (*module) return OK;
    close(file);
    return fail(DRIVER_ERROR, "cannot load a code object: %s", whole ? dlerror() : "out of memory");
}

static Status find_function(void* module, const char* symbol, void** function) {
    *function = dlsym(module, symbol);
    return *function ? OK : fail(DRIVER_ERROR, "a code object lacks %s", symbol);
}

static void exchange_capture_mode(int* mode) { (void)mode; }

static Status enqueue(void* function, const Shape* shape, void* arguments, void* stream) {
    static LaunchHost host; /* one set of stacks, so launches take turns */
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    int (*entry)(const Shape*, const void*, LaunchHost*);
    (void)stream;
    memcpy(&entry, &function, sizeof entry);
    pthread_mutex_lock(&turn);
    const int result = entry(shape, arguments, &host);
    const Status status = result == 2 ? REFUSED : result ? fail(DRIVER_ERROR, "%s", host.fault) : OK;
    pthread_mutex_unlock(&turn);
    return status;
}
