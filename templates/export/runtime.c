/* The kernels of one device. The list only grows, so a call reads it without a lock. */
typedef struct Loaded {
    struct Loaded* next;
    uint64_t place;
    int complete;
    void* modules[CODES + 1];
    void* functions[KERNELS + 1];
} Loaded;

static Loaded* devices;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static Loaded* loaded_at(uint64_t place) {
    Loaded* loaded = __atomic_load_n(&devices, __ATOMIC_ACQUIRE);
    while (loaded && loaded->place != place) loaded = loaded->next;
    return loaded;
}

/* Under the lock. After a failure, the next attempt goes on from where this one stopped. */
static Status fill(uint64_t place, Loaded** result) {
    Loaded* loaded = loaded_at(place);
    if (!loaded) {
        loaded = (Loaded*)calloc(1, sizeof(Loaded));
        if (!loaded) return fail(DRIVER_ERROR, "out of host memory");
        loaded->next = devices;
        loaded->place = place;
        __atomic_store_n(&devices, loaded, __ATOMIC_RELEASE);
    }
    *result = loaded;
    if (loaded->complete) return OK;
    for (int k = 0; k < KERNELS; ++k) {
        void* module = loaded->modules[kernels[k].code];
        if (!module) TRY(open_module(&codes[kernels[k].code], &module));
        loaded->modules[kernels[k].code] = module;
        TRY(find_function(module, kernels[k].symbol, &loaded->functions[k]));
    }
    __atomic_store_n(&loaded->complete, 1, __ATOMIC_RELEASE);
    return OK;
}

static Status current_kernels(Loaded** loaded) {
    uint64_t place = 0;
    int mode = 2; /* relaxed: loading does not break another thread's graph capture */
    TRY(current_place(&place));
    *loaded = loaded_at(place);
    if (*loaded && __atomic_load_n(&(*loaded)->complete, __ATOMIC_ACQUIRE)) return OK;
    pthread_mutex_lock(&loading);
    exchange_capture_mode(&mode);
    const Status status = fill(place, loaded);
    exchange_capture_mode(&mode);
    pthread_mutex_unlock(&loading);
    return status;
}

/* A workload is gone through twice: first to check it and size its workspace, then to launch. */
typedef struct {
    const void* const* tensors; /* The workspace comes last. The first pass has no list. */
    const double* scalars;
    void* stream;
    Loaded* loaded;
    Int workspace_bytes;
} Job;

typedef Status Work(Job* job, Int rows);

typedef struct {
    const char* name;
    unsigned alignment;
    Int least_rows; /* with fewer it is empty */
} Tensor;

HELPER Int address(const Job* job, int tensor) { return job->tensors ? (Int)(uintptr_t)job->tensors[tensor] : 0; }
HELPER double scalar(const Job* job, int index) { return job->tensors ? job->scalars[index] : 0; }

HELPER Status refuse(Int rows, const char* why) {
    return fail({{ PREFIX }}_UNSUPPORTED_SIZE, "cannot run %lld rows: %s", (long long)rows, why);
}

typedef struct {
    Int stride, last; /* A stride of 0 ends a list. */
} Axis;

/* Whether some steps along each of these axes add up to `distance`. */
HELPER int reaches(const Axis* axes, Int distance) {
    if (!axes->stride) return distance == 0;
    Int rest = 0;
    for (const Axis* axis = axes + 1; axis->stride; ++axis) rest += axis->stride * axis->last;
    const Int most = lesser(axes->last, floor_div(distance, axes->stride));
    for (Int steps = greater(0, cdiv(distance - rest, axes->stride)); steps <= most; ++steps) {
        if (reaches(axes + 1, distance - steps * axes->stride)) return 1;
    }
    return 0;
}

/* With `phases`, the blocks wait for each other. If the driver refuses that, each phase is a launch of its own. */
HELPER Status launch(Job* job, int kernel, Int* arguments, size_t bytes, Int* step,
                     Int blocks, Int threads, Int shared, Int cluster, Int phases) {
    const Int width = {{ grid[0] }}, height = {{ grid[1] }};
    if (blocks > width * height) {
        return fail({{ PREFIX }}_UNSUPPORTED_SIZE, "%lld blocks are more than a launch may have", (long long)blocks);
    }
    if (!job->tensors || blocks == 0) return OK;
    if (!job->loaded) TRY(current_kernels(&job->loaded));
    Shape shape = {
        {(uint32_t)lesser(blocks, width), (uint32_t)cdiv(blocks, width), 1},
        (uint32_t)threads, (uint32_t)shared, (uint32_t)cluster, (uint32_t)bytes, phases > 0,
        kernels[kernel].awaits_predecessor,
    };
    const Status status = enqueue(job->loaded->functions[kernel], &shape, arguments, job->stream);
    if (status != REFUSED) return status;
    shape.resident = 0;
    for (Int phase = 0; phase < phases; ++phase) {
        *step = ~phase;
        TRY(enqueue(job->loaded->functions[kernel], &shape, arguments, job->stream));
    }
    return OK;
}

static Status measure(Work* work, Int rows, size_t* bytes) {
    Job job = {NULL, NULL, NULL, NULL, 0};
    if (!bytes) return fail({{ PREFIX }}_NULL_POINTER, "bytes is null");
    TRY(work(&job, rows));
    *bytes = (size_t)job.workspace_bytes;
    return OK;
}

static Status check_address(const char* name, const void* pointer, unsigned alignment) {
    if (!pointer) return fail({{ PREFIX }}_NULL_POINTER, "%s is null", name);
    if ((uintptr_t)pointer % alignment) return fail({{ PREFIX }}_MISALIGNED, "%s is not aligned to %u bytes", name, alignment);
    return OK;
}

static Status perform(Work* work, Int rows, const Tensor* expected, Job* job, size_t workspace_bytes) {
    size_t needed = 0;
    TRY(measure(work, rows, &needed));
    int t = 0;
    for (; expected[t].name; ++t) {
        if (rows >= expected[t].least_rows) TRY(check_address(expected[t].name, job->tensors[t], expected[t].alignment));
    }
    if (workspace_bytes < needed) {
        return fail({{ PREFIX }}_WORKSPACE_TOO_SMALL, "workspace must hold %zu bytes; it holds %zu", needed, workspace_bytes);
    }
    if (needed) TRY(check_address("workspace", job->tensors[t], 16));
    job->workspace_bytes = (Int)needed;
    return work(job, rows);
}

Status {{ prefix }}_load(void) {
    Loaded* loaded = NULL;
    return current_kernels(&loaded);
}

const char* {{ prefix }}_last_error(void) { return message; }

const char* {{ prefix }}_status_name(Status status) {
    switch (status) {
{% for status in ("OK", "UNSUPPORTED_SIZE", "NULL_POINTER", "MISALIGNED", "WORKSPACE_TOO_SMALL", "DRIVER_ERROR", "OVERLAP") %}
        case {{ PREFIX }}_{{ status }}: return "{{ PREFIX }}_{{ status }}";
{% endfor %}
    }
    return "not a status";
}
