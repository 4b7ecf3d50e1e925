// A relay keeps memory's accesses full where no vector divides a run. The whole block copies the aligned vectors
// that cover its runs to shared memory; threads read and write there, element by element if they like; and the
// results leave as aligned vectors again, but for the few elements at a run's ends.
// It serves full-size operands that are dense, aligned and laid out alike. Masked vectors are slower.

// `count` runs of `length` elements, which lie `stride` apart in memory and `pitch` apart in shared memory.
// The two are congruent modulo Granule, so that a vector that is aligned in one is aligned in the other.
struct Runs {
    Index first;
    int length;
    int count;
    Index stride;
    int pitch;
};

struct Relay {
    static constexpr u32 Granule = {{ constant("granule") }};
    char* memory;
    int room;    // elements in each operand's buffer
    Index size;  // of a tensor
    Runs runs;

    // Where the first run starts in a buffer.
    DEVICE int origin() const { return u32(runs.first) % Granule; }

    template <class O, int N = 1>
    DEVICE Held<typename O::Type, N>& at(int position, int ahead = 0) const {
        int before = 0;
{% for o in operands if o.spans == "all" %}
        if (O::Id == tensor_{{ o.field }}::Id) before = {{ constant(o.field ~ "_buffer") }};
{% endfor %}
        auto* element = (Held<typename O::Type, 1>*)(memory + before * room) + position;
        return *(Held<typename O::Type, N>*)(element + ahead);
    }

    // A few neighbouring threads take each run. The runs that one thread takes all start at the same place in a
    // vector, so it does the same to each. A lone run has the whole block.
    static constexpr int Lanes = BlockSize / Granule < 16 ? BlockSize / Granule : 16;
    static constexpr int RunsAtOnce = BlockSize / Lanes;
    DEVICE int lanes() const { return runs.count > 1 ? Lanes : blockDim.x; }
    DEVICE int own_run() const { return runs.count > 1 ? threadIdx.x / Lanes : 0; }
    DEVICE int lane() const { return threadIdx.x - own_run() * Lanes; }
    DEVICE Index start(int run) const { return runs.first + run * runs.stride; }

    // Calls visit(offset in memory, its N elements in the buffer) for element k of each of the thread's runs.
    template <class O, int N, class Visit>
    DEVICE void down_runs(int k, Visit visit) const {
        Index offset = start(own_run()) + k;
        auto* held = &at<O>(origin() + own_run() * runs.pitch + k);
        #pragma unroll 1
        for (int run = own_run(); run < runs.count; run += RunsAtOnce) {
            visit(offset, *(Held<typename O::Type, N>*)held);
            offset = advance(offset, Index(RunsAtOnce), runs.stride);
            held += RunsAtOnce * runs.pitch;
        }
    }

    // Starts to copy the inputs. They are there after `arrive`.
    DEVICE void fetch(const Arguments& a) const {
        for_inputs(a, [&](auto operand, const auto* tensor) {
            using O = decltype(operand);
            constexpr int N = 16 / sizeof(*tensor);
            const Index whole = size & -N;  // where the tensor's whole vectors end
            #pragma unroll 1
            for (int k = lane() * N - int(start(own_run()) & (N - 1)); k < runs.length; k += lanes() * N) {
                down_runs<O, N>(k, [&](Index offset, auto& held) {
                    if (offset < whole) held.fetch(tensor + offset);
                });
            }
            if (runs.count == 0 || start(runs.count - 1) + runs.length <= whole) return;
            #pragma unroll 1
            for (int k = greater(runs.length - N, 0) + lane(); k < runs.length; k += lanes()) {
                down_runs<O, 1>(k, [&](Index offset, auto& held) {
                    if (offset >= whole) held.set(load<1, 1>(tensor + offset));
                });
            }
        });
    }

    DEVICE void arrive() const {
        stage_wait();
        __syncthreads();
    }

    // Writes the outputs. The block must pass a barrier before it fetches again.
    DEVICE void flush(const Arguments& a) const {
        __syncthreads();
        for_outputs(a, [&](auto operand, auto* tensor) {
            using O = decltype(operand);
            constexpr int N = 16 / sizeof(*tensor);
            const int head = lesser(int(-start(own_run()) & (N - 1)), runs.length);
            const int middle = (runs.length - head) & -N;
            #pragma unroll 1
            for (int k = lane() * N; k < middle; k += lanes() * N) {
                down_runs<O, N>(head + k, [&](Index offset, const auto& held) {
                    store<N, O::NonTemporal>(tensor + offset, held.get());
                });
            }
            #pragma unroll 1
            for (int edge = lane(); edge < runs.length - middle; edge += lanes()) {
                down_runs<O, 1>(edge < head ? edge : edge + middle, [&](Index offset, const auto& held) {
                    store<1>(tensor + offset, held.get());
                });
            }
        });
    }
};

// A cursor at N elements of a relay's buffers. Weights and old values still come through `direct`.
template <int N, class Direct>
struct Relayed {
    const Relay& relay;
    int position, ahead;  // the first stays the same throughout a loop, so only the second costs instructions
    Direct direct;

    template <class O>
    DEVICE auto read(const typename O::Type* tensor) const {
        if constexpr (O::Full && !O::Output) return relay.at<O, N>(position, ahead).get();
        else return direct.template read<O>(tensor);
    }

    template <class O>
    DEVICE void write(typename O::Type*, const Packet<typename O::Type, N>& packet) const {
        relay.at<O, N>(position, ahead).set(packet);
    }
};

template <int N, Spacing Known>
DEVICE Relayed<N, Along<N, Known>> relayed(const Relay& relay, int position, int ahead, const Along<N, Known>& direct) {
    return {relay, position, ahead, direct};
}
