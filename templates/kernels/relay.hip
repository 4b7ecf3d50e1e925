// A relay keeps memory's accesses full where no vector divides a run. The whole block copies the aligned vectors
// that cover its runs to shared memory; threads read and write there, element by element if they like; and the
// results leave as aligned vectors again, but for the few elements at a run's ends.
// It serves full-size operands that are dense, aligned and laid out alike.

// `count` runs of `length` elements, which lie `stride` apart in memory and `pitch` apart in shared memory.
// The two are congruent modulo Granule, so that a vector that is aligned in one is aligned in the other.
struct Runs {
    Index first;
    int length;
    int count = 1;
    Index stride = 0;
    int pitch = 0;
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
    DEVICE Held<typename O::Type, N>& at(int position) const {
        int before = 0;
{% for o in operands if o.spans == "all" %}
        if (O::Id == tensor_{{ o.field }}::Id) before = {{ constant(o.field ~ "_buffer") }};
{% endfor %}
        return *(Held<typename O::Type, N>*)(memory + before * room + position * int(sizeof(typename O::Type)));
    }

    // Calls visit(offset in memory, position in the buffer, index in the run) for each aligned vector that meets a run.
    template <int N, class Visit>
    DEVICE void for_vectors(Visit visit) const {
        const u32 across = u32(runs.length) / N + 2;
        const u32 reciprocal = runs.count > 1 ? 0xffffffffu / across + 1 : 0;
        #pragma unroll 2
        for (int i = threadIdx.x; i < int(across) * runs.count; i += blockDim.x) {
            const int run = mul_high(u32(i), reciprocal);
            const Index start = runs.first + run * runs.stride;
            const int k = (i - run * int(across)) * N - int(u32(start) % N);
            if (k < runs.length) visit(start + k, origin() + run * runs.pitch + k, k);
        }
    }

    // Starts to copy the inputs. They are there after `arrive`.
    DEVICE void fetch(const Arguments& a) const {
        for_inputs(a, [&](auto operand, const auto* tensor) {
            using O = decltype(operand);
            constexpr int N = 16 / sizeof(*tensor);
            for_vectors<N>([&](Index offset, int position, int) {
                if (offset + N <= size) return at<O, N>(position).fetch(tensor + offset);
                #pragma unroll 1
                for (int i = 0; i < size - offset; ++i) at<O>(position + i).set(load<1, 1>(tensor + offset + i));
            });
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
            for_vectors<N>([&](Index offset, int position, int k) {
                if (k >= 0 && k + N <= runs.length) store<N, O::NonTemporal>(tensor + offset, at<O, N>(position).get());
            });
            // N threads take each end of a run.
            #pragma unroll 1
            for (u32 i = threadIdx.x; i < 2 * N * runs.count; i += blockDim.x) {
                const int run = i / (2 * N), edge = i % (2 * N);
                const Index start = runs.first + run * runs.stride;
                const int head = lesser(int(-u32(start) % N), runs.length);
                const int k = edge < head ? edge : edge + (runs.length - head) / N * N;
                if (k < runs.length) store<1>(tensor + start + k, at<O>(origin() + run * runs.pitch + k).get());
            }
        });
    }
};

// A cursor at N elements of a relay's buffers. Weights and old values still come through `direct`.
template <int N, class Direct>
struct Relayed {
    const Relay& relay;
    int position;
    Direct direct;

    template <class O>
    DEVICE auto read(const typename O::Type* tensor) const {
        if constexpr (O::Full && !O::Output) return relay.at<O, N>(position).get();
        else return direct.template read<O>(tensor);
    }

    template <class O>
    DEVICE void write(typename O::Type*, const Packet<typename O::Type, N>& packet) const {
        relay.at<O, N>(position).set(packet);
    }
};
