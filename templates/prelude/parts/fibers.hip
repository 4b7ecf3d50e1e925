// Runs a grid on one host thread, a cluster at a time, with a fiber for each GPU thread.
// A wave runs until all of it is at a barrier before the next starts, and a block as far as the
// cluster's barriers allow, so a missing barrier gives a wrong result in one of the two orders.
// A resident launch runs as one cluster, and is refused if it has more blocks than that may.

struct LaunchShape {
    u32 grid[3], block, shared_bytes, cluster, argument_bytes, resident;
};

// What a caller keeps between launches, zeroed at first. It can serve many code objects in turn.
struct LaunchHost {
    char* memory;  // stacks and shared memory; mapped by the first launch
    char fault[248];  // why the last launch failed
};

struct Index3 {
    u32 x, y, z;
};

// Variables here start non-zero, which leaves .bss to the static __shared__ arrays.
Index3 threadIdx{1, 0, 0}, blockIdx{1, 1, 1}, blockDim{1, 1, 1}, gridDim{1, 1, 1};
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace fibers {
extern "C" char* getenv(const char*) noexcept;
extern "C" void* mmap(void*, __SIZE_TYPE__, int, int, int, long) noexcept;
extern "C" int sched_yield() noexcept;

#if defined(__x86_64__) && !defined(CKGEN_UCONTEXT)
struct Context {
    void** stack;
};

extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(".pushsection .text\n"
    "switch_context:\n"
    "    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
    "    mov %rsp, (%rdi)\n"
    "    mov (%rsi), %rsp\n"
    "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
    "    ret\n"
    ".popsection");

static void make_context(Context* context, char* stack, u64 bytes, void (*entry)()) {
    context->stack = (void**)(stack + bytes) - 8;  // six registers, the entry, its return address
    context->stack[6] = (void*)entry;
    context->stack[7] = nullptr;
}
#else
#include <ucontext.h>
using Context = ucontext_t;

static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void make_context(Context* context, char* stack, u64 bytes, void (*entry)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = bytes;
    makecontext(context, entry, 0);
}
#endif

constexpr u32 MaxBlock = 1024;
constexpr u32 MaxCluster = {{ target.cluster_size }};
constexpr u32 MaxShared = {{ target.shared_per_block }};
constexpr u32 MaxCopies = 16;  // staged copies that a thread holds back; later ones land at once
constexpr u32 GuardBytes = 1024;
constexpr u32 StackBytes = 65536 + 320;  // no power of two, so that stacks use different cache sets
constexpr int Poison = 0xff;  // NaN in every float type

enum State { Ready, InExchange, InBarrier, InClusterWait, Polling, Exited };

struct Copy {
    void* shared;
    const void* global;
    u32 bytes;
    u32 commits;  // since it was started
};

struct Fiber {
    Context context;
    Fiber* next;  // runs when this one pauses
    State state;
    u32 thread;
    u32 place;  // the lane that an exchange reads, or the line of a barrier
    u32 offered, received;
    u32 arrivals, waits;  // at the cluster's barrier
    u32 copy_count;
    Copy* copies;
};

struct Block {
    alignas(16) char shared[GuardBytes + MaxShared + GuardBytes];
    Fiber threads[MaxBlock];
    bool started, exited;
};

struct Memory {
    Block blocks[MaxCluster];
    alignas(16) char stacks[MaxCluster * MaxBlock][StackBytes];
};

struct Run {
    bool idle = true;
    bool reverse, failed;
    u32 arrivals;  // at the grid's barrier
    u32 posts;     // of anything that a thread may poll for, since the pollers last woke
    LaunchShape shape;
    LaunchHost own_host, *host;
    void (*body)(const void*);
    const void* arguments;
    Block *blocks, *block;
    Fiber scheduler, *fiber;
} run{};

static char* shared_of(Block* block) { return block->shared + GuardBytes; }

// The place in the running order of the index-th of `count` things.
static u32 ordered(u32 index, u32 count) { return run.reverse ? count - 1 - index : index; }

static void resume(Fiber* next) {
    Fiber* self = run.fiber;
    run.fiber = next;
    threadIdx.x = next->thread;
    switch_context(&self->context, &next->context);
}

static void pause(State state) {
    run.fiber->state = state;
    resume(run.fiber->next);
}

// Ends the launch. In a fiber it does not return.
__attribute__((noinline, cold)) static void fault(const char* format, u32 first = 0, u32 second = 0) {
    char* text = run.host->fault;
    int used = __builtin_snprintf(text, 150, format, first, second);
    if (run.block) {
        used += __builtin_snprintf(text + used, 60, " in block (%u, %u, %u)", blockIdx.x, blockIdx.y, blockIdx.z);
    }
    run.failed = true;
    if (run.fiber != &run.scheduler) {
        __builtin_snprintf(text + used, 30, ", thread %u", threadIdx.x);
        resume(&run.scheduler);
    }
}

static void fiber_main() {
    Copy copies[MaxCopies];
    run.fiber->copies = copies;
    for (;;) {
        run.body(run.arguments);
        pause(Exited);
    }
}

// Offers a value to the wave, and returns that of the lane `source`.
static u32 read_lane(u32 value, u32 source) {
    Fiber* self = run.fiber;
    self->offered = value;
    self->place = source;
    self->state = InExchange;
    resume(self->next);
    return self->received;
}

// Runs a wave until every lane has exited or stands at a barrier, or one polls.
static void run_wave(Fiber* lanes, u32 count) {
    Fiber* const end = lanes + count;
    const long step = run.reverse ? 1 : -1;
    while (!run.failed) {
        bool has_woken = false;  // Lanes that were polling must first catch up with the others.
        for (Fiber* lane = lanes; run.shape.resident && lane != end; ++lane) {
            if (lane->state == Polling) return;
            has_woken |= lane->state == Ready;
        }
        Fiber* first = &run.scheduler;
        Fiber* const stop = run.reverse ? end : lanes - 1;
        for (Fiber* lane = run.reverse ? lanes : end - 1; lane != stop; lane += step) {
            if (lane->state == InExchange && !has_woken) {
                const Fiber* source = lanes + lane->place;
                if (source >= end || source->state != InExchange || lanes + source->place != lane) {
                    return fault("thread %u reads lane %u, which takes no part in that exchange,", lane->thread, lane->place);
                }
                lane->received = source->offered;
            } else if (lane->state != Ready) {
                continue;
            }
            lane->next = first;
            first = lane;
        }
        if (first == &run.scheduler) {
            return;
        }
        resume(first);
    }
}

// Runs a block until it has exited or must wait for its cluster.
static void run_block(Block* block) {
    const u32 threads = run.shape.block;
    const u32 waves = (threads + WaveSize - 1) / WaveSize;
    Fiber* const end = block->threads + threads;
    for (;;) {
        for (u32 wave = 0; wave < waves; ++wave) {
            const u32 first = ordered(wave, waves) * WaveSize;
            run_wave(block->threads + first, threads - first < WaveSize ? threads - first : WaveSize);
        }
        const Fiber* waiting = nullptr;
        for (Fiber* fiber = block->threads; fiber != end; ++fiber) {
            if (fiber->state == Polling && !run.shape.resident) {
                return fault("thread %u waits for another block, but the launch is not resident,", fiber->thread);
            }
            if (fiber->state == InClusterWait || fiber->state == Polling || run.failed) {
                return;
            }
            if (fiber->state == InBarrier) {
                if (waiting && waiting->place != fiber->place) {
                    return fault("threads wait at different barriers, on lines %u and %u,", waiting->place, fiber->place);
                }
                waiting = fiber;
            }
        }
        if (!waiting) {
            block->exited = true;
            return;
        }
        for (Fiber* fiber = block->threads; fiber != end; ++fiber) {
            fiber->state = fiber->state == Exited ? Exited : Ready;
        }
    }
}

// Wakes the threads whose cluster barrier is complete or that may have a post, and says whether there were any.
static bool release_cluster() {
    u32 complete = ~0u;
    bool released = false;
    for (int pass = 0; pass < 2; ++pass) {
        for (u32 rank = 0; rank < run.shape.cluster; ++rank) {
            Fiber* const first = run.blocks[rank].threads;
            for (Fiber* fiber = first; fiber != first + run.shape.block; ++fiber) {
                if (pass == 0 && fiber->state != Exited && fiber->arrivals < complete) {
                    complete = fiber->arrivals;
                } else if (pass == 1 && (fiber->state == Polling ? run.posts : fiber->state == InClusterWait && fiber->waits <= complete)) {
                    fiber->state = Ready;
                    released = true;
                }
            }
        }
    }
    run.posts = 0;
    return released;
}

static void run_cluster(u32 first_x) {
    const u32 size = run.shape.cluster;
    for (u32 rank = 0; rank < size; ++rank) {
        Block* block = run.blocks + rank;
        block->started = block->exited = false;
        for (Fiber* fiber = block->threads; fiber != block->threads + run.shape.block; ++fiber) {
            fiber->state = Ready;
            fiber->arrivals = fiber->waits = fiber->copy_count = 0;
        }
    }
    for (;;) {
        bool exited = true;
        for (u32 turn = 0; turn < size && !run.failed; ++turn) {
            const u32 rank = ordered(turn, size);
            Block* block = run.block = run.blocks + rank;
            blockIdx.x = first_x + rank;
            // Static __shared__ arrays exist once, so in a cluster they do not outlast a cluster barrier.
            if (!block->started || size > 1) {
                __builtin_memset(__bss_start, Poison, _end - __bss_start);
            }
            if (!block->started) {  // what a peer wrote too early is lost
                __builtin_memset(shared_of(block), Poison, run.shape.shared_bytes);
                block->started = true;
            }
            run_block(block);
            if (block->exited && size > 1) {
                __builtin_memset(shared_of(block), Poison, run.shape.shared_bytes);
            }
            exited &= block->exited;
        }
        if (exited || run.failed) {
            return;
        }
        if (!release_cluster()) {
            return fault(run.shape.resident ? "deadlock: threads wait for what no block posts"
                                            : "deadlock: threads wait for the cluster while others wait at a block barrier");
        }
    }
}

static void check_shape(u32 max_threads, u32 argument_bytes) {
    const LaunchShape& shape = run.shape;
    if (shape.block < 1 || shape.block > max_threads || shape.block > MaxBlock) {
        fault("a block has 1 to %u threads, not %u", max_threads < MaxBlock ? max_threads : MaxBlock, shape.block);
    } else if (!shape.grid[0] || !shape.grid[1] || !shape.grid[2]) {
        fault("the grid is empty");
    } else if (shape.grid[0] >> 31 || u64(shape.grid[0]) * shape.block >> 32) {
        fault("the grid is too long in x: %u blocks of %u threads", shape.grid[0], shape.block);
    } else if (shape.grid[1] > 65535 || shape.grid[2] > 65535) {
        fault("the grid stops at 65535 in y and z; they are %u and %u", shape.grid[1], shape.grid[2]);
    } else if (shape.shared_bytes > MaxShared) {
        fault("a block has at most %u bytes of shared memory, not %u", MaxShared, shape.shared_bytes);
    } else if (shape.cluster < 1 || shape.cluster > MaxCluster) {
        fault("a cluster has 1 to %u blocks, not %u", MaxCluster, shape.cluster);
    } else if (shape.grid[0] % shape.cluster) {
        fault("%u blocks do not divide into clusters of %u", shape.grid[0], shape.cluster);
    } else if (shape.argument_bytes != argument_bytes) {
        fault("the kernel takes %u bytes of arguments, not %u", argument_bytes, shape.argument_bytes);
    }
}

static void run_grid() {
    const LaunchShape& shape = run.shape;
    if (!run.host->memory) {
        constexpr int ReadWrite = 3, PrivateAnonymousUnreserved = 0x4022;
        void* mapped = mmap(nullptr, sizeof(Memory), ReadWrite, PrivateAnonymousUnreserved, -1, 0);
        if (mapped == (void*)-1) {
            return fault("cannot map %u MB for the threads' stacks", sizeof(Memory) >> 20);
        }
        run.host->memory = (char*)mapped;
    }
    Memory* memory = (Memory*)run.host->memory;
    run.blocks = memory->blocks;
    for (u32 rank = 0; rank < shape.cluster; ++rank) {
        Block* block = run.blocks + rank;
        __builtin_memset(block->shared, Poison, shape.shared_bytes + 2 * GuardBytes);
        for (u32 thread = 0; thread < shape.block; ++thread) {
            Fiber* fiber = block->threads + thread;
            fiber->thread = thread;
            make_context(&fiber->context, memory->stacks[rank * shape.block + thread], StackBytes, fiber_main);
        }
    }
    blockDim.x = shape.block;
    gridDim = {shape.grid[0], shape.grid[1], shape.grid[2]};
    const u32 columns = gridDim.x / shape.cluster;
    const u32 rows = gridDim.y * gridDim.z;
    for (u32 row = 0; row < rows && !run.failed; ++row) {
        blockIdx.y = ordered(row, rows) % gridDim.y;
        blockIdx.z = ordered(row, rows) / gridDim.y;
        for (u32 column = 0; column < columns && !run.failed; ++column) {
            run_cluster(ordered(column, columns) * shape.cluster);
        }
    }
    run.block = nullptr;
    for (u32 byte = 0; byte < shape.cluster * GuardBytes && !run.failed; ++byte) {
        const char* guard = run.blocks[byte / GuardBytes].shared + byte % GuardBytes;
        if (guard[0] != char(Poison) || guard[GuardBytes + shape.shared_bytes] != char(Poison)) {
            fault("a thread wrote outside the %u bytes of shared memory", shape.shared_bytes);
        }
    }
}

__attribute__((noinline)) static int launch(const LaunchShape* shape, const void* arguments, LaunchHost* host,
                                            void (*body)(const void*), u32 max_threads, u32 argument_bytes) {
    if (shape->resident && shape->grid[0] > MaxCluster) {
        return 2;
    }
    while (!__atomic_exchange_n(&run.idle, false, __ATOMIC_ACQUIRE)) {
        sched_yield();
    }
    const char* order = getenv("CKGEN_FIBER_ORDER");
    run.reverse = order && !__builtin_strcmp(order, "reverse");
    run.failed = false;
    run.shape = *shape;
    run.shape.cluster = shape->resident ? shape->grid[0] : shape->cluster;
    run.arrivals = run.posts = 0;
    run.host = host ? host : &run.own_host;
    run.body = body;
    run.arguments = arguments;
    run.block = nullptr;
    run.fiber = &run.scheduler;
    check_shape(max_threads, argument_bytes);
    if (!run.failed) {
        run_grid();
    }
    const int status = run.failed;
    __atomic_store_n(&run.idle, true, __ATOMIC_RELEASE);
    return status;
}
}  // namespace fibers
